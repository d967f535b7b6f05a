//! The first half of the pass: from the configuration and the host to the files that should be on disk.

use super::running;
use crate::apply::Change;
use crate::apply::health::{Health, SUSTAINED};
use crate::config::{Config, Timeout, patches};
use crate::error::{Result, Warnings};
use crate::host::Host;
use crate::host::state::{Applied, State};
use crate::model::effective::Effective;
use crate::model::flag::Flag;
use crate::model::profile::Profile;
use crate::model::spec::{Base, Files, NodeSpec, Patch};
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
    render::node_spec(
        config,
        load_patches(config, current, warnings)?,
        host,
        current,
        unresolved,
        warnings,
    )
}

/// A directory that a provisioning tool cleaned away does not take its patches off the node.
fn load_patches(
    config: &Config,
    current: Option<&NodeSpec>,
    warnings: &mut Warnings,
) -> Result<Vec<Patch>> {
    let Some(directory) = &config.join.patches else {
        return Ok(Vec::new());
    };
    let from_here = |spec: &&NodeSpec| {
        spec.patches
            .iter()
            .all(|patch| std::path::Path::new(&patch.file).starts_with(directory))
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
        Ok(Self {
            effective: host.kubelet.effective(&rendered.files),
            spec,
            fit,
            rendered,
        })
    }

    /// For a base that only stands in for the cluster's. A JSON patch may need a field that it lacks.
    pub fn assuming(
        mut spec: NodeSpec,
        base: &Base,
        host: &Host,
        warnings: &mut Warnings,
    ) -> Result<Self> {
        render::drop_inapplicable_patches(&mut spec, base, warnings);
        Self::new(spec, base, host, warnings)
    }

    pub fn with_profile(&self, profile: Option<Profile>, base: &Base, host: &Host) -> Result<Self> {
        Self::new(
            self.spec.clone().with_profile(profile),
            base,
            host,
            &mut Warnings::default(),
        )
    }

    /// Tells this change from another that needs a restart.
    pub fn digest(&self) -> String {
        plan::digest(&self.fit, &self.rendered.files)
    }

    /// Refuses what the kubelet would exit on, or the node's pods would not survive.
    pub fn admissible(self, host: &Host, state: Option<&State>) -> Result<Self> {
        if let Some(error) = &self.rendered.refused_gate {
            return Err(error.clone());
        }
        if let Some(applied) = state
            .filter(|state| state.joined)
            .and_then(|state| state.applied.as_ref())
        {
            plan::refuse_if_disruptive(
                (
                    &applied.spec,
                    &host
                        .kubelet
                        .effective(&running::in_use(host, &applied.files)),
                ),
                (&self.spec, &self.effective),
            )?;
        }
        Ok(self)
    }

    /// The change that takes the disk from `observed` to these files. It finishes an interrupted one.
    pub fn change(&self, state: &State, host: &Host, observed: &Files, config: &Config) -> Change {
        let applied = state
            .applied
            .as_ref()
            .map(|applied| self.fit.files(&applied.files, &mut Warnings::default()));
        let mut plan = Plan::new(&self.fit, applied.as_ref(), observed, &self.rendered.files);
        plan.restart |= state
            .journal
            .as_ref()
            .is_some_and(|journal| journal.restart)
            || running::is_stale(state, host, applied.as_ref());
        let interrupted = state
            .journal
            .as_ref()
            .map(|journal| journal.previous.clone());
        Change {
            next: Applied {
                spec: self.spec.clone(),
                files: plan.outcome(observed),
            },
            last_good: applied
                .map(|applied| running::in_use(host, &applied))
                .or(interrupted)
                .unwrap_or_default(),
            health: Health {
                healthz: self.effective.healthz(),
                // A first join has the Node as its proof, and no pods to protect.
                hold: if state.joined && plan.restart {
                    SUSTAINED
                } else {
                    Default::default()
                },
                limit: config.join.timeout(Timeout::KubeletHealth),
            },
            digest: self.digest(),
            plan,
        }
    }
}

/// The flags that people wrote, to be tried on the installed kubelet. nodereg's own need no trial.
pub fn flags_to_try(host: &Host, spec: &NodeSpec) -> Vec<Flag> {
    let Ok(version) = host.kubelet.version() else {
        return Vec::new();
    };
    let own = spec
        .args
        .iter()
        .filter(|flag| flag.removed_in(version).is_none());
    own.chain(&host.kubelet.flags_after).cloned().collect()
}
