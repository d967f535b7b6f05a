//! The names and addresses that no node may be certified for: those of the API servers, of the
//! cluster's endpoint and of Services. A token's holder chooses its node's name, so that counts too.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ListParams;
use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::signing_request::Claims;
use crate::cluster::{Api, Object, settings};
use crate::error::{ErrorContext, Result};
use crate::model::endpoint::Endpoint;
use crate::model::split_list;

const PAGE_SIZE: u32 = 500;
const API_SERVER: &str = "the API server's";
const ENDPOINT: &str = "the cluster endpoint's";

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Service)]
struct LooseService {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = EndpointSlice)]
struct LooseSlice {
    metadata: ObjectMeta,
    #[serde(default)]
    endpoints: Value,
}

impl Object for LooseService {
    const NOUN: &str = "Service";
}

impl Object for LooseSlice {
    const NOUN: &str = "EndpointSlice";
}

/// Each maps to whose it is.
#[derive(Debug, Default)]
pub struct Reserved {
    names: BTreeMap<String, String>,
    /// A name is reserved if it ends in one of these.
    suffixes: BTreeMap<String, String>,
    ranges: BTreeMap<IpNet, String>,
    /// When each Service was made, by its name and then its namespace.
    services: BTreeMap<String, BTreeMap<String, Option<Time>>>,
}

