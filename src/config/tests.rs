use std::fs;
use std::path::Path;

use serde_json::json;

use super::field::Quoting;
use super::*;
use crate::error::{Result, Warnings};

pub(super) const JOIN: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n";
pub(super) const AGENT: &str = "apiVersion: nodereg.io/v1alpha1\nkind: AgentConfiguration\n";

fn parse(text: &str) -> Result<(Config, String)> {
    let mut warnings = Warnings::default();
    let documents = documents::Documents::parse(text, "f.yaml", Quoting::AsKubeadm, &mut warnings)?;
    Ok((documents.into(), crate::model::join(warnings.iter(), "\n")))
}

fn config_of(text: &str) -> Config {
    parse(text).unwrap().0
}

fn refusal(text: &str) -> String {
    parse(text).unwrap_err().to_string()
}

pub(super) fn write(directory: &Path, name: &str, text: &str) -> PathBuf {
    let path = directory.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    path
}

fn load(directory: &Path, file: Option<&Path>, known: KnownNode) -> Loaded {
    let input = Input::new(directory.into(), file, Config::default()).unwrap();
    input.load(&known).unwrap()
}

#[test]
fn slips_with_one_meaning_are_mended_and_named() {
    let hash = "AB".repeat(32);
    let (config, warnings) = parse(&format!(
        "{JOIN}discovery: {{bootstrapToken: {{caCertHashes: {hash}}}}}\n\
         noderegistration: {{name: Web1, taints: [{{key: a, value: 1.10, effect: noschedule}}], \
         kubeletExtraArgs: [{{name: --node_ip, value: 192.0.2.1}}]}}"
    ))
    .unwrap();
    let registration = config.join.registration;
    let pin = config.join.discovery.pins[0].to_string();
    assert_eq!(pin, format!("sha256:{}", "ab".repeat(32)));
    assert_eq!(registration.name.unwrap().as_str(), "web1");
    let taints = registration.taints.unwrap();
    assert_eq!(taints[0].to_string(), "a=1.10:NoSchedule");
    assert_eq!(registration.args, [Flag::new("node-ip", "192.0.2.1")]);
    for field in [
        "caCertHashes[0]",
        "noderegistration",
        "nodeRegistration.name",
        "taints[0].effect",
        "--node_ip",
    ] {
        assert!(warnings.contains(field), "{field} in {warnings}");
    }
}

#[test]
fn errors_name_the_file_the_field_and_the_fix() {
    #[track_caller]
    fn refused(header: &str, body: &str, wanted: &str) {
        let error = refusal(&format!("{header}{body}"));
        assert!(error.contains(wanted), "{wanted} in {error}");
    }
    let whole = "f.yaml: lables: unknown field\n  fix: did you mean labels?";
    refused(AGENT, "lables: {a: b}", whole);
    refused(AGENT, "kubelet: {maxPods: 1.5}", "whole number");
    refused(AGENT, "maxPods: 1", "move it to kubelet.maxPods");
    refused(
        AGENT,
        "kubelet: {maxPods: many}",
        "kubelet.maxPods: \"many\"",
    );
    refused(AGENT, "labels: {a: b c}", "labels.a: \"b c\"");
    refused(AGENT, "annotations: {a: \"b\\nc\"}", "control character");
    refused(AGENT, "restart: {spread: -1s}", "restart.spread");
    refused(AGENT, &format!("---\n{AGENT}"), "more than one");

    refused(JOIN, AGENT, "line with ---");
    refused(JOIN, "labels: {a: b}", "AgentConfiguration document");
    let fix = "move it to nodeRegistration.kubeletExtraArgs";
    refused(JOIN, "nodeRegistration: {max-pods: 1}", fix);
    refused(JOIN, "spec: {nodeRegistration: {}}", "up one level");
    let timeouts = "timeouts: {discovery: 1d}";
    refused(JOIN, timeouts, "timeouts.discovery: \"1d\"");
    refused(JOIN, "skipPhases: [kubelet-start]", "cannot be skipped");
    let two_ipv4 = "nodeRegistration: {kubeletExtraArgs: {node-ip: '1.1.1.1,2.2.2.2'}}";
    refused(JOIN, two_ipv4, "one IPv4");
    let misplaced = "discovery: {token: abcdef.0123456789abcdef}";
    refused(JOIN, misplaced, "discovery.bootstrapToken.token");

    refused("kind: JoinConfiguraton", "", "use JoinConfiguration");
    let unknown_version = "kind: JoinConfiguration\napiVersion: kubeadm.k8s.io/v9";
    refused(unknown_version, "", "v1beta4");
}

