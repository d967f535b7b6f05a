//! Reads kubeadm's `JoinConfiguration`. The shapes of v1beta2 to v1beta4 are accepted under any of them.

use std::path::PathBuf;
use std::str::FromStr;

use secrecy::SecretString;

use super::field::{Field, Schema, Section, invalid};
use super::{
    ControlPlane, Discovery, DiscoveryFile, Join, Registration, SkippedPhases, Timeout, args,
};
use crate::error::{Error, Result};
use crate::model::taint::{self, Taint};

pub const KIND: &str = "JoinConfiguration";
pub const GROUP: &str = "kubeadm.k8s.io";

#[rustfmt::skip]
pub const SCHEMA: Schema = &[
    ("", &["apiVersion", "kind", "caCertPath", "discovery", "nodeRegistration", "controlPlane", "skipPhases",
           "patches", "dryRun", "timeouts"]),
    ("nodeRegistration", &["name", "criSocket", "taints", "kubeletExtraArgs", "ignorePreflightErrors",
                           "imagePullPolicy", "imagePullSerial"]),
    ("nodeRegistration.taints[]", &["key", "value", "effect", "timeAdded"]),
    ("nodeRegistration.kubeletExtraArgs[]", &["name", "value"]),
    ("discovery", &["bootstrapToken", "file", "tlsBootstrapToken", "timeout"]),
    ("discovery.bootstrapToken", &["token", "apiServerEndpoint", "caCertHashes", "unsafeSkipCAVerification"]),
    ("discovery.file", &["kubeConfigPath"]),
    ("controlPlane", &["localAPIEndpoint", "certificateKey"]),
    ("controlPlane.localAPIEndpoint", &["advertiseAddress", "bindPort"]),
    ("patches", &["directory"]),
    ("timeouts", &[
        Timeout::Discovery.field(), Timeout::TlsBootstrap.field(), Timeout::KubeletHealth.field(),
        Timeout::ApiCall.field(), Timeout::ControlPlaneHealth.field(), Timeout::EtcdCall.field(),
        Timeout::UpgradeManifests.field(),
    ]),
];

pub fn read(root: &Field<'_>) -> Result<Join> {
    let top = root.section()?;
    let list_shaped = is_v1beta4(&top.get("apiVersion"))?;
    let discovery = top.get("discovery").section()?;
    let mut join = Join {
        ca_cert_path: top.get("caCertPath").with(ca_cert_path)?,
        discovery: read_discovery(&top.get("discovery"), &discovery)?,
        registration: read_registration(&top.get("nodeRegistration").section()?, list_shaped)?,
        control_plane: read_control_plane(&top.get("controlPlane"))?,
        skipped_phases: read_phases(&top.get("skipPhases"))?,
        patches: top.get("patches").section()?.get("directory").path()?,
        dry_run: top.get("dryRun").boolean()?,
        ..Join::default()
    };

    let old_timeout = discovery.get("timeout");
    if list_shaped && !old_timeout.is_empty() {
        old_timeout.warn("v1beta4 moved this to timeouts.discovery; it is used unless that is set");
    }
    let timeouts = top.get("timeouts").section()?;
    let given = Timeout::ALL.map(|which| (which, timeouts.get(which.field())));
    for (which, field) in [(Timeout::Discovery, old_timeout)].into_iter().chain(given) {
        match field.duration()? {
            Some(duration) if duration.is_zero() => {
                field.warn("zero leaves no time; the default is used")
            }
            Some(duration) => drop(join.timeouts.insert(which, duration)),
            None => {}
        }
    }
    Ok(join)
}

fn is_v1beta4(field: &Field<'_>) -> Result<bool> {
    let text = field.text()?.trim();
    let version = text.rsplit('/').next().unwrap_or_default();
    let version = version.to_ascii_lowercase();
    match version.as_str() {
        "v1beta3" | "v1beta4" if text == format!("{GROUP}/{version}") => {}
        "v1beta3" | "v1beta4" => field.warn(format!("{text:?} is read as {GROUP}/{version}")),
        "v1beta1" | "v1beta2" => field.warn(format!(
            "kubeadm no longer reads {version}; it is read as v1beta3"
        )),
        "" => field.warn(format!("is missing; add {GROUP}/v1beta4")),
        _ => {
            let example = format!("{GROUP}/v1beta4 or {GROUP}/v1beta3");
            return Err(field.locate(invalid(text, &example)));
        }
    }
    Ok(version == "v1beta4")
}

fn ca_cert_path(text: &str) -> Result<PathBuf> {
    if text.starts_with('/') && text.ends_with(".crt") {
        return Ok(text.into());
    }
    Err(invalid(text, "an absolute path that ends in .crt"))
}

