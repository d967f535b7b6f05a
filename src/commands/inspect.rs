//! `nodereg render` and `nodereg info`: answers that need neither root nor a cluster.

use k8s_openapi::api::core::v1::NodeSystemInfo;
use serde::Serialize;

use crate::config::{Input, KnownNode, kubelet_fields};
use crate::disk::Root;
use crate::error::{Error, Kind, Result, Warnings};
use crate::host::machine::PRODUCT_UUID;
use crate::host::system::{System, ThisHost, WhichKubelet};
use crate::host::{self, Host, cri, kubelet};
use crate::model::effective::RUNTIME_ENDPOINT;
use crate::model::endpoint::CriSocket;
use crate::model::gates::Gates;
use crate::model::name::NodeName;
use crate::model::secret;
use crate::model::spec::{Files, NodeSpec};
use crate::model::taint::Taint;
use crate::pass::vet::render_and_vet;
use crate::preflight::settings;
use crate::{remedy, render};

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

async fn without_a_cluster(
    input: &Input,
    system: &ThisHost,
    host: &Host,
    warnings: &mut Warnings,
) -> Result<(NodeSpec, Files, Vec<Taint>)> {
    let loaded = input.load(&KnownNode::Unknown)?;
    warnings.extend(&loaded.warnings);
    let (spec, base) = render::without_a_cluster(&loaded.config, host, warnings)?;
    let (vetted, taints) = render_and_vet(system, host, &spec, &base, warnings).await?;
    match vetted.refusal {
        // The files may be meant for a host with another unit, or other cgroups.
        Some(refusal) if refusal.name == remedy::FOREIGN_FILE_CHECK || vetted.refuses_cgroup_v1 => {
            warnings.add(refusal.message)
        }
        Some(refusal) => return Err(refusal.to_error()),
        None => {}
    }
    vetted
        .remedies
        .iter()
        .for_each(|remedy| warnings.add(remedy));
    for field in settings::patched_fields(&spec)
        .iter()
        .filter(|field| !kubelet_fields::is_known(field) && *field != RUNTIME_ENDPOINT.field)
    {
        warnings.add(format!(
            "a patch sets {field}: {}",
            kubelet_fields::warning_for_unknown(field)
        ));
    }
    for problem in settings::surprises(&spec, &base, &vetted.files, &host.kubelet) {
        warnings.add(problem);
    }
    Ok((spec, vetted.files, taints))
}

pub async fn render(input: &Input, kubelet: WhichKubelet) -> Result<Rendering> {
    let system = ThisHost::with(kubelet);
    let host = system.host().await;
    let unknown = |error: Error| {
        error
            .of_kind(Kind::Config)
            .fix("give --kubelet or --kubelet-version")
    };
    if let Some(warning) = host.kubelet.version().map_err(unknown)?.untested_warning() {
        tracing::warn!("{warning}");
    }
    let mut warnings = Warnings::default();
    let (spec, files, taints) = without_a_cluster(input, &system, &host, &mut warnings).await?;
    warnings.log();
    Ok(Rendering {
        node_name: spec.name,
        control_plane: spec.control_plane,
        cri_socket: spec.cri_socket,
        flags: files
            .flags()
            .iter()
            .map(|flag| secret::hidden(&flag.to_string()))
            .collect(),
        taints,
        env_file: secret::hidden(&files.env.unwrap_or_default()),
        kubelet_config: secret::hidden(&files.config.unwrap_or_default()),
        instance_config: files.instance.unwrap_or_default(),
    })
}

/// Follows the kubelet's files where it has some, and otherwise the configuration.
pub async fn info(
    input: &Input,
    kubelet: WhichKubelet,
    gates: Gates,
    socket: Option<CriSocket>,
) -> Result<NodeSystemInfo> {
    let system = ThisHost::with(kubelet);
    let host = system.host().await;
    let mut warnings = Warnings::default();
    let mut files = kubelet::read_files(&Root::of_this_host())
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
                files = match without_a_cluster(input, &system, &host, &mut Warnings::default())
                    .await
                {
                    Err(error) if !input.has_file() => {
                        warnings.add(format!(
                            "the configuration is not taken into account: {}",
                            error.message
                        ));
                        Files::default()
                    }
                    rendered => rendered?.1,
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
