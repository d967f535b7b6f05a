//! What must hold of each parser for any text. `make fuzz` searches for a text that breaks it, and
//! `cargo test` replays those in `tests/cases/fuzz`. No release holds this module.
#![expect(clippy::expect_used, reason = "a panic is how a target reports")]

use std::fmt::{Debug, Display};
use std::str::FromStr;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::api::grant::Grant;
use crate::api::member::{Offer, TURN, Turn};
use crate::api::report::Report;
use crate::cluster::kubeconfig::Access;
use crate::cluster::pki::{CaBundle, Certificate};
use crate::cluster::proxy::ProxySettings;
use crate::cluster::settings::ClusterSettings;
use crate::cluster::signing_request::SigningRequest;
use crate::config::Config;
use crate::error::{Warnings, redact};
use crate::explain::placement::{self, Rules};
use crate::host::systemd::Unit;
use crate::host::{Host, kubelet_log};
use crate::model::endpoint::{CriSocket, Endpoint};
use crate::model::gates::Gates;
use crate::model::name::NodeName;
use crate::model::secret::{CaPin, Token};
use crate::model::spec::{Files, Patch, PatchKind};
use crate::model::taint::Taint;
use crate::model::version::{Version, VersionPattern};
use crate::model::{envfile, label};
use crate::remedy::objection;
use crate::remedy::{self, Leniency};
use crate::render::compare::Comparer;
use crate::render::{self, Unresolved};
use crate::state::State;
use crate::yaml;

/// Checks one text, and panics if that shows a fault.
pub type Target = fn(&str);

/// Each has its seeds in the directory of its name.
pub const TARGETS: [(&str, Target); 10] = [
    ("certificates", certificates),
    ("configuration", configuration),
    ("env-file", env_file),
    ("kubeconfig", kubeconfig),
    ("manifests", manifests),
    ("patches", patches),
    ("pools", pools),
    ("state", state),
    ("values", values),
    ("yaml", any_yaml),
];

/// A join saves what it was given, and the daemon must make the same node of that.
fn configuration(text: &str) {
    let Some(config) = Config::from_saved_text(text) else {
        return;
    };
    let saved = config.to_saved_text();
    let again = Config::from_saved_text(&saved).expect("the saved text is readable");
    assert_eq!(again.to_saved_text(), saved);
    let discovery = &again.join.discovery;
    assert!(discovery.token.is_none() && discovery.tls_bootstrap_token.is_none());
    assert_eq!(rendered(&again, Vec::new()), rendered(&config, Vec::new()));
}

/// Also checks that the files read back, and mean the same when written another way.
fn rendered(config: &Config, patches: Vec<Patch>) -> Option<Files> {
    let host = Host::sample("1.34.3");
    let warnings = &mut Warnings::default();
    let mut spec = render::node_spec(config, &host, None, Unresolved::Warn, warnings).ok()?;
    spec.patches = patches;
    let comparer = Comparer::new(&host, &spec.name).ok()?;
    let base = render::base(&ClusterSettings::default(), &comparer.kubelet);
    let files = render::render(&spec, &base, &host, warnings).ok()?.files;
    let env = files.env.as_deref().expect("an env file");
    assert!(env.lines().count() == 1 && files.flags().ends_with(&spec.args));
    let config = files.config.as_deref().expect("a configuration");
    yaml::to_json(config).expect("config.yaml is readable");
    let commented = Files {
        config: Some(format!("# A comment.\n{config}")),
        ..files.clone()
    };
    assert!(!comparer.needs_restart(&files, &commented));
    Some(files)
}

fn patches(text: &str) {
    let Ok(documents) = yaml::documents(text, &mut Warnings::default()) else {
        return;
    };
    for kind in [PatchKind::Strategic, PatchKind::Merge, PatchKind::Json] {
        let patch = |node: &yaml::Node| Patch {
            file: String::new(),
            kind,
            body: node.to_json(),
        };
        rendered(&Config::default(), documents.iter().map(patch).collect());
    }
}

/// The guard mends a file until the kubelet accepts it, so each remedy must remove its cause.
fn env_file(text: &str) {
    let flags = envfile::parse(text);
    assert_eq!(envfile::parse(&envfile::format(&flags)), flags);
    let kubelet = Host::sample("1.36.0").kubelet;
    let objection_to =
        |files: &Files| objection::by_tables(&kubelet.effective(files), kubelet.version().ok()?);
    let files = Files {
        env: Some(text.into()),
        ..Files::default()
    };
    let Some(objection) = objection_to(&files) else {
        return;
    };
    let leniency = Leniency::Rescue { proved: &files };
    if let Ok((remedied, _)) = remedy::apply(&files, &objection, &kubelet, leniency) {
        assert_ne!(objection_to(&remedied), Some(objection));
    }
}

fn any_yaml(text: &str) {
    let Ok(value) = yaml::to_json(text) else {
        return;
    };
    assert_eq!(yaml::to_json(&yaml::to_string(&value)), Ok(value));
}

fn kubeconfig(text: &str) {
    let Ok(access) = Access::parse_published(text) else {
        return;
    };
    let Some(ca) = access.ca() else { return };
    let again = Access::parse_published(&access.to_kubelet_conf(ca, "/none".as_ref()))
        .expect("kubelet.conf is readable");
    assert_eq!(again.server_url(), access.server_url());
    assert_eq!(again.ca(), Some(ca));
}

