//! What the cluster asks of this node: its pool's share, and a latency profile.

use super::{Scene, Standing};
use crate::host::system::System;
use crate::model::profile::{Accepted, NodeConfigView, Origin, Prohibited};
use crate::state::State;

/// A joining node has no Node to read its pool from, so it goes by what its token has shown.
pub(super) fn standing(scene: &Scene<'_, impl System>, state: &State) -> Standing {
    let Some(applied) = state.spec() else {
        let mut share = state.pool_at_join.clone().unwrap_or_default();
        if let (Some(_), NodeConfigView::Object(object)) = (&state.pool_at_join, published(scene)) {
            share.settings.latency_profile = object.profile;
        }
        return Standing {
            share,
            ..Standing::default()
        };
    };
    let node = scene.snapshot.and_then(|snapshot| snapshot.node.as_ref());
    Standing::of(node, &applied.pool, scene.intent.restart_policy())
}

fn published(scene: &Scene<'_, impl System>) -> NodeConfigView {
    scene
        .snapshot
        .and_then(|snapshot| snapshot.node_config.clone().ok())
        .unwrap_or_default()
}

/// Notes the latency profile that is now asked for, or says why it may not be taken.
pub(super) fn follow_profile(
    scene: &Scene<'_, impl System>,
    pool: &Standing,
    state: &mut State,
) -> Option<Prohibited> {
    let config = scene.intent.config()?;
    let local = config.agent.latency_profile;
    let published = published(scene);
    match state
        .spec()
        .map(|spec| (spec.control_plane, spec.latency_profile))
    {
        Some((true, _)) => None,
        Some((false, applied))
            if pool.is_member && local.is_none() && state.profile.source != Origin::Local =>
        {
            // What an earlier turn left unapplied must wait for the next.
            state.profile.profile = applied;
            state.profile.follow(applied, None, &pool.profile)
        }
        Some((false, applied)) => state.profile.follow(applied, local, &published),
        None if config.join.control_plane.is_some() => None,
        None => {
            state.profile = Accepted::first(local, &published);
            None
        }
    }
}
