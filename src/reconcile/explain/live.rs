//! The cluster of the user's kubeconfig. It is only read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde_json::Value;

use super::objects::Objects;
use crate::cluster::kubeconfig::{Access, Trust};
use crate::cluster::list::{escape, list};
use crate::cluster::pki::CaBundle;
use crate::cluster::{Api, nodes};
use crate::error::{Error, Result};
use crate::model::flag;
use crate::model::gates::Gates;
use crate::model::version::Version;
use crate::placement::Rules;

const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
const UNBOUND: &str = "status.phase=Pending,spec.nodeName=";

pub struct Live {
    api: Api,
    pub version: Version,
    /// The context's.
    pub namespace: String,
}

impl Live {
    /// `None` if no kubeconfig is named or found.
    pub async fn connect(file: Option<&Path>, context: Option<&str>) -> Result<Option<Self>> {
        let paths = file.map_or_else(default_paths, |file| vec![file.to_owned()]);
        if paths.is_empty() && context.is_none() {
            return Ok(None);
        }
        let (access, namespace) = access(&paths, context).await?;
        let api = Api::new(&access)?;
        Ok(Some(Self {
            version: api.server().await?.version,
            api,
            namespace,
        }))
    }

    pub async fn nodes(&self, objects: &mut Objects) -> Result<()> {
        list(&self.api, nodes::COLLECTION, &[], |node| {
            objects.add(node, "Node")
        })
        .await
    }

    /// The Pending pods that have no node, in one namespace or in all.
    pub async fn pending(&self, namespace: Option<&str>, objects: &mut Objects) -> Result<()> {
        let add = |pod: Value| match pod["metadata"]["deletionTimestamp"] {
            Value::Null => objects.add(pod, "Pod"),
            _ => Ok(()),
        };
        list(
            &self.api,
            &pods(namespace),
            &[("fieldSelector", UNBOUND)],
            add,
        )
        .await
    }

    /// Spread counts within a namespace, so no other's pods are fetched.
    pub async fn bound(&self, namespaces: BTreeSet<&str>, objects: &mut Objects) -> Result<()> {
        for namespace in namespaces {
            let add = |pod: Value| match pod["spec"]["nodeName"].as_str() {
                None | Some("") => Ok(()),
                Some(_) => objects.add(pod, "Pod"),
            };
            list(
                &self.api,
                &pods(Some(namespace)),
                &[("fieldSelector", UNFINISHED)],
                add,
            )
            .await?;
        }
        Ok(())
    }

    /// The API server's departures from its version's defaults. `None` if the user may not see them.
    pub async fn gates(&self) -> Option<Gates> {
        let metrics = self.api.fetch("/metrics").await.unwrap_or_default();
        let mut gates = gates_of_metrics(&String::from_utf8_lossy(&metrics));
        if gates.0.is_empty() {
            let path = format!(
                "{}?labelSelector=component%3Dkube-apiserver",
                pods(Some("kube-system"))
            );
            gates = Gates::of_flags(&flag::of_pod(
                self.api.get::<Value>(&path).await.ok()?["items"].get(0)?,
            ));
        }
        let states = Rules::GATES.map(|gate| (gate.to_owned(), gates.enabled(gate, &self.version)));
        let departs =
            |(gate, on): &(String, bool)| *on != Gates::default().enabled(gate, &self.version);
        Some(Gates(states.into_iter().filter(departs).collect()))
    }
}

fn pods(namespace: Option<&str>) -> String {
    namespace.map_or("/api/v1/pods".into(), |namespace| {
        format!("/api/v1/namespaces/{}/pods", escape(namespace))
    })
}

/// As for kubectl, a file of `KUBECONFIG` that does not exist is passed over.
fn default_paths() -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => std::env::split_paths(&list).collect(),
            None => std::env::home_dir()
                .map(|home| home.join(".kube/config"))
                .into_iter()
                .collect(),
        };
    paths.retain(|path| path.exists());
    paths
}

/// The way to the context's cluster, and the context's namespace.
async fn access(paths: &[PathBuf], context: Option<&str>) -> Result<(Access, String)> {
    let mut kubeconfig = Kubeconfig::default();
    for path in paths {
        let merged = Kubeconfig::read_from(path).and_then(|next| kubeconfig.merge(next));
        kubeconfig = merged.map_err(|error| unusable(&error).at(path.display()))?;
    }
    let options = KubeConfigOptions {
        context: context.map(str::to_owned),
        ..Default::default()
    };
    let chosen = context.or(kubeconfig.current_context.as_deref());
    let entry = kubeconfig
        .contexts
        .iter()
        .find(|entry| Some(entry.name.as_str()) == chosen);
    let cluster = entry
        .and_then(|entry| entry.context.as_ref())
        .map(|context| &context.cluster);
    // A proxy from the environment is left to `Api`, which follows Go's rules as kubectl does.
    let names_proxy = (kubeconfig
        .clusters
        .iter()
        .filter(|entry| Some(&entry.name) == cluster))
    .any(|entry| {
        entry
            .cluster
            .as_ref()
            .is_some_and(|cluster| cluster.proxy_url.is_some())
    });
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options)
        .await
        .map_err(|error| unusable(&error))?;
    let trust = match config.root_cert {
        Some(certificates) => {
            let blocks = Vec::from_iter(
                certificates
                    .into_iter()
                    .map(|der| pem::Pem::new("CERTIFICATE", der)),
            );
            Trust::Ca(
                CaBundle::parse(&pem::encode_many(&blocks))
                    .map_err(|error| error.at("the kubeconfig's CA"))?,
            )
        }
        None if config.accept_invalid_certs => Trust::Anyone,
        None => Trust::System,
    };
    let access = Access {
        user: config.auth_info,
        proxy_url: config.proxy_url.filter(|_| names_proxy),
        tls_server_name: config.tls_server_name,
        ..Access::anonymous(&config.cluster_url.to_string(), trust)?
    };
    Ok((access, config.default_namespace))
}

