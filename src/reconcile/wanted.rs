//! The first half of the pass: from the configuration and the host to the files that should be on disk.

use crate::apply::Change;
use crate::apply::health::{Health, SUSTAINED};
use crate::config::{Config, Timeout, patches};
use crate::disk;
use crate::error::{Result, Warnings};
use crate::host::Host;
use crate::host::state::{Applied, State};
use crate::model::effective::Effective;
use crate::model::spec::{Base, Files, KubeletFile, NodeSpec, Patch};
use crate::plan::{self, Plan};
use crate::render::{self, Fit, Rendered, Unresolved};

#[derive(Clone, Debug)]
pub struct Wanted {
    pub spec: NodeSpec,
    pub fit: Fit,
    pub rendered: Rendered,
    pub effective: Effective,
}

pub fn spec(
    config: &Config,
    host: &Host,
    current: Option<&NodeSpec>,
    unresolved: Unresolved,
    warnings: &mut Warnings,
) -> Result<NodeSpec> {
    render::node_spec(config, load_patches(config, current, warnings)?, host, current, unresolved, warnings)
}

/// A directory that a provisioning tool cleaned away does not take its patches off the node.
fn load_patches(config: &Config, current: Option<&NodeSpec>, warnings: &mut Warnings) -> Result<Vec<Patch>> {
    let Some(directory) = &config.join.patches else { return Ok(Vec::new()) };
    let from_here = |spec: &&NodeSpec| {
        spec.patches.iter().all(|patch| std::path::Path::new(&patch.file).starts_with(directory))
    };
    match current.filter(from_here).filter(|_| !directory.exists()) {
        Some(spec) => {
            warnings.add(format!(
                "the patches directory {} is gone; the patches that were applied stay",
                directory.display()
            ));
            Ok(spec.patches.clone())
        }
        None => patches::load(directory, warnings),
    }
}

impl Wanted {
    pub fn new(spec: NodeSpec, base: &Base, host: &Host, warnings: &mut Warnings) -> Result<Self> {
        let fit = Fit::new(host, &spec.name)?;
        let rendered = render::render(&spec, base, &fit, warnings)?;
        Ok(Self { effective: host.kubelet.effective(&rendered.files), spec, fit, rendered })
    }

    /// For a base that only stands in for the cluster's. A JSON patch may need a field that it lacks.
    pub fn assuming(mut spec: NodeSpec, base: &Base, host: &Host, warnings: &mut Warnings) -> Result<Self> {
        render::drop_inapplicable_patches(&mut spec, base, warnings);
        Self::new(spec, base, host, warnings)
    }

    /// Refuses what the kubelet would exit on, or the node's pods would not survive.
    pub fn admissible(self, host: &Host, state: Option<&State>) -> Result<Self> {
        if let Some(error) = &self.rendered.refused_gate {
            return Err(error.clone());
        }
        if let Some(applied) = state.filter(|state| state.joined).and_then(|state| state.applied.as_ref()) {
            plan::refuse_if_disruptive(
                (&applied.spec, &host.kubelet.effective(&in_use(host, &applied.files))),
                (&self.spec, &self.effective),
            )?;
        }
        Ok(self)
    }

    /// The change that takes the disk from `observed` to these files. It finishes an interrupted one.
    pub fn change(&self, state: &State, host: &Host, observed: &Files, config: &Config) -> Change {
        let applied =
            state.applied.as_ref().map(|applied| self.fit.files(&applied.files, &mut Warnings::default()));
        let mut plan = Plan::new(&self.fit, applied.as_ref(), observed, &self.rendered.files);
        plan.restart |= state.journal.as_ref().is_some_and(|journal| journal.restart)
            || runs_stale_files(state, host, applied.as_ref());
        let interrupted = state.journal.as_ref().map(|journal| journal.previous.clone());
        Change {
            next: Applied { spec: self.spec.clone(), files: plan.outcome(observed) },
            last_good: applied.map(|applied| in_use(host, &applied)).or(interrupted).unwrap_or_default(),
            health: Health {
                healthz: self.effective.healthz(),
                // A first join has the Node as its proof, and no pods to protect.
                hold: if state.joined && plan.restart { SUSTAINED } else { Default::default() },
                limit: config.join.timeout(Timeout::KubeletHealth),
            },
            digest: plan::digest(&self.fit, &self.rendered.files),
            plan,
        }
    }
}

/// The files that a kubelet has been running on for a while: the applied ones, unless it started on an edit.
pub fn in_use(host: &Host, applied: &Files) -> Files {
    let mut files = applied.clone();
    let Some(process) =
        host.kubelet.process().filter(|process| process.started.elapsed().is_ok_and(|age| age > SUSTAINED))
    else {
        return files;
    };
    for file in KubeletFile::ALL.into_iter().filter(|file| process.started_on(file.path())) {
        files.set(file, disk::read(file.path()).ok().flatten().as_deref().or(applied.get(file)));
    }
    files
}

/// Whether the running kubelet started on other files than the applied ones.
pub fn runs_stale_files(state: &State, host: &Host, applied: Option<&Files>) -> bool {
    let (Some(unit), Some(process), Some(applied)) = (&host.kubelet.unit, host.kubelet.process(), applied)
    else {
        return false;
    };
    // A process that systemd has only just forked has no command line yet.
    let flags = process.flags();
    let lacks_flags = !flags.is_empty() && !plan::is_running_with(&flags, applied);
    // Flags that a restart has not brought are kept away by the unit, and another would not bring them either.
    state.stale_invocation.as_ref() == Some(&unit.invocation)
        || (lacks_flags && state.proved_invocation.as_ref() != Some(&unit.invocation))
}

/// Tries the flags that people wrote on the installed kubelet. nodereg's own need no trial.
pub async fn flag_errors(host: &Host, spec: &NodeSpec) -> Vec<String> {
    let kubelet = &host.kubelet;
    let Ok(version) = kubelet.version() else { return Vec::new() };
    let own = spec.args.iter().filter(|flag| flag.removed_in(version).is_none());
    let flags: Vec<_> = own.chain(&kubelet.flags_after).cloned().collect();
    if flags.is_empty() { Vec::new() } else { kubelet.flag_errors(&flags).await }
}
