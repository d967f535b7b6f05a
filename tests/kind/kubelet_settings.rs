//! Settings from every source, as the running kubelet sees them.

use serde_json::json;

use crate::support::{Cluster, agent_config};

#[test]
#[ignore = "needs Docker"]
fn patches_of_every_type_apply_in_name_order() {
    let host = Cluster::shared().host();
    for (name, patch) in [
        (
            "1.yaml",
            "maxPods: 41\npodPidsLimit: 1000\nevictionHard: {memory.available: 50Mi}",
        ),
        (
            "2+merge.json",
            r#"{"maxPods": 42, "evictionHard": {"imagefs.available": null}}"#,
        ),
        (
            "3+json.yaml",
            "- {op: test, path: /maxPods, value: 42}\n- {op: add, path: /clusterDNS/-, value: 10.96.0.11}",
        ),
    ] {
        host.write(&format!("/root/patches/kubeletconfiguration{name}"), patch);
    }

    host.join("--patches /root/patches").succeeds();

    let config = host.configz();
    assert_eq!(config["maxPods"], 42);
    assert_eq!(config["podPidsLimit"], 1000);
    assert_eq!(config["clusterDNS"], json!(["10.96.0.10", "10.96.0.11"]));
    assert_eq!(
        config["evictionHard"],
        json!({"memory.available": "50Mi", "nodefs.available": "0%", "nodefs.inodesFree": "0%"})
    );
}

#[test]
#[ignore = "needs Docker"]
fn gates_from_every_source_merge_in_rising_precedence() {
    // Later kubelets have locked one of these gates.
    let host = Cluster::shared().host_at("1.34.3");
    // Each source overrides one gate of the source before it.
    host.write(
        "/root/patches/kubeletconfiguration.yaml",
        "featureGates: {HPAScaleToZero: true, QOSReserved: true}",
    );
    host.configure(agent_config(
        "kubelet: {featureGates: {QOSReserved: false, CSIVolumeHealth: true}}",
    ));
    let flag = "--feature-gates CSIVolumeHealth=false,DisableNodeKubeProxyVersion=true";
    host.write(
        "/etc/default/kubelet",
        "KUBELET_EXTRA_ARGS=--feature-gates=DisableNodeKubeProxyVersion=false\n",
    );

    host.join(&format!("--patches /root/patches {flag}"))
        .succeeds();

    assert_eq!(
        host.configz()["featureGates"],
        json!({
            "MatchLabelKeysInPodTopologySpread": true, // the cluster's: see tests/lab/create-cluster
            "HPAScaleToZero": true,
            "QOSReserved": false,
            "CSIVolumeHealth": false,
            "DisableNodeKubeProxyVersion": false,
        })
    );
    let info = host.run("nodereg info -o json").succeeds().json();
    assert_eq!(info["kubeProxyVersion"], "v1.34.3");
    assert_eq!(info, host.node()["status"]["nodeInfo"]);
}

#[test]
#[ignore = "needs Docker"]
fn the_serving_key_suits_the_cipher_suites_wherever_they_are_set() {
    const RSA_ONLY: &str = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256";
    let host = Cluster::shared().managed_host("");
    // In TLS 1.2 the suite names the kind of the server's key.
    let suite = || {
        host.sh("openssl s_client -tls1_2 -brief -connect 127.0.0.1:10250 </dev/null 2>&1 | grep Ciphersuite")
    };
    assert!(suite().contains("ECDHE-ECDSA"));
    host.sh("systemctl stop nodereg; cp -a /var/lib/kubelet/pki /root/pki");

    host.write(
        "/etc/default/kubelet",
        format!("KUBELET_EXTRA_ARGS=--tls-cipher-suites={RSA_ONLY}\n"),
    );
    host.restart_kubelet();
    assert!(suite().contains("ECDHE-RSA"));

    host.sh("rm /etc/default/kubelet; cp /root/pki/kubelet.{crt,key} /var/lib/kubelet/pki");
    host.restart_kubelet();
    assert!(suite().contains("ECDHE-ECDSA"));
    host.set(&format!("kubelet: {{tlsCipherSuites: [{RSA_ONLY}]}}"));
    host.run("nodereg apply").succeeds();
    assert!(suite().contains("ECDHE-RSA"));
    assert_eq!(host.configz()["tlsCipherSuites"], json!([RSA_ONLY]));
}

#[test]
#[ignore = "needs Docker"]
fn secrets_reach_only_the_kubelet_and_thresholds_keep_their_defaults() {
    let host = Cluster::shared().host();
    // The null takes away a threshold that the lab's cluster sets.
    let settings = "kubelet: {staticPodURL: 'http://me:s3cr3t@127.0.0.1:10248/pods', \
         staticPodURLHeader: {Key: [s3cr3t]}, evictionHard: {nodefs.inodesFree: null}}";
    host.write("/root/given.yaml", agent_config(settings));
    let hides = |output: crate::support::Output| {
        let text = format!("{}{}", output.stdout, output.stderr);
        assert!(
            text.contains("me:<hidden>@") && !text.contains("s3cr3t"),
            "{text}"
        );
    };

    hides(host.run("nodereg render --config /root/given.yaml -o json"));
    hides(host.join("--config /root/given.yaml --dry-run -o json"));
    host.join("--config /root/given.yaml").succeeds();

    assert_eq!(host.configz()["evictionHard"]["nodefs.inodesFree"], "5%");
    host.run("nodereg settings evictionHard").prints("default");
    hides(host.run("nodereg settings -o json"));
    hides(host.run("nodereg reset --dry-run -o json"));
    assert_eq!(
        host.sh("grep -rl s3cr3t /etc/nodereg /var/lib/nodereg /var/lib/kubelet/*.yaml | xargs stat -c %a"),
        "600\n600\n600"
    );
}
