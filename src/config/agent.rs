//! Reads nodereg's `AgentConfiguration`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;

use super::field::{Field, Schema, invalid};
use super::{Agent, DriftPolicy, NodeIpRule, RestartPolicy, kubelet_fields};
use crate::api::PREFIX;
use crate::error::{Error, Result};
use crate::model::label::Labels;
use crate::model::name::{check_key, check_value};
use crate::model::reservation::Platform;

pub const KIND: &str = "AgentConfiguration";
pub const API_VERSION: &str = "nodereg.io/v1alpha1";

/// The API server allows 256 KiB on a Node, and other programs need their share.
const MAX_ANNOTATION_BYTES: usize = 200 << 10;

#[rustfmt::skip]
pub const SCHEMA: Schema = &[
    ("", &["apiVersion", "kind", "labels", "annotations", "nodeIP", "kubelet", "latencyProfile",
           "reservations", "restart", "drift", "tokenFile", "metricsAddress"]),
    ("nodeIP", &["interface", "subnets"]),
    ("restart", &["policy", "spread", "canary"]),
];

pub fn read(root: &Field<'_>) -> Result<Agent> {
    let top = root.section()?;
    if top
        .get("apiVersion")
        .one_of(&[(API_VERSION, ())])?
        .is_none()
    {
        top.get("apiVersion")
            .warn(format!("is missing; add {API_VERSION}"));
    }
    let restart = top.get("restart").section()?;
    Ok(Agent {
        labels: read_pairs(&top.get("labels"), |key, value| {
            check_key(key).and_then(|()| check_value(value))
        })?,
        annotations: read_pairs(&top.get("annotations"), |key, _| check_key(key))?,
        node_ip: read_node_ip(&top.get("nodeIP"))?,
        kubelet: kubelet_fields::read(&top.get("kubelet"))?,
        latency_profile: top.get("latencyProfile").mended()?,
        reservations: top.get("reservations").one_of(&[
            ("GKE", Platform::Gke),
            ("EKS", Platform::Eks),
            ("AKS", Platform::Aks),
            ("None", Platform::None),
        ])?,
        restart_policy: restart.get("policy").one_of(&[
            ("Manual", RestartPolicy::Manual),
            ("Automatic", RestartPolicy::Automatic),
        ])?,
        restart_spread: restart.get("spread").duration()?,
        restart_canary: restart.get("canary").boolean()?,
        drift: top.get("drift").one_of(&[
            ("Report", DriftPolicy::Report),
            ("Repair", DriftPolicy::Repair),
        ])?,
        token_file: top.get("tokenFile").path()?,
        metrics_address: top.get("metricsAddress").with(listen_address)?,
    })
}

/// One patch carries labels and annotations, so annotations that are too large would block both.
pub fn check_annotation_size(annotations: &Labels) -> Result<()> {
    let total: usize = annotations
        .iter()
        .map(|(key, value)| key.len() + value.len())
        .sum();
    match annotations.iter().max_by_key(|(_, value)| value.len()) {
        Some((largest, _)) if total > MAX_ANNOTATION_BYTES => Err(Error::config(format!(
            "the annotations take {} KiB, and the limit is {} KiB; the largest is {largest}",
            total.div_ceil(1024),
            MAX_ANNOTATION_BYTES >> 10
        ))
        .fix("shorten or remove it")),
        _ => Ok(()),
    }
}

fn read_pairs(field: &Field<'_>, check: fn(&str, &str) -> Result<()>) -> Result<Labels> {
    let pair = |(key, value): (&str, Field<'_>)| {
        if key.starts_with(PREFIX) {
            return Err(value.error(
                format!("{PREFIX} is reserved for nodereg"),
                "use a prefix of your own",
            ));
        }
        let text = value.text()?;
        check(key, text).map_err(|error| value.locate(error))?;
        Ok((key.to_owned(), text.to_owned()))
    };
    field.entries()?.into_iter().map(pair).collect()
}

fn read_node_ip(field: &Field<'_>) -> Result<Option<NodeIpRule>> {
    if field.node.text().is_some() && !field.is_empty() {
        return Err(field.error(
            "expected subnets or an interface",
            "write {subnets: [192.0.2.0/24]} or {interface: eth1}",
        ));
    }
    let section = field.section()?;
    let subnet = |text: &str| {
        let single = || text.parse::<IpAddr>().ok().map(IpNet::from);
        text.parse()
            .ok()
            .or_else(single)
            .ok_or_else(|| invalid(text, "a subnet such as 192.0.2.0/24"))
    };
    let subnets = section.get("subnets").items();
    let rule = NodeIpRule {
        interface: section.get("interface").with(|name| Ok(name.to_owned()))?,
        subnets: subnets
            .iter()
            .filter_map(|item| item.with(subnet).transpose())
            .collect::<Result<_>>()?,
    };
    Ok(Some(rule).filter(|rule| *rule != NodeIpRule::default()))
}

/// Takes Go's `:port` and `localhost:port` too.
fn listen_address(text: &str) -> Result<SocketAddr> {
    let spelled_out = match text.split_once(':') {
        Some(("", port)) => format!("{}:{port}", Ipv4Addr::UNSPECIFIED),
        Some(("localhost", port)) => format!("{}:{port}", Ipv4Addr::LOCALHOST),
        _ => text.to_owned(),
    };
    spelled_out
        .parse()
        .map_err(|_| invalid(text, "an address and a port, such as 127.0.0.1:10290"))
}
