//! Admits a token's holder, and records its pool. A node's first certificate request is the only
//! link between the two, and the cluster deletes that, so the link is kept as a `NodePoolMember`.

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::Shared;
use super::admission::{self, Standing};
use crate::api::grant::{Grant, TOKEN_USER, USE_PREFIX};
use crate::api::node_pool::{NodePoolMember, NodePoolMemberSpec};
use crate::cluster::controller_lease::NAMESPACE;
use crate::cluster::node_summary::NodeSummary;
use crate::cluster::signing_request::SigningRequest;
use crate::error::Result;
use crate::model::name::is_subdomain;

/// Marks a request as handled, so that it cannot count again after its Node is deleted. The value is
/// the request's UID, which whoever files a request cannot know.
const SEEN: &str = "nodereg.io/seen";

/// A request that was filed with a bootstrap token.
pub struct ByToken<'a> {
    context: &'a Shared,
    request: &'a SigningRequest,
    token_id: &'a str,
    requested: &'a Time,
    pub grant: Grant,
}

impl<'a> ByToken<'a> {
    pub fn of(context: &'a Shared, request: &'a SigningRequest) -> Option<Self> {
        Some(Self {
            context,
            request,
            token_id: request.spec.username.strip_prefix(TOKEN_USER)?,
            requested: request.metadata.creation_timestamp.as_ref()?,
            grant: Grant::of(&request.spec.groups),
        })
    }

    /// Returns why the request must be denied. Otherwise all is recorded, and it may be approved.
    pub async fn admit(&self) -> Result<Option<String>> {
        let Shared { fleet, clock, .. } = self.context;
        let claims = match admission::claims_of(self.request) {
            Ok(claims) => claims,
            Err(refusal) => return Ok(Some(refusal)),
        };
        let name = &claims.node;
        if let Some(pool) = self
            .grant
            .pool
            .as_ref()
            .filter(|pool| fleet.pool(pool).is_none())
        {
            return Ok(Some(format!("the token's pool {pool} does not exist")));
        }
        let (node, record) = self.read(name).await?;
        let counts = |it: &&NodePoolMember| {
            fleet
                .pool(&it.spec.pool)
                .is_some_and(|(pool, _)| it.is_of(&pool))
        };
        let standing = Standing {
            node: node.as_ref(),
            listed_in: fleet.roster().listing(name),
            record: record.as_ref().filter(counts).map(|it| &it.spec),
        };
        if let Some(refusal) = admission::refusal(&self.grant, name, &standing, clock()) {
            return Ok(Some(refusal));
        }
        if self.grant.node.is_some() && !self.take_the_one_use(&claims.key).await? {
            return Ok(Some("the token works once, and has been used".to_owned()));
        }
        // A token for a node and no pool only recovers that node.
        if self.grant.pool.is_some() || self.grant.node.is_none() {
            self.enrol(name, record).await?;
        }
        Ok(None)
    }

    /// kube-controller-manager has approved it. It decides the pool of a name that had no Node.
    pub async fn follow(&self) -> Result<()> {
        let Shared { api, fleet, .. } = self.context;
        let request = self.request;
        let is_new =
            request.is_issued() && request.annotations().get(SEEN) != request.metadata.uid.as_ref();
        let matters = |name: &String| {
            is_subdomain(name) && (self.grant.pool.is_some() || fleet.records.has(name))
        };
        let Some(name) = is_new
            .then(|| Some(request.claims()?.node))
            .flatten()
            .filter(matters)
        else {
            return Ok(());
        };
        let (node, record) = self.read(&name).await?;
        // Times have whole seconds, so a Node from the same second as the request counts as made by that join.
        let had_a_node = node
            .and_then(|it| it.creation_timestamp())
            .is_some_and(|time| time < *self.requested);
        let is_superseded = record
            .as_ref()
            .is_some_and(|it| it.spec.requested_at >= *self.requested);
        if !had_a_node && !is_superseded {
            self.enrol(&name, record).await?;
        }
        let seen = Patch::Merge(json!({"metadata": {"annotations": {SEEN: request.uid()}}}));
        let requests = api.all::<SigningRequest>();
        api.find(requests.patch(&request.name_any(), &PatchParams::default(), &seen))
            .await
            .map(drop)
    }

    /// A decision must not rest on a cache that may be behind.
    async fn read(&self, name: &str) -> Result<(Option<NodeSummary>, Option<NodePoolMember>)> {
        let api = &self.context.api;
        let (nodes, records) = (api.all::<NodeSummary>(), api.all::<NodePoolMember>());
        tokio::try_join!(
            api.read_if_present(nodes.get(name)),
            api.read_if_present(records.get(name))
        )
    }

    /// Only one creation can succeed. The same key may ask again, which is how a join resumes.
    async fn take_the_one_use(&self, key: &str) -> Result<bool> {
        let api = &self.context.api;
        let (leases, name) = (
            api.within::<Lease>(NAMESPACE),
            format!("{USE_PREFIX}{}", self.token_id),
        );
        let lease = Lease {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                ..ObjectMeta::default()
            },
            spec: Some(LeaseSpec {
                holder_identity: Some(key.to_owned()),
                ..LeaseSpec::default()
            }),
        };
        let stored = match api
            .read(leases.create(&PostParams::default(), &lease.into()))
            .await
        {
            Err(error) if error.status == Some(409) => api.read(leases.get(&name)).await?,
            created => created?,
        };
        Ok(stored.spec.and_then(|it| it.holder_identity).as_deref() == Some(key))
    }

    /// Puts the name into the token's pool, or into none. It fails unless `old` is still the record.
    async fn enrol(&self, name: &str, old: Option<NodePoolMember>) -> Result<()> {
        let Shared { api, fleet, .. } = self.context;
        let records = api.all::<NodePoolMember>();
        let resource_version = old.as_ref().and_then(ResourceExt::resource_version);
        let Some((pool, _)) = self.grant.pool.as_ref().and_then(|pool| fleet.pool(pool)) else {
            if old.is_some() {
                let params = DeleteParams::default().preconditions(Preconditions {
                    resource_version,
                    uid: None,
                });
                api.find(records.delete(name, &params)).await?;
            }
            return Ok(());
        };
        let was_named = old
            .as_ref()
            .and_then(|it| it.spec.named)
            .filter(|_| fleet.nodes.has(name));
        let spec = NodePoolMemberSpec {
            pool: pool.name_any(),
            token_id: self.token_id.to_owned(),
            requested_at: self.requested.clone(),
            named: self.grant.node.is_some().then_some(true).or(was_named),
        };
        let mut record = NodePoolMember::new(name, spec);
        record.metadata.owner_references = Some(Vec::from_iter(pool.owner_ref(&())));
        let params = PostParams::default();
        let stored = if old.is_some() {
            let mut patch = json!(record);
            patch["metadata"]["resourceVersion"] = json!(resource_version);
            patch["metadata"]["annotations"] = json!({super::records::UNUSED_SINCE: null});
            patch["spec"]["named"] = json!(record.spec.named);
            api.call(records.patch(name, &PatchParams::default(), &Patch::Merge(patch)))
                .await?
        } else {
            api.call(records.create(&params, &record.into())).await?
        };
        fleet.records.put(stored);
        tracing::info!(
            "{name} is a member of the pool {}, by the token {}",
            pool.name_any(),
            self.token_id
        );
        Ok(())
    }
}
