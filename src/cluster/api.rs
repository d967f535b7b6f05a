//! A client whose every call has a deadline, and whose errors name the cause and the fix.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use http::header::{CONTENT_TYPE, DATE, USER_AGENT};
use http::{HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::jiff::{SignedDuration, Timestamp, fmt::rfc2822};
use kube::client::Body;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::kubeconfig::{Access, Trust};
use super::proxy::ProxySettings;
use crate::error::{Context, Error, Kind, Result, root_cause};
use crate::model::endpoint::Endpoint;
use crate::model::version::Version;

const DEADLINE: Duration = Duration::from_secs(10);
/// A call that takes this long is announced, so that no wait is silent.
const SLOW: Duration = Duration::from_secs(2);
pub(super) const MAX_BODY_BYTES: usize = 64 << 20;

const UNREACHABLE_FIX: &str =
    "check the address and port, that the API server runs, and any firewall on the way";

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    /// The server and any proxy, for messages.
    route: String,
    announced_slowness: Rc<Cell<bool>>,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub version: Version,
    /// How far this host's clock is ahead of the server's.
    pub clock_skew: Option<SignedDuration>,
}

impl Api {
    pub fn new(access: &Access) -> Result<Self> {
        let endpoint = Endpoint::of_url(&access.server);
        let mut config = kube::Config::new(access.server.clone());
        config.default_retry = false;
        config.auth_info = access.user.clone();
        config.tls_server_name.clone_from(&access.tls_server_name);
        config.headers = vec![(
            USER_AGENT,
            HeaderValue::from_static(concat!("nodereg/", env!("CARGO_PKG_VERSION"))),
        )];
        match &access.trust {
            Trust::Ca(ca) => config.root_cert = Some(ca.certificates().to_vec()),
            Trust::System => {}
            Trust::Anyone => {
                (config.accept_invalid_certs, config.root_cert) = (true, Some(Vec::new()))
            }
        }
        config.proxy_url = match &access.proxy_url {
            Some(url) => Some(url.clone()),
            None => ProxySettings::of_this_process().proxy_for(&endpoint)?,
        };
        let route = match &config.proxy_url {
            Some(proxy) => format!("{endpoint} through the proxy {}", Endpoint::of_url(proxy)),
            None => endpoint.to_string(),
        };
        let client = kube::Client::try_from(config)
            .context(format!("cannot set up a client for {route}"))?;
        Ok(Self {
            client,
            route,
            announced_slowness: Rc::default(),
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.decode(&self.fetch(path).await?)
    }

    /// `None` if there is no such object.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        match self.get(path).await {
            Err(error) if error.status == Some(404) => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn fetch(&self, path: &str) -> Result<Vec<u8>> {
        Ok(self.call(Method::GET, path, None).await?.into_body())
    }

    pub async fn create<T: Serialize + DeserializeOwned>(
        &self,
        collection: &str,
        object: &T,
    ) -> Result<T> {
        let body = serde_json::to_vec(object).context("cannot encode a request")?;
        self.decode(
            self.call(Method::POST, collection, Some(("application/json", body)))
                .await?
                .body(),
        )
    }

    /// Objects are patched and never replaced: a newer server's fields would be lost.
    pub async fn patch(&self, path: &str, merge_patch: &Value) -> Result<()> {
        let body = (
            "application/merge-patch+json",
            merge_patch.to_string().into_bytes(),
        );
        self.call(Method::PATCH, path, Some(body)).await.map(drop)
    }

    pub async fn server(&self) -> Result<Server> {
        let response = self.call(Method::GET, "/version", None).await?;
        let date = response
            .headers()
            .get(DATE)
            .and_then(|date| rfc2822::parse(date.to_str().ok()?).ok());
        let info: Value = self.decode(response.body())?;
        let version = info["gitVersion"].as_str().unwrap_or_default().parse();
        Ok(Server {
            version: version
                .map_err(|error: Error| Error::cluster(error.message).at(&self.route))?,
            clock_skew: date.map(|date| Timestamp::now().duration_since(date.timestamp())),
        })
    }

    /// Starts a response whose body the caller reads under a deadline of its own.
    pub(super) async fn stream(&self, path: &str) -> Result<Body> {
        Ok(self
            .within_deadline(self.send(Method::GET, path, None))
            .await?
            .into_body())
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T> {
        serde_json::from_slice(body).map_err(|error| {
            Error::cluster(format!(
                "{} does not answer like an API server: {error}",
                self.route
            ))
            .fix("check the address and port")
            .transient()
        })
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, Vec<u8>)>,
    ) -> Result<Response<Vec<u8>>> {
        self.within_deadline(async {
            let (head, body) = self.send(method, path, body).await?.into_parts();
            Ok(Response::from_parts(head, self.collect(body).await?))
        })
        .await
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, Vec<u8>)>,
    ) -> Result<Response<Body>> {
        // A query may be signed, and so secret.
        tracing::debug!("{method} {}", path.split('?').next().unwrap_or_default());
        let request = Request::builder().method(method).uri(path);
        let request = match body {
            Some((content_type, bytes)) => request
                .header(CONTENT_TYPE, content_type)
                .body(Body::from(bytes)),
            None => request.body(Body::from(Vec::new())),
        };
        let response = self
            .client
            .send(request.context("cannot build a request")?)
            .await;
        let response = response.map_err(|error| self.unreachable(&error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let status = response.status();
        let body = self.collect(response.into_body()).await.unwrap_or_default();
        Err(self.refusal(status, &serde_json::from_slice(&body).unwrap_or_default()))
    }

    async fn collect(&self, body: Body) -> Result<Vec<u8>> {
        let collected = Limited::new(body, MAX_BODY_BYTES).collect().await;
        Ok(collected
            .map_err(|error| self.unreachable(&*error))?
            .to_bytes()
            .into())
    }

    async fn within_deadline<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let silence = |limit: Duration| {
            Error::cluster(format!("no answer from {} within {limit:?}", self.route))
                .fix(UNREACHABLE_FIX)
                .transient()
        };
        let mut call = std::pin::pin!(call);
        if let Ok(result) = tokio::time::timeout(SLOW, &mut call).await {
            return result;
        }
        if !self.announced_slowness.replace(true) {
            tracing::warn!("{}", silence(SLOW));
        }
        tokio::time::timeout(DEADLINE - SLOW, call)
            .await
            .unwrap_or_else(|_| Err(silence(DEADLINE)))
    }

    pub(super) fn refusal(&self, status: http::StatusCode, body: &Value) -> Error {
        let detail = body["message"]
            .as_str()
            .map(|message| format!(": {message}"))
            .unwrap_or_default();
        let error = Error::new(
            Kind::Cluster,
            format!("{} answered {status}{detail}", self.route),
        );
        let error = Error {
            status: Some(status.as_u16()),
            ..error
        };
        if status.is_server_error() || status == http::StatusCode::TOO_MANY_REQUESTS {
            return error
                .fix("the API server is overloaded or unwell; check the control plane")
                .transient();
        }
        error
    }

    pub(super) fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let cause = root_cause(error);
        let mentions =
            |words: &[&str]| words.iter().any(|word| cause.to_lowercase().contains(word));
        let error = Error::cluster(format!("cannot reach {}: {cause}", self.route));
        if mentions(&["not valid yet", "expired"]) {
            error
                .fix("check this host's clock (timedatectl), then the server certificate's dates")
                .transient()
        } else if mentions(&["not valid for name"]) {
            error.fix(
                "use an address that the server's certificate names, or add this one to apiServer.certSANs",
            )
        } else if mentions(&["invalid peer certificate"]) {
            error.fix("the server's certificate is not from the trusted CA: check the address, and any proxy that opens TLS")
        } else if self.route.contains("proxy ") {
            error
                .fix("check the proxy, or add the server to NO_PROXY")
                .transient()
        } else if mentions(&["lookup address"]) {
            error.fix("check the name, and this host's DNS").transient()
        } else {
            error.fix(UNREACHABLE_FIX).transient()
        }
    }
}
