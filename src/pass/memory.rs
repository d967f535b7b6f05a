//! What the configuration may rely on from earlier passes.

use crate::config::{JoinedNode, KnownNode};
use crate::state::State;

pub fn known_node(state: Option<&State>) -> KnownNode {
    let Some((state, spec)) = state.zip(state.and_then(State::spec)) else {
        return KnownNode::Unknown;
    };
    KnownNode::Joined(JoinedNode {
        folders: state.config_folders.clone(),
        patches: spec.patches.clone(),
        server: state.cluster.server.clone(),
        ca: state
            .cluster_files
            .as_ref()
            .and_then(|files| files.ca.clone()),
        pins: state.cluster.ca_pins.clone(),
    })
}
