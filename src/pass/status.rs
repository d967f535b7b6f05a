//! `nodereg status`, which is also what the daemon's metrics and status line show.

use k8s_openapi::api::core::v1::NodeSystemInfo;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::Pass;
use super::probe::{Renewal, Watched};
use crate::api::Problem;
use crate::api::report::LastRollback;
use crate::cluster::nodes;
use crate::config::RestartPolicy;
use crate::disk::Root;
use crate::host::capacity::Capacity;
use crate::model::effective::Effective;
use crate::model::name::NodeName;
use crate::model::profile::Profile;
use crate::model::spec::Identity;
use crate::model::version::Version;
use crate::render;
use crate::state::Membership;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Phase {
    NotJoined,
    Joining,
    Joined,
    Left,
    /// The state cannot be read. Only the daemon shows this; `status` fails with the reason.
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub phase: Phase,
    #[serde(flatten)]
    pub node: Option<NodeStatus>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub node_name: NodeName,
    pub control_plane: bool,
    #[serde(flatten)]
    pub machine: Identity,
    pub server: String,
    pub reachable: bool,
    /// These four are unknown while the cluster is out of reach.
    pub registered: Option<bool>,
    pub ready: Option<bool>,
    pub control_plane_version: Option<Version>,
    pub skew_supported: Option<bool>,
    /// The installed one.
    pub kubelet_version: Version,
    pub running_kubelet_version: Option<Version>,
    pub kubelet_healthy: bool,
    /// The one that the kubelet has been given.
    pub latency_profile: Option<Profile>,
    pub pool: Option<Pool>,
    /// The kubelet's client certificate.
    pub certificate: Option<Certificate>,
    /// That and every other one. The first to end comes first.
    pub certificates: Vec<Certificate>,
    /// What the applied settings leave for pods. Only `status` asks the disks for it.
    pub allocatable: Option<Allocatable>,
    pub pending: Option<Pending>,
    pub drift: Vec<&'static str>,
    pub last_rollback: Option<LastRollback>,
    pub node_info: NodeSystemInfo,
    pub node_info_differences: Vec<Difference>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    pub file: String,
    /// Whether the kubelet renews it by itself.
    pub rotates: bool,
    pub not_after: Timestamp,
    pub seconds_left: i64,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    /// Empty when the files are in place and only the restart is missing.
    pub diff: String,
    pub restart_policy: RestartPolicy,
    pub rolled_back: bool,
    /// How long after it sees the change the daemon restarts the kubelet, if it does.
    pub delay_seconds: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    pub name: String,
    /// The pool offers a change that this node has not taken.
    pub behind: bool,
    pub in_turn: bool,
    /// The pool's settings that the running kubelet has another value for.
    pub overridden: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub field: String,
    pub host: Value,
    pub node: Value,
}

impl Phase {
    pub fn of(membership: &Membership) -> Self {
        match membership {
            Membership::Never => Self::NotJoined,
            Membership::Left => Self::Left,
            Membership::Member(state) if state.is_joined() => Self::Joined,
            Membership::Member(_) => Self::Joining,
        }
    }
}

impl Status {
    /// For a node of which no pass has anything to say.
    pub fn bare(phase: Phase, problem: Option<Problem>) -> Self {
        Self {
            phase,
            node: None,
            problems: Vec::from_iter(problem),
        }
    }

    pub fn of(pass: &Pass) -> Self {
        Self {
            phase: Phase::Joined,
            node: NodeStatus::of(pass),
            problems: pass.diagnosis.problems.clone(),
        }
    }

    /// One line, for `systemctl status`.
    pub fn summary(&self) -> String {
        let state = match (&self.node, self.phase) {
            (Some(node), _) if node.pending.is_some() => {
                format!(
                    "Node {} is joined; a change waits for a kubelet restart",
                    node.node_name
                )
            }
            (Some(node), _) => format!("Node {} is joined", node.node_name),
            (None, Phase::Joined) => "This node is joined".to_owned(),
            (None, Phase::Joining) => "The join has not finished".to_owned(),
            (None, Phase::Left) => "Idle: this node has left its cluster".to_owned(),
            (None, Phase::NotJoined) => "Idle: this host has not joined through nodereg".to_owned(),
            (None, Phase::Unknown) => "The state cannot be read".to_owned(),
        };
        let worst = self
            .problems
            .iter()
            .find(|problem| problem.blocks())
            .or(self.problems.first());
        worst.map_or(state.clone(), |problem| {
            format!("{state}; {}", problem.message.replace('\n', " "))
        })
    }
}

