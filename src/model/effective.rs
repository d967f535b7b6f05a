//! What a kubelet makes of its whole command line and configuration.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use serde_json::Value;

use super::flag::{self, Flag};
use super::gates::Gates;
use super::paths;

/// A setting that both a flag and a configuration field can give. The flag wins.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub flag: &'static str,
    pub field: &'static str,
    default: &'static str,
}

const fn setting(flag: &'static str, field: &'static str, default: &'static str) -> Setting {
    Setting {
        flag,
        field,
        default,
    }
}

pub const CANARY: &str = "nodereg-canary";

pub const CGROUP_DRIVER: Setting = setting("cgroup-driver", "cgroupDriver", "cgroupfs");
pub const CPU_MANAGER_POLICY: Setting = setting("cpu-manager-policy", "cpuManagerPolicy", "");
/// Its default depends on the version.
pub const FAIL_CGROUP_V1: Setting = setting("fail-cgroupv1", "failCgroupV1", "");
pub const FAIL_SWAP_ON: Setting = setting("fail-swap-on", "failSwapOn", "true");
const HEALTHZ_ADDRESS: Setting = setting("healthz-bind-address", "healthzBindAddress", "127.0.0.1");
const HEALTHZ_PORT: Setting = setting("healthz-port", "healthzPort", "10248");
pub const ATTACH_DETACH: Setting = setting(
    "enable-controller-attach-detach",
    "enableControllerAttachDetach",
    "true",
);
pub const MAX_PODS: Setting = setting("max-pods", "maxPods", "110");
pub const PODS_PER_CORE: Setting = setting("pods-per-core", "podsPerCore", "0");
pub const PROVIDER_ID: Setting = setting("provider-id", "providerID", "");
pub const REGISTER_NODE: Setting = setting("register-node", "registerNode", "true");
pub const PORT: Setting = setting("port", "port", "10250");
const READ_ONLY_PORT: Setting = setting("read-only-port", "readOnlyPort", "0");
pub const EVICTION_HARD: Setting = setting("eviction-hard", "evictionHard", "");
pub const EVICTION_SOFT: Setting = setting("eviction-soft", "evictionSoft", "");
pub const KUBE_RESERVED: Setting = setting("kube-reserved", "kubeReserved", "");
pub const SYSTEM_RESERVED: Setting = setting("system-reserved", "systemReserved", "");
pub const RESERVED_CPUS: Setting = setting("reserved-cpus", "reservedSystemCPUs", "");
pub const CGROUP_ROOT: Setting = setting("cgroup-root", "cgroupRoot", "");
pub const SERVER_TLS_BOOTSTRAP: Setting =
    setting("rotate-server-certificates", "serverTLSBootstrap", "false");
pub const ROTATE_CERTIFICATES: Setting =
    setting("rotate-certificates", "rotateCertificates", "false");
pub const TLS_CERT_FILE: Setting = setting("tls-cert-file", "tlsCertFile", "");
pub const TLS_CIPHER_SUITES: Setting = setting("tls-cipher-suites", "tlsCipherSuites", "");
pub const ADDRESS: Setting = setting("address", "address", "0.0.0.0");
pub const ENABLE_SERVER: Setting = setting("enable-server", "enableServer", "true");
pub const DEBUGGING_HANDLERS: Setting = setting(
    "enable-debugging-handlers",
    "enableDebuggingHandlers",
    "true",
);
pub const STATIC_POD_PATH: Setting = setting("pod-manifest-path", "staticPodPath", "");
pub const UNSAFE_SYSCTLS: Setting = setting("allowed-unsafe-sysctls", "allowedUnsafeSysctls", "");
pub const LOG_MAX_SIZE: Setting = setting("container-log-max-size", "containerLogMaxSize", "10Mi");
pub const SOFT_GRACE_PERIOD: Setting =
    setting("eviction-soft-grace-period", "evictionSoftGracePeriod", "");
pub const MINIMUM_RECLAIM: Setting =
    setting("eviction-minimum-reclaim", "evictionMinimumReclaim", "");
pub const RESOLV_CONF: Setting = setting("resolv-conf", "resolvConf", "/etc/resolv.conf");
pub const RUNTIME_ENDPOINT: Setting =
    setting(flag::RUNTIME_ENDPOINT, "containerRuntimeEndpoint", "");

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Effective {
    /// The unit's own flags, the env file's and `KUBELET_EXTRA_ARGS`, in order.
    pub flags: Vec<Flag>,
    /// config.yaml with the files of `--config-dir` merged over it.
    pub config: Value,
}

impl Effective {
    pub fn flag(&self, name: &str) -> Option<&str> {
        flag::last(&self.flags, name)
    }

    pub fn text(&self, setting: Setting) -> String {
        match (self.flag(setting.flag), self.config.get(setting.field)) {
            (Some(text), _) => text.to_owned(),
            (None, Some(Value::String(text))) => text.clone(),
            (None, None | Some(Value::Null)) => setting.default.to_owned(),
            (None, Some(other)) => other.to_string(),
        }
    }

    pub fn boolean(&self, setting: Setting) -> Option<bool> {
        flag::parse_bool(&self.text(setting))
    }

