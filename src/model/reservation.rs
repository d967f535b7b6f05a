//! What each of three managed platforms keeps back from pods, by the size of the machine.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const MIB: u64 = 1 << 20;

/// From how many cores on each further one reserves this many tenths of a millicore.
const GKE_CPU: &[(u64, u64)] = &[(0, 600), (1, 100), (2, 50), (4, 25)];
const AKS_CPU: &[(u64, u64)] = &[(0, 600), (1, 400), (2, 200), (4, 100)];
/// Above this many pods, GKE reserves this many more millicores.
const GKE_MANY_PODS: (u64, u64) = (110, 400);
/// From how many MiB on this percentage is reserved.
const GKE_MEMORY: &[(u64, u64)] = &[
    (0, 25),
    (4 << 10, 20),
    (8 << 10, 10),
    (16 << 10, 6),
    (128 << 10, 2),
];

/// All three evict pods below this much free memory.
pub const MEMORY_THRESHOLD: &str = "100Mi";

/// Whose formula computes kubeReserved and the eviction threshold from the size of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Platform {
    Gke,
    Eks,
    Aks,
    /// Turns off what a lower file has turned on.
    #[serde(rename = "None")]
    None,
}

/// A platform's formula and the machine that it is for. It is stored in the state file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    pub platform: Platform,
    pub cpus: u64,
    pub memory_bytes: u64,
}

fn tiered(amount: u64, tiers: &[(u64, u64)]) -> u64 {
    let mut left = amount;
    let mut total: u64 = 0;
    for &(start, rate) in tiers.iter().rev() {
        total = total.saturating_add(left.saturating_sub(start).saturating_mul(rate));
        left = left.min(start);
    }
    total
}

impl Reservation {
    /// Each kernel keeps a slightly different share of the memory, and that is no reason for a restart.
    pub fn is_close_to(&self, other: &Self) -> bool {
        (self.platform, self.cpus) == (other.platform, other.cpus)
            && self.memory_bytes.abs_diff(other.memory_bytes) <= self.memory_bytes / 50
    }

    pub fn kube_reserved(&self, max_pods: u64) -> Value {
        let memory = self.memory_bytes / MIB;
        let by_pods = |fixed: u64, each: u64| fixed.saturating_add(each.saturating_mul(max_pods));
        let (cpu, memory) = match self.platform {
            Platform::None => return json!({}),
            Platform::Gke if memory < 1 << 10 => (GKE_CPU, 255),
            Platform::Gke => (GKE_CPU, tiered(memory, GKE_MEMORY).div_ceil(100)),
            Platform::Eks => (GKE_CPU, by_pods(255, 11)),
            Platform::Aks => (AKS_CPU, by_pods(50, 20).min(memory / 4)),
        };
        let mut millicores = tiered(self.cpus, cpu) / 10;
        let (many, surcharge) = GKE_MANY_PODS;
        if self.platform == Platform::Gke && max_pods > many {
            millicores += surcharge;
        }
        let mut reserved =
            json!({"cpu": format!("{millicores}m"), "memory": format!("{memory}Mi")});
        if self.platform == Platform::Eks {
            reserved["ephemeral-storage"] = "1Gi".into();
        }
        reserved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reserved(platform: Platform, cpus: u64, mebibytes: u64, max_pods: u64) -> Value {
        Reservation {
            platform,
            cpus,
            memory_bytes: mebibytes * MIB,
        }
        .kube_reserved(max_pods)
    }

    #[test]
    fn cpu_follows_the_published_tables() {
        let cpu = |platform| {
            [1, 2, 4, 8, 16, 32, 64].map(|cpus| reserved(platform, cpus, 4096, 110)["cpu"].take())
        };
        let aks = ["60m", "100m", "140m", "180m", "260m", "420m", "740m"];
        let gke = ["60m", "70m", "80m", "90m", "110m", "150m", "230m"];
        assert_eq!(cpu(Platform::Aks), aks);
        assert_eq!(cpu(Platform::Gke), gke);
        assert_eq!(cpu(Platform::Eks), cpu(Platform::Gke));
    }

    #[test]
    fn only_gke_reserves_more_cpu_above_110_pods() {
        let cpu = |platform| [110, 111].map(|pods| reserved(platform, 2, 4096, pods)["cpu"].take());
        assert_eq!(cpu(Platform::Gke), ["70m", "470m"]);
        assert_eq!(cpu(Platform::Eks), ["70m", "70m"]);
        assert_eq!(cpu(Platform::Aks), ["100m", "100m"]);
    }

    #[test]
    fn memory_follows_the_size_or_the_number_of_pods() {
        let gke = [512, 4096, 16 << 10, 256 << 10]
            .map(|size| reserved(Platform::Gke, 2, size, 110)["memory"].take());
        assert_eq!(gke, ["255Mi", "1024Mi", "2663Mi", "12166Mi"]);
        let eks = json!({"cpu": "70m", "memory": "574Mi", "ephemeral-storage": "1Gi"});
        assert_eq!(reserved(Platform::Eks, 2, 8192, 29), eks);
        let aks = [30, 250].map(|pods| reserved(Platform::Aks, 2, 8192, pods)["memory"].take());
        assert_eq!(aks, ["650Mi", "2048Mi"]);
    }
}
