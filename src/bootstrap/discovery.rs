//! Finds the cluster, and establishes that it is the one that the user meant.

mod download;

use std::collections::BTreeMap;
use std::path::Path;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use k8s_openapi::api::core::v1::ConfigMap;

use crate::cluster::Api;
use crate::cluster::kubeconfig::{Access, Trust};
use crate::cluster::pki::CaBundle;
use crate::config::{self, Discovery, DiscoveryFile};
use crate::error::{Error, Kind, Result};
use crate::model::endpoint::Endpoint;
use crate::model::join;
use crate::model::secret::{CaPin, NEW_TOKEN_FIX, Token};

/// One attempt. The result has a CA, and a user that may ask for a node's certificate.
pub async fn discover(discovery: &Discovery, token: Option<&Token>) -> Result<Access> {
    let bootstrap_token = discovery.tls_bootstrap_token.as_ref().or(token);
    let access = match (&discovery.file, &discovery.endpoint) {
        (Some(file), _) => by_file(file, token.or(bootstrap_token)).await?,
        (None, Some(_))
            if discovery.pins.is_empty() && discovery.skip_ca_verification != Some(true) =>
        {
            return Err(Error::config("there is no CA hash to verify the cluster by")
                .fix("give --discovery-token-ca-cert-hash, as `kubeadm token create --print-join-command` prints it"));
        }
        (None, Some(endpoint)) => {
            by_token(endpoint, token.ok_or_else(no_token)?, &discovery.pins).await?
        }
        (None, None) => return Err(Error::config("no cluster is named").fix(NEW_TOKEN_FIX)),
    };
    match bootstrap_token {
        Some(token) => Ok(access.with_token(token)),
        None if access.has_user() => Ok(access),
        None => Err(no_token().at("the discovery file has no credentials")),
    }
}

/// The CA that `discovery` leads to, learnt without a token. Good for telling clusters apart, not for trust.
pub async fn claimed_pins(discovery: &Discovery) -> Result<Vec<CaPin>> {
    let access = match (&discovery.file, &discovery.endpoint) {
        (Some(DiscoveryFile::Remembered { ca: None, pins, .. }), _) => return Ok(pins.clone()),
        (Some(file), _) => by_file(file, None).await?,
        (None, Some(endpoint)) if discovery.pins.is_empty() => {
            ClusterInfo::at(endpoint, Trust::Anyone).await?.access()?
        }
        (None, _) => return Ok(discovery.pins.clone()),
    };
    Ok(access.ca().map(|ca| ca.pins.clone()).unwrap_or_default())
}

/// The CA bundle that the cluster publishes now. `api` must verify the server, and have no user:
/// kubeadm lets only anonymous users read cluster-info.
pub async fn published_ca(api: &Api) -> Result<CaBundle> {
    let published = ClusterInfo::read(api).await?.access()?;
    published.require_ca().cloned()
}

fn no_token() -> Error {
    Error::config("there is no token")
        .fix("give --token, or name a tokenFile in an AgentConfiguration")
}

async fn by_token(endpoint: &Endpoint, token: &Token, pins: &[CaPin]) -> Result<Access> {
    let unverified = ClusterInfo::at(endpoint, Trust::Anyone).await?;
    let access = unverified.access()?;
    let offered = access.require_ca()?;
    // The pin comes first: when it is wrong, waiting for a signature cannot help.
    if !pins.is_empty() && !offered.matches_any(pins) {
        let [found, wanted] = [&offered.pins, pins].map(|pins| join(pins, ", "));
        let problem = format!("the CA of {endpoint} has the hash {found}, not {wanted}");
        let fix = format!("check that this is the right cluster; {NEW_TOKEN_FIX}");
        return Err(Error::cluster(problem).fix(fix));
    }
    unverified.verify_signature(token)?;
    if pins.is_empty() {
        tracing::warn!(
            "no CA hash was given, so anyone who has the token could pose as this cluster"
        );
        return Ok(access);
    }
    // Whoever knows the token can sign a bundle that has their own CA beside the pinned one.
    let pinned = Trust::Ca(offered.only(pins)?);
    let verified = ClusterInfo::at(endpoint, pinned).await?;
    if verified.kubeconfig() != unverified.kubeconfig() {
        let problem = "cluster-info differs when it is fetched over verified TLS";
        let fix = format!(
            "something between this host and {endpoint} may be changing traffic; \
             find it before you join"
        );
        return Err(Error::cluster(problem).fix(fix));
    }
    Ok(access)
}

