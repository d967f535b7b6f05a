//! Pure: what is wrong with a joined node, each with its fix.

use std::path::Path;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::SignedDuration;

use super::decide::{Writes, harm, marks, restart};
use super::probe::{APPROVE_THE_REQUEST, Vitals};
use super::{Answer, Intent, Observed, Pending, member};
use crate::api::Level::{Error, Warning};
use crate::api::report::PoolReport;
use crate::api::{Problem, Reason};
use crate::cluster::nodes;
use crate::host::network;
use crate::model::spec::{KubeletFile, NodeSpec};
use crate::model::{paths, some_of};
use crate::preflight::{self, settings};
use crate::render::sources::Claims;
use crate::state::State;

/// A new Node is not Ready for a moment, and that is no problem.
const SETTLING: SignedDuration = SignedDuration::from_secs(10);

/// The node as it stands after a plan's writes, and before its restart.
#[derive(Default)]
pub struct Diagnosis {
    pub pending: Option<Pending>,
    /// The kubelet's files that stay edited or missing.
    pub drift: Vec<KubeletFile>,
    pub problems: Vec<Problem>,
    /// Only for a member of a pool.
    pub pool: Option<PoolReport>,
}

pub fn diagnose(observed: &Observed, intent: &Intent, writes: &Writes) -> Diagnosis {
    let (Some(spec), Some(vitals)) = (writes.state.spec(), &observed.vitals) else {
        return Diagnosis::default();
    };
    let acceptable = restart::acceptable(observed).ok();
    let pending = Pending::of(observed, intent, &writes.state, acceptable);
    let drift = writes.drift(observed);
    let mut problems = of_settings(observed, intent, pending.is_some());
    problems.extend(marks::label_loss(observed).map(|(_, loss)| loss));
    problems.extend(of_files(observed, writes, &drift));
    let unusable = observed
        .facts
        .credential
        .clone()
        .and_then(|own| own.unexpired())
        .err();
    problems.extend(unusable.map(|error| Problem::of(Error, Reason::CertificateUnusable, &error)));
    problems.extend(vitals.certificates.problems(observed.facts.now));
    problems.extend(of_an_earlier_change(observed, writes));
    problems.extend(of_host(observed, spec, vitals));
    problems.extend(of_cluster(observed, &writes.state, spec));
    problems.extend(member::late_harm(observed, &writes.state, &problems));
    Problem::put_worst_first(&mut problems);
    Diagnosis {
        pool: member::report(observed, &writes.state, &problems),
        pending,
        drift,
        problems,
    }
}

fn of_settings(observed: &Observed, intent: &Intent, is_pending: bool) -> Vec<Problem> {
    let draft = &observed.draft;
    let mut problems = Vec::new();
    let mut remedies = draft.remedies.clone();
    match &observed.wanted {
        Err(error) => problems.push(Problem::of(Error, Reason::InvalidConfiguration, error)),
        Ok(wanted) => {
            match restart::acceptable(observed)
                .err()
                .or(wanted.refusal.as_ref().map(|refusal| refusal.to_error()))
            {
                Some(error) => problems.push(Problem::of(Error, Reason::ChangeRefused, &error)),
                None if is_pending => {
                    let losses = harm::losses_after_any_drain(observed, intent, wanted).into_iter();
                    problems.extend(losses.map(|loss| loss.problem));
                    let cut_off = harm::cut_off(observed, wanted).map(|it| it.to_error());
                    problems
                        .extend(cut_off.map(|it| Problem::of(Error, Reason::ChangeRefused, &it)));
                }
                None => {}
            }
            remedies.retain(|remedy| !wanted.remedies.contains(remedy));
            remedies.extend(wanted.remedies.iter().cloned());
            problems.extend(settings::surprises(
                &wanted.spec,
                &wanted.base,
                &wanted.files,
                observed.kubelet(),
            ));
            if let Some(loaded) = intent.loaded() {
                let own = &loaded.layers;
                let kubelet = observed.kubelet();
                problems.extend(
                    Claims::on_the_kubelet(&wanted.spec, &wanted.base, own, &wanted.files, kubelet)
                        .overridden(),
                );
                problems.extend(Claims::on_the_node(own).overridden());
            }
            if !wanted.newer_in_cluster.is_empty() {
                let problem = format!(
                    "the cluster's kubelet-config differs in {}",
                    some_of(&wanted.newer_in_cluster)
                );
                let fix =
                    "`nodereg apply --from-cluster --dry-run` shows what it would change here";
                problems.push(Problem::new(
                    Warning,
                    Reason::ClusterConfigDiffers,
                    problem,
                    fix,
                ));
            }
        }
    }
    problems.extend(remedies.iter().map(|remedy| settings::left_out(remedy)));
    problems.extend(draft.pool.obstacle.clone());
    if let Some(jump) = &draft.prohibited {
        problems.push(Problem::of(
            Warning,
            Reason::ActionProhibited,
            &jump.to_error(),
        ));
    }
    problems
}

