//! `nodereg explain`: gathers the node, the pods and the cluster's rules, and has `placement` judge them.

pub mod files;
mod live;
mod objects;
pub mod placement;

use std::path::PathBuf;

use k8s_openapi::jiff::Timestamp;

use crate::config::{Input, Memory};
use crate::error::{Error, Result};
use crate::host::system::{System as _, ThisHost, WhichKubelet};
use crate::model::gates::Gates;
use crate::model::version::{NEWEST_MINOR, Version};
use crate::render::{self, NodeFacts};
use live::Live;
use objects::Objects;
use placement::{Node, Pod, Rules, Verdict};

pub enum Target {
    Named(String),
    /// The node that this configuration would register.
    Planned(Box<Input>),
}

pub struct Request {
    pub target: Target,
    pub files: Vec<PathBuf>,
    pub namespace: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub version: Option<Version>,
    pub gates: Gates,
}

pub struct Explanation {
    pub node: String,
    pub version: Version,
    pub rules: Rules,
    pub verdicts: Vec<Verdict>,
}

pub async fn explain(request: &Request) -> Result<Explanation> {
    let mut given = Objects::default();
    for file in &request.files {
        given.append(files::read(file)?);
    }
    given.warnings.log();
    let live = connect(request, &given).await?;
    let namespace = request
        .namespace
        .as_ref()
        .or(live.as_ref().map(|live| &live.namespace));
    given.default_namespace(namespace.map_or("default", String::as_str));
    let mut objects = match &live {
        Some(live) => with_cluster(given, live, request).await?,
        None => given,
    };
    objects.drop_repeats();

    let (version, rules) = rules(request, live.as_ref(), &objects.unbound).await?;
    let node = match &request.target {
        Target::Planned(input) => planned(input, &version).await?,
        Target::Named(name) => match objects.nodes.iter().find(|node| node.name == *name) {
            Some(node) => node.clone(),
            None => return Err(no_such_node(name, &objects.nodes, "the cluster has")),
        },
    };
    if node.planned && objects.nodes.iter().any(|other| other.name == node.name) {
        tracing::warn!(
            "a Node {} exists already; its configuration is judged in its place",
            node.name
        );
    }
    objects.nodes.retain(|other| other.name != node.name);
    let verdicts = placement::judge(
        objects.unbound,
        &node,
        &objects.nodes,
        &objects.bound,
        rules,
    );
    Ok(Explanation {
        node: node.name,
        version,
        rules,
        verdicts,
    })
}

/// Leaves the cluster alone when the files suffice.
async fn connect(request: &Request, given: &Objects) -> Result<Option<Live>> {
    let files_suffice = !request.files.is_empty()
        && match &request.target {
            Target::Named(name) => given.nodes.iter().any(|node| node.name == *name),
            Target::Planned(_) => {
                !given.nodes.is_empty() || !given.unbound.iter().any(Pod::depends_on_others)
            }
        };
    if files_suffice {
        if request.kubeconfig.is_some() || request.context.is_some() {
            tracing::warn!("the cluster is not asked: the files hold all that is needed");
        }
        return Ok(None);
    }
    let live = Live::connect(request.kubeconfig.as_deref(), request.context.as_deref()).await;
    match (live, &request.target) {
        (Ok(None), _) if request.files.is_empty() => {
            Err(Error::config("there is no kubeconfig, and no -f")
                .fix("give --kubeconfig, set KUBECONFIG, or give the Nodes and pods with -f"))
        }
        (Ok(None), Target::Named(name)) => Err(no_such_node(
            name,
            &given.nodes,
            "there is no kubeconfig, and the files have",
        )),
        (Ok(None), Target::Planned(_)) => {
            tracing::warn!(
                "there is no kubeconfig and no Node in the files, so spread sees this node alone"
            );
            Ok(None)
        }
        (Err(error), Target::Named(name)) if !request.files.is_empty() => Err(error.at(format!(
            "the files have no Node {name:?}, so the cluster was asked"
        ))),
        (live, _) => live,
    }
}

/// The files' objects come last, and so replace the cluster's of the same name.
async fn with_cluster(mut given: Objects, live: &Live, request: &Request) -> Result<Objects> {
    let mut objects = Objects::default();
    live.nodes(&mut objects).await?;
    if request.files.is_empty() {
        live.pending(request.namespace.as_deref(), &mut given)
            .await?;
    }
    let spreading = given.unbound.iter().filter(|pod| pod.depends_on_others());
    live.bound(
        spreading.map(|pod| pod.namespace.as_str()).collect(),
        &mut objects,
    )
    .await?;
    objects.append(given);
    Ok(objects)
}

async fn rules(request: &Request, live: Option<&Live>, pods: &[Pod]) -> Result<(Version, Rules)> {
    let known = request.version.as_ref().or(live.map(|live| &live.version));
    let version = known.cloned().unwrap_or_else(Version::newest);
    if version.minor() > NEWEST_MINOR {
        tracing::warn!(
            "Kubernetes {version} is newer than nodereg knows, and is handled as 1.{NEWEST_MINOR}"
        );
    }
    let mut gates = Gates::default();
    if let Some(live) = live
        && pods.iter().any(Pod::depends_on_gates)
    {
        gates = live.gates().await.unwrap_or_else(|| {
            tracing::warn!("cannot read the API server's feature gates; give --feature-gates if any differ from the defaults");
            Gates::default()
        });
    }
    let gates = gates.overridden_by(request.gates.clone());
    // A version that is only assumed is no ground for refusing what the user says of the cluster.
    let mut refused = gates.refused(&version).into_iter();
    if known.is_some()
        && let Some((_, error)) = refused.find(|(gate, _)| request.gates.0.contains_key(*gate))
    {
        return Err(error.at("--feature-gates"));
    }
    let rules = Rules::new(&version, &gates);
    Ok((version, rules))
}

/// The Node as a join would leave it, once it is Ready.
async fn planned(input: &Input, version: &Version) -> Result<Node> {
    let loaded = input.load(&Memory::Nothing)?;
    let host = ThisHost::with(WhichKubelet::OfVersion(version.clone()))
        .host()
        .await;
    let mut warnings = loaded.warnings;
    let (spec, _, rendered) = render::without_a_cluster(&loaded.config, &host, &mut warnings)?;
    warnings.log();
    let effective = host.kubelet.effective(&rendered.files);
    let facts = NodeFacts {
        info: render::node_info(&host, None, &effective.gates()),
        capacity: Default::default(),
        default_address: None,
        now: Timestamp::UNIX_EPOCH,
    };
    let registered = render::node(&spec, &rendered.taints, &effective, &facts)?;
    let node = objects::node(&mut serde_json::json!(registered))?;
    Ok(Node {
        planned: true,
        ..node
    })
}

fn no_such_node(name: &str, nodes: &[Node], source_has: &str) -> Error {
    let nearest = nodes
        .iter()
        .min_by_key(|node| strsim::levenshtein(&node.name, name));
    let hint = nearest
        .map(|node| format!("did you mean {}? Otherwise ", node.name))
        .unwrap_or_default();
    Error::config(format!("{source_has} no Node {name:?}"))
        .fix(format!("{hint}add the Node with -f, name its cluster with --kubeconfig, or use --config if it has yet to join"))
}
