//! An API server that answers from a table and notes each write.

use std::convert::Infallible;
use std::sync::Mutex;

use http::{Method, Request, Response};
use kube::client::Body;
use rcgen::{CertificateParams, DnType, KeyPair, SanType};

use super::*;
use crate::cluster::Api;
use crate::controller::{Shared, requests};

/// One term of the real controller. Its caches know only what they are told.
pub struct Leader(Arc<Shared>);

impl Leader {
    pub fn new(api: Api, clock: fn() -> Timestamp) -> Self {
        Self(Arc::new(Shared {
            api,
            fleet: Default::default(),
            health: Default::default(),
            metrics: Default::default(),
            clock,
        }))
    }

    pub fn run(&self) -> impl Future<Output = ()> + use<> {
        let shared = self.0.clone();
        async move { crate::controller::pools::run(&shared).await }
    }

    pub fn see_pool(&self, pool: Value) {
        self.0.fleet.pools.put(parse(pool));
    }

    pub fn see_node(&self, name: &str, node: Option<Value>) {
        match node {
            Some(node) => self.0.fleet.nodes.put(parse(node)),
            None => self.0.fleet.nodes.remove(name.to_owned()),
        }
    }

    pub fn version_of_node(&self, name: &str) -> Option<String> {
        self.0
            .fleet
            .nodes
            .get(name)?
            .metadata
            .resource_version
            .clone()
    }
}

pub struct Cluster {
    pub(in crate::controller) shared: Arc<Shared>,
    writes: Arc<Mutex<Vec<String>>>,
}

impl Cluster {
    /// `objects` maps the end of a path to what is there, or to the Lease that a creation leaves.
    pub fn new(objects: Value) -> Self {
        let writes = Arc::<Mutex<Vec<String>>>::default();
        let noted = writes.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let (head, body) = request.into_parts();
            let mut known = objects.as_object().unwrap().iter();
            let found = known.find(|(end, _)| head.uri.path().ends_with(*end));
            let (status, answer) = match found {
                _ if head.method != Method::GET && !head.uri.path().ends_with("/leases") => {
                    (200, json!({}))
                }
                Some((_, object)) => (200, object.clone()),
                None => (404, json!({"code": 404})),
            };
            let noted = noted.clone();
            async move {
                if head.method != Method::GET {
                    let body = body.collect_bytes().await.unwrap();
                    let body = String::from_utf8_lossy(&body);
                    let write = format!("{} {} {body}", head.method, head.uri);
                    noted.lock().unwrap().push(write);
                }
                let answer = Body::from(answer.to_string().into_bytes());
                Ok::<_, Infallible>(Response::builder().status(status).body(answer).unwrap())
            }
        });
        let api = Api::over(kube::Client::new(service, "default"), "the fake".into());
        let shared = Leader::new(api, Timestamp::now).0;
        Self { shared, writes }
    }

    /// A line for each write since the last call.
    pub fn writes(&self) -> String {
        std::mem::take(&mut *self.writes.lock().unwrap()).join("\n")
    }

    pub async fn reconcile(&self, request: &Value) -> String {
        let reconciler = requests::Reconciler::new(self.shared.clone());
        reconciler.reconcile(&parse(request.clone())).await.unwrap();
        self.writes()
    }
}

/// The `spec.request` for a node's subject and these alternative names.
pub fn signing_request(node: &str, names: &str) -> String {
    let name = |name: &str| match name.parse() {
        Ok(address) => SanType::IpAddress(address),
        Err(_) if name == "uri" => SanType::URI("spiffe://a".try_into().unwrap()),
        Err(_) => SanType::DnsName(name.trim_start_matches("dns:").try_into().unwrap()),
    };
    let mut params = CertificateParams::default();
    params.subject_alt_names = names.split_whitespace().map(name).collect();
    let subject = &mut params.distinguished_name;
    subject.push(DnType::OrganizationName, "system:nodes");
    subject.push(DnType::CommonName, format!("system:node:{node}"));
    let request = params.serialize_request(&KeyPair::generate().unwrap());
    base64::engine::general_purpose::STANDARD.encode(request.unwrap().pem().unwrap())
}
