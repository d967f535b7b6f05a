//! `nodereg explain`: its flags and its text.

use std::path::PathBuf;

use clap::{ArgGroup, Args};

use super::args::{Format, Source};
use super::join_flags;
use super::output::Printer;
use crate::config::Config;
use crate::error::Result;
use crate::explain::placement::{NOT_JUDGED, Verdict};
use crate::explain::{self, Explanation, Request, Target};
use crate::model::join;
use crate::model::version::Version;

#[derive(Args)]
#[command(group(ArgGroup::new("target").args(["node", "config"]).required(true).multiple(true)))]
pub struct ExplainFlags {
    /// The Node to judge; with --config, the name that it will have
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The configuration of a node that has not joined yet
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Nodes, Pods and workloads, as YAML or JSON; - is stdin [default: the cluster's Pending pods]
    #[arg(short, long, value_name = "FILE", num_args = 1..)]
    filename: Vec<PathBuf>,
    /// The namespace of objects that name none; without -f, the only one to look at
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
            None => Target::Named(self.node.unwrap_or_default().trim().to_ascii_lowercase()),
            config => {
                let mut flags = Config::default();
                flags.join.registration.name = self.node.as_deref().map(str::parse).transpose()?;
                Target::Planned(Box::new(Source { config }.input(flags)?))
            }
        };
        Ok(Request {
            target,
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
    let basis = format!(
        "Judged as Kubernetes {}, where {}.",
        explanation.version,
        explanation.rules.describe()
    );
    if printer.0 == Format::Json {
        tracing::info!("{basis} {NOT_JUDGED}");
    }
    printer.either(&explanation.verdicts, || {
        format!("{}\n{basis}\n{NOT_JUDGED}\n", describe(&explanation))
    })
}

fn describe(Explanation { node, verdicts, .. }: &Explanation) -> String {
    if verdicts.is_empty() {
        return format!("There is no unbound pod or workload to judge on {node}.");
    }
    let fitting = verdicts.iter().filter(|verdict| verdict.fits).count();
    format!(
        "{}\nFit on {node}: {fitting} of {}.",
        join(verdicts.iter().map(entry), ""),
        verdicts.len()
    )
}

fn entry(verdict: &Verdict) -> String {
    let outcome = verdict.reason.map_or("fits".to_owned(), |reason| {
        format!("refused ({})", <&str>::from(reason))
    });
    // The first line of a fitting pod's message says no more than "fits".
    let details = verdict.message.lines().skip(usize::from(verdict.fits));
    format!(
        "{} {}: {outcome}\n{}",
        verdict.kind,
        verdict.pod,
        join(details.map(|line| format!("  {line}\n")), "")
    )
}
