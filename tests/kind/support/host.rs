//! A host that one test owns: nodereg on it, its kubelet and its Node.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::process::Command;
use std::thread;

use serde_json::{Value, json};

use super::container::Container;
use super::{Cluster, Output, Token, eventually, lab};

/// Dropping it removes the container and the Node.
pub struct Host {
    container: Container,
    pub cluster: Cluster,
}

impl Deref for Host {
    type Target = Container;

    fn deref(&self) -> &Container {
        &self.container
    }
}

impl Host {
    /// `role` ends the host's name. With "control-plane" the host gets those images too.
    pub(super) fn boot(cluster: &Cluster, role: &str, version: &str) -> Self {
        let name = lab::unique_name(role);
        lab::run("add-host", &[&name, version]);
        Self::on(Container::named(name), cluster)
    }

    pub(super) fn on(container: Container, cluster: &Cluster) -> Self {
        Self {
            container,
            cluster: cluster.clone(),
        }
    }

    /// Writes /etc/nodereg/config.yaml.
    #[track_caller]
    pub fn configure(&self, documents: impl AsRef<[u8]>) {
        self.write("/etc/nodereg/config.yaml", documents);
    }

    /// `nodereg join` with the cluster's shared token and further arguments.
    #[track_caller]
    pub fn join(&self, args: &str) -> Output {
        self.join_with(&self.cluster.token, args)
    }

    #[track_caller]
    pub fn join_with(&self, token: &Token, args: &str) -> Output {
        self.run(&format!("nodereg join {token} {args}"))
            .never_mentions(&token.secret)
    }

    /// The Node named after this host; null if there is none.
    #[track_caller]
    pub fn node(&self) -> Value {
        self.cluster.get(&format!("node {}", self.name))
    }

    #[track_caller]
    pub fn taints(&self) -> Vec<String> {
        lasting_taints(&self.node())
    }

