//! What a node's own credential shows of the cluster.

use k8s_openapi::api::core::v1::Node;

use super::settings::ClusterSettings;
use super::{Api, Server, node_config, nodes};
use crate::error::Result;
use crate::model::name::NodeName;
use crate::model::profile::NodeConfigView;

#[derive(Clone)]
pub struct Snapshot {
    pub api: Api,
    pub server: Server,
    /// `None` if there is no such Node.
    pub node: Option<Node>,
    pub node_config: Result<NodeConfigView>,
    /// `None` if they were not asked for.
    pub settings: Option<Result<ClusterSettings>>,
}

impl Snapshot {
    pub async fn fetch(api: &Api, name: &NodeName) -> Result<Self> {
        let (server, node, node_config) = tokio::join!(
            api.server(),
            nodes::find(api, name),
            node_config::fetch(api)
        );
        Ok(Self {
            api: api.clone(),
            server: server?,
            node: node?,
            node_config,
            settings: None,
        })
    }
}
