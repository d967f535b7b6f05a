//! What an admin, a bootstrap and kubeadm do to the node's files, and what a test reads of them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::{Value, json};

use super::{FakeNode, kubelet};
use crate::cluster::kubeconfig::Access;
use crate::cluster::mock::new_ca;
use crate::cluster::settings::ClusterSettings;
use crate::host::kubelet::read_files;
use crate::host::upgrade::BACKUPS;
use crate::model::endpoint::CriSocket;
use crate::model::spec::{Base, Files};
use crate::model::{envfile, paths};
use crate::state::{Membership, State};
use crate::{disk, render, yaml};

/// All that a pass could change: each file with its date, the kubelet's starts, and API writes.
#[derive(Debug, PartialEq)]
pub struct Traces(BTreeMap<PathBuf, Option<SystemTime>>, u32, usize);

pub fn cluster_base() -> Base {
    render::base(&ClusterSettings::default(), &kubelet::NEW.parse().unwrap())
}

impl FakeNode {
    pub(super) fn provision(&self) {
        let (ca, certificate) = (new_ca(), "/var/lib/kubelet/pki/kubelet-client-current.pem");
        let access = "clusters: [{cluster: {server: 'https://cluster.invalid'}}]";
        let access = Access::parse(access, &self.root.0).unwrap();
        let kubeconfig = access.to_kubelet_conf(&ca, &self.root.of(certificate));
        self.write(paths::CA_CERT, &ca.pem);
        let mut params = rcgen::CertificateParams::default();
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, "system:node:host");
        let signed = params.self_signed(&rcgen::KeyPair::generate().unwrap());
        self.write(certificate, &signed.unwrap().pem());
        self.write(paths::KUBECONFIG, &kubeconfig);
        fs::create_dir_all(self.root.of("/etc/kubernetes/manifests")).unwrap();
        self.write("/etc/resolv.conf", "nameserver 192.0.2.53\n");
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        disk::read(self.root.of(path)).unwrap()
    }

    pub fn write(&self, path: impl AsRef<Path>, text: &str) {
        self.clock.date_new_files(&self.root);
        let path = self.root.of(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        self.clock.date(&path);
    }

    pub fn remove(&self, path: &str) {
        disk::remove(self.root.of(path)).unwrap();
    }

    /// Installs an `AgentConfiguration` with these lines.
    pub fn configure(&self, agent: &str) {
        let text = format!("apiVersion: nodereg.io/v1alpha1\nkind: AgentConfiguration\n{agent}\n");
        self.write("/etc/nodereg/config.yaml", &text);
    }

    /// Installs a `JoinConfiguration` with this `nodeRegistration`.
    pub fn configure_registration(&self, registration: &str) {
        let text = format!(
            "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\nnodeRegistration: {registration}\n"
        );
        self.write("/etc/nodereg/conf.d/join.yaml", &text);
    }

    /// Merges `fields` into the kubelet's config.yaml, as an admin with an editor would.
    pub fn edit_by_hand(&self, fields: &Value) {
        let mut config = self.config_on_disk();
        json_patch::merge(&mut config, fields);
        self.write(paths::KUBELET_CONFIG, &yaml::to_string(&config));
    }

    /// `kubeadm join`, with these flags and fields.
    pub async fn kubeadm_join(&self, flags: &str, fields: &Value) {
        self.write(
            paths::ENV_FILE,
            &format!("{}=\"{flags}\"\n", envfile::VARIABLE),
        );
        self.write(
            paths::KUBELET_CONFIG,
            &yaml::to_string(&cluster_base().config),
        );
        self.edit_by_hand(&json!({"containerRuntimeEndpoint": CriSocket::default()}));
        self.edit_by_hand(fields);
        self.restart().await;
        self.wait(60).await;
    }

    /// `kubeadm upgrade node` backs config.yaml up, and writes the cluster's, here with `fields`.
    pub fn kubeadm_upgrade(&self, fields: &Value) {
        self.cluster.objects().kubelet_config = fields.as_object().unwrap().clone();
        let number = self.clock.now().as_microsecond();
        let backup = format!("{BACKUPS}/kubeadm-kubelet-config{number}/config.yaml");
        self.write(backup, &self.read(paths::KUBELET_CONFIG).unwrap());
        let mut config = cluster_base().config;
        json_patch::merge(&mut config, fields);
        self.write(paths::KUBELET_CONFIG, &yaml::to_string(&config));
    }

    pub fn files(&self) -> Files {
        read_files(&self.root).unwrap()
    }

    pub fn config_on_disk(&self) -> Value {
        yaml::to_json(&self.read(paths::KUBELET_CONFIG).unwrap()).unwrap()
    }

    pub fn state(&self) -> State {
        let membership = Membership::load(&self.root).unwrap();
        membership.state().unwrap().clone()
    }

    pub fn traces(&self) -> Traces {
        self.clock.date_new_files(&self.root);
        let files = disk::files_under(&self.root.0).unwrap();
        let dated = |path: PathBuf| (path.clone(), disk::modified(path));
        let files = files.into_iter().map(dated).collect();
        Traces(files, self.starts(), self.cluster.writes())
    }
}
