//! What the cluster asks of this node: its pool's offer, and a latency profile.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::api::member::{self, OFFER, Offer, Turn};
use crate::config::{Config, RestartPolicy};
use crate::error::Error;
use crate::model::pool::FromPool;
use crate::model::profile::{Accepted, NodeConfig, NodeConfigView, Origin, Prohibited};
use crate::pass::observe::Facts;
use crate::state::{Phase, State};

#[derive(Clone, Debug, Default)]
pub struct PoolView {
    /// A member takes its latency profile from the rollout, and not from the `NodeConfig`.
    pub is_member: bool,
    /// What the node should have from its pool now.
    pub wanted: FromPool,
    /// The revision that it has been asked to take.
    pub offered: Option<String>,
    /// The latency profile that came with those settings. Without them it is unknown.
    pub profile: NodeConfigView,
    /// Whether the controller waits for this node.
    pub has_turn: bool,
    pub refusal: Option<Error>,
}

impl PoolView {
    pub(super) fn of(facts: &Facts, state: &State, policy: RestartPolicy) -> Self {
        let of_the_token = match &state.phase {
            Phase::Joined(applied) => return Self::on(facts.node(), &applied.spec.pool, policy),
            // A joining node has no Node to read an offer from.
            Phase::Joining { pool, .. } => pool,
        };
        let mut wanted = of_the_token.clone().unwrap_or_default();
        if let (Some(_), NodeConfigView::Object(object)) = (of_the_token, node_config(facts)) {
            wanted.settings.latency_profile = object.profile;
        }
        Self {
            wanted,
            ..Self::default()
        }
    }

    /// Whatever is not offered stays as `applied` has it, also without a Node or a controller.
    fn on(node: Option<&Node>, applied: &FromPool, policy: RestartPolicy) -> Self {
        let mut view = Self {
            is_member: !applied.settings.kubelet.is_empty(),
            wanted: applied.clone(),
            ..Self::default()
        };
        let Some(node) = node else {
            return view;
        };
        view.is_member |= member::pool_in(node.labels()).is_some();
        let turn = Turn::in_labels(node.labels()).and_then(|turn| turn.revision);
        let offer: Offer = match node
            .annotations()
            .get(OFFER)
            .map(|text| serde_json::from_str(text))
        {
            None => return view,
            Some(Ok(offer)) => offer,
            Some(Err(error)) => {
                let error = Error::config(format!("cannot read the annotation {OFFER}: {error}"));
                view.refusal = Some(error.fix("upgrade nodereg to the controller's version"));
                view.offered = turn;
                return view;
            }
        };
        view.wanted.taints = offer.taints;
        let Some(settings) = offer.settings else {
            return view;
        };
        let revision = settings.revision();
        view.has_turn = turn.as_ref() == Some(&revision);
        // The daemon would restart for these, and so would every other member's at once.
        if policy == RestartPolicy::Automatic && !view.has_turn {
            return view;
        }
        view.offered = Some(revision);
        view.refusal = settings.check().err();
        if view.refusal.is_none() {
            view.profile = offer.node_config_uid.map_or(NodeConfigView::Absent, |uid| {
                NodeConfigView::Object(NodeConfig {
                    uid,
                    generation: 0,
                    profile: settings.latency_profile,
                })
            });
            view.wanted.settings = settings;
        }
        view
    }
}

fn node_config(facts: &Facts) -> NodeConfigView {
    let snapshot = facts.cluster.given();
    snapshot
        .and_then(|it| it.node_config.clone().ok())
        .unwrap_or_default()
}

/// Notes the latency profile that is now asked for, or says why it may not be taken.
pub(super) fn follow_profile(
    facts: &Facts,
    config: &Config,
    pool: &PoolView,
    state: &mut State,
) -> Option<Prohibited> {
    let local = config.agent.latency_profile;
    let Some(spec) = state.spec() else {
        if config.join.control_plane.is_none() {
            state.profile = Accepted::first(local, &node_config(facts));
        }
        return None;
    };
    let applied = spec.latency_profile;
    if spec.control_plane {
        None
    } else if pool.is_member && local.is_none() && state.profile.source != Origin::Local {
        // What an earlier turn left unapplied must wait for the next.
        state.profile.profile = applied;
        state.profile.follow(applied, None, &pool.profile)
    } else {
        state.profile.follow(applied, local, &node_config(facts))
    }
}
