use std::fs;
use std::path::Path;

use serde_json::json;

use super::*;
use crate::error::{Result, Warnings};

pub(super) const JOIN: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n";
pub(super) const AGENT: &str = "apiVersion: nodereg.io/v1alpha1\nkind: AgentConfiguration\n";

fn parse(text: &str) -> Result<(Config, String)> {
    let mut warnings = Warnings::default();
    let config =
        documents::Documents::parse(text, "f.yaml", field::Quoting::AsKubeadm, &mut warnings)?
            .into();
    Ok((config, crate::model::join(warnings.iter(), "\n")))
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
    Input::new(directory.into(), file, Config::default())
        .unwrap()
        .load(&known)
        .unwrap()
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
    assert_eq!(
        config.join.discovery.pins[0].to_string(),
        format!("sha256:{}", "ab".repeat(32))
    );
    assert_eq!(registration.name.unwrap().as_str(), "web1");
    assert_eq!(
        registration.taints.unwrap()[0].to_string(),
        "a=1.10:NoSchedule"
    );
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
    for (text, wanted) in [
        (
            format!("{AGENT}lables: {{a: b}}"),
            "f.yaml: lables: unknown field\n  fix: did you mean labels?",
        ),
        (format!("{JOIN}{AGENT}"), "line with ---"),
        (
            format!("{JOIN}labels: {{a: b}}"),
            "AgentConfiguration document",
        ),
        (
            format!("{JOIN}nodeRegistration: {{max-pods: 1}}"),
            "move it to nodeRegistration.kubeletExtraArgs",
        ),
        (
            format!("{JOIN}spec: {{nodeRegistration: {{}}}}"),
            "up one level",
        ),
        (format!("{AGENT}kubelet: {{maxPods: 1.5}}"), "whole number"),
        (format!("{AGENT}maxPods: 1"), "move it to kubelet.maxPods"),
        (
            format!("{AGENT}kubelet: {{maxPods: many}}"),
            "kubelet.maxPods: \"many\"",
        ),
        (format!("{AGENT}labels: {{a: b c}}"), "labels.a: \"b c\""),
        (
            format!("{AGENT}annotations: {{a: \"b\\nc\"}}"),
            "control character",
        ),
        (format!("{AGENT}restart: {{spread: -1s}}"), "restart.spread"),
        (format!("{AGENT}---\n{AGENT}"), "more than one"),
        (
            format!("{JOIN}timeouts: {{discovery: 1d}}"),
            "timeouts.discovery: \"1d\"",
        ),
        (
            format!("{JOIN}skipPhases: [kubelet-start]"),
            "cannot be skipped",
        ),
        (
            format!("{JOIN}nodeRegistration: {{kubeletExtraArgs: {{node-ip: '1.1.1.1,2.2.2.2'}}}}"),
            "one IPv4",
        ),
        (
            format!("{JOIN}discovery: {{token: abcdef.0123456789abcdef}}"),
            "discovery.bootstrapToken.token",
        ),
        ("kind: JoinConfiguraton".to_owned(), "use JoinConfiguration"),
        (
            "kind: JoinConfiguration\napiVersion: kubeadm.k8s.io/v9".to_owned(),
            "v1beta4",
        ),
    ] {
        assert!(
            refusal(&text).contains(wanted),
            "{wanted} in {}",
            refusal(&text)
        );
    }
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
    write(
        root,
        "config.yaml",
        &format!("{AGENT}labels: {{a: base, b: base, c: base, d: base}}"),
    );
    write(
        root,
        "conf.d/20-late.yaml",
        &format!("{AGENT}labels: {{c: late, d: late}}"),
    );
    write(
        root,
        "conf.d/10-early.yaml",
        &format!("{AGENT}labels: {{b: early, c: early}}"),
    );
    write(root, "conf.d/30-old.yaml.bak", "not: [yaml");
    let given = write(
        root,
        "elsewhere/given.yaml",
        &format!("{AGENT}labels: {{d: given}}"),
    );
    let labels = load(root, Some(&given), KnownNode::Unknown)
        .config
        .agent
        .labels;
    assert_eq!(
        crate::model::label::format_list(&labels),
        "a=base,b=early,c=late,d=given"
    );
}

