//! Every certificate that the node depends on, and what renews each.

use std::path::{Path, PathBuf};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::serving_request::overdue_request;
use crate::api::{Level, Problem, Reason};
use crate::bootstrap::credential::{CURRENT, Credential};
use crate::cluster::kubeconfig::Access;
use crate::cluster::pki::{CaBundle, Certificate};
use crate::cluster::signing_request::{CLIENT_SIGNER, SERVING_SIGNER};
use crate::disk::Root;
use crate::error::Result;
use crate::model::effective::{Effective, ROTATE_CERTIFICATES, TLS_CERT_FILE};
use crate::model::paths::KUBECONFIG;
use crate::model::some_of;
use crate::model::spec::NodeSpec;
use crate::pass::observe::Facts;

const NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);
/// An approver answers within seconds, so a request that is older waits for an admin.
const PENDING_LIMIT: SignedDuration = SignedDuration::from_mins(1);

/// kubeadm's certificates, by their path beside the CA. `kubeadm certs renew` has a dash for the slash.
const OF_A_CONTROL_PLANE: [&str; 7] = [
    "apiserver",
    "apiserver-kubelet-client",
    "apiserver-etcd-client",
    "front-proxy-client",
    "etcd/server",
    "etcd/peer",
    "etcd/healthcheck-client",
];
const OTHER_CAS: [&str; 2] = ["front-proxy-ca", "etcd/ca"];
const KUBECONFIGS: [&str; 4] = [
    "admin.conf",
    "super-admin.conf",
    "controller-manager.conf",
    "scheduler.conf",
];
const OF_THE_CONTROLLER: &str = "/etc/kubernetes/nodereg-controller.conf";

const RESTART: &str = "then restart the control plane's static pods";
const ROTATE_THE_CA: &str = "kubeadm renews no CA: rotate it by hand, then give each worker the new one with `nodereg join`";

#[derive(Clone, Debug)]
pub struct Watched {
    pub file: PathBuf,
    pub certificate: Certificate,
    pub renewal: Renewal,
    /// Whether it is the kubelet's client certificate.
    pub is_credential: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Renewal {
    /// The kubelet asks this signer for the next one. `pending` is a request that has waited too long.
    ByKubelet {
        signer: &'static str,
        pending: Option<String>,
    },
    /// What an admin has to do.
    ByHand(String),
}

#[derive(Default)]
pub struct Certificates {
    /// The first to end comes first.
    pub all: Vec<Watched>,
    unreadable: Vec<String>,
}

impl Certificates {
    pub(super) async fn observe(
        root: &Root,
        facts: &Facts,
        spec: &NodeSpec,
        effective: &Effective,
    ) -> Self {
        let credential = facts.credential.as_ref().ok();
        let mut found = Self::read(
            root,
            credential,
            &facts.stored.cluster.ca_cert_path,
            spec.control_plane,
            effective,
        );
        for watched in &mut found.all {
            if let (Renewal::ByKubelet { signer, pending }, Some(snapshot)) =
                (&mut watched.renewal, facts.cluster.given())
                && facts.now >= watched.certificate.due_from()
            {
                let filed = watched.certificate.not_before
                    ..facts.now.checked_sub(PENDING_LIMIT).unwrap_or(facts.now);
                *pending = overdue_request(&snapshot.api, &spec.name, signer, filed).await;
            }
        }
        found
    }

    fn read(
        root: &Root,
        credential: Option<&Credential>,
        ca_file: &Path,
        is_control_plane: bool,
        effective: &Effective,
    ) -> Self {
        let mut found = Self::default();
        let own = credential.map(|it| &it.certificate);
        let leaf = |file: &Path| {
            root.read(file)?
                .map(|text| Certificate::parse(&text))
                .transpose()
        };
        let ca = |file: &Path| {
            Ok(root
                .read(file)?
                .map(|text| CaBundle::parse(&text))
                .transpose()?
                .and_then(|it| it.in_use(own)))
        };
        let by_hand = |step: &str| Renewal::ByHand(step.to_owned());
        found
            .all
            .extend(credential.map(|it| of_credential(root, it, effective)));
        // Nobody verifies the serving certificate that a kubelet signs itself, so its dates do not matter.
        let given = Some(effective.text(TLS_CERT_FILE)).filter(|file| !file.is_empty());
        if let Some(file) = effective.requested_certificate() {
            found.add(
                &file,
                leaf,
                Renewal::ByKubelet {
                    signer: SERVING_SIGNER,
                    pending: None,
                },
            );
        } else if let Some(file) = given {
            found.add(
                file.as_ref(),
                leaf,
                by_hand("replace that file and its key, then run `systemctl restart kubelet`"),
            );
        }
        found.add(ca_file, ca, by_hand(ROTATE_THE_CA));
        let embedded = credential.and_then(|it| it.access.ca()?.in_use(own));
        let is_another = embedded
            .as_ref()
            .is_some_and(|it| found.all.iter().all(|known| known.certificate != *it));
        found.add(
            KUBECONFIG.as_ref(),
            |_| Ok(embedded.filter(|_| is_another)),
            by_hand("it holds an old CA: give it the new one with `nodereg join`"),
        );
        if is_control_plane {
            let beside_the_ca = |name: &str| ca_file.with_file_name(format!("{name}.crt"));
            let renew = |name: &str| {
                Renewal::ByHand(format!(
                    "run `kubeadm certs renew {}`, {RESTART}",
                    name.replace('/', "-")
                ))
            };
            let client = |file: &Path| {
                let access = Access::load(root.of(file))?;
                let has_one = |it: &Access| {
                    it.user.client_certificate.is_some()
                        || it.user.client_certificate_data.is_some()
                };
                access
                    .filter(has_one)
                    .map(|it| it.client_certificate())
                    .transpose()
            };
            for name in OF_A_CONTROL_PLANE {
                found.add(&beside_the_ca(name), leaf, renew(name));
            }
            for name in OTHER_CAS {
                found.add(
                    &beside_the_ca(name),
                    ca,
                    by_hand("kubeadm renews no CA: rotate it by hand"),
                );
            }
            for name in KUBECONFIGS {
                found.add(
                    &Path::new(KUBECONFIG).with_file_name(name),
                    client,
                    renew(name),
                );
            }
            let step = "make it again with `kubeadm kubeconfig user --client-name nodereg-controller`, then restart that unit";
            found.add(OF_THE_CONTROLLER.as_ref(), client, by_hand(step));
        }
        found.all.sort_by_key(|it| it.certificate.not_after);
        found
    }

