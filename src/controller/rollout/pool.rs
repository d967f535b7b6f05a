//! A `NodePool` whose spec has been checked.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use serde_json::json;

use super::Halt;
use crate::api::member::{Offer, POOL, Terms};
use crate::api::node_pool::{NodePool, RETRY, Rollout, Startup, Strategy};
use crate::error::{Error, Result};
use crate::model::duration;
use crate::model::label::Labels;
use crate::model::pool::{PoolSettings, revision_of};
use crate::model::profile::NodeConfigView;
use crate::model::taint::Taint;

/// This allows for a change and its rollback that each wait four minutes for the kubelet.
const RESTART_LIMIT: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug)]
pub struct Pool {
    pub name: String,
    pub uid: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub startup: Option<Startup>,
    /// What a member by token registers with for that.
    pub startup_taints: Vec<Taint>,
    /// Names the labels and taints.
    pub marks_revision: String,
    pub for_members: Target,
    pub for_leavers: Target,
    pub terms: Terms,
    pub soak: SignedDuration,
    pub paused: bool,
    budget: Budget,
    /// A halt with a cause outside the members' turns, such as a member that cannot be read.
    pub halt: Option<Halt>,
}

/// What a node's kubelet should have.
#[derive(Clone, Debug)]
pub struct Target {
    pub offer: Offer,
    pub revision: String,
    /// A node that has never had a pool has all of this.
    pub is_empty: bool,
}

#[derive(Clone, Copy, Debug)]
enum Budget {
    Nodes(usize),
    Percent(usize),
}

impl Pool {
    pub fn of(object: &NodePool, profile: NodeConfigView) -> Result<Self> {
        let spec = &object.spec;
        let name = object.name_any();
        let node_config = match profile {
            NodeConfigView::Object(node_config) => Some(node_config),
            NodeConfigView::Absent => None,
            NodeConfigView::Unknown => {
                let problem = "the NodeConfig is of a later release than this controller";
                return Err(Error::config(problem));
            }
        };
        spec.settings().check()?;
        spec.parsed_subnets()?;
        let taints = spec.parsed_taints()?;
        let mut labels = spec.checked_labels()?.clone();
        labels.insert(POOL.to_owned(), name.clone());
        let version = spec.kubelet_version.as_deref().map(str::parse).transpose();
        let retry = object
            .annotations()
            .get(RETRY)
            .map(|it| revision_of(json!(it)));
        let terms = terms(&spec.rollout)?;
        let target = |settings: PoolSettings, kubelet_version| {
            let latency_profile = node_config.as_ref().and_then(|it| it.profile);
            Target::of(Offer {
                settings: Some(PoolSettings {
                    latency_profile,
                    ..settings
                }),
                node_config_uid: node_config.as_ref().map(|it| it.uid.clone()),
                kubelet_version,
                retry: retry.clone(),
                terms,
                ..Offer::default()
            })
        };
        Ok(Self {
            for_members: target(
                spec.settings(),
                version.map_err(|it: Error| it.at("spec.kubeletVersion"))?,
            ),
            for_leavers: target(PoolSettings::default(), None),
            marks_revision: revision_of(json!([labels, taints, retry])),
            soak: span("soak", spec.rollout.soak.as_deref().unwrap_or("30s"))?,
            budget: Budget::of(&spec.rollout.max_unavailable)?,
            paused: spec.rollout.paused,
            uid: object.uid().unwrap_or_default(),
            startup: spec.startup.clone(),
            startup_taints: spec.startup_taints()?,
            halt: None,
            name,
            labels,
            taints,
            terms,
        })
    }

    /// A percentage is rounded down, but never to none.
    pub fn places(&self, members: usize) -> usize {
        match self.budget {
            Budget::Nodes(count) => count,
            Budget::Percent(percent) => (members * percent / 100).max(1),
        }
    }

    pub fn drain_timeout(&self) -> SignedDuration {
        match self.terms {
            Terms::Drain {
                timeout_seconds, ..
            } => SignedDuration::from_secs(timeout_seconds.into()),
            Terms::Manual | Terms::Restart => SignedDuration::ZERO,
        }
    }

    /// No turn that goes well takes longer.
    pub fn turn_limit(&self) -> SignedDuration {
        self.drain_timeout() + RESTART_LIMIT + self.soak
    }
}

impl Target {
    fn of(offer: Offer) -> Self {
        Self {
            revision: offer.revision().unwrap_or_default(),
            is_empty: offer.kubelet_version.is_none()
                && offer.settings == Some(PoolSettings::default()),
            offer,
        }
    }
}

impl Budget {
    fn of(value: &IntOrString) -> Result<Self> {
        let budget = match value {
            IntOrString::Int(count) => usize::try_from(*count).ok().map(Self::Nodes),
            IntOrString::String(text) => {
                let percent = text.strip_suffix('%').and_then(|it| it.parse::<u8>().ok());
                percent.map(|it| Self::Percent(it.into()))
            }
        };
        budget.ok_or_else(|| {
            Error::config("spec.rollout.maxUnavailable is neither a number nor a percentage")
        })
    }
}

fn span(field: &str, text: &str) -> Result<SignedDuration> {
    let problem = || {
        Error::config(format!(
            "spec.rollout.{field}: {text:?} is not a duration, such as 30s or 10m"
        ))
    };
    duration(text)
        .and_then(|it| it.try_into().ok())
        .ok_or_else(problem)
}

fn terms(rollout: &Rollout) -> Result<Terms> {
    let drain = rollout.drain.clone().unwrap_or_default();
    let timeout = span("drain.timeout", drain.timeout.as_deref().unwrap_or("10m"))?;
    // To kubectl, zero means no limit, so it is refused rather than taken for no patience.
    if timeout.as_secs() == 0 {
        return Err(Error::config(
            "spec.rollout.drain.timeout must be at least 1s",
        ));
    }
    Ok(match rollout.strategy.unwrap_or_default() {
        Strategy::Manual => Terms::Manual,
        Strategy::Restart => Terms::Restart,
        Strategy::Drain => Terms::Drain {
            timeout_seconds: timeout.as_secs().try_into().unwrap_or(u32::MAX),
            delete_empty_dir_data: drain.delete_empty_dir_data,
        },
    })
}
