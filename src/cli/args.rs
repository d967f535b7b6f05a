//! The command line. Man pages and shell completions are generated from it.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use super::flags::{ConfigFlag, DrainFlags, Format};
use super::join_flags::JoinFlags;
use crate::model::endpoint::CriSocket;
use crate::model::profile::Profile;
use crate::model::version::Version;

const EXIT_CODES: &str = "Exit codes: 0 done; 1 any other failure; 2 bad usage or configuration; 3 a check failed; \
                          4 the cluster was unreachable or refused the credential; 5 the change was rolled back.";

/// Joins a Linux host to a kubeadm cluster and keeps its kubelet registration right
#[derive(Parser)]
#[command(name = "nodereg", version = env!("NODEREG_VERSION"), after_help = EXIT_CODES, args_override_self = true, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// The format of the result
    #[arg(short, long, global = true, display_order = 100)]
    #[arg(value_enum, default_value_t, ignore_case = true)]
    pub output: Format,

    /// Above 0, also log each API request
    #[arg(short = 'v', long = "v", global = true, display_order = 100)]
    #[arg(value_name = "LEVEL", num_args = 0..=1, default_value_t = 0, default_missing_value = "1")]
    pub verbosity: u32,

    #[arg(long, global = true, hide = true)]
    pub vmodule: Option<String>,

    #[arg(long, global = true, hide = true)]
    pub rootfs: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Join a cluster, with the arguments of `kubeadm join`; safe to repeat
    Join {
        #[command(flatten)]
        source: ConfigFlag,
        #[command(flatten)]
        flags: JoinFlags,
        /// Also wait until the Node is Ready
        #[arg(long)]
        wait_ready: bool,
        /// Move a joined node to ENDPOINT, another address of the same cluster
        #[arg(long)]
        change_endpoint: bool,
    },
    /// Bring the node in line with its configuration; restart the kubelet if needed, and roll back on failure
    Apply {
        #[command(flatten)]
        source: ConfigFlag,
        /// Print what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Do without the API server; a restart then registers the Node again if it has been deleted
        #[arg(long)]
        offline: bool,
        /// Also take in the cluster's kubelet-config ConfigMap
        #[arg(long, conflicts_with = "offline")]
        from_cluster: bool,
        #[command(flatten)]
        drain: DrainFlags,
        /// Checks whose errors become warnings, or `all`
        #[arg(long, value_name = "NAMES", value_delimiter = ',')]
        ignore_preflight_errors: Vec<String>,
    },
    /// Take over a node that kubeadm joined or initialised, restarting nothing
    Adopt {
        /// Print what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Leave the cluster: stop the kubelet, and remove its credentials and files
    Reset {
        /// Do not ask first
        #[arg(short, long)]
        force: bool,
        /// Also remove the pods' containers, and unmount their volumes without deleting what is in them
        #[arg(long)]
        remove_pods: bool,
        /// Print what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Run the daemon, which keeps the node's registration right
    Run,
    /// Show the registration, the certificate's life, pending changes and drift
    Status,
    /// Show each setting that the kubelet gets, and where it comes from
    Settings {
        /// Only this field or flag, with the sources that it overrides
        name: Option<String>,
    },
    /// Leave out what the installed kubelet would exit on; its unit runs this before each start
    Guard,
    /// Run every check of a join, changing nothing; on a joined node, diagnose it
    Check {
        #[command(flatten)]
        source: ConfigFlag,
        #[command(flatten)]
        flags: JoinFlags,
    },
    /// Show the kubelet files that a configuration gives; needs no root and no cluster
    Render {
        #[command(flatten)]
        source: ConfigFlag,
        #[command(flatten)]
        flags: JoinFlags,
        /// The kubelet binary to ask what it accepts [default: the installed one]
        #[arg(long, value_name = "PATH", conflicts_with = "kubelet_version")]
        kubelet: Option<PathBuf>,
        /// Render for this version by nodereg's own tables, and ask no kubelet
        #[arg(long, value_name = "VERSION")]
        kubelet_version: Option<Version>,
    },
    /// Show this host's NodeInfo, as its kubelet would report it
    Info {
        #[command(flatten)]
        source: ConfigFlag,
        /// Use this version in place of the installed kubelet's
        #[arg(long, value_name = "VERSION")]
        kubelet_version: Option<Version>,
        /// Gates to set over the kubelet's own, as Name=true,Other=false
        #[arg(long, value_name = "GATES")]
        feature_gates: Vec<String>,
        /// The container runtime's socket [default: the kubelet's]
        #[arg(long, value_name = "SOCKET")]
        cri_socket: Option<CriSocket>,
    },
    /// Show a latency profile's values, its control-plane settings and the safe order of rollout
    Profile {
        /// Default, MediumUpdateAverageReaction or LowUpdateSlowReaction
        name: Profile,
    },
    /// Say why a pod is Pending or does not land on a node, and what to change
    Explain(super::explain::ExplainFlags),
    /// List the cluster's nodes with what each reports, from an admin's kubeconfig
    Nodes(super::nodes::NodesFlags),
    /// Keep node pools: their labels, taints, serving certificates and rollouts
    Controller(super::pools::ControllerFlags),
    /// Make bootstrap tokens for node pools, from an admin's kubeconfig
    #[command(subcommand)]
    Token(super::pools::TokenCommand),
    /// Write man pages, shell completions and the JSON Schema under a directory
    #[command(hide = true)]
    Generate { directory: PathBuf },
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_definition_is_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
