//! What the cluster asks of this node: its pool's offer, and a latency profile.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::api::member::{self, OFFER, Offer, Turn};
use crate::api::report::PoolReport;
use crate::api::{Level, Problem, Reason};
use crate::cluster::nodes;
use crate::config::{Config, RestartPolicy};
use crate::model::pool::FromPool;
use crate::model::profile::{Accepted, NodeConfig, NodeConfigView, Origin, Prohibited};
use crate::model::version::{Version, VersionPattern};
use crate::pass::observe::Facts;
use crate::pass::{Eviction, Intent, Restart};
use crate::state::{Phase, PoolChange, State};

#[derive(Clone, Debug, Default)]
pub struct PoolView {
    /// What the node should have from its pool now.
    pub wanted: FromPool,
    /// The start of the node's answer: its policy, and what it has.
    pub standing: PoolReport,
    pub offer: Offer,
    pub stance: Stance,
    /// The drain that the pool allows.
    pub eviction: Option<Eviction>,
    /// Why the node cannot take the offer.
    pub obstacle: Option<Problem>,
}

/// What a pass does about the change that the pool offers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stance {
    #[default]
    Leaves,
    /// The change is pending, and an admin applies it.
    Invited,
    /// The daemon restarts the kubelet for it.
    InTurn,
}

impl PoolView {
    pub(super) fn of(facts: &Facts, state: &mut State, intent: &Intent) -> Self {
        if let Phase::Joining { pool, .. } = &state.phase {
            // A joining node has no Node to read an offer from.
            let mut wanted = pool.clone().unwrap_or_default();
            if let (Some(_), NodeConfigView::Object(object)) = (pool, node_config(facts)) {
                wanted.settings.latency_profile = object.profile;
            }
            return Self {
                wanted,
                ..Self::default()
            };
        }
        let mut view = Self::on(facts.node(), state, intent);
        // Without an offer to read, as before the cluster has answered, the pool may still want it.
        if facts
            .node()
            .is_some_and(|node| node.annotations().contains_key(OFFER))
        {
            state
                .pool_change
                .take_if(|it| Some(&it.revision) != view.standing.offered.as_ref());
        }
        let proved = state.applied().and_then(|it| it.kubelet.as_ref());
        view.standing.kubelet_version = facts.running.clone().filter(|it| Some(it) == proved);
        view.standing.unfinished = is_unfinished(facts, state);
        view.obstacle = view
            .obstacle
            .take()
            .or_else(|| view.obstacle_to_the_version(facts));
        if view.obstacle.is_some() {
            (view.stance, view.eviction) = (Stance::Leaves, None);
        }
        if let Some(settings) = view
            .offer
            .settings
            .as_ref()
            .filter(|_| view.stance != Stance::Leaves)
        {
            view.wanted.settings = settings.clone();
        }
        view
    }

    /// As far as the Node and the state tell. Whatever is not offered stays as it is, also without
    /// a Node or a controller.
    pub fn on(node: Option<&Node>, state: &State, intent: &Intent) -> Self {
        let policy = intent.policies().and_then(|agent| agent.restart_policy);
        let mut view = Self {
            wanted: state.spec().map(|it| it.pool.clone()).unwrap_or_default(),
            ..Self::default()
        };
        view.standing.automatic = policy == Some(RestartPolicy::Automatic);
        view.standing.manual = policy == Some(RestartPolicy::Manual);
        view.standing.applied = view.wanted.settings.revision();
        let Some(node) = node else {
            return view;
        };
        let named = member::pool_in(node.labels());
        let Some(text) = node.annotations().get(OFFER) else {
            // A Node that has only just registered has no label. The members of a deleted pool keep theirs.
            view.wanted
                .name
                .take_if(|_| named.is_some() || view.wanted.settings.kubelet.is_empty());
            // Nobody would lift it for a member of a deleted pool that registers again.
            view.wanted
                .taints
                .retain(|taint| named.is_none() || *taint != member::starting());
            return view;
        };
        view.wanted.name = named.map(str::to_owned);
        let turn = Turn::in_labels(node.labels()).and_then(|turn| turn.revision);
        match serde_json::from_str(text) {
            Ok(offer) => view.offer = offer,
            Err(error) => {
                let problem = format!("cannot read the annotation {OFFER}: {error}");
                view.obstacle = Some(refusal(
                    problem,
                    "upgrade nodereg to the controller's version",
                ));
                view.standing.offered = turn;
                return view;
            }
        }
        view.wanted.taints.clone_from(&view.offer.taints);
        let Some(settings) = &view.offer.settings else {
            return view;
        };
        view.standing.offered = view.offer.revision();
        view.obstacle = settings
            .check()
            .err()
            .map(|it| Problem::of(Level::Warning, Reason::PoolRefused, &it));
        let supposes = matches!(intent.restart, Restart::AsIfInTurn);
        let takes_turns = view.standing.takes_turns(view.offer.terms);
        view.standing.in_turn = takes_turns && turn == view.standing.offered;
        view.stance = match takes_turns {
            true if supposes || view.standing.in_turn => Stance::InTurn,
            false if supposes || !view.offer.preview => Stance::Invited,
            _ => Stance::Leaves,
        };
        view.eviction = match view.stance {
            Stance::InTurn if !intent.is_attended() => Eviction::under(view.offer.terms),
            // The admin who applies it can drain the node, and give up its data.
            Stance::Invited if supposes => Some(Eviction {
                timeout: Duration::ZERO,
                delete_emptydir_data: true,
            }),
            _ => None,
        };
        if view.failure(state).is_some() && view.stance == Stance::InTurn {
            (view.stance, view.eviction) = (Stance::Invited, None);
        }
        view
    }