    /// Runs a pod of the same name on this host.
    #[track_caller]
    pub fn run_pod(&self) {
        // The runtime's sandbox image is the one image that every host has.
        let image =
            self.sh(r#"sed -n 's/^ *sandbox[_a-z]* = "\(.*\)"/\1/p' /etc/containerd/config.toml"#);
        self.cluster.apply(&json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": self.name},
            "spec": {
                "nodeSelector": {"kubernetes.io/hostname": self.name},
                "tolerations": [{"operator": "Exists"}],
                "containers": [{"name": "main", "image": image, "imagePullPolicy": "Never"}],
            },
        }));
        eventually("the pod runs", || {
            self.cluster.get(&format!("pod {}", self.name))["status"]["phase"] == "Running"
        });
    }

    /// A real `kubeadm join`, up to Ready.
    #[track_caller]
    pub fn kubeadm_join(&self, fields: &str) {
        let discovery = self.cluster.token.discovery();
        self.write(
            "/run/kubeadm.yaml",
            super::join_config(&format!("{discovery}\n{fields}")),
        );
        self.sh("kubeadm join --config /run/kubeadm.yaml --ignore-preflight-errors SystemVerification; rm /run/kubeadm.yaml");
        self.wait_ready();
    }

    #[track_caller]
    pub fn is_ready(&self) -> bool {
        let node = self.node();
        let mut conditions = node["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
    }

    #[track_caller]
    pub fn is_cordoned(&self) -> bool {
        self.node()["spec"]["unschedulable"] == true
    }

    /// What the kubelet that runs answers to `--version`, without the `v`.
    #[track_caller]
    pub fn running_version(&self) -> String {
        let answer = self.sh(&format!("/proc/{}/exe --version", self.kubelet_pid()));
        answer.replace("Kubernetes v", "")
    }

    #[track_caller]
    pub fn wait_ready(&self) {
        eventually("the Node is Ready", || self.is_ready());
    }

    /// Every version that the Node went through during `action`, oldest first.
    #[track_caller]
    pub fn node_versions_during<T>(&self, action: impl FnOnce() -> T) -> Vec<Value> {
        let nodes = format!("/api/v1/nodes?fieldSelector=metadata.name={}", self.name);
        let list: Value =
            serde_json::from_str(&self.cluster.kubectl(&format!("get --raw '{nodes}'"))).unwrap();
        let since = list["metadata"]["resourceVersion"].as_str().unwrap();
        action();
        // Replaying from a resource version misses nothing, whereas a live watch could start late.
        let watch = format!("get --raw '{nodes}&watch=1&resourceVersion={since}&timeoutSeconds=1'");
        let events = self.cluster.kubectl(&watch);
        events
            .lines()
            .map(|event| serde_json::from_str::<Value>(event).unwrap()["object"].take())
            .collect()
    }

    /// The running kubelet's effective configuration.
    #[track_caller]
    pub fn configz(&self) -> Value {
        let script = format!(
            "kubectl get --raw /api/v1/nodes/{}/proxy/configz",
            self.name
        );
        let mut reply = Output::default();
        eventually("the kubelet serves /configz", || {
            reply = self.cluster.control_plane.run(&script);
            reply.code == Some(0)
        });
        reply.json()["kubeletconfig"].take()
    }

    /// Zero if the kubelet is not running.
    #[track_caller]
    pub fn kubelet_pid(&self) -> u32 {
        self.sh("systemctl show --value --property MainPID kubelet")
            .parse()
            .expect("a process ID")
    }

    /// The running kubelet's arguments, as the kernel has them.
    #[track_caller]
    pub fn kubelet_args(&self) -> Vec<String> {
        let cmdline = self.read(&format!("/proc/{}/cmdline", self.kubelet_pid()));
        cmdline
            .split_terminator('\0')
            .skip(1)
            .map(str::to_owned)
            .collect()
    }

    /// Asserts that `action` creates, changes and removes no file or directory.
    #[track_caller]
    pub fn assert_writes_nothing<T>(&self, action: impl FnOnce() -> T) -> T {
        let before = self.files();
        let result = action();
        let after = self.files();
        let changes: Vec<_> = before.symmetric_difference(&after).collect();
        assert!(changes.is_empty(), "files changed: {changes:#?}");
        result
    }

    /// Asserts that the token's secret is in no file and not in the journal. An etcd member holds the
    /// cluster's own Secret, which is no trace of the join.
    #[track_caller]
    pub fn assert_no_trace_of(&self, token: &Token) {
        let secret = &token.secret;
        let places = "/etc /home /opt /root /run /tmp /usr/lib/systemd /usr/local/etc /var";
        let files = self.run(&format!(
            "grep -rlsF -D skip --exclude-dir={{containerd,etcd}} {secret} {places}"
        ));
        assert!(
            files.code != Some(0) && files.stdout.is_empty(),
            "the token is on disk\n{files}"
        );
        self.run("journalctl --sync; journalctl --all --output export")
            .succeeds()
            .never_mentions(secret);
    }

    /// Leaves out /run and what systemd, the runtime and a running kubelet keep for themselves.
    fn files(&self) -> BTreeSet<String> {
        let listing = self.sh(r"find /etc /root /tmp /usr/lib/systemd /var/lib -regextype egrep \
            -regex '/etc/cni|/var/lib/(cni|containerd|systemd|kubelet/(pods|plugins.*|device-plugins))' -prune \
            -o -type d -printf '%p/\n' -o -printf '%p mode %m, %s bytes, written %T@\n'");
        listing.lines().map(str::to_owned).collect()
    }
}

/// A Node's taints as `key=value:Effect`, without the `not-ready` ones that every new Node has.
pub fn lasting_taints(node: &Value) -> Vec<String> {
    let text = |field: &Value| field.as_str().unwrap_or_default().to_owned();
    let taints = node["spec"]["taints"].as_array().into_iter().flatten();
    let lasting = taints.filter(|taint| taint["key"] != "node.kubernetes.io/not-ready");
    lasting
        .map(|taint| {
            format!(
                "{}={}:{}",
                text(&taint["key"]),
                text(&taint["value"]),
                text(&taint["effect"])
            )
        })
        .collect()
}

impl Drop for Host {
    fn drop(&mut self) {
        if thread::panicking() {
            let journal =
                self.run("journalctl --no-hostname --lines 25 --unit kubelet --unit nodereg");
            eprintln!("-- journal of {}\n{}", self.name, journal.stdout);
        }
        // Failures are left to the reaper: a panic here could hide the test's own.
        let _ = Command::new(format!("{}/remove", lab::SCRIPTS))
            .arg(format!("{}$", self.name))
            .output();
        self.cluster.control_plane.run(&format!(
            "timeout 10 kubectl delete node {} --wait=false",
            self.name
        ));
    }
}
