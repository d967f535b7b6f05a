//! `render` takes the flags of `join`, and unlike it is safe to run on the machine that runs the tests.

use crate::{Run, nodereg};

fn with(flags: &[&str]) -> Run {
    nodereg(
        &[
            &["render", "--kubelet-version=1.34.3", "--node-name=a"],
            flags,
        ]
        .concat(),
    )
}

#[test]
fn takes_the_flags_of_kubeadm_join() {
    let pin = format!("sha256:{}", "0".repeat(64));
    let run = with(&[
        "192.0.2.1:6443",
        "--token=abcdef.0123456789abcdef",
        "--discovery-token-ca-cert-hash",
        &format!("{pin},{pin}"),
        "--discovery-token-unsafe-skip-ca-verification=false",
        "--ignore-preflight-errors=all",
        "--skip-phases=preflight",
        "--dry-run",
        "--v=5",
        "-v",
        "2",
    ]);
    assert_eq!((run.code, run.stderr.as_str()), (0, ""));
}

#[test]
fn phases_other_than_preflight_may_be_skipped_too() {
    let run = with(&["--skip-phases=preflight,control-plane-prepare/download-certs"]);
    assert_eq!(run.code, 0, "{}", run.stderr);
}

#[test]
fn what_has_no_effect_is_refused_or_named() {
    with(&["--rootfs=/host"]).assert_refused("--rootfs");
    with(&["--skip-phases=preflight,kubelet-start"]).assert_refused("kubelet-start");
    with(&["--patches=/nonexistent"]).assert_refused("/nonexistent");
    assert!(
        with(&["--apiserver-bind-port=1"])
            .stderr
            .contains("--apiserver-bind-port has no effect on a worker")
    );
}

#[test]
fn a_secret_in_the_wrong_place_is_not_repeated() {
    let (token, key) = ("abcdef.0123456789abcdef", "0123456789abcdef".repeat(4));
    for flags in [
        &[token][..],
        &["a:1", token],
        &[&key],
        &["Abcdef.0123456789abcdef"],
        &["a:1", &key],
        &["--token", &token[1..]],
        &["--certificate-key", &key[1..]],
    ] {
        let run = with(flags);
        assert!(
            run.code == 2 && !run.stderr.contains("0123456789abcdef"),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn an_invisible_character_in_an_argument_is_shown_as_an_escape() {
    for c in "\u{200b}\u{a0}\u{ad}\u{feff}\u{202e}\u{2028}\u{3164}\u{fe0f}\u{1}".chars() {
        for run in [
            nodereg(&[&format!("{c}render")]),
            with(&[&format!("--dry-run{c}")]),
            with(&[&format!("--output=json{c}")]),
            with(&[&format!("--config=a{c}b.yaml")]),
            with(&[&format!("--cri-socket=x{c}://a")]),
        ] {
            run.assert_refused(&c.escape_default().to_string());
            assert!(!run.stderr.contains(c), "{}", run.stderr);
        }
    }
    with(&["--output=a\nb"]).assert_refused(r"'a\nb'");
    with(&["--config=é-e\u{301}-節.yaml"]).assert_refused("é-e\u{301}-節.yaml");
}
