//! Under the name `kubeadm`: what nodereg handles itself, and what it hands on.

use super::link_as_kubeadm;
use crate::support::{Cluster, Host};

#[test]
#[ignore = "needs Docker"]
fn join_is_noderegs_and_all_else_goes_to_the_next_kubeadm() {
    let host = Cluster::shared().host();
    link_as_kubeadm(&host);

    assert_join_is_noderegs(&host);
    assert_answers_are_kubeadms(&host);
    assert_the_process_is_handed_over(&host);
    assert_never_loops(&host);
}

fn assert_join_is_noderegs(host: &Host) {
    let token = &host.cluster.token;
    for command in [
        "join",
        "--v=6 join",
        "--v 6 join",
        "-v 6 join",
        "join --v 6",
    ] {
        // kubeadm's join has no --output.
        let result = host.run(&format!("kubeadm {command} {token} --dry-run -o json"));
        let result = result.succeeds().never_mentions(&token.secret).json();
        assert_eq!(result["nodeName"], host.name, "{command}");
    }
}

fn assert_answers_are_kubeadms(host: &Host) {
    for args in [
        "",
        "--help",
        "help join",
        "version -o short",
        "config print join-defaults",
        "join phase --help",
        "--v=0 join phase control-plane-prepare --help",
        "no-such-command",
    ] {
        let [ours, theirs] = ["kubeadm", "/usr/bin/kubeadm"].map(|program| {
            let output = host.run(&format!("{program} {args}"));
            (output.code, output.stdout, output.stderr)
        });
        assert_eq!(ours, theirs, "kubeadm {args}");
    }
}

fn assert_the_process_is_handed_over(host: &Host) {
    host.write(
        "/opt/echo/kubeadm",
        "#!/bin/sh\necho $$; printf '[%s]' \"$@\"; cat; echo complaint >&2; exit 42\n",
    );
    host.sh("chmod +x /opt/echo/kubeadm");
    for args in [
        r#"reset -f '' 'a b' '"c"' $'\xff'"#,
        "token create join",
        "--kubeconfig join token list",
        "join phase preflight --config /absent",
        "join --v 5 phase kubelet-start",
    ] {
        let expected = host.sh(&format!("printf '[%s]' {args}"));
        let output = host
            .run(&format!(
                "echo $$; PATH=/usr/local/bin:/opt/echo:/usr/bin; exec kubeadm {args} <<<input"
            ))
            .exits(42);
        let pid = output.stdout.lines().next().unwrap();
        assert_eq!(output.stdout, format!("{pid}\n{pid}\n{expected}input\n"));
        assert_eq!(output.stderr, "complaint\n");
    }
}

fn assert_never_loops(host: &Host) {
    host.sh("mkdir /opt/{link,copy,copy2}
        ln -s /usr/bin/nodereg /opt/link/kubeadm
        cp /usr/bin/nodereg /opt/copy/kubeadm
        cp /usr/bin/nodereg /opt/copy2/kubeadm");
    let version = host.sh("/usr/bin/kubeadm version -o short");
    for path in [
        "/usr/local/bin",
        "/usr/local/bin:/usr/local/bin",
        "/usr/local/bin:/opt/link",
        "/usr/local/bin:/opt/copy:/opt/link",
        "/opt/copy:/opt/copy2:/usr/local/bin",
    ] {
        let ask = |path: &str| {
            host.run(&format!(
                "timeout 30 env PATH={path} kubeadm version -o short"
            ))
        };
        ask(&format!("{path}:/usr/bin")).succeeds().prints(&version);
        ask(path).exits(1).says("no other kubeadm");
    }
}
