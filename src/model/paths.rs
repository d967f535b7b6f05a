//! Where kubeadm and the kubelet keep their files, and where nodereg keeps its own.

pub const KUBELET_DIR: &str = "/var/lib/kubelet";
pub const ENV_FILE: &str = "/var/lib/kubelet/kubeadm-flags.env";
pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const INSTANCE_CONFIG: &str = "/var/lib/kubelet/instance-config.yaml";
/// It stays there whatever `--root-dir` says.
pub const DEVICE_CHECKPOINT: &str = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint";
pub const CERT_DIR: &str = "/var/lib/kubelet/pki";

pub const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
pub const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
pub const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";
pub const CA_CERT: &str = "/etc/kubernetes/pki/ca.crt";
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";

/// Under /etc and in no package, so that the kubelet keeps running when nodereg is removed.
pub const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/10-nodereg-kubeadm.conf";

/// The last proved kubelet, and the drop-in that starts it. Both outlive a purge of nodereg.
pub const KEPT_KUBELET: &str = "/opt/nodereg/kubelet";
pub const KEPT_DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/zz-nodereg-kept-kubelet.conf";

pub const RESOLVED_CONF: &str = "/run/systemd/resolve/resolv.conf";

pub const CONFIG_DIR: &str = "/etc/nodereg";
/// Under the configuration directory. It sorts last, because its content came from `--config` and flags.
pub const SAVED_CONFIG: &str = "conf.d/zz-join.yaml";
/// It sorts first, so that whatever is configured later merges over what the node had.
pub const ADOPTED_CONFIG: &str = "conf.d/00-adopted.yaml";
pub const STATE_FILE: &str = "/var/lib/nodereg/state.json";
pub const LOCK_FILE: &str = "/run/nodereg/lock";
/// What a guard without the lock has left out, for the next pass to report.
pub const GUARD_NOTES: &str = "/run/nodereg/left-out";
/// The problems that only the daemon knows of, for `status`.
pub const DAEMON_PROBLEMS: &str = "/run/nodereg/problems.json";
/// `kubeadm reset` empties this directory, so the marker's absence shows that the node has left.
pub const MEMBER_MARKER: &str = "/var/lib/kubelet/nodereg-managed";
/// It holds room during an upgrade, and is removed to undo one on a disk that has filled.
pub const RESERVE: &str = "/var/lib/nodereg/reserve";
pub const BACKUP_DIR: &str = "/var/lib/nodereg/backup";
/// The kubelet's files as `adopt` found them.
pub const ADOPTED_DIR: &str = "/var/lib/nodereg/adopted";
/// Holds a folder for each reset, with the configuration that it removed.
pub const RESETS_DIR: &str = "/var/lib/nodereg/resets";
pub const LAST_GOOD_CONFIG: &str = "/var/lib/nodereg/last-good.yaml";

/// A control plane's static pod, such as `etcd`.
pub fn manifest(component: &str) -> String {
    format!("{MANIFESTS}/{component}.yaml")
}
