use serde_json::json;

use super::*;

const ENVIRONMENT_FILES: [&str; 2] = ["/etc/default/kubelet", "/etc/kubelet.d/*.env"];

/// A kubelet with this `ExecStart=`, on a host that has these files. Those in a `bin` are programs.
fn kubelet(command: &str, files: &[(&str, &str)]) -> Kubelet {
    let directory = tempfile::tempdir().unwrap();
    let root = Root(directory.path().into());
    for (path, text) in files {
        let is_program = path.contains("bin/");
        let mode = if is_program { 0o755 } else { disk::PUBLIC };
        disk::write(root.of(path), text, mode).unwrap();
    }
    let service = Service {
        command: command.split(' ').map(String::from).collect(),
        environment_files: ENVIRONMENT_FILES.map(Into::into).into(),
        ..Service::default()
    };
    let unit = Unit {
        service,
        ..Unit::default()
    };
    Kubelet::new(&root, "1.34.3".parse(), Ok(Some(unit)))
}

/// A host with a kubelet in /opt/bin, another on every `PATH`, and `script` as /opt/bin/start.
fn wrapped(command: &str, script: &str) -> Kubelet {
    let files = [
        ("/opt/bin/kubelet", "ELF"),
        ("/usr/bin/kubelet", "ELF"),
        ("/usr/bin/env", "ELF"),
        ("/opt/bin/start", script),
        ("/etc/site", "SITE=--node-ip=192.0.2.1"),
    ];
    kubelet(command, &files)
}

fn flags(kubelet: &Kubelet) -> String {
    join(kubelet.effective(&own_files()).flags, " ")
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
    let flags = join(kubelet.effective(&own_files()).flags, "|");
    assert_eq!(flags, "--n=x y|--v=1|--a=1 2|--b=true");
    assert_eq!(kubelet.origin_of("a", "").unwrap(), "/etc/default/kubelet");
    assert_eq!(kubelet.origin_of("n", "").unwrap(), THE_UNIT);
    assert_eq!(kubelet.origin_of("v", ""), None);
}

#[test]
fn drop_ins_merge_over_the_file_in_order() {
    let files = [
        ("/d/2.conf", "maxPods: 2"),
        ("/d/1.conf", "maxPods: 1\nfeatureGates: {B: true}"),
        ("/d/3.txt", "maxPods: 3"),
    ];
    let kubelet = kubelet("kubelet --config-dir=/d", &files);
    let merged = json!({"maxPods": 2, "featureGates": {"A": true, "B": true}});
    assert_eq!(kubelet.effective(&own_files()).config, merged);
}

#[test]
fn a_self_contained_unit_reads_only_what_it_names() {
    let files = [("/own.yaml", "maxPods: 5")];
    let kubelet = kubelet("kubelet --kubeconfig=/k --config=/own.yaml", &files);
    let effective = kubelet.effective(&own_files());
    assert_eq!(effective.flag("v"), None);
    assert_eq!(effective.config, json!({"maxPods": 5}));
    assert_eq!(kubelet.missing_drop_in, None);
}

#[test]
fn the_drop_in_keeps_the_units_own_flags() {
    let drop_in = kubelet("kubelet --a=5% $OWN", &[]).missing_drop_in.unwrap();
    let end = "ARGS --a=5%% $OWN $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS\n";
    assert!(drop_in.ends_with(end), "{drop_in}");
}

#[test]
fn an_environment_file_may_be_a_wildcard() {
    let files = [
        ("/etc/kubelet.d/2.env", "A=--a=2"),
        ("/etc/kubelet.d/1.env", "A=--a=1\nB=--b=1"),
        ("/etc/kubelet.d/3.off", "A=--a=3"),
    ];
    let kubelet = kubelet("kubelet $KUBELET_KUBEADM_ARGS $A $B", &files);
    assert_eq!(flags(&kubelet), "--v=1 --a=2 --b=1");
    assert_eq!(kubelet.origin_of("a", "").unwrap(), "/etc/kubelet.d/2.env");
}

#[test]
fn a_script_is_kept_and_its_kubelet_and_flags_are_found() {
    let script = "#!/bin/sh\n. /etc/site\nBIN=/opt/bin\nmkdir -p /var/lib/kubelet\n/usr/bin/kubelet --version\n\
        exec \"$BIN/kubelet\" --kubeconfig=/k \\\n --provider-id=\"m://$(hostname)\" --a $UNSET \
        $KUBELET_KUBEADM_ARGS $SITE >/log 2>&1\n";
    for command in [
        "/opt/bin/start",
        "/bin/bash -e /opt/bin/start",
        "/usr/bin/env A=b /opt/bin/start",
    ] {
        let kubelet = wrapped(command, script);
        assert_eq!(kubelet.binary, Ok("/opt/bin/kubelet".into()), "{command}");
        assert_eq!(flags(&kubelet), "--kubeconfig=/k --v=1 --node-ip=192.0.2.1");
        assert_eq!(kubelet.origin_of("node-ip", "").unwrap(), "/etc/site");
        assert_eq!(kubelet.missing_drop_in, None);
    }
}

#[test]
fn a_drop_in_repeats_a_wrapper_only_if_that_passes_its_arguments_on() {
    let start = |command: &str, script: &str| {
        let kubelet = wrapped(command, script);
        assert_eq!(kubelet.binary, Ok("/opt/bin/kubelet".into()), "{command}");
        let drop_in = kubelet.missing_drop_in?;
        let (_, line) = drop_in.rsplit_once("ExecStart=")?;
        Some(line.split_once(" $")?.0.to_owned())
    };
    let passing = "#!/bin/sh\nPATH=/opt/bin:$PATH\nexec kubelet --own \"$@\"";
    let repeated = start("/opt/bin/start --a", passing);
    assert_eq!(repeated.unwrap(), "/opt/bin/start");
    let env = "/usr/bin/env PATH=/opt/bin kubelet";
    assert_eq!(start(&format!("{env} --a"), "").unwrap(), env);

    assert_eq!(start("/opt/bin/start", "#!/bin/sh\n/opt/bin/kubelet"), None);
    assert_eq!(start("/bin/sh -c exec /opt/bin/kubelet --a", ""), None);
    assert_eq!(start("/opt/bin/start --own /opt/bin/kubelet", "ELF"), None);
}

#[test]
fn a_kubelet_that_cannot_be_found_is_not_guessed() {
    for script in [
        "ELF",
        "#!/bin/sh\nexec $(pick-a-kubelet)",
        "#!/bin/sh\nexec /opt/bin/start",
    ] {
        let kubelet = wrapped("/opt/bin/start --own", script);
        let error = kubelet.binary.unwrap_err();
        assert!(error.message.contains("/opt/bin/start"), "{error}");
        assert_eq!(kubelet.missing_drop_in, None);
    }
    let files = [
        ("/opt/bin/start", "ELF"),
        ("/opt/bin/kubelet-1.34", "ELF"),
        ("/etc/default/kubelet", "KUBELET=/opt/bin/kubelet-1.34"),
    ];
    let binary = kubelet("/opt/bin/start", &files).binary;
    assert_eq!(binary, Ok("/opt/bin/kubelet-1.34".into()));
}
