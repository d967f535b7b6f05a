//! `nodereg token`: bootstrap tokens whose requests the controller decides on.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::core::ObjectMeta;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;

use crate::api::grant::{Grant, TOKEN_USER, USE_PREFIX};
use crate::api::node_pool::NodePool;
use crate::cluster::controller_lease::{self, NAMESPACE};
use crate::cluster::signing_request::SigningRequest;
use crate::cluster::{Api, Decoded, Object, retry_if_busy, settings};
use crate::error::{Error, ErrorContext, Result};
use crate::model::endpoint::Endpoint;
use crate::model::name::{NodeName, is_subdomain};
use crate::model::secret::Token;
use crate::model::{printable, split_list};

const TYPE: &str = "bootstrap.kubernetes.io/token";
const PREFIX: &str = "bootstrap-token-";
const MAX_TEXT_CHARS: usize = 253;
/// The cluster deletes a pending request after a day. Until then, one by a used token may still come up.
const USE_IS_KEPT_FOR: SignedDuration = SignedDuration::from_hours(48);

/// A token that works now. It holds no secret.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub id: String,
    pub expires: Option<Timestamp>,
    pub pool: Option<String>,
    pub node: Option<String>,
    pub used: bool,
    /// Whether its holder can become any node, as with each of kubeadm's.
    pub unrestricted: bool,
}

/// Returns the command that joins with it. A `ttl` of zero never ends, as for kubeadm.
pub async fn create(
    api: &Api,
    pool: Option<&str>,
    node: Option<&NodeName>,
    ttl: Duration,
) -> Result<SecretString> {
    if let Some(pool) = pool {
        let pools = api.all::<NodePool>();
        if !is_subdomain(pool)
            || retry_if_busy(async || api.find(pools.get(pool)).await)
                .await?
                .is_none()
        {
            return Err(Error::config(format!("there is no NodePool {pool:?}"))
                .fix("create it first; `kubectl get nrpool` lists them"));
        }
    }
    // An admin's own kubeconfig may lead through a tunnel, which no node can use.
    let published = retry_if_busy(async || settings::published_access(api).await).await?;
    let pins = published.require_ca()?.pins.iter();
    let pins: String = pins
        .map(|pin| format!(" --discovery-token-ca-cert-hash {pin}"))
        .collect();
    let endpoint: Endpoint = Endpoint::of_url(&published.server).to_string().parse()?;

    let token = Token::random()?;
    let secret = secret_of(&token, &Grant::groups_for(pool, node), ttl)?;
    api.call(
        api.within::<Secret>(NAMESPACE)
            .create(&PostParams::default(), &secret.into()),
    )
    .await?;
    let is_led = async { controller_lease::is_held(api, &api.server().await?).await };
    if is_led.await == Ok(false) {
        tracing::warn!("no nodereg controller leads, and a join with this token waits for one");
    }
    if let Err(error) = forget_old_uses(api).await {
        tracing::debug!("{error}");
    }
    let bearer = token.bearer();
    let bearer = bearer.expose_secret();
    let name = node
        .map(|name| format!(" --node-name {name}"))
        .unwrap_or_default();
    Ok(format!("nodereg join {endpoint} --token {bearer}{pins}{name}").into())
}

fn secret_of(token: &Token, groups: &[String], ttl: Duration) -> Result<Secret> {
    let mut data = vec![
        ("token-id", token.id.clone()),
        ("token-secret", token.secret().to_owned()),
        ("description", "Made by `nodereg token create`.".to_owned()),
        ("usage-bootstrap-authentication", "true".to_owned()),
        ("usage-bootstrap-signing", "true".to_owned()),
        ("auth-extra-groups", groups.join(",")),
    ];
    if !ttl.is_zero() {
        let end = Timestamp::now().checked_add(ttl);
        let end = end.context("--ttl is too long")?;
        data.push(("expiration", format!("{end:.0}")));
    }
    let data = data.into_iter().map(|(key, value)| (key.to_owned(), value));
    Ok(Secret {
        metadata: ObjectMeta {
            name: Some(format!("{PREFIX}{}", token.id)),
            ..ObjectMeta::default()
        },
        type_: Some(TYPE.to_owned()),
        string_data: Some(data.collect()),
        ..Secret::default()
    })
}

pub async fn list(api: &Api) -> Result<Vec<Listed>> {
    let (secrets, uses) = tokio::try_join!(secrets(api), uses(api))?;
    let now = Timestamp::now();
    let listed = |(id, secret): (String, Secret)| listed(&id, &secret, uses.contains_key(&id), now);
    Ok(secrets.into_iter().filter_map(listed).collect())
}

/// `None` if the API server would not accept it.
fn listed(id: &str, secret: &Secret, used: bool, now: Timestamp) -> Option<Listed> {
    let field =
        |key: &str| Some(String::from_utf8_lossy(&secret.data.as_ref()?.get(key)?.0).into_owned());
    let expires = field("expiration")
        .filter(|it| !it.is_empty())
        .map(|it| it.parse::<Timestamp>());
    let expires = expires.transpose().ok()?;
    let is_live =
        field("usage-bootstrap-authentication")? == "true" && expires.is_none_or(|end| end > now);
    let groups = field("auth-extra-groups").unwrap_or_default();
    let grant = Grant::of(&Vec::from_iter(split_list(&groups).map(str::to_owned)));
    let shown = |text: String| printable(&text, MAX_TEXT_CHARS);
    is_live.then(|| Listed {
        id: shown(id.to_owned()),
        expires,
        pool: grant.pool.map(shown),
        node: grant.node.map(shown),
        used,
        unrestricted: grant.is_unrestricted,
    })
}

