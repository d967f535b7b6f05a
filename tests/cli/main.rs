//! The command line, run as a user would, with no root, Docker or network.

mod explain;
mod info;
mod profile;
mod render;
mod usage;

use std::process::Command;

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
        assert!(self.code == 2 && self.stderr.contains(mentions), "exit {}: {}", self.code, self.stderr);
        assert_eq!(self.stdout, "");
    }
}

/// Runs in the repository's root, away from this machine's own configuration.
fn nodereg(args: &[&str]) -> Run {
    let output = Command::new(env!("CARGO_BIN_EXE_nodereg"))
        .args(args)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env("NODEREG_CONFIG_DIR", "/nonexistent")
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn case(path: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/cases/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}