fn read_discovery(field: &Field<'_>, section: &Section<'_>) -> Result<Discovery> {
    let by_token = section.get("bootstrapToken").section()?;
    let pins = by_token.get("caCertHashes").items();
    let pins = pins.iter().filter_map(|pin| pin.mended().transpose());
    let discovery = Discovery {
        endpoint: by_token.get("apiServerEndpoint").mended()?,
        token: by_token.get("token").with(str::parse)?,
        pins: pins.collect::<Result<_>>()?,
        skip_ca_verification: by_token.get("unsafeSkipCAVerification").boolean()?,
        file: section
            .get("file")
            .section()?
            .get("kubeConfigPath")
            .with(discovery_file)?,
        tls_bootstrap_token: section.get("tlsBootstrapToken").with(str::parse)?,
    };
    if discovery.endpoint.is_some() && discovery.file.is_some() {
        return Err(field.error("has both bootstrapToken and file", "keep one of them"));
    }
    Ok(discovery)
}

pub fn discovery_file(text: &str) -> Result<DiscoveryFile> {
    let refusal = || {
        Error::config("the discovery file is neither a path nor an https URL")
            .fix("use /path/to/kubeconfig or https://host/path")
    };
    match text.split_once("://") {
        None => std::path::absolute(text)
            .map(DiscoveryFile::Path)
            .map_err(|_| refusal()),
        Some(("file", path)) if path.starts_with('/') => Ok(DiscoveryFile::Path(path.into())),
        Some(("https", _)) => text.parse().map(DiscoveryFile::Url).map_err(|_| refusal()),
        Some(_) => Err(refusal()),
    }
}

fn read_registration(section: &Section<'_>, list_shaped: bool) -> Result<Registration> {
    let ignored = section.get("ignorePreflightErrors").items();
    let ignored = ignored.iter().map(|name| name.text().map(str::to_owned));
    let policies = ["IfNotPresent", "Always", "Never"].map(|policy| (policy, policy));
    let mut registration = Registration {
        name: section.get("name").mended()?,
        cri_socket: section.get("criSocket").mended()?,
        taints: read_taints(&section.get("taints"))?,
        args: Vec::new(),
        ignored_checks: ignored.collect::<Result<_>>()?,
        image_pull_policy: section.get("imagePullPolicy").one_of(&policies)?,
        image_pull_serial: section.get("imagePullSerial").boolean()?,
    };
    let extra_args = section.get("kubeletExtraArgs");
    args::read(&extra_args, list_shaped, &mut registration)?;
    Ok(registration)
}

fn read_taints(field: &Field<'_>) -> Result<Option<Vec<Taint>>> {
    if field.is_empty() {
        return Ok(None);
    }
    let taints: Result<Vec<_>> = field.items().iter().map(read_taint).collect();
    let united = taint::unite(taints?).map_err(|error| field.locate(error))?;
    Ok(Some(united))
}

fn read_taint(field: &Field<'_>) -> Result<Taint> {
    if field.node.text().is_some() {
        field.warn("kubeadm wants key, value and effect as fields; read as key=value:Effect");
        return Taint::from_str(field.text()?.trim()).map_err(|error| field.locate(error));
    }
    let section = field.section()?;
    let time = section.get("timeAdded");
    if !time.is_empty() {
        time.warn("is ignored: a taint is registered without a time");
    }
    let Some(effect) = section.get("effect").mended()? else {
        let fix = "add NoSchedule, PreferNoSchedule or NoExecute";
        return Err(section.get("effect").error("is missing", fix));
    };
    let key = section.get("key").text()?.trim();
    let value = section.get("value").text()?.trim();
    Taint::new(key, value, effect).map_err(|error| field.locate(error))
}

fn read_control_plane(field: &Field<'_>) -> Result<Option<ControlPlane>> {
    if field.is_empty() {
        return Ok(None);
    }
    let section = field.section()?;
    let endpoint = section.get("localAPIEndpoint").section()?;
    Ok(Some(ControlPlane {
        advertise_address: endpoint.get("advertiseAddress").parsed("an IP address")?,
        bind_port: endpoint
            .get("bindPort")
            .parsed("a port from 1 to 65535")?
            .filter(|port| *port != 0),
        certificate_key: section.get("certificateKey").with(certificate_key)?,
    }))
}

pub fn certificate_key(text: &str) -> Result<SecretString> {
    if crate::model::secret::is_certificate_key(text) {
        return Ok(text.into());
    }
    let fix = "use the key that `kubeadm init phase upload-certs --upload-certs` prints";
    Err(Error::config("the certificate key is not 64 hexadecimal digits").fix(fix))
}

fn read_phases(field: &Field<'_>) -> Result<Option<SkippedPhases>> {
    let items = field.items();
    if items.is_empty() {
        return Ok(None);
    }
    let names = items.iter().map(Field::text).collect::<Result<Vec<_>>>()?;
    let phases = SkippedPhases::parse(&names).map_err(|error| field.locate(error))?;
    Ok(Some(phases))
}
