//! A virtual machine that one test owns, with a kernel, a clock and a disk of its own.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Cluster, Container, Host, eventually, lab};

static HAS_BEGUN: AtomicBool = AtomicBool::new(false);

pub(super) fn has_begun() -> bool {
    HAS_BEGUN.load(Ordering::Relaxed)
}

/// Dropping it removes the machine and the Node.
pub struct Guest {
    host: Host,
    /// The container that runs qemu and the guest's DHCP server. It has Ansible and Prometheus too.
    pub hypervisor: Container,
}

impl Deref for Guest {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl Guest {
    /// A machine that has never been switched on.
    pub fn unpowered() -> Self {
        HAS_BEGUN.store(true, Ordering::Relaxed);
        let cluster = Cluster::for_guests();
        let hypervisor = Container::named(lab::unique_name("guest"));
        lab::run("vm/add-guest", &[&hypervisor.name]);
        Self {
            host: Host::on(hypervisor.guest(), &cluster),
            hypervisor,
        }
    }

    /// A running machine with containerd and a kubelet, and without nodereg.
    pub fn blank() -> Self {
        let guest = Self::unpowered();
        guest.boot("");
        guest
    }

    /// A running machine with the deb installed. It has not joined.
    pub fn with_package() -> Self {
        let guest = Self::blank();
        guest.install_deb("1.0.0");
        guest
    }

    /// Switches it on with these kernel arguments, and waits for the end of the boot.
    #[track_caller]
    pub fn boot(&self, arguments: &str) {
        self.hypervisor.sh(&format!("power on {arguments}"));
        self.wait_booted();
    }

    #[track_caller]
    pub fn wait_booted(&self) {
        // It fails where a unit has, and some tests see to that.
        self.run("systemctl is-system-running --wait");
    }

    /// Shuts it down as an admin would, and leaves it off.
    #[track_caller]
    pub fn shut_down(&self) {
        self.run("systemctl --no-block poweroff");
        eventually("qemu has ended", || {
            !self.hypervisor.exists("/machine/qemu.pid")
        });
        self.hypervisor.run("ssh -O exit guest");
    }

    #[track_caller]
    pub fn address(&self) -> String {
        self.sh(r"ip -4 -o address show eth0 | grep -oP 'inet \K[0-9.]+'")
    }

    /// The cgroup of the one pod, as the kernel has it.
    #[track_caller]
    pub fn cgroup_of_the_pod(&self) -> String {
        self.sh("cat /proc/$(pgrep --newest --exact busybox)/cgroup")
    }

    /// The reasons of the problems that `status` lists.
    #[track_caller]
    pub fn problems(&self) -> Vec<String> {
        let status = self.status();
        let problems = status["problems"].as_array().expect("a list");
        problems
            .iter()
            .map(|problem| problem["name"].as_str().expect("a reason").to_owned())
            .collect()
    }

    /// Waits until the daemon has told the cluster that all is well.
    #[track_caller]
    pub fn wait_well(&self) {
        self.wait_healthy();
        self.wait_ready();
        self.wait_status("the daemon has seen the node", |status| {
            status.contains("is joined")
        });
        let query = r#"jsonpath={.status.conditions[?(@.type=="RegistrationProblem")].status}"#;
        eventually("the Node reports no problem", || {
            self.cluster
                .kubectl(&format!("get node {} -o '{query}'", self.name))
                == "False"
        });
    }
}
