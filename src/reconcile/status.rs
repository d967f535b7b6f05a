//! `nodereg status`, which is also what the daemon's metrics and status line show.

use k8s_openapi::api::core::v1::NodeSystemInfo;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::diagnosis;
use super::review::Review;
use super::settle::Mode;
use super::view::{self, View};
use crate::apply::health::{self, Watchman};
use crate::bootstrap::credential::Credential;
use crate::cluster::nodes;
use crate::config::{Input, RestartPolicy, SavedJoin};
use crate::error::Result;
use crate::host::state::Membership;
use crate::host::{self, cri};
use crate::model::name::NodeName;
use crate::model::profile::Profile;
use crate::model::spec::Identity;
use crate::model::version::Version;
use crate::preflight::{Finding, Level};
use crate::render;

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
    pub problems: Vec<Finding>,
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
    pub kubelet_version: Version,
    pub kubelet_healthy: bool,
    /// The one that the kubelet has been given.
    pub latency_profile: Option<Profile>,
    pub certificate: Option<Certificate>,
    pub pending: Option<Pending>,
    pub drift: Vec<&'static str>,
    pub last_rollback: Option<LastRollback>,
    pub node_info: NodeSystemInfo,
    pub node_info_differences: Vec<Difference>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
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
}

#[derive(Clone, Debug, Serialize)]
pub struct LastRollback {
    pub time: Timestamp,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub field: String,
    pub host: Value,
    pub node: Value,
}

pub async fn status(input: &Input) -> Result<Status> {
    host::require_root()?;
    let membership = Membership::load()?;
    let loaded = input.load(SavedJoin::Keep);
    let config = loaded.as_ref().map(|loaded| &loaded.config);
    let copy = membership
        .state()
        .and_then(|state| state.refuse_a_copy().err())
        .map(|error| Finding::of(Level::Error, "Cloned", &error));
    let mut unjoined = Status::unjoined(
        &membership,
        config
            .err()
            .map(|error| Finding::of(Level::Error, "InvalidConfiguration", error)),
    );
    unjoined.problems.extend(copy);
    let Ok(state) = membership.joined() else {
        return Ok(unjoined);
    };
    let view = View::fetch(&state).await;
    let review = Review::take(state, config, &view::published(Some(&view)), Mode::Look).await?;
    let policy = config
        .ok()
        .and_then(|config| config.agent.restart_policy)
        .unwrap_or_default();
    let mut status = Status::of(&review, &view, policy).await;
    if let Some(unit) = review.host.kubelet.unit.filter(|_| {
        status
            .node
            .as_ref()
            .is_some_and(|node| !node.kubelet_healthy)
    }) {
        let problem = if unit.active {
            format!(
                "the kubelet is not healthy: {}",
                Watchman(unit).last_words().await
            )
        } else {
            "the kubelet is stopped".to_owned()
        };
        status.problems.push(Finding::new(
            Level::Error,
            "KubeletDown",
            problem,
            "see `systemctl status kubelet` and `journalctl -u kubelet`",
        ));
    }
    Ok(status)
}

impl Phase {
    pub fn of(membership: &Membership) -> Self {
        match membership {
            Membership::Never => Self::NotJoined,
            Membership::Left => Self::Left,
            Membership::Member(state) if state.joined => Self::Joined,
            Membership::Member(_) => Self::Joining,
        }
    }
}

impl Status {
    pub fn unjoined(membership: &Membership, problem: Option<Finding>) -> Self {
        Self {
            phase: Phase::of(membership),
            node: None,
            problems: Vec::from_iter(problem),
        }
    }

    pub async fn of(review: &Review, view: &Result<View>, restart_policy: RestartPolicy) -> Self {
        let (host, state, spec) = (&review.host, &review.state, review.spec());
        let effective = host
            .kubelet
            .effective(&review.observed.or(&review.applied()));
        let (runtime, answers) = tokio::join!(
            cri::probe(&spec.cri_socket),
            health::answers(effective.healthz())
        );
        let node_info = render::node_info(host, runtime.as_ref().ok(), &effective.gates());
        let credential = Credential::load();
        let seen = view.as_ref().ok();
        let node = seen.and_then(|view| view.node.as_ref());
        let reported = node.and_then(|node| node.status.as_ref()?.node_info.as_ref());

        let mut problems = diagnosis::diagnose(review, &credential, seen);
        if let Some(error) = view
            .as_ref()
            .err()
            .filter(|_| credential.clone().and_then(Credential::unexpired).is_ok())
        {
            problems.push(Finding::of(Level::Error, UNREACHABLE, error));
        }
        let node = NodeStatus {
            node_name: spec.name.clone(),
            control_plane: spec.control_plane,
            machine: host.machine.identity.clone(),
            server: credential
                .as_ref()
                .map_or(state.cluster.server.clone(), |credential| {
                    credential.access.server_url()
                }),
            reachable: seen.is_some(),
            registered: seen.map(|view| view.node.is_some()),
            ready: seen.map(|_| node.is_some_and(nodes::is_ready)),
            control_plane_version: seen.map(|view| view.server.version.clone()),
            skew_supported: seen
                .map(|view| review.fit.kubelet.check_skew(&view.server.version).is_ok()),
            kubelet_version: review.fit.kubelet.clone(),
            kubelet_healthy: host.kubelet.process().is_some() && answers,
            latency_profile: spec.latency_profile,
            certificate: credential
                .ok()
                .map(|Credential { certificate, .. }| Certificate {
                    not_after: certificate.not_after,
                    seconds_left: certificate
                        .not_after
                        .duration_since(Timestamp::now())
                        .as_secs(),
                }),
            pending: review.pending().map(|diff| Pending {
                diff,
                restart_policy,
                rolled_back: review.was_rolled_back(),
            }),
            drift: [review.drifted(), review.missing()]
                .concat()
                .into_iter()
                .map(|file| file.path())
                .collect(),
            last_rollback: state.last_rollback.clone().map(|rollback| LastRollback {
                time: rollback.time,
                reason: rollback.reason,
            }),
            node_info_differences: reported
                .map(|reported| differences(&node_info, reported))
                .unwrap_or_default(),
            node_info,
        };
        Self {
            phase: Phase::Joined,
            node: Some(node),
            problems,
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

pub const UNREACHABLE: &str = "Unreachable";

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
