//! What must hold of each parser for any text. `make fuzz` searches for a text that breaks it, and
//! `cargo test` replays those in `tests/cases/fuzz`. No release holds this module.
#![expect(clippy::expect_used, reason = "a panic is how a target reports")]

use std::fmt::{Debug, Display};
use std::str::FromStr;
use std::time::SystemTime;

use crate::cluster::kubeconfig::Access;
use crate::cluster::proxy::ProxySettings;
use crate::cluster::settings::Settings;
use crate::config::Config;
use crate::error::Warnings;
use crate::host::state::State;
use crate::host::systemd::Unit;
use crate::host::{Host, kubelet};
use crate::model::endpoint::{CriSocket, Endpoint};
use crate::model::gates::Gates;
use crate::model::name::NodeName;
use crate::model::secret::{CaPin, Token, redact};
use crate::model::spec::{Files, Patch, PatchKind};
use crate::model::taint::Taint;
use crate::model::version::Version;
use crate::model::{envfile, label};
use crate::placement::{self, Rules};
use crate::render::{self, Fit, Unresolved};
use crate::{plan, yaml};

/// Checks one text, and panics if that shows a fault.
pub type Target = fn(&str);

/// Each has its seeds in the directory of its name.
pub const TARGETS: [(&str, Target); 8] = [
    ("configuration", configuration),
    ("env-file", env_file),
    ("kubeconfig", kubeconfig),
    ("manifests", manifests),
    ("patches", patches),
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
    assert!(
        again.join.discovery.token.is_none() && again.join.discovery.tls_bootstrap_token.is_none()
    );
    assert_eq!(rendered(&again, Vec::new()), rendered(&config, Vec::new()));
}

/// Also checks that the files read back, and that a node which has them needs no change.
fn rendered(config: &Config, patches: Vec<Patch>) -> Option<Files> {
    let (host, warnings) = (Host::sample("1.34.3"), &mut Warnings::default());
    let spec = render::node_spec(config, patches, &host, None, Unresolved::Warn, warnings).ok()?;
    let fit = Fit::new(&host, &spec.name).ok()?;
    let base = render::base(&Settings::default(), &fit.kubelet);
    let render::Rendered { files, flags, .. } =
        render::render(&spec, &base, &fit, warnings).ok()?;
    let env = files.env.as_deref().expect("an env file");
    assert_eq!((env.lines().count(), envfile::parse(env)), (1, flags));
    yaml::to_json(files.config.as_deref().expect("a configuration"))
        .expect("config.yaml is readable");
    assert!(plan::Plan::new(&fit, Some(&files), &files, &files).is_empty());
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

/// The guard fits a file before each start of the kubelet, so a second fitting must change nothing.
fn env_file(text: &str) {
    let flags = envfile::parse(text);
    assert_eq!(envfile::parse(&envfile::format(&flags)), flags);
    let fit =
        Fit::new(&Host::sample("1.36.0"), &"other".parse().expect("a name")).expect("a kubelet");
    let fitted = fit.files(
        &Files {
            env: Some(text.into()),
            ..Files::default()
        },
        &mut Warnings::default(),
    );
    assert_eq!(fit.files(&fitted, &mut Warnings::default()), fitted);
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
    assert_eq!(
        (again.server_url(), again.ca()),
        (access.server_url(), Some(ca))
    );
}

fn manifests(text: &str) {
    let Ok(mut objects) = crate::reconcile::explain::files::parse(text) else {
        return;
    };
    objects.drop_repeats();
    let Some(node) = objects.nodes.pop() else {
        return;
    };
    let (pods, rules) = (
        objects.unbound.len(),
        Rules::new(&Version::newest(), &Gates::default()),
    );
    let verdicts = placement::judge(
        objects.unbound,
        &node,
        &objects.nodes,
        &objects.bound,
        rules,
    );
    assert_eq!(
        verdicts
            .iter()
            .filter(|verdict| verdict.fits == verdict.reason.is_none())
            .count(),
        pods
    );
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
        assert_eq!(
            value
                .to_string()
                .parse::<T>()
                .expect("its own text is readable"),
            value
        );
    }
    reads_back::<CaPin>(text);
    reads_back::<CriSocket>(text);
    reads_back::<Endpoint>(text);
    reads_back::<NodeName>(text);
    reads_back::<Taint>(text);
    reads_back::<Version>(text);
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
        kubelet::fatal_line(text),
        Unit::parse(text, SystemTime::UNIX_EPOCH),
    ));
}

#[test]
fn every_seed_and_finding_passes() {
    for (name, target) in TARGETS {
        let directory = std::path::Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/cases/fuzz")
            .join(name);
        let cases = crate::disk::files_under(&directory).unwrap();
        assert!(!cases.is_empty(), "{name} has no seed");
        for case in cases {
            let text = crate::disk::read(&case).unwrap().unwrap();
            assert!(
                std::panic::catch_unwind(|| target(&text)).is_ok(),
                "{}",
                case.display()
            );
        }
    }
}
