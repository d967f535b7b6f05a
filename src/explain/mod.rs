//! `nodereg explain`: gathers the nodes, the pods and the cluster's rules, and has `placement` judge them.

mod demand;
pub mod files;
mod live;
mod objects;
pub mod placement;
pub mod subjects;
pub mod text;

use std::path::PathBuf;
use std::rc::Rc;

use k8s_openapi::jiff::Timestamp;

use crate::config::{Input, KnownNode};
use crate::error::{Error, Result};
use crate::host::system::{System as _, ThisHost, WhichKubelet};
use crate::model::gates::Gates;
use crate::model::version::{NEWEST_MINOR, Version};
use crate::render::{self, NodeFacts};
use live::Live;
use objects::Objects;
use placement::{DeviceClasses, Fit, Node, Pod, Rules};
use subjects::Subjects;
use text::one_line;

pub enum Target {
    All,
    Named(String),
    /// The node that this configuration would register.
    Planned(Box<Input>),
}

pub struct Request {
    pub target: Target,
    pub subjects: Subjects,
    pub files: Vec<PathBuf>,
    pub namespace: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub version: Option<Version>,
    pub gates: Gates,
}

pub struct Explanation {
    /// `None` if every node was judged.
    pub node: Option<String>,
    /// What became of the names that were asked about.
    pub notes: Vec<String>,
    pub version: Version,
    pub rules: Rules,
    pub verdicts: Vec<Fit>,
}

pub async fn explain(request: &Request) -> Result<Explanation> {
    let mut given = Objects::default();
    for file in &request.files {
        given.append(files::read(file)?);
    }
    given.warnings.log();
    let live = connect(request, &given).await?;
    let namespace = request.namespace.as_deref();
    let of_context = live.as_ref().map(|live| live.namespace.as_str());
    given.default_namespace(namespace.or(of_context).unwrap_or("default"));
    let subjects = &request.subjects;
    let notes = match &live {
        Some(live) if request.files.is_empty() => {
            ask_for_subjects(live, request, &mut given).await?
        }
        _ => subjects.pick(&mut given, namespace, "the files have")?,
    };
    let mut objects = match &live {
        Some(live) => with_cluster(given, live, &request.target).await?,
        None => given,
    };
    objects.warnings.log();
    objects.drop_repeats();

    let (version, rules) = rules(request, live.as_ref(), &objects.unbound).await?;
    add_device_classes(&mut objects, live.as_ref(), rules).await?;
    let node = take_node(&request.target, &mut objects.nodes, &version).await?;
    let mut nodes = objects.nodes;
    let verdicts = match &node {
        Some(node) => placement::judge(objects.unbound, node, &nodes, &objects.bound, rules),
        None => {
            nodes.sort_by(|a, b| a.name.cmp(&b.name));
            placement::judge_on_each(objects.unbound, &nodes, &[], &objects.bound, rules)
        }
    };
    Ok(Explanation {
        node: node.map(|node| node.name),
        notes,
        version,
        rules,
        verdicts,
    })
}

/// Tells each pod which of its resources DRA backs.
async fn add_device_classes(
    objects: &mut Objects,
    live: Option<&Live>,
    rules: Rules,
) -> Result<()> {
    if !objects.unbound.iter().any(Pod::asks_for_devices) {
        return Ok(());
    }
    let has_all = match live {
        Some(live) => live.device_classes(objects).await?,
        None => !objects.device_classes.is_empty(),
    };
    let classes = Rc::new(DeviceClasses {
        resources: objects.device_classes.drain(..).collect(),
        incomplete: !has_all && rules.dra_backs_resources,
    });
    for pod in &mut objects.unbound {
        pod.device_classes = classes.clone();
    }
    Ok(())
}

/// Takes the one node to judge out of `nodes`. `None` if all are to be judged.
async fn take_node(
    target: &Target,
    nodes: &mut Vec<Node>,
    version: &Version,
) -> Result<Option<Node>> {
    let node = match target {
        Target::All if nodes.is_empty() => {
            return Err(Error::config("the cluster has no Node")
                .fix("join one, or judge its configuration with --config"));
        }
        Target::All => return Ok(None),
        Target::Planned(input) => planned(input, version).await?,
        Target::Named(name) => match nodes.iter().find(|node| node.name == *name) {
            Some(node) => node.clone(),
            None => return Err(no_such_node(name, nodes, "the cluster has")),
        },
    };
    let name = &node.name;
    if node.planned && nodes.iter().any(|other| other.name == *name) {
        tracing::warn!("a Node {name} exists already; its configuration is judged in its place");
    }
    nodes.retain(|other| other.name != node.name);
    Ok(Some(node))
}

