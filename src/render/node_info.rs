//! `v1.NodeSystemInfo`, as the kubelet on this host would report it.

use k8s_openapi::api::core::v1::{NodeSwapStatus, NodeSystemInfo};

use crate::host::Host;
use crate::host::cri::Runtime;
use crate::host::machine::UNKNOWN;
use crate::model::gates::{DISABLE_KUBE_PROXY_VERSION, Gates, NODE_SWAP};
use crate::model::join;

const SWAP_REPORTED_FROM: u64 = 33;

pub fn node_info(host: &Host, runtime: Option<&Runtime>, gates: &Gates) -> NodeSystemInfo {
    let machine = &host.machine;
    let kubelet = host.kubelet.version().ok();
    // The field never held kube-proxy's version: the kubelet copied its own into it.
    let proxy = kubelet.filter(|version| !gates.enabled(DISABLE_KUBE_PROXY_VERSION, version));
    let reports_swap = kubelet.is_some_and(|version| {
        version.minor() >= SWAP_REPORTED_FROM && gates.enabled(NODE_SWAP, version)
    });
    let swap = i64::try_from(machine.swap_bytes)
        .ok()
        .filter(|bytes| reports_swap && *bytes > 0);
    NodeSystemInfo {
        architecture: machine.architecture.to_owned(),
        boot_id: machine.boot_id.clone(),
        container_runtime_version: match runtime {
            Some(runtime) => format!("{}://{}", runtime.name, reprinted(&runtime.version)),
            None => UNKNOWN.to_owned(),
        },
        kernel_version: machine.kernel.clone(),
        kube_proxy_version: join(proxy, ""),
        kubelet_version: join(kubelet, ""),
        machine_id: machine.identity.machine_id.clone(),
        operating_system: "linux".to_owned(),
        os_image: machine.os_image.clone(),
        swap: swap.map(|bytes| NodeSwapStatus {
            capacity: Some(bytes),
        }),
        system_uuid: machine.identity.system_uuid.clone(),
    }
}

/// The kubelet parses the runtime's version as a semantic one, or else as dotted numbers, and prints that.
fn reprinted(version: &str) -> String {
    let bare = version.trim().trim_start_matches('v');
    if let Ok(semantic) = semver::Version::parse(bare) {
        return semantic.to_string();
    }
    let mut parts = bare.split(|c: char| !c.is_ascii_digit() && c != '.');
    let dotted = parts.next().unwrap_or_default();
    let numbers: Vec<u64> = dotted.split('.').map_while(|it| it.parse().ok()).collect();
    if numbers.len() < 2 {
        UNKNOWN.to_owned()
    } else {
        join(numbers, ".")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runtimes_version_is_parsed_and_printed_again() {
        let printed = ["v2.1.4", "1.6.20~ds1", "2.0.0-rc.1+x", "17.03.0-ce", "dev"].map(reprinted);
        let wanted = ["2.1.4", "1.6.20", "2.0.0-rc.1+x", "17.3.0", UNKNOWN];
        assert_eq!(printed, wanted);
    }

    #[test]
    fn swap_is_reported_from_1_33_under_its_gate() {
        let swap = |version: &str, gates: &str| {
            let mut host = Host::sample(version);
            host.machine.swap_bytes = 4096;
            let info = node_info(&host, None, &Gates::parse(gates).unwrap());
            info.swap?.capacity
        };
        assert_eq!(swap("1.32.3", ""), None);
        assert_eq!(swap("1.33.4", ""), Some(4096));
        assert_eq!(swap("1.33.4", "NodeSwap=false"), None);
    }
}
