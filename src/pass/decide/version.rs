//! A change that starts another kubelet than the one that runs.

use crate::api::{Finding, Level};
use crate::model::paths;
use crate::pass::Observed;

/// What must hold before the installed kubelet replaces the running one.
pub(super) fn findings(observed: &Observed) -> Vec<Finding> {
    if !observed.changes_version() {
        return Vec::new();
    }
    let mut findings = Vec::new();
    let installed = &observed.facts.comparer.kubelet;
    let newest = observed
        .facts
        .cluster
        .given()
        .map(|snapshot| &snapshot.server.version);
    let mut servers = observed.oldest_api_server.iter().chain(newest);
    let skew_to = |server| Some((server, installed.check_skew(server).err()?));
    if let Some((server, skew)) = servers.find_map(skew_to) {
        let mut fix = skew.fix.unwrap_or_default();
        if installed.minor() > server.minor() {
            fix = format!("upgrade every control plane with kubeadm first, or {fix}");
        }
        findings.push(Finding::new(
            Level::Error,
            "KubeletVersion",
            skew.message,
            fix,
        ));
    }
    if !observed.starts_another_kubelet() {
        let problem = format!("no kubelet runs, so none can be kept in case {installed} fails");
        findings.push(Finding::new(
            Level::Warning,
            "KeptKubelet",
            problem,
            "leave the kubelet running as you install the next",
        ));
    } else if way_back(observed).is_none() {
        let problem = format!(
            "if kubelet {installed} fails, the running one cannot be brought back: a script chooses the binary"
        );
        findings.push(Finding::new(
            Level::Error,
            "KeptKubelet",
            problem,
            "name the binary in the unit's ExecStart=",
        ));
    }
    findings
}

/// The drop-in that makes the last proved kubelet run again.
pub(super) fn way_back(observed: &Observed) -> Option<String> {
    let present = observed
        .draft
        .disk
        .other(paths::KEPT_DROP_IN)
        .map(str::to_owned);
    let drop_in = present.or_else(|| observed.kubelet().drop_in_for_the_kept_one());
    drop_in.filter(|_| observed.starts_another_kubelet())
}