#[test]
fn kubelet_settings_get_the_types_that_the_kubelet_wants() {
    let (config, warnings) = parse(&format!(
        "{AGENT}kubelet: {{maxpods: '200', failSwapOn: no, kubeReserved: {{cpu: 0.50}}, futureField: {{a: 1}}}}"
    ))
    .unwrap();
    let wanted = json!({"maxPods": 200, "failSwapOn": false, "kubeReserved": {"cpu": "0.50"}, "futureField": {"a": 1}});
    assert_eq!(Value::from(config.agent.kubelet), wanted);
    assert!(warnings.contains("futureField"));
}

#[test]
fn layers_merge_in_rising_precedence() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path();
    let labelled = |name, labels: &str| write(root, name, &format!("{AGENT}labels: {{{labels}}}"));
    labelled("config.yaml", "a: base, b: base, c: base, d: base");
    labelled("conf.d/20-late.yaml", "c: late, d: late");
    labelled("conf.d/10-early.yaml", "b: early, c: early");
    write(root, "conf.d/30-old.yaml.bak", "not: [yaml");
    let given = labelled("elsewhere/given.yaml", "d: given");
    let config = load(root, Some(&given), KnownNode::Unknown).config;
    let labels = crate::model::label::format_list(&config.agent.labels);
    assert_eq!(labels, "a=base,b=early,c=late,d=given");
}

#[test]
fn the_saved_file_has_no_secret_and_reads_back_the_same() {
    let key = "5e".repeat(32);
    let config = config_of(&format!(
        "{JOIN}discovery: {{bootstrapToken: {{token: abcdef.0123456789abcdef, apiServerEndpoint: 'cp:6443'}}}}\n\
         controlPlane: {{certificateKey: {key}}}\ntimeouts: {{discovery: 1500ms}}\n\
         nodeRegistration: {{taints: [], kubeletExtraArgs: [{{name: v, value: '2'}}]}}\n---\n\
         {AGENT}labels: {{a: 'no'}}\nnodeIP: {{subnets: ['::/0']}}\nkubelet: {{resolvConf: null}}\n\
         restart: {{policy: Automatic, spread: 0s}}\ndrift: Repair\nmetricsAddress: ':1'"
    ));
    let text = config.to_saved_text();
    assert!(!text.contains("0123456789abcdef"), "{text}");
    assert!(!text.contains(&key), "{text}");
    let (again, warnings) = parse(&text).unwrap();
    assert_eq!((again.to_saved_text(), warnings), (text, String::new()));
    assert_eq!(again.join.registration.taints, Some(Vec::new()));
    assert!(again.join.control_plane.is_some());
    assert_eq!(again.agent, config.agent);
}

#[test]
fn a_line_removed_from_the_given_file_leaves_the_saved_one() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path();
    let node = "nodeRegistration: {name: a, kubeletExtraArgs: [{name: v, value: '2'}]}";
    let saved = format!("{JOIN}{node}\n---\n{AGENT}labels: {{a: b}}");
    write(root, paths::SAVED_CONFIG, &saved);

    let shorter = format!("{JOIN}nodeRegistration: {{name: a}}\n---\n{AGENT}");
    let given = write(root, "given", &shorter);
    let config = load(root, Some(&given), KnownNode::Unknown).config;
    assert!(config.join.registration.args.is_empty() && config.agent.labels.is_empty());

    let discovery = "discovery: {bootstrapToken: {apiServerEndpoint: 'cp:1'}}";
    let given = write(root, "given", &format!("{JOIN}{discovery}"));
    for (known, args) in [(KnownNode::Unknown, 1), (KnownNode::InNoCluster, 0)] {
        let config = load(root, Some(&given), known).config;
        assert_eq!(config.join.registration.args.len(), args);
    }
}