/// How a node came by its name. Any tenant can name a Service after it, and that must not take the name away.
#[derive(Default)]
pub struct Tenure {
    pub since: Option<Time>,
    /// An admin chose the name, and not a token's holder.
    pub is_admins_word: bool,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Reserved {
    /// It fails if any part cannot be read, and then nothing is approved.
    pub async fn fetch(api: &Api) -> Result<Self> {
        let (cluster, published) = tokio::try_join!(
            settings::of_the_cluster(api),
            settings::published_access(api)
        )?;
        let mut reserved = Self::of_configuration(&cluster);
        let shared = cluster["controlPlaneEndpoint"].as_str();
        let shared = shared.filter(|text| !text.is_empty()).map(|text| {
            let endpoint = text.parse::<Endpoint>();
            endpoint.map_or(text.to_owned(), |endpoint| endpoint.host)
        });
        let published = Endpoint::of_url(&published.server).host;
        for host in shared.into_iter().chain([published]) {
            reserved.add(&host, ENDPOINT);
            // A virtual address often lies in the nodes' own subnet.
            let addresses = tokio::net::lookup_host((host.as_str(), 0)).await;
            let failure = format!("cannot resolve the cluster's endpoint {host}");
            for address in addresses.context(failure)? {
                reserved.add(&address.ip().to_string(), ENDPOINT);
            }
        }
        let slices = api.within::<LooseSlice>("default");
        let servers = api.read(slices.get("kubernetes")).await?;
        let addresses = items(&servers.endpoints).flat_map(|it| items(&it["addresses"]));
        for address in addresses.filter_map(Value::as_str) {
            reserved.add(address, API_SERVER);
        }

        // `Api::for_each` is not `Send`, which a reconciler has to be.
        let mut params = ListParams::default().limit(PAGE_SIZE);
        loop {
            let page = api.call(api.all::<LooseService>().list(&params)).await?;
            for service in page.items {
                reserved.add_service(&service.read()?);
            }
            params.continue_token = page.metadata.continue_.filter(|next| !next.is_empty());
            if params.continue_token.is_none() {
                return Ok(reserved);
            }
        }
    }

    pub fn of_configuration(cluster: &Value) -> Self {
        let mut reserved = Self::default();
        let networking = &cluster["networking"];
        let names = items(&cluster["apiServer"]["certSANs"]).filter_map(Value::as_str);
        names
            .chain(["localhost", "kubernetes"])
            .for_each(|name| reserved.add(name, API_SERVER));
        let domain = networking["dnsDomain"].as_str().unwrap_or("cluster.local");
        for name in ["*.svc", &format!("*.{domain}")] {
            reserved.add(name, "a Service's");
        }
        for subnet in split_list(networking["serviceSubnet"].as_str().unwrap_or_default()) {
            if let Ok(subnet) = subnet.parse() {
                reserved.ranges.insert(subnet, "a Service's".to_owned());
            }
        }
        reserved
    }

    fn add_service(&mut self, service: &LooseService) {
        let name = service.name_any();
        let namespace = service.namespace().unwrap_or_default();
        let owner = format!("that of Service {namespace}/{name}");
        let spec = &service.spec;
        let ingress = items(&service.status["loadBalancer"]["ingress"])
            .flat_map(|it| [&it["ip"], &it["hostname"]]);
        let hosts = items(&spec["clusterIPs"])
            .chain(items(&spec["externalIPs"]))
            .chain([&spec["loadBalancerIP"]]);
        // The API server lets a tenant write any text as a `loadBalancerIP`.
        let addresses = hosts
            .filter_map(Value::as_str)
            .filter(|host| host.parse::<IpAddr>().is_ok());
        for host in addresses.chain(ingress.filter_map(Value::as_str)) {
            self.add(host, &owner);
        }
        self.services
            .entry(name)
            .or_default()
            .insert(namespace, service.creation_timestamp());
    }

    /// The Service that had this name before the node. A pod's search path leads from `NAME`,
    /// `NAME.NAMESPACE` and `POD.NAME.NAMESPACE` to it, or to its pods.
    fn service_named(&self, host: &str, tenure: &Tenure) -> Option<String> {
        let mut parts = host.rsplit('.');
        let last = parts.next()?;
        let (name, namespace) = parts.next().map_or((last, None), |name| (name, Some(last)));
        let mut namespaces = self.services.get(name)?.iter();
        let (namespace, _) = namespaces.find(|(its, created)| {
            let is_meant = namespace.map_or(!tenure.is_admins_word, |namespace| namespace == *its);
            is_meant && (tenure.since.is_none() || **created <= tenure.since)
        })?;
        Some(format!("that of Service {namespace}/{name}"))
    }

    /// `host` is an address, a name or a wildcard.
    fn add(&mut self, host: &str, owner: &str) {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        let owner = owner.to_owned();
        if let Ok(address) = host.parse::<IpAddr>() {
            self.ranges.insert(address.to_canonical().into(), owner);
        } else if let Some(suffix) = host.strip_prefix('*') {
            self.suffixes.insert(suffix.to_owned(), owner);
        } else {
            self.names.insert(host, owner);
        }
    }

    /// Why the claims may not be certified, if any is reserved.
    pub fn clash(&self, claims: &Claims, tenure: &Tenure) -> Option<String> {
        let by_name = claims.names.iter().find_map(|name| {
            let mut suffixes = self.suffixes.iter();
            let by_suffix = suffixes.find(|(suffix, _)| name.ends_with(*suffix));
            let owner = self.names.get(name).or(by_suffix.map(|(_, owner)| owner));
            let owner = owner
                .cloned()
                .or_else(|| self.service_named(name, tenure))?;
            Some(format!("the name {name} is {owner}"))
        });
        let by_address = |address: &IpAddr| {
            let mut ranges = self.ranges.iter();
            let (_, owner) = ranges.find(|(range, _)| range.contains(address))?;
            Some(format!("the address {address} is {owner}"))
        };
        by_name.or_else(|| claims.addresses.iter().find_map(by_address))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_spelling_of_a_service_or_the_api_server_is_reserved() {
        let mut reserved = Reserved::of_configuration(&json!({
            "apiServer": {"certSANs": ["*.API.example.com", "192.0.2.1"]},
            "networking": {"dnsDomain": "k8s.test", "serviceSubnet": "10.96.0.0/16,fd00::/108"},
        }));
        let service = json!({
            "metadata": {"name": "web", "namespace": "shop"},
            "spec": {"externalIPs": ["192.0.2.2"], "clusterIPs": ["192.0.2.5"], "loadBalancerIP": "192.0.2.6"},
            "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.3"}, {"hostname": "lb.example.com."}]}},
        });
        reserved.add_service(&serde_json::from_value(service).unwrap());
        let is_reserved = |host: &str| {
            let mut claims = Claims::default();
            match host.parse() {
                Ok(address) => claims.addresses.push(address),
                Err(_) => claims.names.push(host.to_owned()),
            }
            reserved.clash(&claims, &Tenure::default()).is_some()
        };
        let taken = "web web.shop a.web.shop later.shop.svc x.y.svc.k8s.test lb.example.com a.api.example.com \
            localhost 192.0.2.1 192.0.2.2 192.0.2.3 192.0.2.5 192.0.2.6 10.96.9.9 fd00::1";
        assert!(taken.split_whitespace().all(is_reserved));
        let free = ["web-1", "shop", "node.example.com", "192.0.2.4"];
        assert!(!free.into_iter().any(is_reserved));
    }

    #[test]
    fn a_service_takes_no_name_from_an_older_node_and_no_bare_one_from_an_admin() {
        let at = |second| {
            Some(Time(
                k8s_openapi::jiff::Timestamp::from_second(second).unwrap(),
            ))
        };
        let mut reserved = Reserved::of_configuration(&json!({}));
        let metadata = json!({"name": "web", "namespace": "shop", "creationTimestamp": at(10)});
        reserved.add_service(
            &serde_json::from_value(json!({"metadata": metadata, "spec": {"loadBalancerIP": "*"}}))
                .unwrap(),
        );
        for (name, since, is_admins_word, is_free) in [
            ("web", 9, false, true),
            ("web", 10, false, false),
            ("web", 11, true, true),
            ("a.web.shop", 9, false, true),
            ("web.shop", 11, true, false),
            ("kubernetes", 0, true, false),
        ] {
            let claims = Claims {
                names: vec![name.to_owned()],
                ..Claims::default()
            };
            let clash = reserved.clash(
                &claims,
                &Tenure {
                    since: at(since),
                    is_admins_word,
                },
            );
            assert_eq!(clash.is_none(), is_free, "{name} since {since}");
        }
    }
}
