//! `nodereg render` and `nodereg info`: answers that need neither root nor a cluster.

use k8s_openapi::api::core::v1::NodeSystemInfo;
use serde::Serialize;

use super::wanted::{self, Wanted};
use crate::cluster::settings::Settings;
use crate::config::{Input, SavedJoin};
use crate::error::{Result, Warnings};
use crate::host::machine::PRODUCT_UUID;
use crate::host::{self, Host, cri, kubelet};
use crate::model::effective::RUNTIME_ENDPOINT;
use crate::model::endpoint::CriSocket;
use crate::model::gates::Gates;
use crate::model::name::NodeName;
use crate::model::spec::Files;
use crate::model::taint::Taint;
use crate::model::version::Version;
use crate::render::{self, Unresolved};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rendering {
    pub node_name: NodeName,
    pub control_plane: bool,
    pub cri_socket: CriSocket,
    pub flags: Vec<String>,
    pub taints: Vec<Taint>,
    pub env_file: String,
    pub kubelet_config: String,
    pub instance_config: String,
}

/// With no cluster to ask, the defaults of the kubelet's own kubeadm stand in for its settings.
pub(super) fn offline(input: &Input, host: &Host, warnings: &mut Warnings) -> Result<Wanted> {
    let loaded = input.load(SavedJoin::Keep)?;
    warnings.extend(&loaded.warnings);
    let spec = wanted::spec(&loaded.config, host, None, Unresolved::Warn, warnings)?;
    let base = render::base(&Settings::default(), host.kubelet.version()?);
    Wanted::assuming(spec, &base, host, warnings)?.admissible(host, None)
}

pub async fn render(input: &Input, version: Option<Version>) -> Result<Rendering> {
    let host = Host::observe(version).await;
    let unknown = |error: crate::error::Error| {
        error
            .of_kind(crate::error::Kind::Config)
            .fix("give --kubelet-version")
    };
    host.kubelet
        .version()
        .map_err(unknown)?
        .untested_warning()
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));
    let mut warnings = Warnings::default();
    let Wanted { spec, rendered, .. } = offline(input, &host, &mut warnings)?;
    warnings.log();
    Ok(Rendering {
        node_name: spec.name,
        control_plane: spec.control_plane,
        cri_socket: spec.cri_socket,
        flags: rendered.flags.iter().map(ToString::to_string).collect(),
        taints: rendered.taints,
        env_file: rendered.files.env.unwrap_or_default(),
        kubelet_config: rendered.files.config.unwrap_or_default(),
        instance_config: rendered.files.instance.unwrap_or_default(),
    })
}

/// Follows the kubelet's files where it has some, and otherwise the configuration.
pub async fn info(
    input: &Input,
    version: Option<Version>,
    gates: Gates,
    socket: Option<CriSocket>,
) -> Result<NodeSystemInfo> {
    let host = Host::observe(version).await;
    let mut warnings = Warnings::default();
    let mut files = kubelet::read_files()
        .inspect_err(|error| warnings.add(&error.message))
        .unwrap_or_default();
    match host.kubelet.version() {
        Err(error) => warnings.add(&error.message),
        Ok(version) => {
            gates.check(version)?;
            version
                .untested_warning()
                .into_iter()
                .for_each(|warning| warnings.add(warning));
            if files.config.is_none() || input.has_file() {
                files = match offline(input, &host, &mut Warnings::default()) {
                    Err(error) if !input.has_file() => {
                        warnings.add(format!(
                            "the configuration is not taken into account: {}",
                            error.message
                        ));
                        Files::default()
                    }
                    wanted => wanted?.rendered.files,
                };
            }
        }
    }
    let effective = host.kubelet.effective(&files);
    let socket = socket
        .or_else(|| effective.text(RUNTIME_ENDPOINT).parse().ok())
        .or_else(|| host.live_sockets.first().cloned())
        .unwrap_or_default();
    let runtime = cri::probe(&socket).await.inspect_err(|failure| {
        warnings.add(format!(
            "cannot learn the runtime's version: {socket}: {failure}"
        ))
    });
    if !host::is_root() && crate::disk::exists(PRODUCT_UUID) {
        warnings.add("only root may read the system UUID, so the machine ID stands in for it");
    }
    if host.machine.identity.machine_id.is_empty() {
        warnings.add("this host has no machine ID");
    }
    warnings.log();
    Ok(render::node_info(
        &host,
        runtime.as_ref().ok(),
        &effective.gates().overridden_by(gates),
    ))
}
