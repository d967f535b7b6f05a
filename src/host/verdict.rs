//! Asks a kubelet whether it accepts a command line and a configuration, without letting it start.

use std::path::Path;

use super::command::{self, QUICK};
use super::kubelet::Launch;
use super::{kubelet_binary, kubelet_log};
use crate::model::flag::Flag;

/// These come last, and so win over any of the user's. The kubelet validates all its settings, and
/// then exits because it is to watch a lock file and has none. Should a later one go on, it finds
/// no kubeconfig. The TLS files keep it from writing a certificate of its own, and the
/// CA is left out because a joining host does not have it yet.
const STOPPERS: [&str; 7] = [
    "--client-ca-file=",
    "--tls-cert-file=/dev/null",
    "--tls-private-key-file=/dev/null",
    "--kubeconfig=/dev/null/none",
    "--bootstrap-kubeconfig=",
    "--lock-file=",
    "--exit-on-lock-contention=true",
];
const ACCEPTED: &str = "no lock file specified";
const CONFIG_ON_STDIN: &str = "/proc/self/fd/0";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepts {
        /// Fields that it does not know, and so passes over.
        ignored: Vec<String>,
    },
    Exits(String),
    /// There is no kubelet to ask, or it gave no answer that can be read.
    Unknown,
}

impl Verdict {
    pub fn holds_for_good(&self) -> bool {
        match self {
            Self::Accepts { .. } => true,
            Self::Exits(reason) => !reason.contains("no such file"),
            Self::Unknown => false,
        }
    }
}

pub async fn ask(binary: &Path, launch: &Launch) -> Verdict {
    let mut command = kubelet_binary::question(binary, launch.flags.iter().map(Flag::to_string));
    if let Some(config) = &launch.own_config {
        let Ok(file) = command::in_memory(config) else {
            return Verdict::Unknown;
        };
        command
            .arg(format!("--config={CONFIG_ON_STDIN}"))
            .stdin(file);
    }
    match command::run(command.args(STOPPERS), QUICK).await {
        Ok(output) => read(&output.stderr),
        Err(_) => Verdict::Unknown,
    }
}

fn read(log: &str) -> Verdict {
    match kubelet_log::announced_exit(log) {
        Some(reason) if reason.contains(ACCEPTED) => {
            let unquoted = log.replace('\\', "");
            let names = unquoted.split("unknown field \"").skip(1);
            Verdict::Accepts {
                ignored: names
                    .filter_map(|rest| Some(rest.split_once('"')?.0.to_owned()))
                    .collect(),
            }
        }
        Some(reason) => {
            // The path that it names twice is only the one through which it was asked.
            let cause = reason
                .rsplit_once(&format!("{CONFIG_ON_STDIN}, error "))
                .map(|(_, cause)| cause);
            Verdict::Exits(cause.unwrap_or(&reason).to_owned())
        }
        None => Verdict::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_missing_lock_file_means_yes() {
        let exit = |reason: &str| format!("E1229 1 run.go:72] \"command failed\" err=\"{reason}\"");
        let lenient = r#"I1229 1 codec.go:1] "Using lenient decoding" err="unknown field \"a\", unknown field \"b.c\"""#;
        let accepted = read(&format!("{lenient}\n{}", exit(ACCEPTED)));
        assert_eq!(
            accepted,
            Verdict::Accepts {
                ignored: vec!["a".into(), "b.c".into()]
            }
        );
        assert_eq!(
            read(&exit("unknown flag: --x")),
            Verdict::Exits("unknown flag: --x".into())
        );
        assert_eq!(
            read("E1229 1 a.go:1] an error that ends nothing"),
            Verdict::Unknown
        );
    }
}