fn manifests(text: &str) {
    let Ok(mut objects) = crate::explain::files::parse(text) else {
        return;
    };
    objects.drop_repeats();
    let Some(node) = objects.nodes.pop() else {
        return;
    };
    let rules = Rules::new(&Version::newest(), &Gates::default());
    let fits = |node: &placement::Node, others: &[placement::Node]| {
        let verdicts =
            placement::judge(objects.unbound.clone(), node, others, &objects.bound, rules);
        Vec::from_iter(verdicts.iter().map(|verdict| verdict.fits))
    };
    // The order of a dump decides nothing, and a cordon never lets in a pod that did not fit.
    let open = fits(&node, &objects.nodes);
    let reversed = Vec::from_iter(objects.nodes.iter().rev().cloned());
    assert_eq!(open, fits(&node, &reversed));
    // Among all nodes, one gets the verdict that it gets alone, and no text of the input starts a line.
    let all = [std::slice::from_ref(&node), &objects.nodes].concat();
    let verdicts =
        placement::judge_on_each(objects.unbound.clone(), &all, &[], &objects.bound, rules);
    assert_eq!(verdicts.len(), open.len());
    for (verdict, fits) in verdicts.iter().zip(&open) {
        let mut groups = verdict.groups.iter();
        let own = groups.find(|group| group.nodes.contains(&node.name));
        assert_eq!(own.map(|group| group.fits), Some(*fits));
        for cause in &verdict.causes {
            let is_spread = cause.reason == placement::Reason::Spread;
            let lines = if is_spread { 4 } else { 2 };
            assert_eq!(cause.text().lines().count(), lines);
        }
    }
    let cordoned = placement::Node {
        cordoned: true,
        ..node
    };
    for (cordoned, open) in fits(&cordoned, &objects.nodes).into_iter().zip(open) {
        assert!(open || !cordoned);
    }
}

fn state(text: &str) {
    let Ok(state) = State::parse(text) else {
        return;
    };
    let saved = serde_json::to_string(&state).expect("the state can be saved");
    let again = State::parse(&saved).expect("the saved state is readable");
    assert_eq!(again, state);
}

/// Single values, and what other programs print. The state holds values as text, and checks them when it is read.
fn values(text: &str) {
    fn reads_back<T: FromStr<Err: Debug> + Display + PartialEq + Debug>(text: &str) {
        let Ok(value) = text.parse::<T>() else { return };
        let again: Result<T, _> = value.to_string().parse();
        assert_eq!(again.expect("its own text is readable"), value);
    }
    reads_back::<CaPin>(text);
    reads_back::<CriSocket>(text);
    reads_back::<Endpoint>(text);
    reads_back::<NodeName>(text);
    reads_back::<Taint>(text);
    reads_back::<Version>(text);
    reads_back::<VersionPattern>(text);
    if let Ok(gates) = Gates::parse(text) {
        assert_eq!(Gates::parse(&gates.to_string()), Ok(gates));
    }
    if let Ok(labels) = label::parse_list(text) {
        assert_eq!(label::parse_list(&label::format_list(&labels)), Ok(labels));
    }
    if let Ok(token) = text.parse::<Token>() {
        assert!(!redact(&format!("bad value '{text}'")).contains(token.secret()));
    }
    let target = Endpoint {
        host: "cp.example.com".into(),
        port: 6443,
    };
    drop(ProxySettings::of(|_| Some(text.into())).proxy_for(&target));
    drop((
        redact(text),
        kubelet_log::announced_exit(text),
        Unit::parse(text, SystemTime::UNIX_EPOCH, std::time::Duration::ZERO),
    ));
}

#[test]
fn every_seed_and_finding_passes() {
    for (name, target) in TARGETS {
        let all = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/fuzz");
        let cases = crate::disk::files_under(&all.join(name)).unwrap();
        assert!(!cases.is_empty(), "{name} has no seed");
        for case in cases {
            let text = crate::disk::read(&case).unwrap().unwrap();
            let outcome = std::panic::catch_unwind(|| target(&text));
            assert!(outcome.is_ok(), "{}", case.display());
        }
    }
}

/// Any token's holder can file any request.
fn certificates(text: &str) {
    let request = json!({"spec": {"request": STANDARD.encode(text)}});
    drop(
        serde_json::from_value::<SigningRequest>(request)
            .expect("a request is readable")
            .claims(),
    );
    if let Ok(certificate) = Certificate::parse(text) {
        let is_in_order = certificate.due_from() <= certificate.overdue_from();
        assert!(is_in_order || certificate.not_after < certificate.not_before);
        assert!(
            CaBundle::parse(text)
                .ok()
                .is_none_or(|bundle| bundle.in_use(Some(&certificate)).is_some())
        );
    }
}

/// What a node, its pool and its token tell each other.
fn pools(text: &str) {
    if let Ok(offer) = serde_json::from_str::<Offer>(text) {
        let again: Offer = serde_json::from_value(json!(offer)).expect("an offer is readable");
        assert_eq!(again.revision(), offer.revision());
    }
    if let Ok(report) = serde_json::from_str::<Report>(text) {
        assert_eq!(serde_json::from_value(json!(report)).ok(), Some(report));
    }
    let turn_in = |text: String| Turn::in_labels(&[(TURN.to_owned(), text)].into());
    if let Some(turn) = turn_in(text.to_owned()) {
        assert_eq!(turn_in(turn.to_string()), Some(turn));
    }
    if let Ok(name) = text.parse::<NodeName>() {
        assert_eq!(
            Grant::of(&Grant::groups_for(None, Some(&name))).node,
            Some(name.to_string())
        );
    }
}
