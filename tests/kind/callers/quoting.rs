//! What a value of `kubeletExtraArgs` becomes, with the real kubeadm and systemd as the oracle.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{Cluster, ENV_FILE, Host, join_config};

/// `NODEREG_SEED` tries other values.
const SEED: u64 = 1;
const WHOLE: &str = "passed whole";
/// Means something to YAML, Go's quoting, systemd or a shell, but not to systemd's word splitting.
const ORDINARY: &str = "abnt09=,:/<>{}$%#;&*`~é";
const SPECIAL: &str = " '\"\\";

fn pick(rng: &mut Rng, alphabet: &str) -> char {
    rng.choice(alphabet.chars().collect::<Vec<_>>()).unwrap()
}

fn any_character(rng: &mut Rng) -> char {
    let alphabet = if rng.bool() { ORDINARY } else { SPECIAL };
    pick(rng, alphabet)
}

/// A value whose quotes are closed and whose spaces are protected, so that many fit in one file.
fn well_formed(rng: &mut Rng) -> String {
    let mut value = String::new();
    for _ in 0..rng.usize(1..5) {
        match rng.u8(..4) {
            0 => value.push(pick(rng, ORDINARY)),
            1 => value.extend(['\\', any_character(rng)]),
            _ => {
                let quote = pick(rng, "'\"");
                value.push(quote);
                for _ in 0..rng.usize(..4) {
                    let character = any_character(rng);
                    if character == quote || character == '\\' || rng.u8(..8) == 0 {
                        value.push('\\');
                    }
                    value.push(character);
                }
                value.push(quote);
            }
        }
    }
    value
}

/// A value that may well split, or swallow the next flag.
fn arbitrary(rng: &mut Rng) -> String {
    let tail: String = (0..rng.usize(1..6)).map(|_| any_character(rng)).collect();
    format!("a{tail}")
}

/// The words that systemd makes of an env file, leaving out the flags that both programs add.
fn delivered(host: &Host, env_file: &str) -> Vec<String> {
    let words = host.sh(&format!(
        r"systemd-run --quiet --wait --pipe --property EnvironmentFile={env_file} printf '%s\n' '$KUBELET_KUBEADM_ARGS'"
    ));
    under_test(words.lines())
}

/// kubeadm sorts flags by name, so those named `x-...` and whatever splits off them come last.
fn under_test<'a>(words: impl Iterator<Item = &'a str>) -> Vec<String> {
    let words = words.skip_while(|word| !word.starts_with("--x-"));
    words.map(str::to_owned).collect()
}

/// Gives both programs these values and one more flag. Returns whether kubeadm kept the flags apart.
fn assert_same_arguments(host: &Host, values: &[String]) -> bool {
    let flags = values.iter().map(String::as_str).chain(["last"]);
    let flags: Vec<_> = flags
        .enumerate()
        .map(|(index, value)| (format!("x-{index:03}"), value))
        .collect();
    let list: Value = flags
        .iter()
        .map(|(name, value)| json!({"name": name, "value": value}))
        .collect();
    let discovery = host.cluster.token.discovery();
    host.write(
        "/run/join.yaml",
        join_config(&format!(
            "{discovery}\nnodeRegistration: {{kubeletExtraArgs: {list}}}"
        )),
    );

    host.sh("kubeadm join phase kubelet-start --config /run/join.yaml");
    let theirs = delivered(host, ENV_FILE);
    let intact = theirs.len() == flags.len()
        && (theirs.iter().zip(&flags))
            .all(|(word, (name, _))| word.starts_with(&format!("--{name}=")));

    let render = host
        .run("nodereg render -o json --kubelet-version 1.34.3 --config /run/join.yaml")
        .succeeds();
    let rendered = render.json();
    host.write("/run/ours.env", rendered["envFile"].as_str().unwrap());
    let mut ours = delivered(host, "/run/ours.env");
    ours.retain(|word| word.starts_with("--x-"));
    let listed = rendered["flags"].as_array().unwrap().iter();
    let listed = listed.filter_map(|flag| flag.as_str().filter(|flag| flag.starts_with("--x-")));
    assert_eq!(ours, listed.collect::<Vec<_>>(), "{render}");

    assert_eq!(ours.len(), flags.len(), "{values:?}\n{render}");
    for (index, (name, value)) in flags.iter().enumerate() {
        let whole = format!("--{name}={value}");
        let expected = if intact { &theirs[index] } else { &whole };
        assert_eq!(&ours[index], expected, "the value was {value:?}");
    }
    assert_eq!(
        render.stderr.contains(WHOLE),
        !intact,
        "{values:?}\n{render}"
    );
    intact
}

#[test]
#[ignore = "needs Docker"]
fn the_kubelet_gets_what_kubeadm_and_systemd_would_give_it_or_else_the_whole_value() {
    let seed = std::env::var("NODEREG_SEED").map_or(SEED, |seed| seed.parse().expect("a number"));
    let rng = &mut Rng::with_seed(seed);
    let host = Cluster::shared().host();
    // kubeadm starts the kubelet, which must not register.
    host.write(
        "/etc/systemd/system/kubelet.service.d/99-idle.conf",
        "[Service]\nExecStart=\nExecStart=sleep inf\n",
    );
    host.sh("systemctl daemon-reload");

    let known = [
        r#""a b""#,
        "'a b'",
        r"a\ b",
        r"a\b",
        r"a\\b",
        r#"{"k":"v"}"#,
        "$X",
        "${X}",
        "%n",
        "''",
    ];
    let mut values = known.map(str::to_owned).to_vec();
    values.extend((0..500).map(|_| well_formed(rng)));
    assert!(assert_same_arguments(&host, &values));

    for value in ["a b", "it's", r"a\"] {
        assert!(!assert_same_arguments(&host, &[value.to_owned()]));
    }
    for _ in 0..20 {
        assert_same_arguments(&host, &[arbitrary(rng)]);
    }
}

#[test]
#[ignore = "needs Docker"]
fn adopted_values_are_not_unquoted_twice() {
    let host = Cluster::shared().host();
    let value = json!(r#"lab://"it's a"\\\"b"#);
    host.kubeadm_join(&format!(
        "nodeRegistration: {{kubeletExtraArgs: [{{name: provider-id, value: {value}}}]}}"
    ));
    let flag = r#"--provider-id=lab://it's a\"b"#.to_owned();
    assert!(host.kubelet_args().contains(&flag));

    host.run("nodereg adopt").succeeds().never_mentions(WHOLE);

    let apply = host.run("nodereg apply -o json").succeeds();
    assert_eq!(apply.never_mentions(WHOLE).json()["changed"], false);
    let render = host.run("nodereg render -o json").succeeds().json();
    assert!(
        render["flags"].as_array().unwrap().contains(&json!(flag)),
        "{render:#}"
    );
}
