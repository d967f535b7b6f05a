//! What is wrong with a joined node, each with its fix. A finding's name is also the reason of its Event,
//! and its message holds nothing that changes by itself, so that it is reported once.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;

use super::review::Review;
use super::view::View;
use crate::bootstrap::credential::Credential;
use crate::cluster::nodes;
use crate::error::Result;
use crate::model::profile::Prohibited;
use crate::node::marks::{Claim, Marks};
use crate::preflight::Finding;
use crate::preflight::Level::{Error, Warning};

pub fn diagnose(
    review: &Review,
    credential: &Result<Credential>,
    view: Option<&View>,
) -> Vec<Finding> {
    let mut findings = [of_files(review), of_certificate(credential)].concat();
    if let Some(view) = view {
        let skew = review.fit.kubelet.check_skew(&view.server.version).err();
        findings.extend(skew.map(|error| Finding::of(Error, "VersionSkew", &error)));
        findings.extend(for_admins(review, view.node.as_ref()));
    }
    findings
}

fn of_files(review: &Review) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Err(error) = review.admissible() {
        let name = if review.refusal.is_some() {
            "ChangeRefused"
        } else {
            "InvalidConfiguration"
        };
        findings.push(Finding::of(Error, name, &error));
    }
    findings.extend(
        review
            .prohibited
            .iter()
            .map(|jump| Finding::of(Warning, Prohibited::REASON, &jump.to_error())),
    );
    for file in review.missing() {
        findings.push(Finding::new(
            Error,
            "FileMissing",
            format!("{} is missing", file.path()),
            "run `nodereg apply`",
        ));
    }
    for file in review.drifted() {
        let fix = "move the edit into /etc/nodereg to keep it; `nodereg apply` undoes it";
        findings.push(Finding::new(
            Warning,
            "Drift",
            format!("{} was edited by someone else", file.path()),
            fix,
        ));
    }
    findings
}

fn of_certificate(credential: &Result<Credential>) -> Vec<Finding> {
    match credential.clone().and_then(Credential::unexpired) {
        Err(error) => vec![Finding::of(Error, "CertificateUnusable", &error)],
        Ok(Credential { certificate, .. }) => {
            Vec::from_iter((Timestamp::now() >= certificate.overdue_from()).then(|| {
                let problem = format!(
                    "the client certificate expires at {}, and the kubelet has not renewed it",
                    certificate.not_after
                );
                Finding::new(
                    Warning,
                    "CertificateExpiring",
                    problem,
                    "check that the kubelet runs, and look for pending requests: kubectl get csr",
                )
            }))
        }
    }
}

/// What the node's own credential cannot put right.
pub fn for_admins(review: &Review, node: Option<&Node>) -> Vec<Finding> {
    let (state, spec) = (&review.state, review.spec());
    let name = &spec.name;
    let Some(node) = node else {
        let fix = "run `nodereg join` to register it again, or `nodereg reset` to leave";
        return vec![Finding::new(
            Error,
            "NodeDeleted",
            format!("Node {name} has been deleted"),
            fix,
        )];
    };
    if nodes::shows_another_machine(node, &state.machine) {
        let fix = "run `nodereg reset` on the machine that is not meant to have it";
        return vec![Finding::new(
            Error,
            "NodeTaken",
            format!("Node {name} shows another machine's IDs"),
            fix,
        )];
    }
    let refused = Marks::plan(node, spec, &state.base, Claim::Nothing).refused;
    let mut findings: Vec<Finding> = refused
        .iter()
        .map(|refusal| Finding::new(Warning, "MarkRefused", refusal, ""))
        .collect();

    if spec.control_plane
        && node.metadata.uid != state.node_uid
        && !nodes::has_control_plane_role(node)
    {
        let problem = format!(
            "the kubelet has registered Node {name} again, without the labels and taints of a control plane"
        );
        findings.push(Finding::new(
            Error,
            "MarksMissing",
            problem,
            "run `nodereg join` on it",
        ));
    }

    // A taint that was registered and is now gone was removed on purpose.
    let live = nodes::taints(node);
    let wanted = review
        .wanted
        .as_ref()
        .map_or(&state.registered_taints, |wanted| &wanted.rendered.taints);
    for taint in wanted
        .iter()
        .filter(|taint| !live.contains(taint) && !state.registered_taints.contains(taint))
    {
        let problem = format!("a node may not add the taint {taint} to itself");
        findings.push(Finding::new(
            Warning,
            "TaintRefused",
            problem,
            taint.add_command(name),
        ));
    }
    let unwanted = state
        .registered_taints
        .iter()
        .filter(|taint| live.contains(taint) && !wanted.iter().any(|other| other.same_slot(taint)));
    for taint in unwanted {
        let problem = format!("a node may not remove the taint {taint} from itself");
        findings.push(Finding::new(
            Warning,
            "TaintRefused",
            problem,
            format!("kubectl taint node {name} {taint}-"),
        ));
    }
    findings
}
