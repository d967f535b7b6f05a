//! A release, used as the manual says.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::{Cluster, Container, Dist, VERSION, commands_in, lab};

const MANUAL: &str = include_str!("../../../docs/install.md");

fn serve(server: &Container, dist: &Path) {
    let archive = lab::stdout_of(Command::new("tar").args(["-c", "."]).current_dir(dist));
    let unpack = "mkdir -p /srv/dist; cd /srv/dist; rm -rf ./*; tar -x --exclude ./repodata; sha256sum --check --quiet SHA256SUMS; tar -xf repodata.tar";
    server
        .spawn_with_input(unpack, &archive)
        .finish()
        .succeeds();
}

#[test]
#[ignore = "needs Docker"]
fn apt_installs_and_upgrades_from_the_signed_repository_and_helm_installs_a_working_controller() {
    let [by_apt, by_helm] = commands_in(MANUAL, "## Packages")[..] else {
        panic!("the manual has other steps");
    };
    let dist = Dist::new();
    let cluster = Cluster::own(&VERSION);
    let (admin, host) = (&cluster.control_plane, cluster.blank_host());
    serve(admin, &dist.build("1.0.0"));
    admin.sh("busybox httpd -p 8000 -h /srv/dist");

    // The lab's hosts reach no other repository, and their image forbids starting services.
    host.sh("rm -f /etc/apt/sources.list /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/*proxy* /usr/sbin/policy-rc.d");
    host.sh(&format!("URL=http://{}:8000\n{by_apt}", admin.name));
    assert!(
        host.read("/usr/share/doc/nodereg/THIRD-PARTY.yaml")
            .contains("package_name: tokio")
    );
    host.add_rpm();
    host.sh(&format!(
        "cd /tmp; curl -fsS --remote-name-all http://{}:8000/{{nodereg-1.0.0-1.x86_64.rpm,SHA256SUMS{{,.asc}},repodata/repomd.xml{{,.asc}}}}
        sed '1,/^$/d; /^[=-]/d' /usr/share/keyrings/nodereg.asc | base64 -d >key.gpg
        for file in SHA256SUMS repomd.xml; do gpgv --keyring ./key.gpg $file.asc $file; done
        rpm --query --package --queryformat '%{{RSAHEADER:pgpsig}}' ./*.rpm | grep 'Key ID'",
        admin.name
    ));

    admin.write("/usr/local/bin/helm", std::fs::read(lab::helm()).unwrap());
    admin.sh(&format!(
        "chmod +x /usr/local/bin/helm; cd /srv/dist; tar -C / -xf nodereg_*.tar.gz; ctr -n k8s.io images import ./*.image.tar
        iptables -t nat -I OUTPUT -d 10.96.0.1 -p tcp --dport 443 -j REDIRECT --to-ports 6443
        {by_helm}
        kubectl wait --for condition=Established crd --all"
    ));
    cluster
        .pool("released", json!({"labels": {"from": "chart"}}))
        .wait_updated();
    host.join_with(&cluster.nodereg_token("--pool released"), "")
        .succeeds();
    host.wait_label("from", "chart");

    let (kubelet, daemon) = (host.kubelet_pid(), host.daemon_pid());
    serve(admin, &dist.build("1.0.1"));
    host.sh("apt-get update && apt-get upgrade --yes");
    assert_eq!(
        host.sh("dpkg-query --show --showformat '${Version}' nodereg"),
        "1.0.1"
    );
    assert!(host.kubelet_pid() == kubelet && ![0, daemon].contains(&host.daemon_pid()));

    admin.sh("helm uninstall nodereg --namespace kube-system; kubectl get nrpool released");
}