#[test]
fn skipping_verification_leaves_the_pins_of_the_same_cluster() {
    let discovery = |fields: &str| {
        config_of(&format!(
            "{JOIN}discovery: {{bootstrapToken: {{{fields}}}}}"
        ))
    };
    let hash = "ab".repeat(32);
    let pinned = discovery(&format!("apiServerEndpoint: 'a:1', caCertHashes: [{hash}]"));
    let pins = |over: &str| {
        let merged = pinned.clone().overridden_by(discovery(over));
        merged.join.discovery.pins.len()
    };
    let skip = "unsafeSkipCAVerification: true";
    assert_eq!(pins(skip), 1);
    assert_eq!(pins(&format!("{skip}, apiServerEndpoint: 'b:1'")), 0);
}

#[test]
fn a_users_own_file_is_not_copied() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path();
    let own = write(root, "config.yaml", &format!("{AGENT}labels: {{a: b}}"));
    assert_eq!(load(root, Some(&own), KnownNode::Unknown).to_save, None);
}

#[test]
fn the_token_of_the_higher_layer_wins() {
    let directory = tempfile::tempdir().unwrap();
    let text = "\u{feff}infile.0123456789abcdef\r\n";
    let file = write(directory.path(), "token", text);
    let discovery = "discovery: {bootstrapToken: {token: inline.0123456789abcdef}}";
    let inline = config_of(&format!("{JOIN}{discovery}"));
    let by_file = config_of(&format!("{AGENT}tokenFile: {}", file.display()));
    let id = |config: Config| config.token().unwrap().unwrap().id;
    assert_eq!(id(inline.clone().overridden_by(by_file.clone())), "infile");
    assert_eq!(id(by_file.overridden_by(inline)), "inline");
}

fn with_args(list: &str) -> String {
    format!("{JOIN}nodeRegistration: {{kubeletExtraArgs: {list}}}")
}

#[test]
fn values_lose_their_quotes_as_under_kubeadm_and_survive_saving() {
    for (written, received, is_whole) in [
        (r#""a b""#, "a b", false),
        (r"a\\b", r"a\b", false),
        (r#"{"k":"v"}"#, "{k:v}", false),
        ("''", "", false),
        ("a b", "a b", true),
        ("it's", "it's", true),
        (r"a\", r"a\", true),
    ] {
        let list = json!([{"name": "x", "value": written}]).to_string();
        let (config, warnings) = parse(&with_args(&list)).unwrap();
        assert_eq!(config.join.registration.args, [Flag::new("x", received)]);
        assert_eq!(warnings.contains("passed whole"), is_whole, "{written}");
        let (again, warnings) = parse(&config.to_saved_text()).unwrap();
        assert_eq!(again.join.registration.args, config.join.registration.args);
        assert_eq!(warnings, "");
    }
}

#[test]
fn an_error_about_a_flag_names_it() {
    for list in [
        "[{name: max-pods, value: [1]}]",
        "[{name: max-pods, value: \"a\\nb\"}]",
        "[{name: max-pods, taints: x}]",
        "[\"max-pods=a\\nb\"]",
    ] {
        assert!(refusal(&with_args(list)).contains("max-pods"), "{list}");
    }
}

#[test]
fn only_the_usual_kubeconfig_is_accepted_and_any_config() {
    let usual = with_args("[{name: kubeconfig, value: /etc/kubernetes/kubelet.conf}]");
    assert_eq!(parse(&usual).unwrap().1, "");
    let (_, warnings) = parse(&with_args("[{name: config, value: /own}]")).unwrap();
    assert!(warnings.contains("--config=/own"));
    assert!(refusal(&with_args("[{name: kubeconfig, value: /own}]")).contains("--kubeconfig"));
}

#[test]
fn a_skipped_phase_covers_its_sub_phases() {
    let phases = "skipPhases: [Preflight, control-plane-prepare, control-plane-join/etcd]";
    let join = config_of(&format!("{JOIN}{phases}")).join;
    assert!(join.skips("preflight") && join.skips("control-plane-prepare/certs"));
    assert!(join.skips("control-plane-join/etcd") && !join.skips("control-plane-join"));
    assert_eq!(SkippedPhases::parse(&[""]), Ok(SkippedPhases::default()));
    assert!(refusal(&format!("{JOIN}skipPhases: [prefligt]")).contains("did you mean preflight"));
}

#[test]
fn an_unknown_kubelet_field_is_named_with_its_likely_meaning() {
    assert!(kubelet_fields::is_known("contentType"));
    let warning = kubelet_fields::warning_for_unknown("maxPod");
    assert!(warning.starts_with("maxPod ") && warning.ends_with("maxPods?"));
}