impl NodeStatus {
    pub fn awaits_upgrade(&self) -> bool {
        self.running_kubelet_version
            .as_ref()
            .is_some_and(|running| *running != self.kubelet_version)
    }

    fn of(pass: &Pass) -> Option<Self> {
        let Pass {
            observed,
            diagnosis,
            ..
        } = pass;
        let facts = &observed.facts;
        let state = &pass.plan.writes().state;
        let spec = state.spec()?;
        let vitals = observed.vitals.as_ref()?;
        let kubelet = &facts.comparer.kubelet;
        let snapshot = facts.cluster.given();
        let credential = facts.credential.as_ref().ok();
        let node_info = render::node_info(
            &facts.host,
            vitals.runtime.as_ref().ok(),
            &vitals.effective.gates(),
        );
        let certificates = || vitals.certificates.all.iter();
        let shown = |it: &Watched| Certificate {
            file: it.file.display().to_string(),
            rotates: matches!(it.renewal, Renewal::ByKubelet { .. }),
            not_after: it.certificate.not_after,
            seconds_left: it.certificate.not_after.duration_since(facts.now).as_secs(),
        };
        Some(Self {
            node_name: spec.name.clone(),
            control_plane: spec.control_plane,
            machine: facts.host.machine.identity.clone(),
            server: credential.map_or(state.cluster.server.clone(), |own| own.access.server_url()),
            reachable: snapshot.is_some(),
            registered: snapshot.map(|snapshot| snapshot.node.is_some()),
            ready: snapshot.map(|snapshot| snapshot.node.as_ref().is_some_and(nodes::is_ready)),
            control_plane_version: snapshot.map(|snapshot| snapshot.server.version.clone()),
            skew_supported: snapshot
                .map(|snapshot| kubelet.check_skew(&snapshot.server.version).is_ok()),
            kubelet_version: facts.installed.clone(),
            running_kubelet_version: facts.running.clone(),
            kubelet_healthy: vitals.is_healthy,
            latency_profile: spec.latency_profile,
            pool: observed
                .draft
                .pool
                .wanted
                .name
                .clone()
                .zip(diagnosis.pool.as_ref())
                .map(|(name, report)| Pool {
                    name,
                    behind: report.lacks(&observed.draft.pool.offer),
                    in_turn: report.in_turn,
                    overridden: report.overridden.clone(),
                }),
            certificate: certificates().find(|it| it.is_credential).map(shown),
            certificates: certificates().map(shown).collect(),
            allocatable: None,
            pending: diagnosis.pending.clone().map(|pending| Pending {
                diff: pending.diff,
                restart_policy: pass.intent.restart_policy(),
                rolled_back: pending.was_rolled_back,
                delay_seconds: pending.delay.map(|delay| delay.as_secs()),
            }),
            drift: diagnosis.drift.iter().map(|file| file.path()).collect(),
            last_rollback: state.last_rollback.clone().map(|it| LastRollback {
                time: it.time,
                reason: it.reason,
            }),
            node_info_differences: facts
                .node()
                .and_then(nodes::info)
                .map(|reported| differences(&node_info, reported))
                .unwrap_or_default(),
            node_info,
        })
    }
}

pub type Allocatable = std::collections::BTreeMap<&'static str, String>;

pub fn allocatable(root: &Root, pass: &Pass, settings: &Effective) -> Allocatable {
    let machine = &pass.observed.facts.host.machine;
    let capacity = Capacity::observe(machine, &root.of(settings.root_dir()));
    render::allocatable(&capacity, settings)
}

fn differences(host: &NodeSystemInfo, node: &NodeSystemInfo) -> Vec<Difference> {
    let (host, node) = (json!(host), json!(node));
    let fields: std::collections::BTreeSet<&String> = [&host, &node]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(|map| map.keys())
        .collect();
    let difference = |field: &String| Difference {
        field: field.clone(),
        host: host[field].clone(),
        node: node[field].clone(),
    };
    fields
        .into_iter()
        .map(difference)
        .filter(|difference| difference.host != difference.node)
        .collect()
}
