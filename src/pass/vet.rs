//! Asks the kubelet about a set of files until it accepts them, or nothing more can be left out.

use crate::api::{Finding, Level, Reason};
use crate::error::{Result, Warnings};
use crate::host::Host;
use crate::host::kubelet::Kubelet;
use crate::host::system::System;
use crate::host::verdict::Verdict;
use crate::model::spec::{Base, Files, NodeSpec};
use crate::model::taint::Taint;
use crate::remedy::{self, Leniency, late, objection};
use crate::render;
use crate::render::compare::is_for_registration;

/// A kubelet names one fault a run, so this bounds the time. It is enough for a list of every gate
/// that a kubelet has.
const MAX_REMEDIES: usize = 500;

#[derive(Clone, Debug, Default)]
pub struct Vetted {
    pub files: Files,
    /// What was left out or mended.
    pub remedies: Vec<String>,
    /// Fields that the kubelet does not know, and passes over.
    pub ignored: Vec<String>,
    pub refusal: Option<Finding>,
    /// The refusal is of cgroup v1. Only one who knows the cluster's settings can tell whether it holds.
    pub refuses_cgroup_v1: bool,
}

/// The node's files as the kubelet accepts them, and the taints that its Node should start with.
pub async fn render_and_vet(
    system: &impl System,
    host: &Host,
    spec: &NodeSpec,
    base: &Base,
    warnings: &mut Warnings,
) -> Result<(Vetted, Vec<Taint>)> {
    let rendered = render::render(spec, base, host, warnings)?;
    // nodereg validates labels and taints itself. Without them, a new label is no new question.
    let (own, asked): (Vec<_>, Vec<_>) = rendered
        .files
        .flags()
        .into_iter()
        .partition(is_for_registration);
    let files = rendered.files.clone().with_flags(&asked);
    let cluster = &base.config;
    let mut vetted = vet(system, &host.kubelet, files, Leniency::Strict { cluster }).await;
    let accepted = vetted.files.flags();
    if accepted == asked {
        vetted.files.env = rendered.files.env;
    } else {
        vetted.files = vetted.files.with_flags(&[own, accepted].concat());
    }
    Ok((vetted, rendered.taints))
}

pub(super) async fn vet(
    system: &impl System,
    kubelet: &Kubelet,
    files: Files,
    leniency: Leniency<'_>,
) -> Vetted {
    let mut vetted = Vetted {
        files,
        ..Vetted::default()
    };
    loop {
        let effective = kubelet.effective(&vetted.files);
        let objection = match system
            .verdict(kubelet, &kubelet.launch(&vetted.files))
            .await
        {
            Verdict::Exits(reason) => Some(objection::parse(&reason, &effective)),
            Verdict::Accepts { ignored } => {
                vetted.ignored = ignored;
                None
            }
            Verdict::Unknown => kubelet
                .version()
                .ok()
                .and_then(|version| objection::by_tables(&effective, version)),
        };
        let Some(objection) = objection.or_else(|| late::objection(&effective)) else {
            break;
        };
        match remedy::apply(&vetted.files, &objection, kubelet, leniency) {
            Ok((files, remedy)) if vetted.remedies.len() < MAX_REMEDIES => {
                vetted.files = files;
                vetted.remedies.push(remedy);
            }
            remedied => {
                vetted.refusal = Some(remedied.err().unwrap_or_else(too_many));
                vetted.refuses_cgroup_v1 = objection.fault == objection::Fault::CgroupV1;
                break;
            }
        }
    }
    // The kubelet finds its faults in no fixed order, and a report must not change by itself.
    vetted.remedies.sort();
    vetted
}

fn too_many() -> Finding {
    let problem = format!("the kubelet would exit on more than {MAX_REMEDIES} settings");
    let fix = "remove the feature gates and flags that `kubelet --help` does not list";
    Finding::new(Level::Fatal, Reason::ChangeRefused, problem, fix)
}