    /// A node need not have the file, as with an external etcd.
    fn add(
        &mut self,
        file: &Path,
        read: impl FnOnce(&Path) -> Result<Option<Certificate>>,
        renewal: Renewal,
    ) {
        match read(file) {
            Ok(certificate) => self.all.extend(certificate.map(|certificate| Watched {
                file: file.to_owned(),
                certificate,
                renewal,
                is_credential: false,
            })),
            Err(_) => self.unreadable.push(file.display().to_string()),
        }
    }

    pub fn problems(&self, now: Timestamp) -> Vec<Problem> {
        let mut problems = Vec::from_iter(self.all.iter().filter_map(|it| it.problem(now)));
        if !self.unreadable.is_empty() {
            let problem = format!(
                "cannot tell when the certificate in {} ends",
                some_of(&self.unreadable)
            );
            problems.push(Problem::new(
                Level::Warning,
                Reason::CertificateEnding,
                problem,
                "check that it is whole, and in PEM",
            ));
        }
        problems
    }
}

fn of_credential(root: &Root, credential: &Credential, effective: &Effective) -> Watched {
    let user = &credential.access.user;
    let named = user
        .client_certificate
        .as_ref()
        .filter(|_| user.client_certificate_data.is_none());
    let file = named.map_or(KUBECONFIG.into(), |file| root.within(file.as_ref()));
    let current = effective.cert_dir().join(CURRENT);
    let renewal = if file.file_name() != current.file_name() {
        let current = current.display();
        Renewal::ByHand(format!(
            "set client-certificate and client-key in {KUBECONFIG} to {current}, as `kubeadm init phase kubelet-finalize all` does, then run `systemctl restart kubelet`"
        ))
    } else if effective.boolean(ROTATE_CERTIFICATES) != Some(true) {
        Renewal::ByHand(
            "set the kubelet's rotateCertificates to true, and run `nodereg apply`".to_owned(),
        )
    } else {
        Renewal::ByKubelet {
            signer: CLIENT_SIGNER,
            pending: None,
        }
    };
    Watched {
        file,
        certificate: credential.certificate.clone(),
        renewal,
        is_credential: true,
    }
}

impl Watched {
    fn problem(&self, now: Timestamp) -> Option<Problem> {
        let (file, end) = (self.file.display(), self.certificate.not_after);
        let has_expired = self.certificate.has_expired(now);
        let is_overdue = now >= self.certificate.overdue_from();
        let (reason, rest, fix) = match &self.renewal {
            // These two are errors with reasons of their own.
            _ if has_expired && self.is_credential => return None,
            Renewal::ByKubelet { .. } if has_expired => return None,
            Renewal::ByKubelet {
                pending: Some(request),
                ..
            } => (
                Reason::RenewalPending,
                "its renewal waits for approval",
                format!("run `kubectl certificate approve {request}`"),
            ),
            Renewal::ByKubelet { .. } if is_overdue => {
                let fix =
                    "check that the kubelet runs, and look for pending requests: kubectl get csr";
                (
                    Reason::RenewalPending,
                    "the kubelet has not renewed it",
                    fix.to_owned(),
                )
            }
            Renewal::ByHand(step)
                if end.duration_since(now) <= NOTICE || (is_overdue && self.is_credential) =>
            {
                (
                    Reason::CertificateEnding,
                    "nothing renews it by itself",
                    step.clone(),
                )
            }
            _ => return None,
        };
        let (level, verb) = if has_expired {
            (Level::Error, "expired")
        } else {
            (Level::Warning, "expires")
        };
        let reason = if is_overdue && self.is_credential {
            Reason::CertificateExpiring
        } else {
            reason
        };
        let problem = match self.is_credential {
            true => format!("the client certificate {verb} at {end}, and {rest}; it is in {file}"),
            false => format!("the certificate in {file} {verb} at {end}, and {rest}"),
        };
        Some(Problem::new(level, reason, problem, fix))
    }
}