/// Leaves the cluster alone when the files suffice.
async fn connect(request: &Request, given: &Objects) -> Result<Option<Live>> {
    let files_suffice = !request.files.is_empty()
        && match &request.target {
            Target::All => !given.nodes.is_empty(),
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
        (Ok(None), Target::All) => {
            let fix = "add the Nodes with -f, or name their cluster with --kubeconfig";
            Err(Error::config("there is no kubeconfig, and the files have no Node").fix(fix))
        }
        (Ok(None), Target::Named(name)) => {
            let source_has = "there is no kubeconfig, and the files have";
            Err(no_such_node(name, &given.nodes, source_has))
        }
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

/// Fills `objects` with the cluster's pods and workloads that the user asks about.
async fn ask_for_subjects(
    live: &Live,
    request: &Request,
    objects: &mut Objects,
) -> Result<Vec<String>> {
    let mut namespace = request.namespace.as_deref();
    if let Subjects::Named(references) = &request.subjects {
        // As for kubectl, a name is looked for in one namespace.
        let namespace = *namespace.get_or_insert(&live.namespace);
        live.pending(Some(namespace), objects).await?;
        for reference in references {
            if !objects.unbound.iter().any(|pod| reference.covers(pod)) {
                live.named(reference, namespace, objects).await?;
            }
        }
    } else {
        live.pending(namespace, objects).await?;
    }
    objects.warnings.log();
    request.subjects.pick(objects, namespace, "the cluster has")
}

/// The files' objects come last, and so replace the cluster's of the same name.
async fn with_cluster(given: Objects, live: &Live, target: &Target) -> Result<Objects> {
    let mut objects = Objects::default();
    live.nodes(&mut objects).await?;
    let sees_tenants = match target {
        _ if given.unbound.is_empty() => true,
        Target::All => live.tenants(None, &mut objects).await?,
        Target::Named(name) if objects.nodes.iter().any(|node| node.name == *name) => {
            live.tenants(Some(name), &mut objects).await?
        }
        _ => true,
    };
    if !sees_tenants {
        tracing::warn!(
            "may not list the pods of all namespaces, so resources, pod counts and host ports are not judged"
        );
        for node in &mut objects.nodes {
            node.pods_hidden = true;
        }
    }
    let has_every_pod = sees_tenants && matches!(target, Target::All);
    if !has_every_pod {
        let spreading = given.unbound.iter().filter(|pod| pod.depends_on_others());
        let namespaces = spreading.map(|pod| pod.namespace.as_str()).collect();
        live.bound(namespaces, &mut objects).await?;
    }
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
    // The user's gates are checked only against a version that is known, not one that is assumed.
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
    let loaded = input.load(&KnownNode::Unknown)?;
    let kubelet = WhichKubelet::OfVersion(version.clone());
    let host = ThisHost::with(kubelet).host().await;
    let mut warnings = loaded.warnings;
    let (spec, base) = render::without_a_cluster(&loaded.config, &host, &mut warnings)?;
    let rendered = render::render(&spec, &base, &host, &mut warnings)?;
    warnings.log();
    let effective = host.kubelet.effective(&rendered.files);
    let facts = NodeFacts {
        info: render::node_info(&host, None, &effective.gates()),
        capacity: Default::default(),
        default_address: None,
        now: Timestamp::UNIX_EPOCH,
    };
    let registered = render::node(&spec, &rendered.taints, &effective, &facts)?;
    let mut node = objects::node(&mut serde_json::json!(registered))?;
    node.planned = true;
    Ok(node)
}

fn no_such_node(name: &str, nodes: &[Node], source_has: &str) -> Error {
    let distance = |node: &&Node| strsim::levenshtein(&node.name, name);
    let hint = match nodes.iter().min_by_key(distance) {
        Some(nearest) => format!("did you mean {}? Otherwise ", one_line(&nearest.name)),
        None => String::new(),
    };
    Error::config(format!("{source_has} no Node {name:?}"))
        .fix(format!("{hint}add the Node with -f, name its cluster with --kubeconfig, or use --config if it has yet to join"))
}
