//! What is on disk as a join begins, and whether the cluster that it names is this host's.

use super::{Options, may_join_unattended};
use crate::api::{Finding, Level};
use crate::bootstrap::connection::Connection;
use crate::bootstrap::discovery;
use crate::cluster::kubeconfig::Access;
use crate::cluster::pki::CaBundle;
use crate::cluster::{nodes, retry_if_busy};
use crate::config::{Config, Input, KnownNode, Loaded};
use crate::error::{Error, Result};
use crate::host::Context;
use crate::host::system::System;
use crate::model::endpoint::Endpoint;
use crate::model::{join, paths};
use crate::preflight;
use crate::state::{self, Membership, State};

pub struct Start {
    pub membership: Membership,
    /// The host has a kubelet's files and no state.
    pub may_be_kubeadms: bool,
    /// These two are what the node keeps.
    pub input: Input,
    pub loaded: Loaded,
    /// The configuration as it was given, also with an endpoint that serves this run only.
    pub config: Config,
    pub moves_to: Option<Endpoint>,
    /// The CA bundle that this node's own cluster has rotated to.
    pub new_ca: Option<CaBundle>,
    /// Set if the configuration names another cluster than this host's.
    pub other_cluster: Option<Finding>,
}

impl Start {
    /// Refuses a clone, and a host of another cluster.
    pub async fn read(
        context: &Context<'_, impl System>,
        input: &Input,
        options: Options,
    ) -> Result<Self> {
        let start = Self::of(context, input, Membership::load(&context.root)?, options).await?;
        if options.unattended
            && !may_join_unattended(&context.root, &start.membership, &start.config)
        {
            return Err(Error::other(
                "someone else has joined this node, or begun to",
            ));
        }
        preflight::require_passed(start.other_cluster.as_slice())?;
        if let Some(endpoint) = input.load(&known_node(&start.membership))?.new_endpoint
            && !options.change_endpoint
        {
            tracing::warn!(
                "this node stays with the API server address that it has; to move it to {endpoint}, add --change-endpoint"
            );
        }
        Ok(start)
    }

    pub async fn of(
        context: &Context<'_, impl System>,
        input: &Input,
        membership: Membership,
        options: Options,
    ) -> Result<Self> {
        let known = known_node(&membership);
        let mut input = input.clone();
        let mut loaded = input.load(&known)?;
        let config = loaded.config.clone();
        if !options.unattended {
            loaded.warnings.log();
        }
        if let Some(state) = membership.state() {
            state.refuse_a_copy(&context.system.identity())?;
        }
        let mut moves_to = None;
        if options.change_endpoint {
            let missing = || {
                Error::config("--change-endpoint needs an endpoint")
                    .fix("run `nodereg join HOST:PORT --change-endpoint`")
            };
            moves_to = Some(config.join.discovery.endpoint.clone().ok_or_else(missing)?);
        } else if loaded.new_endpoint.is_some() {
            input = input.without_endpoint();
            loaded = input.load(&known)?;
        }
        let (new_ca, other_cluster) =
            match compare_clusters(context, &config, membership.state()).await {
                Ok(new_ca) => (new_ca, None),
                Err(finding) => (None, Some(finding)),
            };
        Ok(Self {
            may_be_kubeadms: membership.state().is_none()
                && context.root.has(paths::KUBELET_CONFIG),
            membership,
            input,
            loaded,
            config,
            moves_to,
            new_ca,
            other_cluster,
        })
    }

    pub fn joined(&self) -> Option<&State> {
        self.membership.joined_state()
    }
}

fn known_node(membership: &Membership) -> KnownNode {
    membership.state().map_or(KnownNode::InNoCluster, |state| {
        state::known_node(Some(state))
    })
}

/// A CA that this host has never trusted is either a rotation's new one, or another cluster's.
async fn compare_clusters(
    context: &Context<'_, impl System>,
    config: &Config,
    state: Option<&State>,
) -> Result<Option<CaBundle>, Finding> {
    let own = Access::load(context.root.of(paths::KUBECONFIG))
        .ok()
        .flatten()
        .filter(|access| access.ca().is_some());
    let Some(server) = own
        .as_ref()
        .map(Access::server_url)
        .or(state.map(|state| state.cluster.server.clone()))
    else {
        return Ok(None);
    };
    let mut known = own
        .as_ref()
        .and_then(Access::ca)
        .map(|ca| ca.pins.clone())
        .unwrap_or_default();
    let trusted = known.clone();
    known.extend(
        state
            .iter()
            .flat_map(|state| &state.cluster.ca_pins)
            .filter(|pin| !trusted.contains(pin))
            .cloned(),
    );
    // Where the named cluster cannot be looked at, the node's own credential decides what happens next.
    let named = retry_if_busy(async || discovery::claimed_pins(&config.join.discovery).await)
        .await
        .unwrap_or_default();
    if named.is_empty() || named.iter().any(|pin| known.contains(pin)) {
        return Ok(None);
    }
    // Only anonymous users may read cluster-info. The CA that the node trusts vouches for the answer.
    if let Some(Ok(api)) = own.map(|access| context.system.connect(&access.without_user()))
        && let Ok(published) = discovery::published_ca(&api).await
        && published.matches_any(&named)
    {
        return Ok(Some(published));
    }
    if let Some(state) = state
        && let Some(ca) = ca_of_the_same_node(context, config, state).await
    {
        return Ok(Some(ca));
    }
    Err(Finding::new(
        Level::Fatal,
        "FileAvailable--etc-kubernetes-kubelet.conf",
        format!(
            "this host belongs to another cluster: {server} with CA {}, not {}",
            join(known, ", "),
            join(named, ", ")
        ),
        "to move it, drain it and run `nodereg reset` first",
    ))
}

/// A node that slept through a whole rotation knows its cluster by its own Node object.
async fn ca_of_the_same_node(
    context: &Context<'_, impl System>,
    config: &Config,
    state: &State,
) -> Option<CaBundle> {
    let no_credential = Err(Error::cluster("the node's CA is not the one that is named"));
    let uid = state.node_uid.as_ref()?;
    let connection = Connection::open(context, config, &no_credential)
        .await
        .ok()?;
    let node = nodes::find(&connection.api, &state.spec()?.name)
        .await
        .ok()??;
    (node.metadata.uid.as_ref() == Some(uid)).then_some(connection.ca)
}