    fn obstacle_to_the_version(&self, facts: &Facts) -> Option<Problem> {
        let wanted = self.offer.kubelet_version?;
        let server = &facts.cluster.given()?.server.version;
        if facts
            .running
            .as_ref()
            .is_some_and(|running| wanted.matches(running))
        {
            None
        } else if wanted.minor > server.minor() {
            let problem = format!(
                "the pool's kubeletVersion {wanted} is beyond the control plane's, {server}"
            );
            Some(refusal(
                problem,
                "upgrade the control planes with kubeadm first",
            ))
        } else if !wanted.matches(&facts.installed) {
            let problem = format!(
                "the pool asks for kubelet {wanted}, and {} is installed",
                facts.installed
            );
            let fix = "install that package, and leave the kubelet running";
            Some(Problem::new(
                Level::Warning,
                Reason::KubeletNotInstalled,
                problem,
                fix,
            ))
        } else {
            None
        }
    }

    /// A member takes its latency profile from the rollout, and not from the `NodeConfig`.
    pub fn is_member(&self) -> bool {
        self.wanted.name.is_some()
    }

    pub fn lacks_the_change(&self) -> bool {
        self.standing.lacks(&self.offer)
    }

    /// Whether a restart by this pass is for the pool's change.
    pub fn takes_the_change(&self) -> bool {
        self.stance != Stance::Leaves && self.lacks_the_change()
    }

    pub fn restarts_in_turn(&self) -> bool {
        self.stance == Stance::InTurn && self.lacks_the_change()
    }

    pub fn version_to_start(&self) -> Option<VersionPattern> {
        self.offer
            .kubelet_version
            .filter(|_| self.stance == Stance::InTurn)
    }

    /// Whether the turn lets the daemon start this kubelet in place of another.
    pub fn starts(&self, kubelet: &Version) -> bool {
        self.version_to_start()
            .is_some_and(|wanted| wanted.matches(kubelet))
    }

    /// The node's last restart for the change that is offered.
    pub fn last_restart<'a>(&self, state: &'a State) -> Option<&'a PoolChange> {
        let last = state.pool_change.as_ref();
        last.filter(|it| Some(&it.revision) == self.standing.offered.as_ref())
    }

    /// Why the node has rolled that change back, if it has.
    pub fn failure<'a>(&self, state: &'a State) -> Option<&'a str> {
        self.last_restart(state)?.failure.as_deref()
    }

    /// What to record of a restart by this pass.
    pub fn restart_record(&self, facts: &Facts) -> Option<PoolChange> {
        Some(PoolChange {
            revision: self
                .standing
                .offered
                .clone()
                .filter(|_| self.takes_the_change())?,
            boot_id: facts.host.machine.boot_id.clone(),
            pressures: facts.node().map(nodes::pressures).unwrap_or_default(),
            failure: None,
        })
    }

    /// The latency profile that comes with the change. Without one it is unknown.
    fn profile(&self) -> NodeConfigView {
        match (&self.offer.settings, &self.offer.node_config_uid) {
            _ if self.stance == Stance::Leaves => NodeConfigView::Unknown,
            (Some(settings), Some(uid)) => NodeConfigView::Object(NodeConfig {
                uid: uid.clone(),
                generation: 0,
                profile: settings.latency_profile,
            }),
            _ => NodeConfigView::Absent,
        }
    }
}

fn refusal(problem: String, fix: &str) -> Problem {
    Problem::new(Level::Warning, Reason::PoolRefused, problem, fix)
}

/// A latency profile has a step to go, or the kubelet still runs on a change that was undone on disk.
pub fn is_unfinished(facts: &Facts, state: &State) -> bool {
    let Some(spec) = state.spec() else {
        return false;
    };
    let given = spec
        .pool
        .settings
        .latency_profile
        .filter(|_| !spec.control_plane);
    let is_half_way = given.is_some_and(|profile| Some(profile) != spec.latency_profile)
        || state.profile.profile != spec.latency_profile;
    let is_stale =
        state.interruptions.is_some() && state.stale_invocation == facts.host.kubelet.invocation();
    is_stale || (is_half_way && state.profile.source != Origin::Local)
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
    } else if pool.is_member() && local.is_none() && state.profile.source != Origin::Local {
        // What an earlier turn left unapplied must wait for the next.
        state.profile.profile = applied;
        state.profile.follow(applied, None, &pool.profile())
    } else {
        state.profile.follow(applied, local, &node_config(facts))
    }
}
