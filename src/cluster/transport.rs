//! The connection under kube's client: TLS, proxies, pings and deadlines.
//!
//! kube's own speaks only HTTP/1.1, which has no ping. A load balancer would cut a quiet watch, and
//! a frozen server would go unnoticed.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::{StreamExt, stream};
use http::header::{LOCATION, RETRY_AFTER, USER_AGENT};
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Limited, StreamBody};
use hyper::body::{Bytes, Incoming};
use hyper_rustls::{
    FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream,
};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::{Body, ConfigExt};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use secrecy::ExposeSecret;
use tokio::net::TcpStream;
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::kubeconfig::{Access, Trust};
use super::proxy;

pub const DEADLINE: Duration = Duration::from_secs(10);
/// The server is asked to end each watch after a number of seconds in this range.
pub const WATCH_SECONDS: std::ops::Range<u32> = 420..600;

/// kubeadm's sample HAProxy cuts an idle connection after as little as 20 s.
const PING_INTERVAL: Duration = Duration::from_secs(15);
const SHORTEST_FULL_WATCH: Duration = Duration::from_secs(WATCH_SECONDS.start as u64 - 15);
const MAX_BODY_BYTES: usize = 64 << 20;

type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;
type Answer = Response<UnsyncBoxBody<Bytes, BoxError>>;

/// How a request fails once there is a connection. It keeps the headers that kube would drop.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{status}")]
    Refused {
        status: StatusCode,
        message: Option<String>,
        retry_after: Option<Duration>,
        location: Option<String>,
    },
    #[error("no answer")]
    Silent,
    #[error("the API server dropped a watch")]
    Dropped,
}

pub fn client(access: &Access, proxy: Option<&Uri>) -> Result<kube::Client, BoxError> {
    let mut config = kube::Config::new(access.server.clone());
    config.auth_info = access.user.clone();
    let user_agent = HeaderValue::from_static(concat!("nodereg/", env!("CARGO_PKG_VERSION")));
    config.headers = vec![(USER_AGENT, user_agent)];
    match &access.trust {
        Trust::Ca(ca) => config.root_cert = Some(ca.certificates().to_vec()),
        Trust::System if access.server.scheme_str() == Some("https") => {}
        Trust::System => config.root_cert = Some(Vec::new()),
        Trust::Anyone => {
            config.accept_invalid_certs = true;
            config.root_cert = Some(Vec::new());
        }
    }
    let mut https = HttpsConnectorBuilder::new()
        .with_tls_config(tls(&mut config, access)?)
        .https_or_http();
    if let Some(name) = &access.tls_server_name {
        let name = ServerName::try_from(name.clone())?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let https = https.enable_http1().enable_http2();
    let client = Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_idle_timeout(None)
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_timeout(DEADLINE)
        .http2_keep_alive_while_idle(true)
        .build(https.wrap_connector(connector(proxy)?));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service_fn(move |request| send(client.clone(), request));
    Ok(kube::Client::new(service, "default"))
}

/// rustls would parse the client's own certificate, and refuse an X.509 v1 one that the API server
/// accepts. So it gets that certificate only once it is configured.
fn tls(config: &mut kube::Config, access: &Access) -> Result<rustls::ClientConfig, BoxError> {
    let Some((certificates, key)) = access.client_pem()? else {
        return Ok(config.rustls_client_config()?);
    };
    let user = &mut config.auth_info;
    user.client_certificate = None;
    user.client_certificate_data = None;
    user.client_key = None;
    user.client_key_data = None;
    let mut tls = config.rustls_client_config()?;
    let chain =
        CertificateDer::pem_slice_iter(certificates.as_bytes()).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(key.expose_secret().as_bytes())?;
    let key = rustls::crypto::aws_lc_rs::sign::any_supported_type(&key)?;
    tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
    Ok(tls)
}

fn connector(proxy: Option<&Uri>) -> Result<Connector, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(proxy) = proxy else {
        let direct = tcp.map_response(MaybeHttpsStream::Http);
        return Ok(Connector::new(direct.map_err(BoxError::from)));
    };
    let credentials = proxy::credentials(proxy);
    if matches!(proxy.scheme_str(), Some("socks5" | "socks5h")) {
        let mut socks = SocksV5::new(proxy.clone(), tcp);
        if let Some((user, password)) = credentials {
            socks = socks.with_auth(user, password);
        }
        let socks = socks.map_response(MaybeHttpsStream::Http);
        return Ok(Connector::new(socks.map_err(BoxError::from)));
    }
    // An https proxy is vouched for by the system's roots, and not by the cluster's CA.
    let mut trust = kube::Config::new(proxy.clone());
    match proxy.scheme_str() {
        Some("https") => {}
        Some("http") => trust.root_cert = Some(Vec::new()),
        _ => return Err("the proxy's scheme is not http, https or socks5".into()),
    }
    let to_proxy = trust.rustls_https_connector_with_connector(tcp)?;
    let mut tunnel = Tunnel::new(proxy.clone(), to_proxy);
    if let Some((user, password)) = credentials {
        let encoded = STANDARD.encode(format!("{user}:{password}"));
        tunnel = tunnel.with_auth(format!("Basic {encoded}").parse()?);
    }
    Ok(Connector::new(tunnel.map_err(BoxError::from)))
}

async fn send(
    client: Client<HttpsConnector<Connector>, Body>,
    request: Request<Body>,
) -> Result<Answer, BoxError> {
    // A query may be signed, and so secret.
    tracing::debug!("{} {}", request.method(), request.uri().path());
    let query = request.uri().query().unwrap_or_default();
    let is_watch = query.contains("watch=true");
    let answer = async {
        let response = client.request(request).await?;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(BoxError::from(refusal(response).await))
        }
    };
    let response = tokio::time::timeout(DEADLINE, answer).await;
    let response = response.map_err(|_| Failure::Silent)??;
    Ok(response.map(|body| {
        if is_watch {
            watch_body(body)
        } else {
            Limited::new(body, MAX_BODY_BYTES).boxed_unsync()
        }
    }))
}

async fn refusal(response: Response<Incoming>) -> Failure {
    let (head, body) = response.into_parts();
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    let body = Limited::new(body, MAX_BODY_BYTES).collect().await;
    let body = body.unwrap_or_default().to_bytes();
    let seconds = header(RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
    let status: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    // Only its cause names the budget that forbids an eviction.
    let mut causes = status["details"]["causes"].as_array().into_iter().flatten();
    let budget = causes.find(|cause| cause["reason"] == "DisruptionBudget");
    Failure::Refused {
        status: head.status,
        message: budget.unwrap_or(&status)["message"]
            .as_str()
            .map(str::to_owned),
        retry_after: seconds.map(Duration::from_secs),
        location: header(LOCATION).map(str::to_owned),
    }
}

/// kube's watcher reconnects at once when a watch ends. A server that shuts down ends those of a
/// whole fleet, so an early end becomes an error, after which the caller waits for its turn.
fn watch_body(body: Incoming) -> UnsyncBoxBody<Bytes, BoxError> {
    let opened = Instant::now();
    let end = stream::iter([()]).filter_map(move |()| async move {
        (opened.elapsed() < SHORTEST_FULL_WATCH).then(|| Err(Failure::Dropped.into()))
    });
    StreamBody::new(BodyStream::new(body.map_err(BoxError::from)).chain(end)).boxed_unsync()
}
