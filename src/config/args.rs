//! Reads `kubeletExtraArgs`, as a mapping or as a list, keeping the order in which they were written.

use std::net::IpAddr;
use std::path::Path;

use super::Registration;
use super::field::{Field, Quoting, invalid};
use crate::error::{Error, Result, redact};
use crate::model::flag::{self, Flag};
use crate::model::gates::Gates;
use crate::model::{envfile, label, paths, secret, split_list, taint};
use crate::yaml::Node;

/// With another path, the kubelet would not use the credentials that nodereg writes.
const FIXED_PATHS: [(&str, &str); 2] = [
    (flag::KUBECONFIG, paths::KUBECONFIG),
    (flag::BOOTSTRAP_KUBECONFIG, paths::BOOTSTRAP_KUBECONFIG),
];

pub fn read(field: &Field<'_>, list_shaped: bool, into: &mut Registration) -> Result<()> {
    read_flags(field, list_shaped, into)?;
    check_taints(into).map_err(|error| field.locate(error.at(flag::TAINTS)))
}

/// The flags' taints must agree with each other, and with `taints`.
fn check_taints(registration: &Registration) -> Result<()> {
    let mut taints = registration.taints.clone().unwrap_or_default();
    for list in flag::values(&registration.args, flag::TAINTS) {
        taints.extend(taint::parse_list(list)?);
    }
    taint::unite(taints).map(drop)
}

fn read_flags(field: &Field<'_>, list_shaped: bool, into: &mut Registration) -> Result<()> {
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
        for (name, value) in field.entries()? {
            add(&value, name, exact(&value, name)?, into)?;
        }
        return Ok(());
    }
    for item in field.items() {
        let named = |error| naming_the_flag(error, &item);
        if item.node.text().is_some() {
            let text = item.text().map_err(named)?;
            let (name, value) = text.split_once('=').ok_or_else(|| {
                item.locate(invalid(&secret::hidden(text), "{name: ..., value: ...}"))
            })?;
            item.warn(format!("read as name {name} and its value"));
            add(&item, name, value, into)?;
        } else {
            let section = item.section().map_err(named)?;
            let name = section.get("name").text()?;
            let value = exact(&section.get("value"), name).map_err(named)?;
            add(&item, name, value, into)?;
        }
    }
    Ok(())
}

/// An index alone is hard to find in a list that a template wrote.
fn naming_the_flag(error: Error, item: &Field<'_>) -> Error {
    let name = match item.node {
        Node::Map(entries) => entries
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case("name"))
            .and_then(|(_, name)| name.text()),
        other => other.text().and_then(|text| text.split('=').next()),
    };
    let Some(name) = name else {
        return error;
    };
    let name = secret::hidden(name);
    let message = redact(&format!("{} (flag {})", error.message, name.escape_debug()));
    Error { message, ..error }
}

fn exact<'a>(value: &Field<'a>, name: &str) -> Result<&'a str> {
    let text = value.text()?;
    if !text.is_empty() && !value.node.to_json().is_string() {
        value.warn(format!(
            "the value of {name} is read as the text {text:?}; kubeadm needs it quoted"
        ));
    }
    Ok(text)
}

fn unquoted(place: &Field<'_>, name: &str, value: &str) -> String {
    if place.quoting() == Quoting::Literal {
        return value.to_owned();
    }
    envfile::unquote(value).unwrap_or_else(|| {
        place.warn(format!(
            "the value of {name} is passed whole; under kubeadm its space, open quote or last backslash would break the kubelet's flags"
        ));
        value.to_owned()
    })
}

fn add(place: &Field<'_>, written_name: &str, value: &str, into: &mut Registration) -> Result<()> {
    let name = written_name.trim().trim_start_matches('-');
    let name = name.to_ascii_lowercase();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.is_empty() || !name.chars().all(is_allowed) {
        let example = "a flag's name alone, such as node-ip";
        return Err(place.locate(invalid(&secret::hidden(written_name), example)));
    }
    if name != written_name {
        place.warn(format!("{written_name:?} is read as {name}"));
    }
    let flag = Flag::new(&name, unquoted(place, &name, value));
    let value = flag.value.as_str();
    check_path(place, &flag)?;
    let located = |error: Error| place.locate(error.at(&flag.name));
    match flag.name.as_str() {
        // These two are the node's name and socket under another spelling, and win as in kubeadm.
        flag::HOSTNAME_OVERRIDE | flag::RUNTIME_ENDPOINT if value.trim().is_empty() => {}
        flag::HOSTNAME_OVERRIDE => {
            let name = value.parse().map_err(located)?;
            replace(place, "name", &mut into.name, name);
        }
        flag::RUNTIME_ENDPOINT => {
            let socket = value.parse().map_err(located)?;
            replace(place, "criSocket", &mut into.cri_socket, socket);
        }
        _ => {
            check_value(&flag).map_err(located)?;
            into.args.push(flag);
        }
    }
    Ok(())
}

fn check_path(place: &Field<'_>, flag: &Flag) -> Result<()> {
    let given = Path::new(&flag.value);
    if flag.name == flag::CONFIG && given != Path::new(paths::KUBELET_CONFIG) {
        place.warn(format!(
            "with {flag}, the kubelet does not read the settings that nodereg writes to {}",
            paths::KUBELET_CONFIG
        ));
    }
    for (name, path) in FIXED_PATHS {
        if flag.name == name && given != Path::new(path) {
            return Err(place.error(
                format!("--{name} would turn the kubelet away from the files that nodereg writes"),
                format!("remove it, or set it to {path}"),
            ));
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

fn check_value(flag: &Flag) -> Result<()> {
    match flag.name.as_str() {
        flag::TAINTS => taint::parse_list(&flag.value).map(drop),
        flag::NODE_LABELS => label::parse_list(&flag.value).map(drop),
        flag::FEATURE_GATES => Gates::parse(&flag.value).map(drop),
        flag::NODE_IP => {
            let addresses: Result<Vec<IpAddr>, _> =
                split_list(&flag.value).map(str::parse).collect();
            let is_dual_stack = |a: &IpAddr, b: &IpAddr| {
                a.is_ipv4() != b.is_ipv4() && !a.is_unspecified() && !b.is_unspecified()
            };
            let example = "one IP address, or one IPv4 and one IPv6 address";
            match addresses.as_deref() {
                Ok([] | [_]) => Ok(()),
                Ok([a, b]) if is_dual_stack(a, b) => Ok(()),
                _ => Err(invalid(&flag.value, example)),
            }
        }
        _ => Ok(()),
    }
}
