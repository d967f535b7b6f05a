//! Pure: what is wanted, what is on disk and what was last applied give a plan.

mod drain;
mod meaning;

use std::fmt::Write;

use crate::error::Warnings;
use crate::model::spec::{Files, KubeletFile};
use crate::render::Fit;
pub use drain::refuse_if_disruptive;
pub use meaning::{digest, is_running_with, needs_restart, same, with_registration_flags};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// In writing order.
    pub writes: Vec<FileWrite>,
    pub restart: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileWrite {
    pub file: KubeletFile,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl Plan {
    /// Takes the disk to `wanted`. A file that already means the same keeps its text.
    pub fn new(fit: &Fit, applied: Option<&Files>, observed: &Files, wanted: &Files) -> Self {
        let fitted = fit.files(observed, &mut Warnings::default());
        let differs = |file: &KubeletFile| {
            !same(fit, *file, observed, wanted) || fitted.get(*file) != observed.get(*file)
        };
        let write = |file| FileWrite {
            file,
            old: observed.get(file).map(Into::into),
            new: wanted.get(file).map(Into::into),
        };
        // A running kubelet has read a file that has since gone, and may not have read one that was edited.
        let read_last = observed.or(applied.unwrap_or(observed));
        Self {
            writes: KubeletFile::ALL
                .into_iter()
                .filter(differs)
                .map(write)
                .collect(),
            restart: needs_restart(fit, &read_last, wanted)
                || applied.is_some_and(|applied| needs_restart(fit, applied, wanted)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_empty() && !self.restart
    }

    /// `files` once the writes are done.
    pub fn outcome(&self, files: &Files) -> Files {
        let mut files = files.clone();
        self.writes
            .iter()
            .for_each(|write| files.set(write.file, write.new.as_deref()));
        files
    }

    pub fn diff(&self) -> String {
        self.writes
            .iter()
            .map(|write| {
                diff(
                    write.file.path(),
                    write.old.as_deref(),
                    write.new.as_deref(),
                )
            })
            .collect()
    }
}

/// A unified diff; `None` is a file that does not exist.
pub fn diff(path: &str, old: Option<&str>, new: Option<&str>) -> String {
    let name = |text: Option<&str>| text.map_or("/dev/null", |_| path);
    let lines = similar::TextDiff::from_lines(old.unwrap_or_default(), new.unwrap_or_default());
    let mut text = String::new();
    let _ = write!(
        text,
        "{}",
        lines.unified_diff().header(name(old), name(new))
    );
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Host;

    pub fn fit() -> Fit {
        Fit::new(&Host::sample("1.34.3"), &"host".parse().unwrap()).unwrap()
    }

    pub fn files(flags: &str, config: &str) -> Files {
        let env = format!("KUBELET_KUBEADM_ARGS=\"{flags}\"\n");
        Files {
            instance: Some("a: 1\n".into()),
            env: Some(env),
            config: Some(format!("{config}\n")),
        }
    }

    fn planned(applied: &Files, observed: &Files, wanted: &Files) -> (Vec<KubeletFile>, bool) {
        let plan = Plan::new(&fit(), Some(applied), observed, wanted);
        let done = plan.outcome(observed);
        assert!(
            Plan::new(&fit(), Some(&done), &done, wanted).is_empty(),
            "a second plan has nothing to do"
        );
        (
            plan.writes.iter().map(|write| write.file).collect(),
            plan.restart,
        )
    }

    #[test]
    fn spelling_and_order_are_no_change() {
        let old = files(
            "--node_ip 192.0.2.1 --node-labels=b=2 --node-labels=a=1 --hostname-override=HOST",
            "{a: 1, b: no}",
        );
        let new = files(
            "--node-labels=a=1,b=2 --node-ip=192.0.2.1",
            "b: false\na: 1",
        );
        assert_eq!(planned(&old, &old, &new), (vec![], false));
    }

    #[test]
    fn labels_and_taints_are_written_without_a_restart() {
        let old = files("--v=1", "a: 1");
        let new = files(
            "--v=1 --node-labels=a=1 --register-with-taints=a:NoSchedule",
            "a: 1",
        );
        assert_eq!(planned(&old, &old, &new), (vec![KubeletFile::Env], false));
        assert_eq!(
            planned(&old, &old, &files("--v=2", "a: 1")),
            (vec![KubeletFile::Env], true)
        );
    }

    #[test]
    fn a_lost_file_is_restored_without_a_restart_and_an_edited_one_with() {
        let good = files("--v=1", "a: 1");
        assert_eq!(
            planned(
                &good,
                &Files {
                    env: None,
                    ..good.clone()
                },
                &good
            ),
            (vec![KubeletFile::Env], false)
        );
        assert_eq!(
            planned(&good, &files("--v=1", "a: ["), &good),
            (vec![KubeletFile::Config], true)
        );
    }

    #[test]
    fn labels_can_be_taken_from_a_change_that_otherwise_waits() {
        let (old, new) = (
            files("--node-labels=a=1 --v=1", "a: 1"),
            files("--node-labels=a=2 --v=2", "a: 2"),
        );
        assert_eq!(
            with_registration_flags(&fit(), &old, &new),
            files("--v=1 --node-labels=a=2", "a: 1")
        );
        assert_eq!(
            digest(&fit(), &new),
            digest(&fit(), &files("--v=2", "a: 2"))
        );
        assert_ne!(digest(&fit(), &new), digest(&fit(), &old));
    }

    #[test]
    fn a_dead_flag_is_removed_without_a_restart() {
        let old = files("--cloud-config=/a --v=1", "a: 1");
        assert_eq!(
            planned(&old, &old, &files("--v=1", "a: 1")),
            (vec![KubeletFile::Env], false)
        );
    }
}
