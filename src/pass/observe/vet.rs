//! Asks the kubelet about a set of files until it accepts them, or nothing more can be left out.

use crate::error::Error;
use crate::host::kubelet::Kubelet;
use crate::host::system::System;
use crate::host::verdict::Verdict;
use crate::model::spec::Files;
use crate::remedy::objection;
use crate::remedy::{self, Leniency, Refusal};

/// A kubelet names one fault a run, so this bounds the time. It is enough for a list of every gate
/// that a kubelet has.
const MAX_REMEDIES: usize = 500;

#[derive(Clone, Debug)]
pub struct Vetted {
    pub files: Files,
    /// What was left out or mended.
    pub remedies: Vec<String>,
    /// Fields that the kubelet does not know, and passes over.
    pub ignored: Vec<String>,
    pub refusal: Option<Refusal>,
}

pub async fn vet(
    system: &impl System,
    kubelet: &Kubelet,
    files: Files,
    leniency: Leniency<'_>,
) -> Vetted {
    let mut vetted = Vetted {
        files,
        remedies: Vec::new(),
        ignored: Vec::new(),
        refusal: None,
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
        let Some(objection) = objection.or_else(|| objection::late(&effective)) else {
            break;
        };
        match remedy::apply(&vetted.files, &objection, kubelet, leniency) {
            Ok((files, remedy)) if vetted.remedies.len() < MAX_REMEDIES => {
                vetted.files = files;
                vetted.remedies.push(remedy);
            }
            remedied => {
                vetted.refusal = Some(remedied.err().unwrap_or_else(too_many));
                break;
            }
        }
    }
    // The kubelet finds its faults in no fixed order, and a report must not change by itself.
    vetted.remedies.sort();
    vetted
}

fn too_many() -> Refusal {
    let problem = format!("the kubelet would exit on more than {MAX_REMEDIES} settings");
    Refusal {
        error: Error::config(problem)
            .fix("remove the feature gates and flags that `kubelet --help` does not list"),
        check: None,
    }
}
