//! Worker latency profiles, and which change of profile a node accepts.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// Left unset, the report frequency would copy the update frequency, and multiply a node's writes.
pub const REPORT_FREQUENCY: &str = "5m";

pub const GRACE_FLAG: &str = "node-monitor-grace-period";
pub const TOLERATION_FLAGS: [&str; 2] = [
    "default-not-ready-toleration-seconds",
    "default-unreachable-toleration-seconds",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub enum Profile {
    Default,
    MediumUpdateAverageReaction,
    LowUpdateSlowReaction,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Values {
    pub node_status_update_frequency: &'static str,
    pub node_status_report_frequency: &'static str,
    pub node_monitor_grace_period: &'static str,
    pub toleration_seconds: u32,
}

impl Profile {
    pub const ALL: [Self; 3] = [
        Self::Default,
        Self::MediumUpdateAverageReaction,
        Self::LowUpdateSlowReaction,
    ];

    pub fn values(self) -> Values {
        let (update, grace, toleration_seconds) = match self {
            Self::Default => ("10s", "40s", 300),
            Self::MediumUpdateAverageReaction => ("20s", "2m", 60),
            Self::LowUpdateSlowReaction => ("1m", "5m", 60),
        };
        Values {
            node_status_update_frequency: update,
            node_status_report_frequency: REPORT_FREQUENCY,
            node_monitor_grace_period: grace,
            toleration_seconds,
        }
    }
}

impl FromStr for Profile {
    type Err = Error;

    /// A name's first word is enough.
    fn from_str(text: &str) -> Result<Self> {
        let named = |(profile, word): &(Self, &str)| {
            text.eq_ignore_ascii_case(word) || text.eq_ignore_ascii_case(&profile.to_string())
        };
        let words = ["Default", "Medium", "Low"];
        let found = Self::ALL.into_iter().zip(words).find(named);
        found.map(|(profile, _)| profile).ok_or_else(|| {
            Error::config(format!("{text:?} is not a latency profile"))
                .fix(format!("use {}", super::join(Self::ALL, " or ")))
        })
    }
}

impl Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The cluster's `NodeConfig`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeConfig {
    pub uid: String,
    pub generation: i64,
    pub profile: Option<Profile>,
}

/// What a node knows of that object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum NodeConfigView {
    #[default]
    Unknown,
    Absent,
    Object(NodeConfig),
}

