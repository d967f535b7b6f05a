//! Renders the kubelet's three files.

use serde_json::{Value, json};

use super::{Fit, patch};
use crate::error::{Error, Result, Warnings};
use crate::model::flag::{self, Flag};
use crate::model::gates::Gates;
use crate::model::label::{self, Labels};
use crate::model::profile::REPORT_FREQUENCY;
use crate::model::spec::{Base, Files, NodeSpec};
use crate::model::taint::{self, Taint};
use crate::model::{envfile, join};
use crate::yaml;

#[derive(Clone, Debug)]
pub struct Rendered {
    pub files: Files,
    pub flags: Vec<Flag>,
    /// Every taint that the Node should start with, whichever way it travels.
    pub taints: Vec<Taint>,
    /// A gate that this node's own configuration sets, and that the files leave out because the
    /// kubelet would exit on it. One that comes from the cluster is only a warning.
    pub refused_gate: Option<Error>,
}

/// How a node's taints reach its Node object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum TaintRoute {
    /// A worker's credential may set taints only as it creates its Node, so the kubelet must carry them.
    KubeletFlag,
    /// A control plane is marked through the API. With the flag as well there would be two writers, and a
    /// kubelet that registers again would bring back a taint that an admin has removed.
    Api,
}

impl TaintRoute {
    fn of(spec: &NodeSpec) -> Self {
        if spec.control_plane {
            Self::Api
        } else {
            Self::KubeletFlag
        }
    }
}

pub fn render(
    spec: &NodeSpec,
    base: &Base,
    fit: &Fit,
    warnings: &mut Warnings,
) -> Result<Rendered> {
    let config = kubelet_config(spec, base)?;
    let taints = all_taints(spec, &config)?;
    let mut flags = built_in_flags(spec, base, fit);
    if TaintRoute::of(spec) == TaintRoute::KubeletFlag && !spec.taints.is_empty() {
        flags.push(Flag::new(flag::TAINTS, join(&taints, ",")));
    }
    flags.extend(label_flag(spec, warnings));
    flags.extend(spec.args.iter().cloned());

    let refused_gate = own_refused_gate(&config, &flags, base, fit);
    let flags = fit.flags(flags, warnings);
    let files = Files {
        instance: Some(format!(
            "containerRuntimeEndpoint: {}\n",
            json!(spec.cri_socket)
        )),
        env: Some(envfile::format(&flags)),
        config: Some(yaml::to_string(&fit.config(config, &flags, warnings))),
    };
    Ok(Rendered {
        files,
        flags,
        taints,
        refused_gate,
    })
}

fn built_in_flags(spec: &NodeSpec, base: &Base, fit: &Fit) -> Vec<Flag> {
    let conventions = &base.conventions;
    let socket = conventions
        .socket_in_flag
        .then(|| Flag::new(flag::RUNTIME_ENDPOINT, spec.cri_socket.to_string()));
    let pause = conventions
        .pause_image
        .as_ref()
        .map(|image| Flag::new(flag::PAUSE_IMAGE, image));
    let wanted = |flag: &Flag| {
        flag.removed_in(&fit.kubelet).is_none() && flag::last(&spec.args, &flag.name).is_none()
    };
    socket.into_iter().chain(pause).filter(wanted).collect()
}

fn label_flag(spec: &NodeSpec, warnings: &mut Warnings) -> Option<Flag> {
    let (allowed, refused): (Labels, Labels) = spec
        .labels
        .clone()
        .into_iter()
        .partition(|(key, _)| label::node_may_set(key));
    refused
        .iter()
        .for_each(|(key, value)| warnings.add(label::refusal(&spec.name, key, value)));
    (!allowed.is_empty()).then(|| Flag::new(flag::NODE_LABELS, label::format_list(&allowed)))
}

/// The flag replaces the configuration's `registerWithTaints`, so it has to carry those too.
fn all_taints(spec: &NodeSpec, config: &Value) -> Result<Vec<Taint>> {
    let listed = config["registerWithTaints"]
        .as_array()
        .into_iter()
        .flatten();
    let read = |taint: &Value| {
        Taint::from_api(&serde_json::from_value(taint.clone()).map_err(Error::config)?)
    };
    let listed = listed.map(read).collect::<Result<Vec<_>>>();
    listed
        .and_then(|listed| taint::unite([spec.taints.clone(), listed].concat()))
        .map_err(|error| error.at("registerWithTaints"))
}

fn own_refused_gate(config: &Value, flags: &[Flag], base: &Base, fit: &Fit) -> Option<Error> {
    let (inherited, by_flag) = (Gates::of_config(&base.config), Gates::of_flags(flags));
    // The kubelet judges the flag's gates alone, before it reads its file.
    by_flag.check(&fit.kubelet).err().or_else(|| {
        let merged = Gates::of_config(config).overridden_by(by_flag);
        let mut refused = merged.refused(&fit.kubelet).into_iter();
        refused
            .find(|(gate, _)| inherited.0.get(*gate) != merged.0.get(*gate))
            .map(|(_, error)| error)
    })
}

fn kubelet_config(spec: &NodeSpec, base: &Base) -> Result<Value> {
    let mut config = base.config.clone();
    if let Some(path) = spec
        .resolv_conf
        .as_ref()
        .filter(|_| config["resolvConf"].is_null())
    {
        json_patch::merge(&mut config, &json!({"resolvConf": path}));
    }
    if let Some(profile) = spec.latency_profile {
        json_patch::merge(
            &mut config,
            &json!({"nodeStatusUpdateFrequency": profile.values().node_status_update_frequency}),
        );
    }
    for patch in &spec.patches {
        patch::apply(&mut config, patch).map_err(|error| error.at(&patch.file))?;
    }
    json_patch::merge(&mut config, &spec.overrides.clone().into());
    // kubeadm writes an unset duration as 0s.
    if spec.latency_profile.is_some()
        && config["nodeStatusReportFrequency"]
            .as_str()
            .is_none_or(|text| text == "0s")
    {
        json_patch::merge(
            &mut config,
            &json!({"nodeStatusReportFrequency": REPORT_FREQUENCY}),
        );
    }
    if !base.conventions.socket_in_flag {
        json_patch::merge(
            &mut config,
            &json!({"containerRuntimeEndpoint": spec.cri_socket}),
        );
    }
    Ok(config)
}
