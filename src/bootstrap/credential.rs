//! The node's credential on disk, in the kubelet's own layout, so that its rotation keeps working.

use std::path::Path;

use k8s_openapi::jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};

use crate::cluster::Api;
use crate::cluster::kubeconfig::Access;
use crate::cluster::pki::{CaBundle, Certificate};
use crate::disk::{self, Root};
use crate::error::{Cause, Error, Result};
use crate::host::Context;
use crate::host::system::System;
use crate::model::paths::{self, CERT_DIR, KUBECONFIG};
use crate::state::State;
use crate::yaml;

/// It must be a link: the kubelet cannot store a renewed certificate over a regular file.
pub const CURRENT: &str = "kubelet-client-current.pem";

const RECOVERY: &str = "run `nodereg join` with a fresh token from `kubeadm token create`; the Node and its pods are kept";

#[derive(Clone, Debug)]
pub struct Credential {
    pub access: Access,
    pub certificate: Certificate,
}

/// A control plane's admin.conf. A node's own credential may set neither a role label nor a later taint.
pub fn admin(context: &Context<'_, impl System>) -> Result<Api> {
    let missing = || {
        Error::other(format!("{} does not exist", paths::ADMIN_KUBECONFIG))
            .fix("run `kubeadm init phase kubeconfig admin`")
    };
    let access = Access::load(context.root.of(paths::ADMIN_KUBECONFIG))?;
    context.system.connect(&access.ok_or_else(missing)?)
}

impl Credential {
    /// Reads kubelet.conf and its certificate, expired or not. The state's copy stands in for a
    /// missing file.
    pub fn load(root: &Root, state: Option<&State>) -> Result<Self> {
        let path = root.of(KUBECONFIG);
        let copy = state.and_then(|state| state.cluster_files.as_ref()?.kubeconfig.as_deref());
        let load = || {
            let access = match (Access::load(&path)?, copy) {
                (Some(access), _) => access,
                (None, Some(copy)) => Access::parse(copy, path.parent().unwrap_or(&path))?,
                (None, None) => return Err(Error::other(format!("{KUBECONFIG} does not exist"))),
            };
            Ok(Self {
                certificate: access.client_certificate()?,
                access,
            })
        };
        load().map_err(|error: Error| {
            Error::cluster(error.message)
                .at("the node's client certificate is lost")
                .fix(RECOVERY)
                .caused_by(Cause::Credential)
        })
    }

    pub fn unexpired(self) -> Result<Self> {
        if self.certificate.has_expired(Timestamp::now()) {
            let expiry = self.certificate.not_after;
            let error =
                Error::cluster(format!("the node's client certificate expired at {expiry}"));
            return Err(error.fix(RECOVERY).caused_by(Cause::Credential));
        }
        Ok(self)
    }

    /// The text of a kubelet.conf with this credential, at `server` and trusting `ca`.
    pub fn kubelet_conf(&self, server: &str, ca: &CaBundle) -> Result<String> {
        let refusal = |cause: &str| {
            let problem = format!("{KUBECONFIG} {cause}, so nodereg does not rewrite it");
            Error::check(problem)
        };
        let fix = format!("set its client-certificate and client-key to {CERT_DIR}/{CURRENT}");
        if self.access.embeds_a_secret() {
            return Err(refusal("holds a secret")
                .fix(format!("edit it by hand, or remove the secret and {fix}")));
        }
        let user = &self.access.user;
        let (Some(certificate), Some(key)) = (&user.client_certificate, &user.client_key) else {
            return Err(refusal("names no certificate file").fix(fix));
        };
        let moved = self.access.clone().at(server)?;
        let text = moved.to_kubelet_conf(ca, Path::new(certificate));
        if key == certificate {
            return Ok(text);
        }
        let mut config = yaml::to_json(&text)?;
        if let Some(file) = config.pointer_mut("/users/0/user/client-key") {
            *file = key.as_str().into();
        }
        Ok(yaml::to_string(&config))
    }

    /// kubelet.conf comes last, so that its presence means a whole credential.
    pub fn store(
        root: &Root,
        access: &Access,
        ca: &CaBundle,
        cert_dir: &Path,
        certificate_and_key: &SecretString,
    ) -> Result<Self> {
        let now = Timestamp::now().strftime("%Y-%m-%d-%H-%M-%S");
        let file = cert_dir.join(format!("kubelet-client-{now}.pem"));
        let current = cert_dir.join(CURRENT);
        root.write(&file, certificate_and_key.expose_secret(), disk::PRIVATE)?;
        disk::link(&root.of(&current), &root.of(file))?;
        let text = access.to_kubelet_conf(ca, &root.of(current));
        root.write(KUBECONFIG, &text, disk::PRIVATE)?;
        Self::load(root, None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::mock::new_ca;

    #[test]
    fn kubelet_conf_moves_the_credential_unless_it_holds_a_secret() {
        let directory = tempfile::tempdir().unwrap();
        let root = Root(directory.path().into());
        let error = Credential::load(&root, None).unwrap_err();
        assert!(error.message.contains("lost"), "{error}");

        let (file, ca) = (root.of(CURRENT), new_ca());
        disk::write(&file, &ca.pem, disk::PRIVATE).unwrap();
        let old = Access::parse("clusters: [{cluster: {server: 'https://old'}}]", &root.0).unwrap();
        let text = old.to_kubelet_conf(&new_ca(), &file);
        root.write(KUBECONFIG, &text, disk::PRIVATE).unwrap();
        let mut credential = Credential::load(&root, None).unwrap();
        credential.access.user.client_key = Some("/own.key".into());

        let server = "https://new:6443";
        let text = credential.kubelet_conf(server, &ca).unwrap();
        let moved = Access::parse(&text, &root.0).unwrap();
        assert_eq!(moved.server_url(), server);
        assert_eq!(moved.ca(), Some(&ca));
        assert_eq!(moved.user.client_certificate.as_deref(), file.to_str());
        assert_eq!(moved.user.client_key.as_deref(), Some("/own.key"));

        credential.access.user.token = Some("sesame".into());
        let error = credential.kubelet_conf(server, &ca).unwrap_err();
        assert!(error.message.contains("holds a secret"));
    }
}
