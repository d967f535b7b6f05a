//! Tries the kubelet's server as the API server would, with a certificate from the same CA.

use std::net::SocketAddr;
use std::time::Duration;

use kube::config::AuthInfo;

use crate::cluster::Api;
use crate::cluster::kubeconfig::{Access, Trust};
use crate::cluster::proxy::ProxySettings;

/// Shorter than the time after which a client reports a slow server.
const LIMIT: Duration = Duration::from_millis(1900);

/// From the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usability {
    Closed,
    /// It does not take the cluster's CA for its clients.
    Unauthorized,
    /// Its own certificate is not one that the cluster's CA has issued for this address.
    Unverified,
    Verified,
}

impl Usability {
    pub fn fault(self) -> Option<&'static str> {
        match self {
            Self::Closed => Some("does not answer at the node's address"),
            Self::Unauthorized => Some("refuses a client certificate from the cluster's CA"),
            Self::Unverified => Some("no longer has a certificate from the cluster's CA"),
            Self::Verified => None,
        }
    }
}

pub async fn try_out(own: &Access, address: SocketAddr) -> Usability {
    let status_under = async |trust: Trust| {
        let mut access = Access::anonymous(&format!("https://{address}"), trust).ok()?;
        // A token would be given away to whatever listens there.
        access.user = AuthInfo {
            client_certificate: own.user.client_certificate.clone(),
            client_certificate_data: own.user.client_certificate_data.clone(),
            client_key: own.user.client_key.clone(),
            client_key_data: own.user.client_key_data.clone(),
            ..AuthInfo::default()
        };
        let api = Api::through(&access, &ProxySettings::of(|_| None)).ok()?;
        // A node may not read this. A 403 still shows that its certificate was accepted.
        let answer = tokio::time::timeout(LIMIT, api.fetch("/healthz"))
            .await
            .ok()?;
        answer.map_or_else(|error| error.status, |_| Some(200))
    };
    match tokio::join!(status_under(own.trust.clone()), status_under(Trust::Anyone)) {
        (_, Some(401)) | (Some(401), _) => Usability::Unauthorized,
        (Some(_), _) => Usability::Verified,
        (None, Some(_)) => Usability::Unverified,
        (None, None) => Usability::Closed,
    }
}
