//! Pure: what was observed and what is allowed in; a plan out.

mod change;
pub mod harm;
pub mod marks;
mod pending;
pub mod restart;
pub mod survival;
mod version;
mod writes;

pub use change::Change;
pub use pending::Pending;
pub use writes::Writes;

use super::probe::Wanted;
use super::{Intent, Observed, Repair};
use crate::api::Finding;
use crate::error::{Error, Result, Warnings};
use crate::preflight;

/// Every plan has writes, because an interrupted change is finished or undone whatever else happens.
#[derive(Clone, Debug, PartialEq)]
pub enum Plan {
    /// The configuration is invalid, or a check has failed.
    Refuse(Writes, Error),
    Write(Writes),
    /// Nothing is wrong with the change, but the kubelet may not be restarted now.
    Hold(Writes, Change, Error),
    Restart(Writes, Change),
}

impl Plan {
    pub fn writes(&self) -> &Writes {
        let (Self::Refuse(writes, _)
        | Self::Write(writes)
        | Self::Hold(writes, ..)
        | Self::Restart(writes, _)) = self;
        writes
    }
}

pub fn decide(observed: &Observed, intent: &Intent, warnings: &mut Warnings) -> Plan {
    let recovered = Writes::of(observed);
    let mut writes = match intent.repair {
        Repair::Nothing => recovered,
        Repair::MissingFiles => recovered.with_missing_files(observed),
        Repair::ByPolicy => {
            let acceptable = restart::acceptable(observed).ok();
            recovered.with_live_settings(observed, intent, acceptable)
        }
        Repair::Everything => match checked(observed, intent, warnings) {
            Err(error) => return Plan::Refuse(recovered, error),
            Ok(wanted) if restart::is_needed(observed, intent, wanted) => {
                recovered.with_missing_files(observed)
            }
            Ok(wanted) => recovered
                .with_missing_files(observed)
                .with_all_of(observed, wanted),
        },
    };
    if let Some(loaded) = intent.loaded() {
        writes.state.config_folders = loaded.folders();
    }
    if intent.start_is_underway() {
        return Plan::Write(writes.before_a_start(observed, warnings));
    }
    let Some(wanted) = restart::is_asked_for(observed, intent, &writes) else {
        return Plan::Write(writes);
    };
    let change = Change::to(observed, intent, wanted, &writes.disk, warnings);
    match restart::allow(observed, intent, wanted, &writes, &change) {
        Ok(()) => Plan::Restart(writes, change),
        Err(reason) => Plan::Hold(writes, change, reason),
    }
}

/// The wanted settings, if all of them can be applied.
fn checked<'a>(
    observed: &'a Observed,
    intent: &Intent,
    warnings: &mut Warnings,
) -> Result<&'a Wanted> {
    let wanted = restart::acceptable(observed)?;
    let mut findings =
        Vec::from_iter(marks::label_loss(observed).map(|(_, loss)| Finding::from(loss)));
    if restart::is_needed(observed, intent, wanted) {
        findings.extend(restart::checks(observed, intent, wanted));
    }
    preflight::ignore(&mut findings, intent.waived());
    for finding in findings.iter().filter(|finding| !finding.blocks()) {
        warnings.add(finding);
    }
    preflight::require_passed(&findings).map(|()| wanted)
}