    /// A setting of several keys, or `None` if it is not set. A flag replaces the whole field.
    pub fn map(&self, setting: Setting) -> Option<BTreeMap<String, String>> {
        if self.flag(setting.flag).is_some() {
            let items = flag::values(&self.flags, setting.flag).flat_map(super::split_list);
            let pairs = items.filter_map(|item| item.split_once(['=', '<']));
            return Some(
                pairs
                    .map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()))
                    .collect(),
            );
        }
        let text = |value: &Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        };
        let fields = self.config[setting.field].as_object()?;
        Some(
            fields
                .iter()
                .map(|(key, value)| (key.clone(), text(value)))
                .collect(),
        )
    }

    pub fn list(&self, setting: Setting) -> Vec<String> {
        if self.flag(setting.flag).is_some() {
            let items = flag::values(&self.flags, setting.flag).flat_map(super::split_list);
            return items.map(str::to_owned).collect();
        }
        let items = self.config[setting.field].as_array().into_iter().flatten();
        items.filter_map(Value::as_str).map(str::to_owned).collect()
    }

    pub fn client_ca_file(&self) -> &str {
        let field = self.config["authentication"]["x509"]["clientCAFile"].as_str();
        self.flag("client-ca-file").or(field).unwrap_or_default()
    }

    /// Where the kubelet keeps the serving certificate that the cluster issues, if it asks for one.
    pub fn requested_certificate(&self) -> Option<PathBuf> {
        let is_requested = self.boolean(SERVER_TLS_BOOTSTRAP) == Some(true);
        is_requested.then(|| self.cert_dir().join("kubelet-server-current.pem"))
    }

    /// The manifest of the pod that shows whether new pods start.
    pub fn canary_manifest(&self) -> Option<PathBuf> {
        let directory = Some(self.text(STATIC_POD_PATH)).filter(|path| !path.is_empty())?;
        Some(PathBuf::from(directory).join(format!("{CANARY}.yaml")))
    }

    /// `None` where the port is turned off.
    pub fn port(&self, setting: Setting) -> Option<u16> {
        self.text(setting).parse().ok().filter(|port| *port != 0)
    }

    pub fn ports(&self) -> impl Iterator<Item = u16> {
        [PORT, HEALTHZ_PORT, READ_ONLY_PORT]
            .into_iter()
            .filter_map(|setting| self.port(setting))
    }

    pub fn healthz(&self) -> Option<SocketAddr> {
        let address: IpAddr = match self.text(HEALTHZ_ADDRESS).parse() {
            Ok(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => Ipv6Addr::LOCALHOST.into(),
            Ok(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) | Err(_) => Ipv4Addr::LOCALHOST.into(),
            Ok(address) => address,
        };
        Some(SocketAddr::new(address, self.port(HEALTHZ_PORT)?))
    }

    pub fn gates(&self) -> Gates {
        Gates::of_config(&self.config).overridden_by(Gates::of_flags(&self.flags))
    }

    pub fn node_ips(&self) -> Vec<IpAddr> {
        flag::node_ips(&self.flags)
    }

    pub fn cert_dir(&self) -> PathBuf {
        self.flag("cert-dir").unwrap_or(paths::CERT_DIR).into()
    }

    pub fn root_dir(&self) -> PathBuf {
        self.flag("root-dir").unwrap_or(paths::KUBELET_DIR).into()
    }

    /// What the CPU and memory managers remember. The kubelet exits if that was under other settings.
    pub fn checkpoints(&self) -> [PathBuf; 2] {
        ["cpu_manager_state", "memory_manager_state"].map(|name| self.root_dir().join(name))
    }

    /// All that a later kubelet may rewrite in a form that an earlier one cannot read.
    pub fn all_checkpoints(&self) -> Vec<PathBuf> {
        let others = [
            "allocated_pods_state",
            "actuated_pods_state",
            "pod_status_manager_state",
            "dra_manager_state",
        ];
        let others = others.map(|name| self.root_dir().join(name));
        self.checkpoints()
            .into_iter()
            .chain(others)
            .chain([paths::DEVICE_CHECKPOINT.into()])
            .collect()
    }

    /// The node's addresses that this host must have. A cloud provider may know of others.
    pub fn local_node_ips(&self) -> Vec<IpAddr> {
        let mut ips = self.node_ips();
        ips.retain(|ip| !ip.is_unspecified() && !self.uses_external_cloud());
        ips
    }

    pub fn uses_external_cloud(&self) -> bool {
        self.flag("cloud-provider") == Some("external")
    }
}

/// Whether a field only spells out that it is not set, as each kubeadm release does for some.
pub fn is_unset(field: &str, value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text == "0s",
        // An empty `evictionHard` turns the default thresholds off.
        Value::Object(fields) => fields.is_empty() && field != EVICTION_HARD.field,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_win_over_the_file_and_gates_merge_by_key() {
        let effective = Effective {
            flags: vec![
                Flag::new("feature-gates", "A=false,C=true"),
                Flag::new("feature-gates", "C=false"),
                Flag::new("port", "1"),
            ],
            config: serde_json::json!({"port": 2, "healthzPort": 0, "featureGates": {"A": true, "B": true}}),
        };
        assert_eq!(effective.gates().to_string(), "A=false,B=true,C=false");
        assert_eq!(effective.ports().collect::<Vec<_>>(), [1]);
        assert_eq!(effective.healthz(), None);
    }
}
