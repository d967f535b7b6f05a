//! Reads `kubeletExtraArgs`, as a mapping or as a list, keeping the order in which they were written.

use std::net::IpAddr;

use super::Registration;
use super::field::{Field, invalid};
use crate::error::{Error, Result};
use crate::model::flag::{self, Flag};
use crate::model::gates::Gates;
use crate::model::{label, split_list, taint};
use crate::yaml::Node;

/// The kubelet would read other files than the ones that nodereg writes and `kubeadm upgrade` renews.
const RESERVED: [&str; 3] = ["config", "kubeconfig", "bootstrap-kubeconfig"];

pub fn read(field: &Field<'_>, list_shaped: bool, into: &mut Registration) -> Result<()> {
    match field.node {
        Node::Map(entries) if list_shaped && !entries.is_empty() => {
            field.warn("v1beta4 wants a list of name and value; the mapping is read all the same");
        }
        Node::List(items) if !list_shaped && !items.is_empty() => {
            field.warn("v1beta3 wants a mapping; the list is read all the same");
        }
        _ => {}
    }
    if !matches!(field.node, Node::List(_)) {
        return field
            .entries()?
            .iter()
            .try_for_each(|(name, value)| add(value, name, exact(value, name)?, into));
    }
    for item in field.items() {
        if item.node.text().is_some() {
            let text = item.text()?;
            let (name, value) = text
                .split_once('=')
                .ok_or_else(|| item.locate(invalid(text, "{name: ..., value: ...}")))?;
            item.warn(format!("read as name {name} and its value"));
            add(&item, name, value, into)?;
        } else {
            let section = item.section()?;
            let name = section.get("name").text()?;
            add(&item, name, exact(&section.get("value"), name)?, into)?;
        }
    }
    Ok(())
}

fn exact<'a>(value: &Field<'a>, name: &str) -> Result<&'a str> {
    let text = value.text()?;
    if !text.is_empty() && !value.node.to_json().is_string() {
        value.warn(format!(
            "the value of {name} is read as the text {text:?}; kubeadm needs it quoted"
        ));
    }
    if ['"', '\'']
        .iter()
        .any(|quote| text.len() > 1 && text.starts_with(*quote) && text.ends_with(*quote))
    {
        value.warn(format!(
            "the quotes inside the value of {name} reach the kubelet; a space needs none"
        ));
    }
    Ok(text)
}

fn add(place: &Field<'_>, written_name: &str, value: &str, into: &mut Registration) -> Result<()> {
    let name = written_name
        .trim()
        .trim_start_matches('-')
        .to_ascii_lowercase();
    if name.is_empty()
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    {
        return Err(place.locate(invalid(
            written_name,
            "a flag's name alone, such as node-ip",
        )));
    }
    if name != written_name {
        place.warn(format!("{written_name:?} is read as {name}"));
    }
    let flag = Flag::new(&name, value);
    let located = |error: Error| place.locate(error.at(&flag.name));
    match flag.name.as_str() {
        // These two are the node's name and socket under another spelling, and win as in kubeadm.
        flag::HOSTNAME_OVERRIDE | flag::RUNTIME_ENDPOINT if value.trim().is_empty() => {}
        flag::HOSTNAME_OVERRIDE => replace(
            place,
            "name",
            &mut into.name,
            value.parse().map_err(located)?,
        ),
        flag::RUNTIME_ENDPOINT => replace(
            place,
            "criSocket",
            &mut into.cri_socket,
            value.parse().map_err(located)?,
        ),
        name if RESERVED.contains(&name) => {
            return Err(place.error(
                format!("--{name} would turn the kubelet away from the files that nodereg writes"),
                "remove it; per-node kubelet settings go under `kubelet` in an AgentConfiguration",
            ));
        }
        _ => {
            check_value(&flag, into).map_err(located)?;
            into.args.push(flag);
        }
    }
    Ok(())
}

fn replace<T: PartialEq + std::fmt::Display>(
    place: &Field<'_>,
    field: &str,
    slot: &mut Option<T>,
    value: T,
) {
    if let Some(earlier) = slot.as_ref().filter(|earlier| **earlier != value) {
        place.warn(format!(
            "{value} is used in place of nodeRegistration.{field}, {earlier}"
        ));
    }
    *slot = Some(value);
}

fn check_value(flag: &Flag, so_far: &Registration) -> Result<()> {
    match flag.name.as_str() {
        flag::TAINTS => {
            let listed = so_far.taints.iter().flatten().cloned();
            taint::unite(listed.chain(taint::parse_list(&flag.value)?)).map(drop)
        }
        flag::NODE_LABELS => label::parse_list(&flag.value).map(drop),
        flag::FEATURE_GATES => Gates::parse(&flag.value).map(drop),
        flag::NODE_IP => {
            let addresses: Result<Vec<IpAddr>, _> =
                split_list(&flag.value).map(str::parse).collect();
            match addresses.as_deref() {
                Ok([] | [_]) => Ok(()),
                Ok([a, b])
                    if a.is_ipv4() != b.is_ipv4() && !a.is_unspecified() && !b.is_unspecified() =>
                {
                    Ok(())
                }
                _ => Err(invalid(
                    &flag.value,
                    "one IP address, or one IPv4 and one IPv6 address",
                )),
            }
        }
        _ => Ok(()),
    }
}