/// `given` is an ID, or a whole token. Returns the ID.
pub async fn delete(api: &Api, given: &str) -> Result<String> {
    let id = given.split('.').next().unwrap_or_default();
    let advise = |problem: String| Error::config(problem).fix("`nodereg token list` shows the IDs");
    if id.len() != 6 || !is_subdomain(id) {
        return Err(advise("a token's ID has six letters and digits".to_owned()));
    }
    let params = DeleteParams::default();
    let secrets = api.within::<Secret>(NAMESPACE);
    let deleted = api
        .find(secrets.delete(&format!("{PREFIX}{id}"), &params))
        .await?;
    // A request that waits for the controller would otherwise outlive its token.
    let (requests, user) = (api.all::<SigningRequest>(), format!("{TOKEN_USER}{id}"));
    let mut waiting = all(api, &requests, ListParams::default()).await?;
    waiting.retain(|request| request.is_pending() && request.spec.username == user);
    for request in &waiting {
        api.find(requests.delete(&request.name_any(), &params))
            .await?;
    }
    match deleted.is_some() || !waiting.is_empty() {
        true => Ok(id.to_owned()),
        false => Err(advise(format!("there is no token {id}"))),
    }
}

/// The controller may read no Secret, so it cannot tell when a token has gone.
async fn forget_old_uses(api: &Api) -> Result<()> {
    let (uses, secrets) = (uses(api).await?, secrets(api).await?);
    for (id, lease) in uses {
        let age = lease
            .creation_timestamp()
            .map(|time| Timestamp::now().duration_since(time.0));
        if !secrets.contains_key(&id) && age > Some(USE_IS_KEPT_FOR) {
            let leases = api.within::<Lease>(NAMESPACE);
            api.find(leases.delete(&lease.name_any(), &DeleteParams::default()))
                .await?;
        }
    }
    Ok(())
}

async fn secrets(api: &Api) -> Result<BTreeMap<String, Secret>> {
    let params = ListParams::default().fields(&format!("type={TYPE}"));
    Ok(by_id(
        all(api, &api.within(NAMESPACE), params).await?,
        PREFIX,
    ))
}

async fn uses(api: &Api) -> Result<BTreeMap<String, Lease>> {
    Ok(by_id(
        all(api, &api.within(NAMESPACE), ListParams::default()).await?,
        USE_PREFIX,
    ))
}

async fn all<K: Object<DynamicType = ()>>(
    api: &Api,
    objects: &kube::Api<Decoded<K>>,
    params: ListParams,
) -> Result<Vec<K>> {
    let mut found = Vec::new();
    let keep = |object: Decoded<K>| {
        found.extend(object.read().inspect_err(|error| tracing::warn!("{error}")));
        Ok(())
    };
    api.for_each(objects, params, keep).await?;
    Ok(found)
}

fn by_id<K: ResourceExt>(objects: Vec<K>, prefix: &str) -> BTreeMap<String, K> {
    let keyed = |object: K| Some((object.name_any().strip_prefix(prefix)?.to_owned(), object));
    objects.into_iter().filter_map(keyed).collect()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use serde_json::json;

    use super::*;
    use crate::cluster::mock::{Mock, Reply};

    #[tokio::test]
    async fn the_use_of_a_token_is_forgotten_only_long_after_it_and_once_the_token_is_gone() {
        let (old, now) = (Timestamp::UNIX_EPOCH, Timestamp::now());
        let leases = [("kept", old), ("recent", now), ("gone", old)]
            .map(|(id, time)| (format!("{USE_PREFIX}{id}"), time));
        let leases =
            Vec::from_iter(leases.into_iter().chain([("other".to_owned(), old)]).map(
                |(name, time)| json!({"metadata": {"name": name, "creationTimestamp": time}}),
            ));
        let secret = json!({"metadata": {"name": format!("{PREFIX}kept")}});
        let mock = Mock::serve(vec![
            Reply::json(200, json!({"items": leases})),
            Reply::json(200, json!({"items": [secret]})),
            Reply::json(200, leases[2].clone()),
        ]);

        forget_old_uses(&mock.api()).await.unwrap();

        let requests = mock.requests();
        assert_eq!(requests.len(), 3);
        assert!(
            requests[2].starts_with("DELETE") && requests[2].contains(&format!("{USE_PREFIX}gone"))
        );
    }

    #[test]
    fn a_token_is_listed_until_it_expires_and_without_its_secret() {
        let token = Token::random().unwrap();
        let mut secret = secret_of(
            &token,
            &Grant::groups_for(Some("gpu"), None),
            Duration::from_hours(1),
        )
        .unwrap();
        let data = secret.string_data.take().unwrap().into_iter();
        secret.data = Some(
            data.map(|(key, value)| (key, ByteString(value.into())))
                .collect(),
        );

        let shown = listed(&token.id, &secret, false, Timestamp::now()).unwrap();

        assert!(shown.pool.as_deref() == Some("gpu") && !shown.unrestricted);
        assert!(!json!(shown).to_string().contains(token.secret()));
        assert!(listed(&token.id, &secret, false, shown.expires.unwrap()).is_none());
    }
}
