//! The API servers that stand behind a cluster's one address.

use std::net::{IpAddr, SocketAddr};

use super::Api;

/// Their own addresses, as far as a node can learn them.
pub async fn addresses(api: &Api) -> Vec<SocketAddr> {
    let text = api
        .fetch("/api/v1/namespaces/default/endpoints/kubernetes")
        .await;
    let endpoints: serde_json::Value =
        serde_json::from_slice(&text.unwrap_or_default()).unwrap_or_default();
    let mut found = Vec::new();
    for subset in endpoints["subsets"].as_array().into_iter().flatten() {
        let port = subset["ports"][0]["port"]
            .as_u64()
            .and_then(|port| u16::try_from(port).ok());
        for address in subset["addresses"].as_array().into_iter().flatten() {
            let ip = address["ip"]
                .as_str()
                .and_then(|ip| ip.parse::<IpAddr>().ok());
            found.extend(ip.zip(port).map(SocketAddr::from));
        }
    }
    found
}
