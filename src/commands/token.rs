//! `nodereg token create`: a bootstrap token that makes its node a member of a pool.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::core::ObjectMeta;
use secrecy::{ExposeSecret, SecretString};

use crate::api::node_pool::{NodePool, token_group};
use crate::cluster::{Api, retry_if_busy, settings};
use crate::error::{Error, ErrorContext, Result};
use crate::model::endpoint::Endpoint;
use crate::model::name::is_subdomain;
use crate::model::secret::Token;

/// kubeadm binds every right that a join needs to this group.
const DEFAULT_GROUP: &str = "system:bootstrappers:kubeadm:default-node-token";

/// Returns the command that joins with it. A `ttl` of zero never ends, as for kubeadm.
pub async fn create(api: &Api, pool: &str, ttl: Duration) -> Result<SecretString> {
    let pools = api.all::<NodePool>();
    let find = async || api.find(pools.get(pool)).await;
    if !is_subdomain(pool) || retry_if_busy(find).await?.is_none() {
        return Err(Error::config(format!("there is no NodePool {pool:?}"))
            .fix("create it first; `kubectl get nodepools` lists them"));
    }
    // An admin's own kubeconfig may lead through a tunnel, which no node can use.
    let published = retry_if_busy(async || settings::published_access(api).await).await?;
    let pins = published.require_ca()?.pins.iter();
    let pins: String = pins
        .map(|pin| format!(" --discovery-token-ca-cert-hash {pin}"))
        .collect();
    let endpoint: Endpoint = Endpoint::of_url(&published.server).to_string().parse()?;

    let token = Token::random()?;
    let groups = format!("{DEFAULT_GROUP},{}", token_group(pool));
    let mut data = vec![
        ("token-id", token.id.clone()),
        ("token-secret", token.secret().to_owned()),
        ("description", format!("Joins the pool {pool}.")),
        ("usage-bootstrap-authentication", "true".to_owned()),
        ("usage-bootstrap-signing", "true".to_owned()),
        ("auth-extra-groups", groups),
    ];
    if !ttl.is_zero() {
        let end = Timestamp::now().checked_add(ttl);
        let end = end.context("--ttl is too long")?;
        data.push(("expiration", format!("{end:.0}")));
    }
    let data = data.into_iter().map(|(key, value)| (key.to_owned(), value));
    let secret = Secret {
        metadata: ObjectMeta {
            name: Some(format!("bootstrap-token-{}", token.id)),
            ..ObjectMeta::default()
        },
        type_: Some("bootstrap.kubernetes.io/token".to_owned()),
        string_data: Some(data.collect()),
        ..Secret::default()
    };
    let secrets = api.within::<Secret>("kube-system");
    let params = PostParams::default();
    api.call(secrets.create(&params, &secret.into())).await?;
    let bearer = token.bearer();
    let bearer = bearer.expose_secret();
    Ok(format!("nodereg join {endpoint} --token {bearer}{pins}").into())
}
