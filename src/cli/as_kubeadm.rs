//! Under the name `kubeadm`: which command lines are nodereg's, and which go to the real kubeadm.

use std::ffi::OsString;
use std::path::Path;

/// As in kubeadm's parser, any other flag takes the next word as its value.
const SWITCHES: [&str; 7] = [
    "-h",
    "--help",
    "--change-endpoint",
    "--control-plane",
    "--discovery-token-unsafe-skip-ca-verification",
    "--dry-run",
    "--wait-ready",
];
/// These two lists only shape kubeadm's own log, so they are dropped.
const KLOG_SWITCHES: [&str; 7] = [
    "--add-dir-header",
    "--alsologtostderr",
    "--legacy-stderr-threshold-behavior",
    "--logtostderr",
    "--one-output",
    "--skip-headers",
    "--skip-log-headers",
];
const KLOG_OPTIONS: [&str; 7] = [
    "--alsologtostderrthreshold",
    "--log-backtrace-at",
    "--log-dir",
    "--log-file",
    "--log-file-max-size",
    "--log-flush-frequency",
    "--stderrthreshold",
];

#[derive(Debug, PartialEq, Eq)]
pub enum Invocation {
    /// The whole command line, for clap.
    Own(Vec<OsString>),
    /// The arguments for the real kubeadm, without the program's name.
    HandOver(Vec<OsString>),
}

pub fn of(args: Vec<OsString>) -> Invocation {
    let Some((program, rest)) = args.split_first() else {
        return Invocation::Own(args);
    };
    if Path::new(program).file_name() != Some("kubeadm".as_ref()) {
        return Invocation::Own(args);
    }
    let Some(own) = arguments_of_join(rest) else {
        return Invocation::HandOver(rest.to_vec());
    };
    let mut line = vec![program.clone(), "join".into()];
    line.extend(own.into_iter().map(OsString::from));
    Invocation::Own(line)
}

/// What should follow `join`, or `None` if the command is not nodereg's.
fn arguments_of_join(args: &[OsString]) -> Option<Vec<String>> {
    let words: Vec<&str> = args.iter().map(|arg| arg.to_str()).collect::<Option<_>>()?;
    let mut words = words.into_iter().peekable();
    let mut own = Vec::new();
    let mut commands = Vec::new();
    while let Some(word) = words.next() {
        if word == "--" {
            own.extend([word].into_iter().chain(words).map(str::to_owned));
            break;
        } else if word.is_empty() {
            // Scripts pass unset variables, and kubeadm looks past them for its command.
            continue;
        } else if !word.starts_with('-') {
            if !commands.is_empty() {
                own.push(word.to_owned());
            }
            commands.push(word);
            continue;
        }
        let (name, attached) = word.split_at(word.find('=').unwrap_or(word.len()));
        // kubeadm reads `--node_name` as `--node-name`.
        let name = &*name.replace('_', "-");
        if name == "--rootfs" {
            return None;
        }
        let is_switch = SWITCHES.contains(&name) || KLOG_SWITCHES.contains(&name);
        let has_value = !attached.is_empty() || (!name.starts_with("--") && name.len() != 2);
        let value = words.next_if(|_| !is_switch && !has_value);
        if !KLOG_SWITCHES.contains(&name) && !KLOG_OPTIONS.contains(&name) {
            own.push(format!("{name}{attached}"));
            own.extend(value.map(str::to_owned));
        }
    }
    match commands[..] {
        ["join", "phase", ..] => None,
        ["join", ..] => Some(own),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split_whitespace().map(OsString::from).collect()
    }

    #[test]
    fn join_is_ours_with_its_flags_after_it() {
        for (given, own) in [
            ("nodereg --rootfs / reset", "nodereg --rootfs / reset"),
            (
                "/bin/kubeadm --v 6 join cp:1",
                "/bin/kubeadm join --v 6 cp:1",
            ),
            (
                "kubeadm -v6 --config join join --dry-run",
                "kubeadm join -v6 --config join --dry-run",
            ),
            (
                "kubeadm --skip_headers --log-file x join --node_name=a_b",
                "kubeadm join --node-name=a_b",
            ),
            (
                "kubeadm join --node-name phase --skip-phases= --one-output=true",
                "kubeadm join --node-name phase --skip-phases=",
            ),
        ] {
            assert_eq!(of(words(given)), Invocation::Own(words(own)));
        }
    }

    #[test]
    fn all_else_is_handed_over_unchanged() {
        let lines = [
            "",
            "--help",
            "help join",
            "token create join",
            "--kubeconfig join token list",
            "join --v 5 phase kubelet-start",
            "join --control-plane phase preflight",
            "--rootfs=/host join",
            "join --rootfs /host",
            "-- join",
        ];
        let not_utf8 = vec!["join".into(), OsString::from_vec(vec![0xff])];
        for args in lines.map(words).into_iter().chain([not_utf8]) {
            let line = [words("kubeadm"), args.clone()].concat();
            assert_eq!(of(line), Invocation::HandOver(args));
        }
    }
}
