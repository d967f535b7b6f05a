//! nodereg in kubeadm's place: the files, units, command lines and PKI that work with `kubeadm join`.

mod as_kubeadm;
mod discovery_url;
mod fields;
mod own_cluster;
mod quoting;
mod soak;
mod tools;
mod units;

pub use fields::assert_knows_every_field;

use crate::support::Container;

/// Opts in as an image does.
fn link_as_kubeadm(host: &Container) {
    host.sh("ln -s /usr/bin/nodereg /usr/local/bin/kubeadm");
}

/// Asserts that nodereg, and not kubeadm, joined this host, and finds nothing amiss.
#[track_caller]
fn assert_settled(host: &Container) {
    assert_settled_with(host, &[]);
}

/// Like [`assert_settled`], for a host that has exactly these problems.
#[track_caller]
fn assert_settled_with(host: &Container, problems: &[&str]) {
    let status = host.run("nodereg status -o json").succeeds().json();
    let found = status["problems"]
        .as_array()
        .expect("a list")
        .iter()
        .map(|problem| &problem["name"]);
    let is_empty = |field: &str| status[field].as_array().is_some_and(Vec::is_empty);
    assert!(
        status["phase"] == "Joined"
            && status["registered"] == true
            && status["pending"].is_null()
            && is_empty("drift")
            && found
                .map(|name| name.as_str())
                .eq(problems.iter().map(|name| Some(*name))),
        "{}: {status:#}",
        host.name
    );
}

/// Every file that makes up the kubelet's unit, with its path, as it is on disk.
fn kubelet_unit(host: &Container) -> String {
    host.sh("find /{etc,run,usr/lib}/systemd/system -path '*/kubelet.service*' -type f | sort | xargs tail -v -n +1")
}
