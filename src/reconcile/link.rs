//! Reaches the cluster: with the node's own credential where that works, or else by discovery.

use crate::bootstrap::credential::Credential;
use crate::bootstrap::discovery;
use crate::cluster::kubeconfig::Access;
use crate::cluster::pki::CaBundle;
use crate::cluster::settings::Settings;
use crate::cluster::{Api, Server, retry_if_busy};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::host::state::State;
use crate::model::secret::{CaPin, NEW_TOKEN_FIX};
use crate::model::{join, paths};
use crate::preflight::{Finding, Level};

#[derive(Clone)]
pub struct Link {
    pub access: Access,
    pub ca: CaBundle,
    pub api: Api,
    pub server: Server,
    pub settings: Settings,
    /// Whether `access` is the node's own credential, and not a bootstrap one.
    pub is_node: bool,
}

impl Link {
    /// One attempt.
    pub async fn open(config: &Config, credential: &Result<Credential>) -> Result<Self> {
        let unusable = match credential {
            Ok(credential) => match Self::over(credential.access.clone(), true).await {
                Err(error) if error.status == Some(401) => error
                    .at("the node's client certificate is refused")
                    .fix(NEW_TOKEN_FIX),
                opened => return opened,
            },
            Err(error) => error.clone(),
        };
        let (discovery, token) = (&config.join.discovery, config.token());
        let can_bootstrap = matches!(token, Ok(Some(_))) || discovery.file.is_some();
        if !can_bootstrap && crate::disk::exists(paths::KUBECONFIG) {
            return Err(unusable);
        }
        let access = discovery::discover(discovery, token?.as_ref()).await?;
        Self::over(access, false)
            .await
            .map_err(|error| match error.status {
                Some(401) => error
                    .at("the bootstrap credential is refused")
                    .fix(NEW_TOKEN_FIX),
                _ => error,
            })
    }

    async fn over(access: Access, is_node: bool) -> Result<Self> {
        let ca = access
            .ca()
            .cloned()
            .ok_or_else(|| Error::other(format!("{} names no CA", paths::KUBECONFIG)))?;
        let api = Api::new(&access)?;
        let (server, settings) = tokio::try_join!(api.server(), Settings::fetch(&api))?;
        Ok(Self {
            access,
            ca,
            api,
            server,
            settings,
            is_node,
        })
    }
}

/// Finds a host that belongs to another cluster than the one that the configuration names.
pub async fn other_cluster(config: &Config, state: Option<&State>) -> Option<Finding> {
    let own = Access::load(paths::KUBECONFIG)
        .ok()
        .flatten()
        .and_then(|access| Some((access.server_url(), access.ca()?.pins.clone())));
    let (server, pins) = own.or_else(|| {
        state.map(|state| (state.cluster.server.clone(), state.cluster.ca_pins.clone()))
    })?;
    // Where the named cluster cannot be looked at, the node's own credential decides what happens next.
    let claimed = retry_if_busy(async || discovery::claimed_pins(&config.join.discovery).await);
    let named: Vec<CaPin> = claimed.await.unwrap_or_default();
    if named.is_empty() || named.iter().any(|pin| pins.contains(pin)) {
        return None;
    }
    Some(Finding::new(
        Level::Fatal,
        "FileAvailable--etc-kubernetes-kubelet.conf",
        format!(
            "this host belongs to another cluster: {server} with CA {}, not {}",
            join(pins, ", "),
            join(named, ", ")
        ),
        "to move it, drain it and run `nodereg reset` first",
    ))
}
