//! What the configuration may rely on from earlier passes.

use crate::config::{JoinedNode, Memory};
use crate::state::State;

pub fn memory_of(state: Option<&State>) -> Memory {
    let Some((state, spec)) = state.zip(state.and_then(State::spec)) else {
        return Memory::Nothing;
    };
    Memory::Joined(JoinedNode {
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
