//! A client whose every call has a deadline, and whose errors name the cause and the fix.

mod advice;

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::DATE;
use http::{Request, Response};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::jiff::{SignedDuration, Timestamp, fmt::rfc2822};
use kube::Resource;
use kube::api::ListParams;
use kube::client::Body;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::kubeconfig::Access;
use super::proxy::ProxySettings;
use super::transport::{self, DEADLINE, Failure};
use super::{Decoded, Object, retry};
use crate::error::{Error, Result, root_cause};
use crate::model::endpoint::Endpoint;
use crate::model::version::Version;
use advice::failure_of;

/// A call that takes this long is announced, so that no wait is silent.
const SLOW: Duration = Duration::from_secs(2);
const PAGE_SIZE: u32 = 500;
const PAGE_PATIENCE: Duration = Duration::from_secs(30);

const UNREACHABLE_FIX: &str =
    "check the address and port, that the API server runs, and any firewall on the way";

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    /// The server and any proxy, for messages.
    route: String,
    has_proxy: bool,
    announced_slowness: Arc<AtomicBool>,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub version: Version,
    /// How far this host's clock is ahead of the server's.
    pub clock_skew: Option<SignedDuration>,
}

pub enum Download {
    Content(Vec<u8>),
    MovedTo(String),
}

impl Api {
    pub fn new(access: &Access) -> Result<Self> {
        Self::through(access, &ProxySettings::of_this_process())
    }

    /// A proxy that the kubeconfig names wins over `proxies`.
    pub fn through(access: &Access, proxies: &ProxySettings) -> Result<Self> {
        let endpoint = Endpoint::of_url(&access.server);
        let proxy = match &access.proxy_url {
            Some(url) => Some(url.clone()),
            None if access.server.scheme_str() == Some("https") => proxies.proxy_for(&endpoint)?,
            None => None,
        };
        let route = match &proxy {
            Some(proxy) => format!("{endpoint} through the proxy {}", Endpoint::of_url(proxy)),
            None => endpoint.to_string(),
        };
        let client = transport::client(access, proxy.as_ref()).map_err(|error| {
            let cause = root_cause(&*error);
            Error::other(format!("cannot set up a client for {route}: {cause}"))
        })?;
        Ok(Self {
            has_proxy: proxy.is_some(),
            ..Self::over(client, route)
        })
    }

    pub fn over(client: kube::Client, route: String) -> Self {
        Self {
            client,
            route,
            has_proxy: false,
            announced_slowness: Arc::default(),
        }
    }

    /// The objects of one kind, in every namespace if it has any.
    pub fn all<K: Object<DynamicType = ()>>(&self) -> kube::Api<Decoded<K>> {
        kube::Api::all(self.client.clone())
    }

    pub fn within<K>(&self, namespace: &str) -> kube::Api<Decoded<K>>
    where
        K: Object<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        kube::Api::namespaced(self.client.clone(), namespace)
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// Every request goes through here.
    pub async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let answer = self.in_time(request).await?;
        answer.map_err(|error| self.describe(&error))
    }

    /// `None` if there is no such object.
    pub async fn find<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<Option<T>> {
        match self.call(request).await {
            Err(error) if error.status == Some(404) => Ok(None),
            found => found.map(Some),
        }
    }

    /// The object that a request answers with.
    pub async fn read<K>(
        &self,
        request: impl Future<Output = kube::Result<Decoded<K>>>,
    ) -> Result<K> {
        self.call(request).await?.read()
    }

    /// `None` if there is no such object.
    pub async fn read_if_present<K>(
        &self,
        request: impl Future<Output = kube::Result<Decoded<K>>>,
    ) -> Result<Option<K>> {
        self.find(request).await?.map(Decoded::read).transpose()
    }

    /// Hands `each` every object of a list of any length, with one page in memory at a time.
    pub async fn for_each<K: Resource + Clone + Debug + DeserializeOwned>(
        &self,
        objects: &kube::Api<K>,
        params: ListParams,
        mut each: impl FnMut(K) -> Result<()>,
    ) -> Result<()> {
        let step = format!("listing {}", objects.resource_url());
        let advise = |error: Error| match error.status {
            Some(403) => error.fix("use a credential that may list these objects"),
            Some(410) => {
                error.fix("the list expired while it was being read; run the command again")
            }
            _ => error,
        };
        let mut params = params.limit(PAGE_SIZE);
        loop {
            let list = async || self.call(objects.list(&params)).await;
            let page = retry(&step, PAGE_PATIENCE, list).await.map_err(advise)?;
            page.items.into_iter().try_for_each(&mut each)?;
            let next = page.metadata.continue_.filter(|next| !next.is_empty());
            if next.is_none() {
                return Ok(());
            } else if next == params.continue_token {
                let error = Error::cluster("the server sent the same page twice").at(step);
                return Err(error.fix("check any proxy in front of the API server"));
            }
            params.continue_token = next;
        }
    }

    /// The content of a path that is no object, such as `/readyz`.
    pub async fn fetch(&self, path: &str) -> Result<Vec<u8>> {
        Ok(self.call(self.get(path)).await?.into_body())
    }

    pub async fn download(&self, path: &str) -> Result<Download> {
        let error = match self.in_time(self.get(path)).await? {
            Ok(response) => return Ok(Download::Content(response.into_body())),
            Err(error) => error,
        };
        match failure_of(&error) {
            Some(Failure::Refused {
                status,
                location: Some(location),
                ..
            }) if status.is_redirection() => Ok(Download::MovedTo(location.clone())),
            _ => Err(self.describe(&error)),
        }
    }

    pub async fn server(&self) -> Result<Server> {
        let response = self.call(self.get("/version")).await?;
        let date = response.headers().get(DATE);
        let date = date.and_then(|date| rfc2822::parse(date.to_str().ok()?).ok());
        let info: Value = serde_json::from_slice(response.body())
            .map_err(|error| self.describe(&kube::Error::SerdeError(error)))?;
        let version = info["gitVersion"].as_str().unwrap_or_default().parse();
        Ok(Server {
            version: version
                .map_err(|error: Error| Error::cluster(error.message).at(&self.route))?,
            clock_skew: date.map(|date| Timestamp::now().duration_since(date.timestamp())),
        })
    }

    async fn get(&self, path: &str) -> kube::Result<Response<Vec<u8>>> {
        let request = Request::get(path).body(Body::empty());
        let request = request.map_err(kube::Error::HttpError)?;
        let (head, body) = self.client.send(request).await?.into_parts();
        let body = body.collect_bytes().await?;
        Ok(Response::from_parts(head, body.into()))
    }

    pub(super) async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        if let Ok(result) = tokio::time::timeout(SLOW, &mut work).await {
            return Ok(result);
        }
        if !self.announced_slowness.swap(true, Ordering::Relaxed) {
            tracing::warn!("{}", self.silence(SLOW));
        }
        tokio::time::timeout(DEADLINE - SLOW, work)
            .await
            .map_err(|_| self.silence(DEADLINE))
    }
}

#[cfg(test)]
mod tests;
