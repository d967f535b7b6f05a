//! The real packages on a host, and what the daemon shows of itself.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde_json::Value;

use super::{Cluster, Container, Host, agent_config, eventually, lab};

pub const METRICS: &str = "metricsAddress: 127.0.0.1:10290";

/// The `deb` or `rpm` of the binary under test, built once for each version.
pub fn package(format: &str, version: &'static str) -> Vec<u8> {
    static BUILT: Mutex<BTreeMap<&str, BTreeMap<String, Vec<u8>>>> = Mutex::new(BTreeMap::new());
    let build = || {
        let out = tempfile::tempdir().unwrap();
        let built = lab::output_of(
            "packaging/build",
            &[
                "--binary",
                &lab::binary(),
                "--version",
                version,
                "--out",
                out.path().to_str().unwrap(),
            ],
        );
        let read = |path: &str| {
            (
                path.rsplit('.').next().unwrap().to_owned(),
                std::fs::read(path).unwrap(),
            )
        };
        built.lines().map(read).collect()
    };
    BUILT.lock().unwrap().entry(version).or_insert_with(build)[format].clone()
}

impl Cluster {
    /// A joined host with the deb installed, and these AgentConfiguration fields in force.
    pub fn managed_host(&self, fields: &str) -> Host {
        let host = self.blank_host();
        host.install_deb("1.0.0");
        host.set(fields);
        host.join("").succeeds();
        host.wait_status("the daemon has seen the join", |status| {
            status.contains("is joined")
        });
        host
    }
}

impl Container {
    #[track_caller]
    pub fn install_deb(&self, version: &'static str) {
        self.install_deb_file(&package("deb", version));
    }

    #[track_caller]
    pub fn install_deb_file(&self, deb: &[u8]) {
        self.write("/tmp/nodereg.deb", deb);
        // Images meant for containers forbid starting services, which a real host does not.
        self.sh(
            "rm -f /usr/sbin/policy-rc.d; dpkg --install /tmp/nodereg.deb; rm /tmp/nodereg.deb",
        );
    }
}

impl Host {
    /// Gives the host the `rpm` program.
    pub fn add_rpm(&self) {
        lab::run("add-program", &[&self.name, "rpm"]);
    }

    /// Replaces the AgentConfiguration in conf.d, in one step.
    #[track_caller]
    pub fn set(&self, fields: &str) {
        self.write("/etc/nodereg/conf.d/.next", agent_config(fields));
        self.sh("mv /etc/nodereg/conf.d/{.next,test.yaml}");
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.run("nodereg status -o json").succeeds().json()
    }

    /// Zero if the daemon is not running.
    #[track_caller]
    pub fn daemon_pid(&self) -> u32 {
        self.sh("systemctl show --value --property MainPID nodereg")
            .parse()
            .expect("a process ID")
    }

    /// One sample, without the `nodereg_` prefix, from a daemon that has [`METRICS`].
    pub fn metric(&self, name: &str) -> Option<u64> {
        self.run(&format!(
            "curl -s 127.0.0.1:10290/metrics | sed -n 's/^nodereg_{name} //p'"
        ))
        .stdout
        .trim()
        .parse()
        .ok()
    }

    /// Waits for the line that `systemctl status` shows.
    #[track_caller]
    pub fn wait_status(&self, what: &str, condition: impl Fn(&str) -> bool) {
        eventually(what, || {
            condition(&self.sh("systemctl show --value --property StatusText nodereg"))
        });
    }

    /// The messages of nodereg's Events on this Node that have this reason.
    #[track_caller]
    pub fn events(&self, reason: &str) -> Vec<String> {
        let selector = format!(
            "involvedObject.name={},source=nodereg,reason={reason}",
            self.name
        );
        let list = self
            .cluster
            .get(&format!("events --field-selector {selector}"));
        list["items"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|event| event["message"].as_str().unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    pub fn wait_event(&self, reason: &str) -> String {
        eventually(&format!("there is a {reason} Event"), || {
            !self.events(reason).is_empty()
        });
        self.events(reason).remove(0)
    }

    #[track_caller]
    pub fn wait_label(&self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        eventually(&format!("label {key} is {value}"), || {
            self.node()["metadata"]["labels"][key] == value
        });
    }

    /// Waits for a pass that began after this call, to show that something has not happened.
    /// A running daemon keeps its process and its memory; a stopped one is started.
    #[track_caller]
    pub fn after_a_pass(&self) {
        let finished = || {
            let log = self.sh("journalctl --quiet --output cat --unit nodereg");
            log.matches("finished the pass that a reload asked for")
                .count()
        };
        let before = finished();
        self.sh("systemctl start nodereg; systemctl reload nodereg");
        eventually("a pass has ended", || finished() > before);
    }

    /// Restarts the daemon and waits for its first pass, to show what outlives its memory.
    #[track_caller]
    pub fn restart_daemon(&self) {
        self.sh("systemctl restart nodereg");
        self.wait_status("a pass has ended", |status| {
            !["Starting", "Stopped", "Applying a change"].contains(&status)
        });
    }
}
