//! Tells a container runtime that exits by itself from one that nobody has started, and finds its error.

use serde_json::Value;

use super::command::{self, QUICK};
use super::cri::Failure;
use super::kubelet_log::{self, quotable};
use crate::model::endpoint::CriSocket;

/// The name of a runtime's socket, and its unit.
const UNITS: [(&str, &str); 3] = [
    ("containerd.sock", "containerd.service"),
    ("crio.sock", "crio.service"),
    ("cri-dockerd.sock", "cri-docker.service"),
];
const PROPERTIES: &str = "--property=ActiveState,SubState,NRestarts,InvocationID";

/// `None` unless the runtime behind this socket, which does not answer, has ended by itself.
pub async fn of(socket: &CriSocket) -> Option<Failure> {
    let (_, unit) = UNITS.into_iter().find(|it| socket.path().ends_with(it.0))?;
    let mut show = command::new("systemctl", ["show", PROPERTIES, unit]);
    let shown = command::stdout(&mut show, QUICK).await.ok()?;
    let property = |name: &str| {
        let mut lines = shown.lines();
        lines.find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
    };
    let invocation = match (property("ActiveState")?, property("SubState")?) {
        ("failed", _) | (_, "auto-restart") => property("InvocationID").filter(|id| !id.is_empty()),
        // Between two exits, the start that is under way has no error yet.
        ("activating" | "active", _) if property("NRestarts")? != "0" => None,
        _ => return None,
    };
    let run = kubelet_log::last_run(unit, invocation).await;
    let cause = run.and_then(|(log, exit)| explain(&log, &exit));
    Some(Failure::Exited {
        unit,
        cause: cause.unwrap_or_else(|| "its log gives no reason".to_owned()),
    })
}

/// The time at the start of a line is left out, or each exit would be a new problem.
fn explain(log: &str, exit: &Value) -> Option<String> {
    let fatal = log.lines().rev().find_map(|line| {
        let is_last_word = line.starts_with("containerd: ") || line.starts_with("panic: ");
        message(line, "fatal").or(is_last_word.then(|| line.to_owned()))
    });
    let last_error = log.lines().last().and_then(|line| message(line, "error"));
    fatal
        .map(|line| quotable(&line))
        .or_else(|| kubelet_log::unannounced_exit(last_error.as_deref(), exit))
}

/// The message of a line such as `time="…" level=fatal msg="text"`, if it has this level.
fn message(line: &str, level: &str) -> Option<String> {
    let (_, text) = line.split_once(&format!("level={level} msg="))?;
    Some(serde_json::from_str(text).unwrap_or_else(|_| text.to_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_cause_is_the_fatal_line_without_its_time_and_never_an_innocent_one() {
        let exit = json!({"EXIT_CODE": "exited", "EXIT_STATUS": "1"});
        for (log, cause) in [
            (
                "time=\"1\" level=info msg=\"starting\"\ncontainerd: bad TOML",
                "containerd: bad TOML",
            ),
            (r#"time="1" level=fatal msg="no \"runc\"""#, "no \"runc\""),
            ("panic: boom\n\ngoroutine 1 [running]:", "panic: boom"),
            ("time=\"1\" level=error msg=\"no disk\"", "no disk"),
            (
                "level=error msg=\"no CNI\"\nlevel=info msg=\"later\"",
                "it ended with status 1",
            ),
        ] {
            assert_eq!(explain(log, &exit).as_deref(), Some(cause));
        }
    }
}