async fn by_file(file: &DiscoveryFile, token: Option<&Token>) -> Result<Access> {
    let access = match file {
        DiscoveryFile::Path(path) => {
            Access::parse(&config::read_text(path)?, path.parent().unwrap_or(path))
                .map_err(|error| error.at(path.display()))
        }
        DiscoveryFile::Url(url) => {
            let text = download::fetch(url, &Trust::System).await?;
            config::decode(&text)
                .and_then(|text| Access::parse(&text, Path::new("/")))
                .map_err(|error| error.at(url.path()))
        }
        DiscoveryFile::Remembered {
            path,
            server,
            ca: Some(ca),
            ..
        } => CaBundle::parse(ca)
            .and_then(|ca| Access::anonymous(server, Trust::Ca(ca)))
            .map_err(|error| error.at(format!("what was saved of {}", path.display()))),
        DiscoveryFile::Remembered { path, pins, .. } if pins.is_empty() => {
            let path = path.display();
            let problem = format!("nothing that was saved of {path} verifies the cluster");
            Err(Error::config(problem).fix("give --discovery-file again"))
        }
        DiscoveryFile::Remembered { server, pins, .. } => {
            let endpoint = Endpoint::of_url(&Access::anonymous(server, Trust::System)?.server);
            // The file's server wins over the published one, as it did while the file was read.
            let access = by_token(&endpoint, token.ok_or_else(no_token)?, pins).await?;
            return access.at(server);
        }
    };
    let mut access = access.map_err(|error| error.of_kind(Kind::Config))?;
    if access.ca().is_none() {
        let published = ClusterInfo::fetch(&access.clone().without_user()).await?;
        access.trust = published.access()?.trust;
    }
    Ok(access)
}

struct ClusterInfo(BTreeMap<String, String>);

impl ClusterInfo {
    /// Only anonymous users may read it.
    async fn fetch(access: &Access) -> Result<Self> {
        Self::read(&Api::new(access)?).await
    }

    async fn at(endpoint: &Endpoint, trust: Trust) -> Result<Self> {
        Self::fetch(&Access::anonymous(&endpoint.url(), trust)?).await
    }

    async fn read(api: &Api) -> Result<Self> {
        let fix = "check that `kubeadm init` has finished and that the API server allows anonymous requests";
        let unpublished = |error: Error| match error.status {
            Some(401 | 403 | 404) => error.fix(fix).transient(),
            _ => error,
        };
        let maps = api.within::<ConfigMap>("kube-public");
        let map = api.read(maps.get("cluster-info")).await;
        Ok(Self(map.map_err(unpublished)?.data.unwrap_or_default()))
    }

    fn kubeconfig(&self) -> &str {
        self.0.get("kubeconfig").map_or("", String::as_str)
    }

    /// From here on, the server is the one that the cluster publishes, not the endpoint that was given.
    fn access(&self) -> Result<Access> {
        let access = Access::parse_published(self.kubeconfig())
            .map_err(|error| Error::cluster(error.message).at("cluster-info"))?;
        access
            .ca()
            .ok_or_else(|| Error::cluster("cluster-info holds no CA"))?;
        Ok(access)
    }

    /// A detached JWS: HMAC-SHA256 under the token's secret alone, with exactly this header.
    fn verify_signature(&self, token: &Token) -> Result<()> {
        let id = &token.id;
        let Some(jws) = self.0.get(&format!("jws-kubeconfig-{id}")) else {
            let problem = format!(
                "the cluster has no signature for token ID {id}: the token has expired, is unknown or is brand new"
            );
            return Err(Error::cluster(problem).fix(NEW_TOKEN_FIX).transient());
        };
        let header = URL_SAFE_NO_PAD.encode(format!(r#"{{"alg":"HS256","kid":"{id}"}}"#));
        let signed = format!("{header}.{}", URL_SAFE_NO_PAD.encode(self.kubeconfig()));
        let tag = jws
            .strip_prefix(&format!("{header}.."))
            .and_then(|tag| URL_SAFE_NO_PAD.decode(tag).ok());
        let key = hmac::Key::new(hmac::HMAC_SHA256, token.secret().as_bytes());
        hmac::verify(&key, signed.as_bytes(), &tag.unwrap_or_default()).map_err(|_| {
            let problem = format!("the signature for token ID {id} does not match: the token's secret is wrong, or the answer is forged");
            Error::cluster(problem).fix(NEW_TOKEN_FIX)
        })
    }
}

#[cfg(test)]
mod tests;