fn unusable(error: &KubeconfigError) -> Error {
    match error {
        // The parser quotes the text around the fault, which may be a key.
        KubeconfigError::Parse(_) => {
            Error::config("not a valid kubeconfig").fix("check it with `kubectl config view`")
        }
        _ => Error::config(format!("cannot use the kubeconfig: {error}")).fix(
            "check --kubeconfig and --context; `kubectl config get-contexts` lists the choices",
        ),
    }
}

fn gates_of_metrics(metrics: &str) -> Gates {
    let gate = |line: &str| {
        let (labels, value) = line
            .strip_prefix("kubernetes_feature_enabled{")?
            .split_once("} ")?;
        let name = labels
            .split(',')
            .find_map(|label| label.strip_prefix("name="))?;
        Some((name.trim_matches('"').to_owned(), value.trim() == "1"))
    };
    Gates(metrics.lines().filter_map(gate).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::mock::{Mock, Reply};
    use crate::model::gates::{MATCH_LABEL_KEYS, SELECTOR_MERGE};
    use serde_json::json;

    async fn gates(replies: Vec<Reply>) -> Option<String> {
        let api = Mock::serve(replies).api();
        let live = Live {
            api,
            version: "1.34.3".parse().unwrap(),
            namespace: String::new(),
        };
        live.gates().await.map(|gates| gates.to_string())
    }

    #[tokio::test]
    async fn gates_come_from_the_metrics_or_else_the_static_pod() {
        let off = Some(format!("{SELECTOR_MERGE}=false"));
        let line = |gate, value| {
            format!("kubernetes_feature_enabled{{name=\"{gate}\",stage=\"BETA\"}} {value}\n")
        };
        let metrics = line(MATCH_LABEL_KEYS, 1) + &line(SELECTOR_MERGE, 0);
        assert_eq!(gates(vec![Reply::Text(200, metrics)]).await, off);

        let forbidden = || Reply::json(403, json!({}));
        let command = [
            "kube-apiserver".to_owned(),
            format!("--feature-gates=Other=true,{SELECTOR_MERGE}=false"),
        ];
        let pods = json!({"items": [{"spec": {"containers": [{"command": command}]}}]});
        assert_eq!(gates(vec![forbidden(), Reply::json(200, pods)]).await, off);
        assert_eq!(gates(vec![forbidden(), forbidden()]).await, None);
    }

    #[tokio::test]
    async fn kubeconfigs_are_merged_and_the_context_chooses() {
        let mock = Mock::serve(vec![Reply::json(200, json!({"gitVersion": "v1.33.4"}))]);
        let directory = tempfile::tempdir().unwrap();
        let write = |name: &str, text: String| {
            std::fs::write(directory.path().join(name), text).unwrap();
            directory.path().join(name)
        };
        write("ca.pem", mock.ca.pem.clone());
        let cluster = json!({"server": mock.endpoint.url(), "certificate-authority": "ca.pem"});
        let first =
            json!({"current-context": "gone", "clusters": [{"name": "c", "cluster": cluster}]});
        let second = json!({
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u", "namespace": "shop"}}],
            "users": [{"name": "u", "user": {"token": "sesame"}}],
        });
        let paths = [
            write("first", first.to_string()),
            write("second", second.to_string()),
        ];
        let (found, namespace) = access(&paths, Some("x")).await.unwrap();
        assert_eq!(
            Api::new(&found)
                .unwrap()
                .server()
                .await
                .unwrap()
                .version
                .minor(),
            33
        );
        assert!(namespace == "shop" && mock.requests()[0].contains("Bearer sesame"));
        assert!(
            access(&paths, None)
                .await
                .unwrap_err()
                .message
                .contains("gone")
        );

        let broken = access(
            &[write("broken", "users: [{user: {token: sesame".into())],
            None,
        )
        .await
        .unwrap_err();
        assert!(
            broken.message.ends_with("broken: not a valid kubeconfig"),
            "{broken}"
        );
    }
}
