//! The node's credential on disk, in the kubelet's own layout, so that its rotation keeps working.

use std::path::Path;

use k8s_openapi::jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};

use crate::cluster::Api;
use crate::cluster::kubeconfig::Access;
use crate::cluster::pki::{CaBundle, ClientCertificate};
use crate::disk;
use crate::error::{Error, Result};
use crate::model::paths;

/// It must be a link: the kubelet cannot store a renewed certificate over a regular file.
pub const CURRENT: &str = "kubelet-client-current.pem";

const RECOVERY: &str = "run `nodereg join` with a fresh token from `kubeadm token create`; the Node and its pods are kept";

#[derive(Clone, Debug)]
pub struct Credential {
    pub access: Access,
    pub certificate: ClientCertificate,
}

/// A control plane's admin.conf. A node's own credential may set neither a role label nor a later taint.
pub fn admin() -> Result<Api> {
    let missing = || {
        Error::other(format!("{} does not exist", paths::ADMIN_KUBECONFIG))
            .fix("run `kubeadm init phase kubeconfig admin`")
    };
    Api::new(&Access::load(paths::ADMIN_KUBECONFIG)?.ok_or_else(missing)?)
}

impl Credential {
    /// Reads kubelet.conf and its certificate, expired or not.
    pub fn load() -> Result<Self> {
        let load = || {
            let access = Access::load(paths::KUBECONFIG)?
                .ok_or_else(|| Error::other(format!("{} does not exist", paths::KUBECONFIG)))?;
            Ok(Self {
                certificate: access.client_certificate()?,
                access,
            })
        };
        load().map_err(|error: Error| {
            Error::cluster(error.message)
                .at("the node's client certificate is lost")
                .fix(RECOVERY)
        })
    }

    pub fn load_unexpired() -> Result<Self> {
        Self::load()?.unexpired()
    }

    pub fn unexpired(self) -> Result<Self> {
        if self.certificate.has_expired(Timestamp::now()) {
            return Err(Error::cluster(format!(
                "the node's client certificate expired at {}",
                self.certificate.not_after
            ))
            .fix(RECOVERY));
        }
        Ok(self)
    }

    /// Makes the kubelet talk to another API server of the same cluster.
    pub fn point_at(self, server: &str) -> Result<()> {
        let access = Access {
            server: Access::anonymous(server, self.access.trust.clone())?.server,
            ..self.access
        };
        let Some((ca, file)) = access.ca().zip(access.user.client_certificate.as_ref()) else {
            return Ok(());
        };
        disk::write(
            paths::KUBECONFIG,
            &access.to_kubelet_conf(ca, Path::new(file)),
            disk::PRIVATE,
        )
    }

    /// kubelet.conf comes last, so that its presence means a whole credential.
    pub fn store(
        access: &Access,
        ca: &CaBundle,
        cert_dir: &Path,
        certificate_and_key: &SecretString,
    ) -> Result<Self> {
        let file = cert_dir.join(format!(
            "kubelet-client-{}.pem",
            Timestamp::now().strftime("%Y-%m-%d-%H-%M-%S")
        ));
        let current = cert_dir.join(CURRENT);
        disk::write(&file, certificate_and_key.expose_secret(), disk::PRIVATE)?;
        disk::link(&current, &file)?;
        disk::write(
            paths::KUBECONFIG,
            &access.to_kubelet_conf(ca, &current),
            disk::PRIVATE,
        )?;
        Self::load()
    }
}
