//! Finds in the log of the kubelet, or of its runtime, why it exited, and never takes an innocent line for the reason.

use std::time::Duration;

use serde_json::Value;

use super::command::{self, QUICK};
use crate::error::{HIDDEN, redact};
use crate::model::secret::HEADER_FLAG;
use crate::model::{join, shortened};

/// systemd's message that a process of a unit has failed.
const PROCESS_EXITED: &str = "MESSAGE_ID=98e322203f7a4ed290d09fe03c09fe15";
/// journald reads a process's last lines a moment after it has gone.
const LOG_DELAY: Duration = Duration::from_millis(150);
const MAX_CHARS: usize = 1000;

pub async fn cause_of_exit(invocation: Option<&str>) -> Option<String> {
    let (log, exit) = last_run("kubelet.service", invocation).await?;
    explain(&log, &exit)
}

/// The log of the given start of a unit, or else of the last that failed, and systemd's record of its end.
pub async fn last_run(unit: &str, invocation: Option<&str>) -> Option<(String, Value)> {
    tokio::time::sleep(LOG_DELAY).await;
    let which = invocation.map_or(format!("UNIT={unit}"), |id| format!("INVOCATION_ID={id}"));
    let filter = [PROCESS_EXITED, "COMMAND=ExecStart", &which];
    let exit = journal(["--output=json", "--lines=1"], &filter).await;
    let exit: Value = serde_json::from_str(&exit).unwrap_or_default();
    let invocation = invocation.or(exit["INVOCATION_ID"].as_str())?;
    let filter = format!("_SYSTEMD_INVOCATION_ID={invocation}");
    let log = journal(["--output=cat", "--lines=1000"], &[&filter]).await;
    Some((log, exit))
}

async fn journal(options: [&str; 2], filter: &[&str]) -> String {
    let mut command = command::new("journalctl", ["--no-pager", "--quiet", "--all"]);
    let output = command::stdout(command.args(options).args(filter), QUICK).await;
    output.unwrap_or_default()
}

/// `exit` is systemd's record of how the process ended.
fn explain(log: &str, exit: &Value) -> Option<String> {
    // Some parts of the kubelet log an error and exit at once, with no word that they do.
    let last_error = log.lines().last().and_then(|line| klog_message(line, 'E'));
    announced_exit(log).or_else(|| unannounced_exit(last_error, exit))
}

/// `last_error` is the log's last line, if that is an error. A signal takes precedence over it.
pub fn unannounced_exit(last_error: Option<&str>, exit: &Value) -> Option<String> {
    let status = exit["EXIT_STATUS"].as_str()?;
    if exit["EXIT_CODE"] != "exited" {
        return Some(format!("it was killed by signal {status}"));
    }
    Some(last_error.map_or(format!("it ended with status {status}"), quotable))
}

/// Secrets go first, since one that is cut in two is no longer recognised.
pub fn quotable(reason: &str) -> String {
    let mut reason = redact(reason);
    let start = "invalid argument \"";
    let end = format!("\" for \"--{HEADER_FLAG}\"");
    if let Some((before, rest)) = reason.split_once(start)
        && let Some((_, after)) = rest.rsplit_once(&end)
    {
        reason = format!("{before}{start}{HIDDEN}{end}{after}");
    }
    shortened(&reason, MAX_CHARS)
}

/// The reason that a kubelet gave as it exited, without klog's prefix and quoting.
pub fn announced_exit(log: &str) -> Option<String> {
    let lines: Vec<&str> = log.lines().collect();
    let reason = lines.iter().enumerate().rev().find_map(|(number, line)| {
        let message = klog_message(line, 'E');
        if let Some(error) = message.and_then(|it| it.strip_prefix("\"command failed\" err=")) {
            if error == "<" {
                let rest = lines.iter().skip(number + 1);
                return Some(join(rest.map_while(|line| line.strip_prefix('\t')), " "));
            }
            return Some(serde_json::from_str(error).unwrap_or_else(|_| error.to_owned()));
        }
        if let Ok(entry) = serde_json::from_str::<Value>(line)
            && entry["msg"] == "command failed"
        {
            return entry["err"].as_str().map(str::to_owned);
        }
        let ends_the_process = |start: &str| line.contains(&format!("] \"Failed to start {start}"));
        if line.starts_with("panic: ") || line.starts_with("Error: ") {
            Some((*line).to_owned())
        } else if ends_the_process("ContainerManager") || ends_the_process("cAdvisor") {
            message.map(str::to_owned)
        } else {
            klog_message(line, 'F').map(str::to_owned)
        }
    })?;
    // An error in the configuration is followed by a dump of it.
    reason.split(", path: &TypeMeta").next().map(quotable)
}

/// The message of a line such as `E1225 04:38:47.7 199 run.go:72] text`, if it has this level.
fn klog_message(line: &str, level: char) -> Option<&str> {
    line.strip_prefix(level)?.get(..4)?.parse::<u16>().ok()?;
    Some(line.split_once("] ")?.1)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_reason_is_the_line_that_announces_the_exit_in_any_format() {
        for (log, reason) in [
            (
                "E1225 1 run.go:72] \"command failed\" err=\"bad \\\"x\\\"\"\nE1225 1 b.go:1] late",
                "bad \"x\"",
            ),
            (
                "E1225 1 run.go:72] \"command failed\" err=<\n\tone\n\ttwo\n >",
                "one two",
            ),
            (
                r#"{"msg":"command failed","err":"bad, path: &TypeMeta{}"}"#,
                "bad",
            ),
            (
                r#"Error: invalid argument "a \"b" for "--manifest-url-header" flag: malformed pair"#,
                r#"Error: invalid argument "<hidden>" for "--manifest-url-header" flag: malformed pair"#,
            ),
            ("Error: no http://a:b@c", "Error: no http://a:<hidden>@c"),
            ("panic: boom\n\ngoroutine 1 [running]:", "panic: boom"),
        ] {
            assert_eq!(announced_exit(log).as_deref(), Some(reason));
        }
    }

    #[test]
    fn an_error_that_the_kubelet_lived_through_is_not_the_reason() {
        let exit = |code: &str, status: &str| json!({"EXIT_CODE": code, "EXIT_STATUS": status});
        let error = "E1225 1 k.go:1] \"No image\"";
        let killed = explain(error, &exit("killed", "9"));
        assert_eq!(killed.unwrap(), "it was killed by signal 9");
        let failed = |log: &str| explain(log, &exit("exited", "1")).unwrap();
        let lived_on = format!("{error}\nI1225 1 a.go:1] later");
        assert_eq!(failed(&lived_on), "it ended with status 1");
        assert_eq!(failed(error), "\"No image\"");
        assert_eq!(explain(error, &Value::Null), None);
    }
}