fn of_files(observed: &Observed, writes: &Writes, drift: &[KubeletFile]) -> Vec<Problem> {
    let missing = |path: &Path, fix: &str| {
        Problem::new(
            Error,
            Reason::FileMissing,
            format!("{} is missing", path.display()),
            fix,
        )
    };
    let mut problems = Vec::new();
    for file in drift {
        problems.push(match writes.disk.files.get(*file) {
            None => missing(Path::new(file.path()), "run `nodereg apply`"),
            Some(_) => Problem::new(
                Warning,
                Reason::Drift,
                format!("{} was edited by someone else", file.path()),
                "move the edit into /etc/nodereg to keep it; `nodereg apply` undoes it",
            ),
        });
    }
    let copies = writes.state.cluster_files.clone().unwrap_or_default();
    for (path, copy) in [
        (Path::new(paths::KUBECONFIG), copies.kubeconfig),
        (&writes.state.cluster.ca_cert_path, copies.ca),
    ] {
        if writes.disk.other(path).is_none() {
            let can_restore = copy.is_some() && observed.facts.credential.is_ok();
            problems.push(missing(
                path,
                if can_restore {
                    "run `nodereg apply`"
                } else {
                    "run `nodereg join` with a fresh token"
                },
            ));
        }
    }
    problems
}

fn of_an_earlier_change(observed: &Observed, writes: &Writes) -> Vec<Problem> {
    let mut problems = Vec::new();
    if writes.disk.keeps_a_kubelet() {
        let installed = &observed.facts.installed;
        let problem = format!(
            "the unit starts the kept kubelet {} in place of the installed {installed}, whose upgrade failed or did not finish",
            paths::KEPT_KUBELET
        );
        problems.push(Problem::new(
            Error,
            Reason::KeptKubelet,
            problem,
            "remove the cause or install another version, then run `nodereg apply --drain`",
        ));
    }
    problems.extend(writes.state.cordoned.then(cordoned));
    problems
}

pub fn cordoned() -> Problem {
    let problem = "nodereg has cordoned the Node for a change, and has not seen it healthy since";
    Problem::new(
        Warning,
        Reason::Cordoned,
        problem,
        "once it is healthy, the daemon or `nodereg apply` lifts the cordon",
    )
}

fn of_host(observed: &Observed, spec: &NodeSpec, vitals: &Vitals) -> Vec<Problem> {
    let mut problems = Vec::new();
    if let Some(downtime) = &vitals.downtime {
        problems.push(Problem::new(
            Error,
            Reason::KubeletDown,
            downtime,
            "see `systemctl status kubelet` and `journalctl -u kubelet`",
        ));
    }
    if let Some(finding) = preflight::unusable_runtime(&spec.cri_socket, &vitals.runtime) {
        problems.push(Problem::new(
            Error,
            Reason::RuntimeDown,
            finding.message,
            finding.fix,
        ));
    }
    for ip in network::lacking(
        &vitals.effective.local_node_ips(),
        &observed.facts.host.addresses,
    ) {
        problems.push(Problem::new(
            Error,
            Reason::AddressGone,
            format!("the node's address {ip} is no longer on this host"),
            "bring it back; or, to move the node, check nodeIP or node-ip and run `nodereg apply`",
        ));
    }
    let state = match &vitals.serving_certificate {
        None if vitals.requests_serving_certificate => Some("is still pending".to_owned()),
        Some(certificate) if certificate.has_expired(observed.facts.now) => {
            Some(format!("expired at {}", certificate.not_after))
        }
        _ => None,
    };
    if let Some(state) = state {
        let fix = if vitals.requests_serving_certificate {
            APPROVE_THE_REQUEST
        } else {
            "replace the kubelet's tlsCertFile"
        };
        problems.push(Problem::new(
            Error,
            Reason::ServingCertificate,
            format!("the kubelet's serving certificate {state}, so logs and exec fail"),
            fix,
        ));
    }
    problems
}

