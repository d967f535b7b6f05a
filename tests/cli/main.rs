//! The command line, run as a user would, with no root, Docker or network.

mod explain;
mod info;
mod profile;
mod render;
mod usage;

use std::io::Write;
use std::process::{Command, Stdio};

struct Run {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Run {
    fn json(&self) -> serde_json::Value {
        assert_eq!(self.code, 0, "{}", self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, mentions: &str) {
        assert!(
            self.code == 2 && self.stderr.contains(mentions),
            "exit {}: {}",
            self.code,
            self.stderr
        );
        assert_eq!(self.stdout, "");
    }
}

fn nodereg(args: &[&str]) -> Run {
    run(args, "", "")
}

/// Runs in a directory of the repository, away from this machine's own configuration and kubeconfig.
fn run(args: &[&str], directory: &str, input: &str) -> Run {
    let mut child = Command::new(env!("CARGO_BIN_EXE_nodereg"))
        .args(args)
        .current_dir(format!("{}/{directory}", env!("CARGO_MANIFEST_DIR")))
        .envs([
            ("NODEREG_CONFIG_DIR", "/nonexistent"),
            ("KUBECONFIG", "/nonexistent"),
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // A usage error ends the command before it reads.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

fn case(path: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/cases/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}
