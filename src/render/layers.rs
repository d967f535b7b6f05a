//! The layers that make up config.yaml, in rising precedence.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::patch;
use crate::error::Result;
use crate::host::kubelet::Kubelet;
use crate::model::effective::{EVICTION_HARD, Effective, RUNTIME_ENDPOINT};
use crate::model::fields;
use crate::model::limits::{self, MEMORY_SIGNAL};
use crate::model::profile::REPORT_FREQUENCY;
use crate::model::reservation::{MEMORY_THRESHOLD, Reservation};
use crate::model::spec::{Base, NodeSpec, Patch};

/// All but a patch are merge patches.
#[derive(Clone, Debug)]
pub enum Layer<'a> {
    Cluster(&'a Value),
    /// What nodereg has found on this host, such as its resolver.
    Host(Value),
    Profile(Value),
    Pool(Value),
    Reservations(Value),
    Patch(&'a Patch),
    Own(Value),
    /// The kubelet's own defaults, where it would drop them.
    Defaults(Value),
}

impl Layer<'_> {
    pub fn apply(&self, config: &mut Value) -> Result<()> {
        match self {
            Self::Cluster(base) => config.clone_from(base),
            Self::Patch(file) => {
                patch::apply(config, file).map_err(|error| error.at(&file.file))?
            }
            Self::Host(fields)
            | Self::Profile(fields)
            | Self::Pool(fields)
            | Self::Reservations(fields)
            | Self::Own(fields)
            | Self::Defaults(fields) => {
                json_patch::merge(config, fields);
            }
        }
        Ok(())
    }
}

pub fn merged(layers: &[Layer<'_>]) -> Result<Value> {
    let mut config = Value::Null;
    for layer in layers {
        layer.apply(&mut config)?;
    }
    Ok(config)
}

pub fn of<'a>(spec: &'a NodeSpec, base: &'a Base, kubelet: &Kubelet) -> Vec<Layer<'a>> {
    let mut layers = vec![Layer::Cluster(&base.config)];
    if let Some(path) = &spec.resolv_conf
        && base.config["resolvConf"].is_null()
    {
        layers.push(Layer::Host(json!({"resolvConf": path})));
    }
    if let Some(profile) = spec.latency_profile {
        layers.push(Layer::Profile(
            json!({"nodeStatusUpdateFrequency": profile.values().node_status_update_frequency}),
        ));
    }
    layers.push(Layer::Pool(spec.pool.settings.kubelet.clone().into()));
    let below_the_node = layers.len();
    layers.extend(spec.patches.iter().map(Layer::Patch));
    layers.push(Layer::Own(spec.overrides.clone().into()));

    // These two depend on what the rest comes to. A patch that fails is reported by `merged`.
    let config = merged(&layers).unwrap_or_default();
    // kubeadm writes an unset duration as 0s.
    let frequency = config["nodeStatusReportFrequency"].as_str();
    if spec.latency_profile.is_some() && frequency.is_none_or(|text| text == "0s") {
        let fields = json!({"nodeStatusReportFrequency": REPORT_FREQUENCY});
        layers.push(Layer::Profile(fields));
    }
    if let Some(reservation) = &spec.reservation {
        let flags = [&kubelet.flags_before[..], &spec.args, &kubelet.flags_after].concat();
        let layer = reservations(reservation, base, &Effective { flags, config });
        layers.insert(below_the_node, layer);
    }
    if spec.keeps_default_thresholds {
        layers.extend(default_thresholds(&layers));
    }
    if !base.conventions.socket_in_flag {
        let fields = json!({"containerRuntimeEndpoint": spec.cri_socket});
        layers.push(Layer::Host(fields));
    }
    layers
}

/// A kubelet that is given one hard threshold drops its defaults for the others. This layer
/// restores those that nodereg's own settings would drop, but not those that kubeadm's inputs drop.
fn default_thresholds(layers: &[Layer<'_>]) -> Option<Layer<'static>> {
    let mut of_kubeadm = layers.to_vec();
    of_kubeadm.retain(|layer| matches!(layer, Layer::Cluster(_) | Layer::Patch(_)));
    let [before, after] = [&of_kubeadm[..], layers].map(|layers| {
        limits::hard_eviction(&Effective {
            flags: Vec::new(),
            config: merged(layers).unwrap_or_default(),
        })
    });
    let dropped: BTreeMap<&str, &str> = limits::DEFAULT_HARD_EVICTION
        .into_iter()
        .filter(|(signal, _)| before.contains_key(*signal) && !after.contains_key(*signal))
        .collect();
    (!dropped.is_empty()).then(|| Layer::Defaults(json!({"evictionHard": dropped})))
}

fn reservations(reservation: &Reservation, base: &Base, effective: &Effective) -> Layer<'static> {
    // Naming one threshold would turn the kubelet's other defaults off.
    let mut thresholds = json!({});
    if base.config[EVICTION_HARD.field].is_null() {
        thresholds = limits::DEFAULT_HARD_EVICTION.into_iter().collect();
    }
    thresholds[MEMORY_SIGNAL] = MEMORY_THRESHOLD.into();
    let max_pods = limits::max_pods(effective, reservation.cpus);
    let reserved = reservation.kube_reserved(max_pods);
    Layer::Reservations(json!({"kubeReserved": reserved, "evictionHard": thresholds}))
}

/// The fields that would change for this node if its base were `new`. A patch that fails on it counts as a change.
pub fn differences(spec: &NodeSpec, old: &Base, new: &Base, kubelet: &Kubelet) -> Vec<String> {
    let mut fields = match [old, new].map(|base| merged(&of(spec, base, kubelet))) {
        [Ok(old), Ok(new)] => fields::differences(&old, &new),
        _ => fields::differences(&old.config, &new.config),
    };
    // The socket is the node's own. `kubeadm upgrade` copies it into the file that becomes the base.
    fields.retain(|field| field != RUNTIME_ENDPOINT.field);
    fields
}