/// The profile that a node last accepted, and from where. Stored in the state file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accepted {
    pub profile: Option<Profile>,
    pub source: Origin,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    #[default]
    None,
    Local,
    /// The UID of the `NodeConfig`.
    Object(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prohibited {
    from: Option<Profile>,
    to: Option<Profile>,
    /// Set if a change of the object is to blame, and not an edit on this node.
    pub object: Option<NodeConfig>,
}

impl Accepted {
    /// A joining node starts on the current profile, whichever it is.
    pub fn first(local: Option<Profile>, published: &NodeConfigView) -> Self {
        Self::default().offer(local, published).unwrap_or_default()
    }

    /// Takes the profile that is now asked for, unless that is a prohibited jump from `applied`,
    /// which is the one that the kubelet has been given.
    pub fn follow(
        &mut self,
        applied: Option<Profile>,
        local: Option<Profile>,
        published: &NodeConfigView,
    ) -> Option<Prohibited> {
        let offer = self.offer(local, published)?;
        // The API server has checked each step within one object, also those that this node slept through.
        let same_object = matches!(offer.source, Origin::Object(_)) && offer.source == self.source;
        if same_object || !is_jump(applied, offer.profile) {
            *self = offer;
            return None;
        }
        let object = match published {
            NodeConfigView::Object(object) if local.is_none() && self.source != Origin::Local => {
                Some(object.clone())
            }
            _ => None,
        };
        Some(Prohibited {
            from: applied,
            to: offer.profile,
            object,
        })
    }

    /// The profile to give a kubelet that has `applied`. One that has missed a step makes it first.
    pub fn next_step(&self, applied: Option<Profile>) -> Option<Profile> {
        if is_jump(applied, self.profile) {
            Some(Profile::MediumUpdateAverageReaction)
        } else {
            self.profile
        }
    }

    fn offer(&self, local: Option<Profile>, published: &NodeConfigView) -> Option<Self> {
        match (local, published) {
            (Some(_), _) => Some(Self {
                profile: local,
                source: Origin::Local,
            }),
            (None, NodeConfigView::Object(object)) => Some(Self {
                profile: object.profile,
                source: Origin::Object(object.uid.clone()),
            }),
            (None, NodeConfigView::Absent) if self.source == Origin::Local => Some(Self::default()),
            (None, NodeConfigView::Absent | NodeConfigView::Unknown) => None,
        }
    }
}

/// Half-way through such a jump, slow kubelets would meet a short grace period and be taken for dead.
fn is_jump(from: Option<Profile>, to: Option<Profile>) -> bool {
    let ends = [from, to].map(|profile| profile.unwrap_or(Profile::Default));
    ends.contains(&Profile::Default) && ends.contains(&Profile::LowUpdateSlowReaction)
}

impl Prohibited {
    pub fn to_error(&self) -> Error {
        let name = |profile: Option<Profile>| {
            profile.map_or("Default (unset)".to_owned(), |profile| profile.to_string())
        };
        let origin = match &self.object {
            Some(NodeConfig {
                uid, generation, ..
            }) => format!("NodeConfig cluster (UID {uid}, generation {generation})"),
            None => "this node's configuration".to_owned(),
        };
        let from = name(self.from);
        let to = name(self.to);
        Error::config(format!(
            "{origin} asks for the latency profile {to}; the jump from {from} is prohibited, so {from} stays"
        ))
        .fix(format!("go through {}", Profile::MediumUpdateAverageReaction))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULT: Option<Profile> = Some(Profile::Default);
    const MEDIUM: Option<Profile> = Some(Profile::MediumUpdateAverageReaction);
    const LOW: Option<Profile> = Some(Profile::LowUpdateSlowReaction);

    fn object(uid: &str, profile: Option<Profile>) -> NodeConfigView {
        NodeConfigView::Object(NodeConfig {
            uid: uid.into(),
            generation: 1,
            profile,
        })
    }

    #[test]
    fn a_new_object_may_take_any_step_but_the_four_jumps() {
        let jumps = [(None, LOW), (DEFAULT, LOW), (LOW, None), (LOW, DEFAULT)];
        let all = [None, DEFAULT, MEDIUM, LOW];
        for (from, to) in all.into_iter().flat_map(|from| all.map(|to| (from, to))) {
            let mut accepted = Accepted::first(None, &object("old", from));
            let refused = accepted.follow(accepted.profile, None, &object("new", to));
            let jump = jumps.contains(&(from, to));
            let blames_object = refused.is_some_and(|refused| refused.object.is_some());
            assert_eq!(blames_object, jump, "{from:?} to {to:?}");
            assert_eq!(accepted.profile, if jump { from } else { to });
        }
    }

    #[test]
    fn a_node_that_was_offline_catches_up_within_one_object() {
        let mut accepted = Accepted::first(None, &object("a", DEFAULT));
        let refused = accepted.follow(accepted.profile, None, &object("a", LOW));
        assert_eq!((refused, accepted.profile), (None, LOW));
    }

    #[test]
    fn losing_the_object_changes_nothing() {
        let mut accepted = Accepted::first(None, &object("a", LOW));
        for published in [NodeConfigView::Absent, NodeConfigView::Unknown] {
            assert_eq!(accepted.follow(accepted.profile, None, &published), None);
            assert_eq!(accepted.profile, LOW);
        }
    }

    #[test]
    fn the_local_profile_wins_and_its_removal_is_judged_as_a_local_edit() {
        let cluster = object("a", DEFAULT);
        let mut accepted = Accepted::first(LOW, &cluster);
        let refused = accepted.follow(accepted.profile, None, &NodeConfigView::Unknown);
        assert_eq!(refused, None);
        for published in [&cluster, &NodeConfigView::Absent] {
            let refused = accepted.follow(accepted.profile, None, published).unwrap();
            assert_eq!((refused.object, accepted.profile), (None, LOW));
        }
        assert_eq!(accepted.follow(accepted.profile, MEDIUM, &cluster), None);
        assert_eq!(accepted.follow(accepted.profile, None, &cluster), None);
        assert_eq!(accepted.profile, DEFAULT);
    }

    #[test]
    fn two_edits_make_no_jump_while_the_first_is_not_applied() {
        let mut local = Accepted::first(DEFAULT, &NodeConfigView::Absent);
        assert_eq!(local.follow(DEFAULT, MEDIUM, &NodeConfigView::Absent), None);
        let refused = local.follow(DEFAULT, LOW, &NodeConfigView::Absent);
        assert!(refused.is_some());
        assert_eq!(local.next_step(DEFAULT), MEDIUM);

        let mut published = Accepted::first(None, &object("a", DEFAULT));
        assert_eq!(published.follow(DEFAULT, None, &object("a", LOW)), None);
        assert_eq!(published.next_step(DEFAULT), MEDIUM);
        assert_eq!(published.next_step(MEDIUM), LOW);
    }
}
