//! What a node's own credential shows of the cluster.

use k8s_openapi::api::core::v1::Node;

use crate::bootstrap::credential::Credential;
use crate::cluster::{Api, Server, node_config, nodes, retry_if_busy};
use crate::error::Result;
use crate::host::state::State;
use crate::model::profile::Published;

#[derive(Clone)]
pub struct View {
    pub api: Api,
    pub server: Server,
    /// `None` if it has been deleted.
    pub node: Option<Node>,
    pub node_config: Published,
}

/// What a view, if there is one, shows of the cluster's `NodeConfig`.
pub fn published(view: Option<&Result<View>>) -> Published {
    view.and_then(|view| view.as_ref().ok())
        .map(|view| view.node_config.clone())
        .unwrap_or_default()
}

impl View {
    /// Whether the Node shows another machine, such as this one's replacement.
    pub fn is_taken(&self) -> bool {
        self.node.as_ref().is_some_and(|node| {
            nodes::shows_another_machine(node, &crate::host::machine::identity())
        })
    }

    pub async fn fetch(state: &State) -> Result<Self> {
        let path = nodes::path(&state.require_applied()?.spec.name);
        let api = Api::new(&Credential::load_unexpired()?.access)?;
        let ask =
            async || tokio::try_join!(api.server(), api.find(&path), node_config::fetch(&api));
        let (server, node, node_config) = retry_if_busy(ask).await?;
        Ok(Self {
            api,
            server,
            node,
            node_config,
        })
    }
}
