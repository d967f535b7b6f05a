//! `nodereg explain`: its flags.

mod report;

use std::path::PathBuf;

use clap::{ArgGroup, Args};

use super::flags::{ConfigFlag, Format};
use super::join_flags;
use super::output::Printer;
use crate::config::Config;
use crate::error::Result;
use crate::explain::placement::NOT_JUDGED;
use crate::explain::subjects::Subjects;
use crate::explain::text::one_line;
use crate::explain::{self, Request, Target};
use crate::model::join;
use crate::model::version::Version;

#[derive(Args)]
#[command(group(ArgGroup::new("target").args(["node", "config", "all_nodes", "names", "selector"]).required(true).multiple(true)))]
// The usual usage line would put names after -f, which takes them for files.
#[command(override_usage = "nodereg explain [[KIND/]NAME]... [OPTIONS]")]
pub struct ExplainFlags {
    /// Pods or workloads, such as web-0 or deploy/train; put them before -f [default: all that wait for a node]
    #[arg(value_name = "[KIND/]NAME")]
    names: Vec<String>,
    /// Only the pods with these labels, such as app=web,tier!=db
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "names")]
    selector: Option<String>,
    /// Judge every node, and group them by reason [default with a name or -l]
    #[arg(long, conflicts_with_all = ["node", "config"])]
    all_nodes: bool,
    /// The Node to judge; with --config, the name that it will have
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The configuration of a node that has not joined yet
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Nodes, Pods and workloads, as YAML or JSON; - is stdin [default: the cluster's Pending pods]
    #[arg(short, long, value_name = "FILE", num_args = 1..)]
    filename: Vec<PathBuf>,
    /// The namespace of objects that name none; with a name or -l, or without -f, the only one to look at
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// The kubeconfig, where the files do not suffice [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Judge as this version does [default: the cluster's, or else the newest known]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<Version>,
    /// Gates to set over the control plane's own, as Name=true,Other=false
    #[arg(long, value_name = "GATES")]
    feature_gates: Vec<String>,
}

impl ExplainFlags {
    fn into_request(self) -> Result<Request> {
        let target = match self.config {
            None => self.node.map_or(Target::All, |name| {
                Target::Named(name.trim().to_ascii_lowercase())
            }),
            config => {
                let mut flags = Config::default();
                flags.join.registration.name = self.node.as_deref().map(str::parse).transpose()?;
                Target::Planned(Box::new(ConfigFlag { config }.input(flags)?))
            }
        };
        Ok(Request {
            target,
            subjects: match &self.selector {
                Some(selector) => Subjects::labelled(selector)?,
                None => Subjects::named(&self.names)?,
            },
            files: self.filename,
            namespace: self.namespace.filter(|namespace| !namespace.is_empty()),
            kubeconfig: self.kubeconfig,
            context: self.context,
            version: self.kubernetes_version,
            gates: join_flags::gates(&self.feature_gates)?,
        })
    }
}

pub async fn run(flags: ExplainFlags, printer: &Printer) -> Result<()> {
    let explanation = explain::explain(&flags.into_request()?).await?;
    let version = &explanation.version;
    let rules = explanation.rules.describe();
    let basis = format!("Judged as Kubernetes {version}, where {rules}.");
    let lines = explanation.notes.iter().map(|note| one_line(note) + "\n");
    let notes = join(lines, "");
    if printer.0 == Format::Json {
        tracing::info!("{notes}{basis} {NOT_JUDGED}");
    }
    printer.either(&explanation.verdicts, || {
        let verdicts = report::describe(&explanation);
        format!("{notes}{verdicts}\n{basis}\n{NOT_JUDGED}\n")
    })
}
