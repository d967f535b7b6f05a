//! `apply --drain`, and a new version of the kubelet as a change.

mod failures;
mod soak;

use crate::support::{Cluster, Host, Workload};

pub const UPGRADE: &str = "nodereg apply --drain --from-cluster";
const KEPT_DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/zz-nodereg-kept-kubelet.conf";
const SPOILER: &str = "/etc/systemd/system/kubelet.service.d/90-spoiler.conf";

fn cluster() -> Cluster {
    Cluster::shared_at("1.34.3")
}

/// A joined host with the daemon, on which the workload's pods can run.
fn worker(workload: &Workload, version: &str) -> Host {
    let host = cluster().host_at(version);
    host.install_deb("1.0.0");
    host.configure(workload.configuration());
    host.join("--wait-ready").succeeds();
    host
}

/// From now on, the installed kubelet passes validation and then dies on a checkpoint, as any other would after it.
fn spoil_the_installed_kubelet(host: &Host) {
    let spoil = format!("test -e {KEPT_DROP_IN} || echo later >/var/lib/kubelet/cpu_manager_state");
    host.write(
        SPOILER,
        format!("[Service]\nExecStartPre=/bin/sh -c '{spoil}'\n"),
    );
    host.sh("systemctl daemon-reload");
}

fn mend_the_installed_kubelet(host: &Host) {
    host.sh(&format!("rm -f {SPOILER}; systemctl daemon-reload"));
}
