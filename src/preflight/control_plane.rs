//! What a control plane needs before kubeadm is handed its share. kubeadm checks the rest itself.

use super::Level::{Error, Fatal};
use super::{Check, Facts, Finding};
use crate::error::Result;
use crate::model::version::Version;

pub const CHECKS: &[Check] = &[kubeadm, shared_endpoint, certificates];

#[derive(Clone, Debug)]
pub struct ControlPlaneFacts {
    pub kubeadm: Result<Version>,
    /// Unknown while the cluster is out of reach.
    pub has_shared_endpoint: Option<bool>,
    /// A certificate key was given, or the shared certificates are on disk.
    pub can_get_certificates: bool,
}

fn kubeadm(facts: &Facts) -> Vec<Finding> {
    let name = "KubeadmVersion";
    let Some(control_plane) = &facts.control_plane else {
        return Vec::new();
    };
    Vec::from_iter(match (&control_plane.kubeadm, facts.cluster_version()) {
        (Err(error), _) => Some(Finding::new(
            Fatal,
            name,
            format!("a control plane needs kubeadm: {}", error.message),
            "install the cluster's version of it",
        )),
        (Ok(own), Some(cluster)) if own.minor() != cluster.minor() => {
            let problem = format!(
                "kubeadm {own} does not match the control plane, {}",
                cluster
            );
            Some(Finding::new(
                Error,
                name,
                problem,
                format!("install kubeadm 1.{}", cluster.minor()),
            ))
        }
        (Ok(_), _) => None,
    })
}

fn shared_endpoint(facts: &Facts) -> Vec<Finding> {
    let lacks = facts
        .control_plane
        .as_ref()
        .is_some_and(|control_plane| control_plane.has_shared_endpoint == Some(false));
    let fix = "set it in the kubeadm-config ConfigMap, to an address that every API server's certificate names";
    if !lacks {
        return Vec::new();
    }
    vec![Finding::new(
        Fatal,
        "ControlPlaneEndpoint",
        "the cluster has no controlPlaneEndpoint",
        fix,
    )]
}

fn certificates(facts: &Facts) -> Vec<Finding> {
    let lacks = facts
        .control_plane
        .as_ref()
        .is_some_and(|control_plane| !control_plane.can_get_certificates);
    let fix = "run `kubeadm init phase upload-certs --upload-certs` on a control plane, and give its key as --certificate-key";
    if !lacks {
        return Vec::new();
    }
    vec![Finding::new(
        Fatal,
        "CertificateKey",
        "there is no certificate key, and the shared certificates are not here",
        fix,
    )]
}
