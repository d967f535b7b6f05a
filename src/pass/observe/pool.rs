//! What the node's pool asks of it, as the controller has written it on the Node.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::api::member::{self, OFFER, Offer, Turn};
use crate::config::RestartPolicy;
use crate::error::Error;
use crate::model::pool::FromPool;
use crate::model::profile::{NodeConfig, NodeConfigView};

#[derive(Clone, Debug, Default)]
pub struct Standing {
    /// A member takes its latency profile from the rollout, and not from the `NodeConfig`.
    pub is_member: bool,
    /// What the node should have from its pool now.
    pub share: FromPool,
    /// The revision that it has been asked to take.
    pub offered: Option<String>,
    /// The latency profile that came with those settings. Without them it is unknown.
    pub profile: NodeConfigView,
    /// Whether the controller waits for this node.
    pub has_turn: bool,
    pub refusal: Option<Error>,
}

impl Standing {
    /// Whatever is not offered stays as `applied` has it, also without a Node or a controller.
    pub fn of(node: Option<&Node>, applied: &FromPool, policy: RestartPolicy) -> Self {
        let mut standing = Self {
            is_member: !applied.settings.kubelet.is_empty(),
            share: applied.clone(),
            ..Self::default()
        };
        let Some(node) = node else {
            return standing;
        };
        standing.is_member |= member::pool_in(node.labels()).is_some();
        let turn = Turn::in_labels(node.labels()).and_then(|turn| turn.revision);
        let offer: Offer = match node
            .annotations()
            .get(OFFER)
            .map(|text| serde_json::from_str(text))
        {
            None => return standing,
            Some(Ok(offer)) => offer,
            Some(Err(error)) => {
                let error = Error::config(format!("cannot read the annotation {OFFER}: {error}"));
                standing.refusal = Some(error.fix("upgrade nodereg to the controller's version"));
                standing.offered = turn;
                return standing;
            }
        };
        standing.share.taints = offer.taints;
        let Some(settings) = offer.settings else {
            return standing;
        };
        let revision = settings.revision();
        standing.has_turn = turn.as_ref() == Some(&revision);
        // The daemon would restart for these, and so would every other member's at once.
        if policy == RestartPolicy::Automatic && !standing.has_turn {
            return standing;
        }
        standing.offered = Some(revision);
        standing.refusal = settings.check().err();
        if standing.refusal.is_none() {
            standing.profile = offer.node_config_uid.map_or(NodeConfigView::Absent, |uid| {
                NodeConfigView::Object(NodeConfig {
                    uid,
                    generation: 0,
                    profile: settings.latency_profile,
                })
            });
            standing.share.settings = settings;
        }
        standing
    }
}
