use serde_json::Value;

use crate::{Run, case, run};

fn render(file: &str, flags: &[&str]) -> Run {
    render_in("", file, flags)
}

fn render_in(directory: &str, file: &str, flags: &[&str]) -> Run {
    let command = ["render", "-o", "json", "--kubelet-version", "1.34.3"];
    let args = [&command[..], &["--config", file], flags].concat();
    run(&args, directory, "")
}

fn render_bytes(bytes: &[u8]) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    render(file.path().to_str().unwrap(), &[])
}

fn strings(list: &Value) -> Vec<&str> {
    list.as_array()
        .into_iter()
        .flatten()
        .map(|item| item.as_str().unwrap())
        .collect()
}

#[test]
fn every_join_case_gives_its_expected_result() {
    assert_cases_hold("join", 20);
}

#[test]
fn every_form_found_in_real_files_means_what_it_does_to_kubeadm() {
    assert_cases_hold("real-files", 10);
}

fn assert_cases_hold(set: &str, at_least: usize) {
    let cases: Vec<Value> = serde_json::from_str(&case(&format!("{set}/expected.json"))).unwrap();
    assert!(cases.len() >= at_least);
    for expected in &cases {
        let file = expected["file"].as_str().unwrap();
        // Patch directories are relative to the case's folder.
        let run = render_in(&format!("tests/cases/{set}"), file, &[]);
        for text in [
            strings(&expected["errorMentions"]),
            strings(&expected["warningMentions"]),
        ]
        .concat()
        {
            assert!(
                run.stderr.contains(text),
                "{file}: {text} in {}",
                run.stderr
            );
        }
        for secret in strings(&expected["neverPrints"])
            .into_iter()
            .chain([".0123456789abcdef"])
        {
            assert!(
                !run.stderr.contains(secret) && !run.stdout.contains(secret),
                "{file}"
            );
        }
        if expected["want"] == "reject" {
            run.assert_refused(file);
            continue;
        }
        assert_eq!(run.code, 0, "{file}: {}", run.stderr);
        let result = run.json();
        let flags = strings(&result["flags"]);
        let has = |name: &&str| {
            flags
                .iter()
                .any(|flag| flag.starts_with(&format!("--{name}=")))
        };
        assert!(
            strings(&expected["flags"])
                .iter()
                .all(|flag| flags.contains(flag)),
            "{file}: {flags:?}"
        );
        assert!(
            strings(&expected["presentFlags"]).iter().all(has),
            "{file}: {flags:?}"
        );
        assert!(
            !strings(&expected["absentFlags"]).iter().any(has),
            "{file}: {flags:?}"
        );
        let order = strings(&expected["flagOrder"]);
        assert_eq!(
            flags
                .iter()
                .copied()
                .filter(|flag| order.contains(flag))
                .collect::<Vec<_>>(),
            order,
            "{file}"
        );
        for field in ["nodeName", "criSocket", "taints"]
            .into_iter()
            .filter(|field| !expected[field].is_null())
        {
            assert_eq!(result[field], expected[field], "{file}: {field}");
        }
        assert_eq!(
            result["envFile"],
            format!("KUBELET_KUBEADM_ARGS=\"{}\"\n", flags.join(" ")),
            "{file}"
        );
    }
}

#[test]
fn flags_win_over_the_file() {
    let flags = [
        "--node-name=other",
        "--cri-socket=/run/other.sock",
        "--feature-gates=QOSReserved=true",
        "--control-plane",
    ];
    let result = render("tests/cases/join/08-worker-taints.yaml", &flags).json();
    assert_eq!(
        (&result["nodeName"], &result["criSocket"]),
        (&"other".into(), &"unix:///run/other.sock".into())
    );
    assert!(strings(&result["flags"]).contains(&"--feature-gates=QOSReserved=true"));
    assert_eq!(strings(&result["taints"]).len(), 3);
    assert!(!result["envFile"].as_str().unwrap().contains("taints"));
}

#[test]
fn the_example_reads_the_same_however_it_is_saved() {
    let text = include_str!("../../examples/worker.yaml");
    let clean = render_bytes(text.as_bytes());
    assert_eq!(clean.stderr, "");
    let utf16: Vec<u8> = format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let windows = format!("\u{feff}---\n{text}\n---\n").replace('\n', " \r\n");
    for bytes in [utf16, windows.into_bytes()] {
        assert_eq!(render_bytes(&bytes).json(), clean.json());
    }
}

#[test]
fn oversized_and_explosive_files_are_refused() {
    render_bytes("#".repeat((1 << 20) + 1).as_bytes()).assert_refused("larger than 1 MiB");
    render("/dev/zero", &[]).assert_refused("larger than 1 MiB");
    render_bytes("{a: ".repeat(200_000).as_bytes()).assert_refused("nested too deeply");
    let bomb: String = (1..30)
        .map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1))
        .collect();
    render_bytes(format!("a0: &a0 x\n{bomb}").as_bytes()).assert_refused("aliases");
    render_bytes(b"").assert_refused("no JoinConfiguration");
}
