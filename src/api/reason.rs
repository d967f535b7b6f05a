//! Every reason that nodereg gives in an Event, a problem, a metric label or the Node's condition.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// Declares the enum, and lets a test hold the manual's table against its descriptions.
macro_rules! reasons {
    ($(#[doc = $meaning:literal] $name:ident,)*) => {
        /// Problems come first, the worst at the top, and a cause above its effect.
        /// The last six are things that happened.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Reason {
            $(#[doc = $meaning] $name,)*
        }

        #[cfg(test)]
        const MEANINGS: &[(Reason, &str)] = &[$((Reason::$name, $meaning),)*];
    };
}

reasons! {
    /// The client certificate has expired or is lost.
    CertificateUnusable,
    /// The container runtime does not answer, or is not ready.
    RuntimeDown,
    /// The kubelet is stopped, keeps exiting, or does not answer.
    KubeletDown,
    /// The API server does not answer. It gets no Event.
    Unreachable,
    /// The Node is gone. nodereg does not create it again.
    NodeDeleted,
    /// The Node shows another machine, so this one leaves it alone.
    NodeTaken,
    /// The disk was copied from another machine that had joined.
    Cloned,
    /// The kubelet's `--node-ip` is no longer an address of this host.
    AddressGone,
    /// The Node is not Ready, for the reason that the kubelet gives.
    NodeNotReady,
    /// The Node has no InternalIP.
    NoInternalIP,
    /// A kubelet file, `kubelet.conf` or the CA is missing.
    FileMissing,
    /// The configuration cannot be read, so the last good one stays.
    InvalidConfiguration,
    /// The kubelet would exit on the configuration, or the change needs a reset or would break logs and exec.
    ChangeRefused,
    /// A change would cost a running pod, or needs a drain, so it is not made.
    PodLoss,
    /// The node has got worse since it took a change that its pool is still rolling out.
    LateHarm,
    /// The kubelet is outside the skew policy.
    VersionSkew,
    /// An upgrade failed or did not finish, so the unit starts the last proved kubelet in place of the installed one.
    KeptKubelet,
    /// The serving certificate is pending or has expired.
    ServingCertificate,
    /// A control plane registered again, without its labels and taints.
    MarksMissing,
    /// The daemon could not join, and will try again.
    JoinFailed,
    /// The daemon could not finish its work, and will try again.
    PassFailed,
    /// The API server refused to change the Node.
    RequestRefused,
    /// The client certificate is in the last tenth of its life.
    CertificateExpiring,
    /// A certificate that does not rotate by itself ends within 30 days, has ended, or cannot be read.
    CertificateEnding,
    /// The kubelet's renewal of a certificate waits for approval, or is overdue.
    RenewalPending,
    /// nodereg has cordoned the Node, and lifts that once it is healthy.
    Cordoned,
    /// An automatic restart is postponed.
    RestartHeld,
    /// Someone else has edited a kubelet file.
    Drift,
    /// A setting that the kubelet would exit on is left out or corrected.
    SettingLeftOut,
    /// A setting of this node loses to another source, and so has no effect.
    SettingOverridden,
    /// The unit of the kubelet does not read a file that holds settings of this node.
    SettingsCannotArrive,
    /// `evictionHard` drops default thresholds.
    PartialEviction,
    /// A size is surely a typo, such as `512m` of memory.
    UnlikelyAmount,
    /// Only an admin can set this label or annotation.
    MarkRefused,
    /// Someone keeps changing a label or annotation back.
    MarkContested,
    /// Only an admin can add or remove this taint.
    TaintRefused,
    /// A jump between latency profiles was refused, or `apply` has taken the first of its two steps.
    ActionProhibited,
    /// The node does not take what its pool asks, such as a field that no pool may set.
    PoolRefused,
    /// The pool names a version of the kubelet that is not installed.
    KubeletNotInstalled,
    /// The `NodeConfig` cannot be read, so the latency profile stays.
    NodeConfigUnreadable,
    /// The daemon cannot listen on `metricsAddress`.
    MetricsUnavailable,
    /// The cluster's `kubelet-config` has settings that this node has not applied.
    ClusterConfigDiffers,
    /// A change was made with a restart, and proved.
    Applied,
    /// A change was undone.
    RolledBack,
    /// This node's settings were put on top of the files of `kubeadm upgrade`.
    Rebased,
    /// A missing file was put back.
    Restored,
    /// An edited file was put back.
    DriftRepaired,
    /// A latency profile took effect.
    LatencyProfileApplied,
}

impl Reason {
    /// Whether an ordinary restart or a join shows this problem for a moment.
    pub fn may_pass_by_itself(self) -> bool {
        matches!(
            self,
            Self::KubeletDown
                | Self::RuntimeDown
                | Self::AddressGone
                | Self::NodeNotReady
                | Self::NoInternalIP
                | Self::ServingCertificate
                | Self::Cordoned
        )
    }

    /// Whether its Event has the type `Warning`.
    pub fn is_warning(self) -> bool {
        !matches!(
            self,
            Self::Applied | Self::Rebased | Self::LatencyProfileApplied
        )
    }
}

impl From<Reason> for String {
    fn from(reason: Reason) -> Self {
        reason.to_string()
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_the_table_of_reasons() {
        let row = |(reason, meaning): &(Reason, &str)| format!("| `{reason}` |{meaning} |\n");
        let table: String = MEANINGS.iter().map(row).collect();
        let manual = include_str!("../../docs/monitoring.md");
        assert!(
            manual.contains(&format!("|---|---|\n{table}\n")),
            "docs/monitoring.md needs:\n{table}"
        );
    }
}
