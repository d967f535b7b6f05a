use serde_json::json;

use super::*;

/// A kubelet with this `ExecStart=`, on a host that has these files.
fn kubelet(command: &str, files: &[(&str, &str)]) -> Kubelet {
    let directory = tempfile::tempdir().unwrap();
    let root = Root(directory.path().into());
    for (path, text) in files {
        disk::write(root.of(path), text, disk::PUBLIC).unwrap();
    }
    let unit = Unit {
        command: command.split(' ').map(String::from).collect(),
        environment_files: vec!["/etc/default/kubelet".into()],
        ..Unit::default()
    };
    Kubelet::new(
        &root,
        "/opt/kubelet".into(),
        "1.34.3".parse(),
        Ok(Some(unit)),
    )
}

fn own_files() -> Files {
    Files {
        env: Some(envfile::format(&[Flag::new("v", "1")])),
        config: Some("featureGates: {A: true}".into()),
        instance: None,
    }
}

#[test]
fn variables_expand_as_under_systemd_and_a_flag_knows_its_file() {
    let kubelet = kubelet(
        "kubelet --n=${N} $UNSET $KUBELET_KUBEADM_ARGS $A",
        &[("/etc/default/kubelet", "A=--a='1 2' --b\nN=x y")],
    );
    assert_eq!(
        join(kubelet.effective(&own_files()).flags, "|"),
        "--n=x y|--v=1|--a=1 2|--b=true"
    );
    assert_eq!(kubelet.origin_of("a", "").unwrap(), "/etc/default/kubelet");
    assert_eq!(
        (
            kubelet.origin_of("n", "").unwrap().as_str(),
            kubelet.origin_of("v", "")
        ),
        (THE_UNIT, None)
    );
}

#[test]
fn drop_ins_merge_over_the_file_in_order() {
    let kubelet = kubelet(
        "kubelet --config-dir=/d",
        &[
            ("/d/2.conf", "maxPods: 2"),
            ("/d/1.conf", "maxPods: 1\nfeatureGates: {B: true}"),
            ("/d/3.txt", "maxPods: 3"),
        ],
    );
    assert_eq!(
        kubelet.effective(&own_files()).config,
        json!({"maxPods": 2, "featureGates": {"A": true, "B": true}})
    );
}

#[test]
fn a_self_contained_unit_reads_only_what_it_names() {
    let kubelet = kubelet(
        "kubelet --kubeconfig=/k --config=/own.yaml",
        &[("/own.yaml", "maxPods: 5")],
    );
    let effective = kubelet.effective(&own_files());
    assert_eq!(
        (effective.flag("v"), &effective.config),
        (None, &json!({"maxPods": 5}))
    );
    assert_eq!(kubelet.missing_drop_in(), None);
}

#[test]
fn the_drop_in_keeps_the_units_own_flags() {
    let drop_in = kubelet("kubelet --a=5% $OWN", &[])
        .missing_drop_in()
        .unwrap();
    assert!(
        drop_in.ends_with("ARGS --a=5%% $OWN $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS\n"),
        "{drop_in}"
    );
}
