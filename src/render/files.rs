//! Renders the kubelet's three files.

use serde_json::{Value, json};

use super::{Unresolved, layers, node_spec, patch};
use crate::cluster::settings::ClusterSettings;
use crate::config::Config;
use crate::error::{Error, Result, Warnings};
use crate::host::Host;
use crate::model::flag::{self, Flag};
use crate::model::name::NodeName;
use crate::model::version::Version;

use crate::model::label::{self, Labels};
use crate::model::spec::{Base, Files, NodeSpec};
use crate::model::taint::{self, Taint};
use crate::model::{envfile, join};
use crate::yaml;

#[derive(Clone, Debug)]
pub struct Rendered {
    pub files: Files,
    /// Every taint that the Node should start with, whichever way it travels.
    pub taints: Vec<Taint>,
}

pub fn render(
    spec: &NodeSpec,
    base: &Base,
    host: &Host,
    warnings: &mut Warnings,
) -> Result<Rendered> {
    let config = layers::merged(&layers::of(spec, base, &host.kubelet))?;
    let taints = all_taints(spec, &config)?;
    let mut flags = built_in_flags(spec, base, host.kubelet.version()?);
    let has_taints = !spec.taints.is_empty() || !spec.pool.taints.is_empty();
    // A worker's credential may set taints only as it creates its Node, so the kubelet must carry
    // them. A control plane is marked through the API. With the flag as well there would be two
    // writers, and a kubelet that registers again would bring back a taint that an admin removed.
    if has_taints && !spec.control_plane {
        flags.push(Flag::new(flag::TAINTS, join(&taints, ",")));
    }
    flags.extend(label_flag(spec, warnings));
    flags.extend(spec.args.iter().cloned());
    let env = envfile::format(&flags);
    if env.len() > envfile::MAX_BYTES {
        let [size, limit] = [env.len(), envfile::MAX_BYTES].map(|bytes| bytes.div_ceil(1024));
        let problem =
            format!("the kubelet's flags take {size} KiB, and the env file may have {limit} KiB");
        let fix = "use fewer or shorter labels, taints and kubeletExtraArgs";
        return Err(Error::config(problem).fix(fix));
    }
    let socket = json!(spec.cri_socket);
    let files = Files {
        instance: Some(format!("containerRuntimeEndpoint: {socket}\n")),
        env: Some(env),
        config: Some(yaml::to_string(&config)),
    };
    Ok(Rendered {
        files: with_name_flag(files, host, &spec.name),
        taints,
    })
}

/// With no cluster to ask, the defaults of the kubelet's own kubeadm stand in for its settings.
pub fn without_a_cluster(
    config: &Config,
    host: &Host,
    warnings: &mut Warnings,
) -> Result<(NodeSpec, Base)> {
    let mut spec = node_spec(config, host, None, Unresolved::Warn, warnings)?;
    let base = super::base(&ClusterSettings::default(), host.kubelet.version()?);
    patch::drop_inapplicable_patches(&mut spec, &base, warnings);
    Ok((spec, base))
}

/// Adds the node's name where the kubelet, left to itself, would take another.
pub fn with_name_flag(files: Files, host: &Host, name: &NodeName) -> Files {
    let by_unit = host.kubelet.unit_flag(flag::HOSTNAME_OVERRIDE);
    let own_choice = by_unit.unwrap_or(&host.machine.hostname);
    let mut flags = files.flags();
    let has_flag = flag::last(&flags, flag::HOSTNAME_OVERRIDE).is_some();
    if files.env.is_some() && !has_flag && !name.is_default_for(own_choice) {
        flags.insert(0, Flag::new(flag::HOSTNAME_OVERRIDE, name.as_str()));
        return files.with_flags(&flags);
    }
    files
}

fn built_in_flags(spec: &NodeSpec, base: &Base, kubelet: &Version) -> Vec<Flag> {
    let mut flags = Vec::new();
    if base.conventions.socket_in_flag {
        let socket = spec.cri_socket.to_string();
        flags.push(Flag::new(flag::RUNTIME_ENDPOINT, socket));
    }
    if let Some(image) = &base.conventions.pause_image {
        flags.push(Flag::new(flag::PAUSE_IMAGE, image));
    }
    flags.retain(|flag| {
        flag.removed_in(kubelet).is_none() && flag::last(&spec.args, &flag.name).is_none()
    });
    flags
}

fn label_flag(spec: &NodeSpec, warnings: &mut Warnings) -> Option<Flag> {
    let labels = spec.labels.clone().into_iter();
    let (allowed, refused): (Labels, Labels) = labels.partition(|it| label::node_may_set(&it.0));
    for (key, value) in &refused {
        warnings.add(label::refusal(&spec.name, key, value));
    }
    (!allowed.is_empty()).then(|| Flag::new(flag::NODE_LABELS, label::format_list(&allowed)))
}

/// The flag replaces the configuration's `registerWithTaints`, so it has to carry those too.
fn all_taints(spec: &NodeSpec, config: &Value) -> Result<Vec<Taint>> {
    let listed = config["registerWithTaints"].as_array();
    let read = |taint: &Value| {
        Taint::from_api(&serde_json::from_value(taint.clone()).map_err(Error::config)?)
    };
    let listed: Result<Vec<_>> = listed.into_iter().flatten().map(read).collect();
    let mut taints = listed
        .and_then(|listed| taint::unite([spec.taints.clone(), listed].concat()))
        .map_err(|error| error.at("registerWithTaints"))?;
    // The controller would put the pool's value in place of the node's own anyway.
    taints.retain(|own| spec.pool.taints.iter().all(|other| !other.same_slot(own)));
    taints.extend(spec.pool.taints.iter().cloned());
    Ok(taints)
}
