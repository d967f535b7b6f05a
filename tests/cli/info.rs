use crate::{case, nodereg};

fn info(version: &str, gates: &str) -> crate::Run {
    let socket = "--cri-socket=/nonexistent/cri.sock";
    nodereg(&[
        "info",
        "-o",
        "json",
        socket,
        "--kubelet-version",
        version,
        "--feature-gates",
        gates,
    ])
}

#[test]
fn the_gate_decides_kube_proxy_version_in_every_release() {
    let table = case("proxy-version.tsv");
    assert!(table.lines().count() > 20);
    for row in table.lines().skip(1) {
        let [version, gates, wanted, _] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let run = info(version, gates.trim_start_matches('-'));
        match wanted {
            "error" => run.assert_refused("DisableNodeKubeProxyVersion"),
            "filled" => assert_eq!(
                run.json()["kubeProxyVersion"],
                format!("v{version}"),
                "{row}"
            ),
            _ => assert_eq!(run.json()["kubeProxyVersion"], "", "{row}"),
        }
    }
}

#[test]
fn what_cannot_be_learned_is_unknown_with_a_warning() {
    let run = info("1.32.3", "");
    let fields: Vec<String> = run.json().as_object().unwrap().keys().cloned().collect();
    assert_eq!(
        fields.join(" "),
        "architecture bootID containerRuntimeVersion kernelVersion kubeProxyVersion kubeletVersion machineID \
         operatingSystem osImage systemUUID"
    );
    assert_eq!(run.json()["containerRuntimeVersion"], "Unknown");
    assert!(
        run.stderr.contains("no runtime is listening"),
        "{}",
        run.stderr
    );
}

#[test]
fn a_kubelet_from_the_future_is_handled_as_the_newest_known() {
    let run = info("1.50.0", "");
    assert_eq!(run.json()["kubeProxyVersion"], "");
    assert!(
        run.stderr.contains("newer than nodereg knows"),
        "{}",
        run.stderr
    );
}