#[test]
fn the_saved_file_has_no_secret_and_reads_back_the_same() {
    let key = "5e".repeat(32);
    let (config, _) = parse(&format!(
        "{JOIN}discovery: {{bootstrapToken: {{token: abcdef.0123456789abcdef, apiServerEndpoint: 'cp:6443'}}}}\n\
         controlPlane: {{certificateKey: {key}}}\ntimeouts: {{discovery: 1500ms}}\n\
         nodeRegistration: {{taints: [], kubeletExtraArgs: [{{name: v, value: '2'}}]}}\n---\n\
         {AGENT}labels: {{a: 'no'}}\nnodeIP: {{subnets: ['::/0']}}\nkubelet: {{resolvConf: null}}\n\
         restart: {{policy: Automatic, spread: 0s}}\ndrift: Repair\nmetricsAddress: ':1'"
    ))
    .unwrap();
    let text = config.to_saved_text();
    assert!(
        !text.contains("0123456789abcdef") && !text.contains(&key),
        "{text}"
    );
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
    write(
        root,
        paths::SAVED_CONFIG,
        &format!("{JOIN}{node}\n---\n{AGENT}labels: {{a: b}}"),
    );

    let given = write(
        root,
        "given",
        &format!("{JOIN}nodeRegistration: {{name: a}}\n---\n{AGENT}"),
    );
    let config = load(root, Some(&given), KnownNode::Unknown).config;
    assert!(config.join.registration.args.is_empty() && config.agent.labels.is_empty());

    let given = write(
        root,
        "given",
        &format!("{JOIN}discovery: {{bootstrapToken: {{apiServerEndpoint: 'cp:1'}}}}"),
    );
    assert_eq!(
        load(root, Some(&given), KnownNode::Unknown)
            .config
            .join
            .registration
            .args
            .len(),
        1
    );
    assert_eq!(
        load(root, Some(&given), KnownNode::InNoCluster)
            .config
            .join
            .registration
            .args
            .len(),
        0
    );
}

#[test]
fn skipping_verification_leaves_the_pins_of_the_same_cluster() {
    let discovery = |fields: &str| {
        parse(&format!(
            "{JOIN}discovery: {{bootstrapToken: {{{fields}}}}}"
        ))
        .unwrap()
        .0
    };
    let pinned = discovery(&format!(
        "apiServerEndpoint: 'a:1', caCertHashes: [{}]",
        "ab".repeat(32)
    ));
    let pins = |over: &str| {
        pinned
            .clone()
            .overridden_by(discovery(over))
            .join
            .discovery
            .pins
            .len()
    };
    assert_eq!(pins("unsafeSkipCAVerification: true"), 1);
    assert_eq!(
        pins("unsafeSkipCAVerification: true, apiServerEndpoint: 'b:1'"),
        0
    );
}

#[test]
fn a_users_own_file_is_not_copied() {
    let directory = tempfile::tempdir().unwrap();
    let own = write(
        directory.path(),
        "config.yaml",
        &format!("{AGENT}labels: {{a: b}}"),
    );
    assert_eq!(
        load(directory.path(), Some(&own), KnownNode::Unknown).to_save,
        None
    );
}

#[test]
fn the_token_of_the_higher_layer_wins() {
    let directory = tempfile::tempdir().unwrap();
    let file = write(
        directory.path(),
        "token",
        "\u{feff}infile.0123456789abcdef\r\n",
    );
    let inline = parse(&format!(
        "{JOIN}discovery: {{bootstrapToken: {{token: inline.0123456789abcdef}}}}"
    ))
    .unwrap()
    .0;
    let by_file = parse(&format!("{AGENT}tokenFile: {}", file.display()))
        .unwrap()
        .0;
    assert_eq!(
        inline
            .clone()
            .overridden_by(by_file.clone())
            .token()
            .unwrap()
            .unwrap()
            .id,
        "infile"
    );
    assert_eq!(
        by_file.overridden_by(inline).token().unwrap().unwrap().id,
        "inline"
    );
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
    let join = parse(&format!("{JOIN}{phases}")).unwrap().0.join;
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
