//! The pool controller, its pools, and nodes that are only a credential.

use serde_json::{Value, json};

use super::{Cluster, Output, eventually, lab};

const MANIFESTS: [(&str, &str); 2] = [
    (
        "cluster.yaml",
        include_str!("../../../packaging/cluster.yaml"),
    ),
    (
        "controller.yaml",
        include_str!("../../../packaging/controller.yaml"),
    ),
];

impl Cluster {
    /// Gives the control plane the binary, the controller's image and the packages' two manifests.
    pub fn provide_controller(&self) {
        let (control_plane, image) = (&self.control_plane, tempfile::NamedTempFile::new().unwrap());
        lab::output_of(
            "packaging/image",
            &[&lab::binary(), image.path().to_str().unwrap()],
        );
        control_plane.write("/root/image.tar", std::fs::read(image.path()).unwrap());
        control_plane.install_binary();
        for (name, text) in MANIFESTS {
            control_plane.write(&format!("/usr/share/doc/nodereg/{name}"), text);
        }
        // The rule stands in for kube-proxy, which the lab lacks.
        control_plane.sh("ctr -n k8s.io images import /root/image.tar
            iptables -t nat -I OUTPUT -d 10.96.0.1 -p tcp --dport 443 -j REDIRECT --to-ports 6443");
    }

    /// Installs the resources, and runs the controller as its packaged systemd unit.
    pub fn run_controller_unit(&self) {
        let control_plane = &self.control_plane;
        control_plane.install_binary();
        control_plane.write("/root/cluster.yaml", MANIFESTS[0].1);
        control_plane.write(
            "/etc/systemd/system/nodereg-controller.service",
            include_str!("../../../systemd/nodereg-controller.service"),
        );
        self.start_controller_unit("/root/cluster.yaml");
    }

    /// For a control plane that has the binary, the unit, and the resources in the file `manifest`.
    pub fn start_controller_unit(&self, manifest: &str) {
        self.control_plane.sh(&format!(
            "kubectl apply -f {manifest}; kubectl wait --for condition=Established crd --all
            kubeadm kubeconfig user --client-name nodereg-controller |
                install -m 600 /dev/stdin /etc/kubernetes/nodereg-controller.conf
            systemctl daemon-reload; systemctl start nodereg-controller"
        ));
        eventually("a controller leads", || !self.leader().is_empty());
    }

    /// Empty while no controller holds the Lease.
    #[track_caller]
    pub fn leader(&self) -> String {
        let lease = self.get("-n kube-system lease nodereg-controller");
        lease["spec"]["holderIdentity"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    #[track_caller]
    pub fn pool(&self, name: &str, spec: Value) -> Pool {
        let object = json!({"apiVersion": "nodereg.io/v1alpha1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec});
        self.apply(&object);
        self.existing_pool(name)
    }

    pub fn existing_pool(&self, name: &str) -> Pool {
        Pool {
            cluster: self.clone(),
            name: name.to_owned(),
        }
    }

    /// A Node with no kubelet, registered by a real node credential.
    #[track_caller]
    pub fn bare_node(&self, name: &str, addresses: &[&str]) -> BareNode {
        self.control_plane.sh(&format!(
            "kubeadm kubeconfig user --client-name system:node:{name} --org system:nodes >/root/{name}.conf"
        ));
        let node = BareNode {
            cluster: self.clone(),
            name: name.to_owned(),
        };
        let addresses = Value::from_iter(
            addresses
                .iter()
                .map(|it| json!({"type": "InternalIP", "address": it})),
        );
        let object = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": {"addresses": addresses}});
        node.kubectl(&format!("create -f - <<<'{object}'"))
            .succeeds();
        node
    }
}

pub struct Pool {
    cluster: Cluster,
    pub name: String,
}

impl Pool {
    /// `spec` is a merge patch.
    #[track_caller]
    pub fn edit(&self, spec: Value) {
        let patch = json!({"spec": spec});
        self.cluster.kubectl(&format!(
            "patch nodepool {} --type merge --patch '{patch}'",
            self.name
        ));
    }

    #[track_caller]
    pub fn object(&self) -> Value {
        self.cluster.get(&format!("nodepool {}", self.name))
    }

    /// Waits until the controller has seen the present spec and gives the condition this reason. Returns its message.
    #[track_caller]
    pub fn wait(&self, kind: &str, reason: &str) -> String {
        let mut message = String::new();
        eventually(
            &format!("{kind} of pool {} has the reason {reason}", self.name),
            || {
                let pool = self.object();
                let mut conditions = pool["status"]["conditions"]
                    .as_array()
                    .into_iter()
                    .flatten();
                let found = conditions.find(|it| {
                    it["type"] == kind
                        && it["reason"] == reason
                        && it["observedGeneration"] == pool["metadata"]["generation"]
                });
                found
                    .inspect(|it| message = it["message"].as_str().unwrap().to_owned())
                    .is_some()
            },
        );
        message
    }

    /// Waits until the status names this node with this reason. Returns the message.
    #[track_caller]
    pub fn wait_note(&self, node: &str, reason: &str) -> String {
        let mut message = None;
        eventually(&format!("the pool says {reason} of {node}"), || {
            let notes = self.object()["status"]["notUpdated"].take();
            let mut notes = notes.as_array().into_iter().flatten();
            let note = notes.find(|it| it["node"] == node && it["reason"] == reason);
            message = note.map(|it| it["message"].as_str().unwrap().to_owned());
            message.is_some()
        });
        message.unwrap()
    }

    #[track_caller]
    pub fn wait_updated(&self) {
        self.wait("Updated", "Updated");
    }
}

pub struct BareNode {
    cluster: Cluster,
    pub name: String,
}

impl BareNode {
    /// Runs kubectl with the node's own credential.
    #[track_caller]
    pub fn kubectl(&self, args: &str) -> Output {
        self.cluster.control_plane.run(&format!(
            "kubectl --kubeconfig /root/{}.conf {args}",
            self.name
        ))
    }

    #[track_caller]
    pub fn node(&self) -> Value {
        self.cluster.get(&format!("node {}", self.name))
    }

    /// Files a request for a serving certificate, and returns its name. `names` are in OpenSSL's spelling.
    #[track_caller]
    pub fn request_serving_certificate(&self, names: &str) -> String {
        let request = self.cluster.control_plane.sh(&format!(
            "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout /dev/null \
                -subj /O=system:nodes/CN=system:node:{} -addext 'subjectAltName={names}' | base64 -w 0",
            self.name
        ));
        let object = json!({
            "apiVersion": "certificates.k8s.io/v1",
            "kind": "CertificateSigningRequest",
            "metadata": {"generateName": "test-"},
            "spec": {"request": request, "signerName": "kubernetes.io/kubelet-serving", "usages": ["digital signature", "server auth"]},
        });
        self.kubectl(&format!(
            "create -f - -o 'jsonpath={{.metadata.name}}' <<<'{object}'"
        ))
        .succeeds()
        .stdout
        .trim()
        .to_owned()
    }
}

impl Drop for BareNode {
    fn drop(&mut self) {
        self.cluster.control_plane.run(&format!(
            "timeout 10 kubectl delete node {} --wait=false",
            self.name
        ));
    }
}