fn of_cluster(observed: &Observed, state: &State, spec: &NodeSpec) -> Vec<Problem> {
    let has_credential = observed
        .facts
        .credential
        .clone()
        .and_then(|own| own.unexpired())
        .is_ok();
    let snapshot = match &observed.facts.cluster {
        Answer::Given(snapshot) => snapshot,
        Answer::Failed(error) if has_credential => {
            return vec![Problem::of(Error, Reason::Unreachable, error)];
        }
        _ => return Vec::new(),
    };
    let name = &spec.name;
    let mut problems = Vec::new();
    if let Err(error) = observed
        .facts
        .comparer
        .kubelet
        .check_skew(&snapshot.server.version)
    {
        problems.push(Problem::of(Error, Reason::VersionSkew, &error));
    }
    if let Err(error) = &snapshot.node_config {
        problems.push(Problem::of(
            Warning,
            Reason::NodeConfigUnreadable,
            &error.clone().at("cannot read the NodeConfig"),
        ));
    }
    match &snapshot.node {
        None => problems.push(Problem::new(
            Error,
            Reason::NodeDeleted,
            format!("Node {name} has been deleted"),
            "run `nodereg join` to register it again, or `nodereg reset` to leave",
        )),
        Some(_) if observed.facts.node_is_taken() => problems.push(Problem::new(
            Error,
            Reason::NodeTaken,
            format!("Node {name} shows another machine's IDs"),
            "run `nodereg reset` on the machine that is not meant to have it",
        )),
        Some(node) => {
            problems.extend(of_node_status(observed, node));
            problems.extend(for_admins(observed, state, spec, node));
        }
    }
    problems
}

fn of_node_status(observed: &Observed, node: &Node) -> Vec<Problem> {
    let mut problems = Vec::new();
    let Some(ready) = nodes::readiness(node) else {
        return problems;
    };
    let is_recent = ready
        .last_transition_time
        .as_ref()
        .is_some_and(|since| observed.facts.now.duration_since(since.0).abs() < SETTLING);
    if ready.status != "True" && !is_recent {
        let reason = ready
            .message
            .as_deref()
            .unwrap_or("the kubelet gives no reason");
        let fix = if reason.contains("NetworkReady=false") {
            "install the network plugin, or check its pod on this node and /etc/cni/net.d"
        } else {
            "read the kubelet's log: journalctl -u kubelet"
        };
        problems.push(Problem::new(
            Error,
            Reason::NodeNotReady,
            format!("the Node is not Ready: {reason}"),
            fix,
        ));
    }
    if nodes::internal_ips(node).is_empty() {
        let is_external = observed
            .vitals
            .as_ref()
            .is_some_and(|vitals| vitals.effective.uses_external_cloud());
        let fix = if is_external {
            "check that the cloud controller runs, or set nodeIP"
        } else {
            "set nodeIP, or node-ip, to an address of this host"
        };
        problems.push(Problem::new(
            Error,
            Reason::NoInternalIP,
            "the Node has no InternalIP",
            fix,
        ));
    }
    problems
}

/// What the node's own credential cannot put right.
fn for_admins(observed: &Observed, state: &State, spec: &NodeSpec, node: &Node) -> Vec<Problem> {
    let name = &spec.name;
    let marked = observed.wanted.as_ref().map_or(spec, |wanted| &wanted.spec);
    let refused = observed.wanted_marks().refused;
    let mut problems: Vec<Problem> = refused
        .iter()
        .map(|refusal| Problem::new(Warning, Reason::MarkRefused, refusal, ""))
        .collect();
    if spec.control_plane
        && node.metadata.uid != state.node_uid
        && !nodes::has_control_plane_role(node)
    {
        let problem = format!(
            "the kubelet has registered Node {name} again, without the labels and taints of a control plane"
        );
        problems.push(Problem::new(
            Error,
            Reason::MarksMissing,
            problem,
            "run `nodereg join` on it",
        ));
    }
    // A taint that was registered and is now gone was removed on purpose.
    let live = nodes::taints(node);
    let registered = &state.registered_taints;
    let wanted = observed
        .wanted
        .as_ref()
        .map_or(registered, |wanted| &wanted.taints);
    for taint in wanted.iter().filter(|taint| {
        !live.contains(taint) && !registered.contains(taint) && !marked.pool.taints.contains(taint)
    }) {
        problems.push(Problem::new(
            Warning,
            Reason::TaintRefused,
            format!("a node may not add the taint {taint} to itself"),
            taint.add_command(name),
        ));
    }
    for taint in registered
        .iter()
        .filter(|taint| live.contains(taint) && !wanted.iter().any(|other| other.same_slot(taint)))
    {
        problems.push(Problem::new(
            Warning,
            Reason::TaintRefused,
            format!("a node may not remove the taint {taint} from itself"),
            format!("kubectl taint node {name} {taint}-"),
        ));
    }
    problems
}
