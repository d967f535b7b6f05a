//! Commands and files on one machine of the lab.

use std::process::Command;

use serde_json::Value;

use super::process::{Output, Running};
use super::{eventually, lab};

#[derive(Clone)]
pub struct Container {
    /// Also its host name, and so the default name of its Node.
    pub name: String,
    /// Commands go on to the virtual machine that the container holds.
    is_guest: bool,
}

impl Container {
    pub fn named(name: String) -> Self {
        Self {
            name,
            is_guest: false,
        }
    }

    pub(super) fn guest(&self) -> Self {
        Self {
            name: self.name.clone(),
            is_guest: true,
        }
    }

    /// Runs a bash script that must succeed, and returns its stdout without the final newline.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run(script)
            .succeeds()
            .stdout
            .trim_end_matches('\n')
            .to_owned()
    }

    /// Runs a bash script that may fail.
    #[track_caller]
    pub fn run(&self, script: &str) -> Output {
        self.spawn(script).finish()
    }

    /// Starts a bash script without waiting for it.
    pub fn spawn(&self, script: &str) -> Running {
        self.spawn_with_input(script, b"")
    }

    /// Writes a file, creating its directory.
    #[track_caller]
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let script = format!("mkdir -p \"$(dirname '{path}')\"; cat >'{path}'");
        self.spawn_with_input(&script, content.as_ref())
            .finish()
            .succeeds();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        self.sh(&format!("cat '{path}'"))
    }

    #[track_caller]
    pub fn read_yaml(&self, path: &str) -> Value {
        serde_yaml::from_str(&self.read(path)).expect("valid YAML")
    }

    #[track_caller]
    pub fn exists(&self, path: &str) -> bool {
        self.sh(&format!("if [[ -e '{path}' ]]; then echo yes; fi")) == "yes"
    }

    /// Puts the nodereg under test in /usr/bin.
    pub fn install_binary(&self) {
        let path = lab::binary();
        // Another test may be running the one that is there, or installing it too.
        let staged = format!("/usr/bin/.nodereg-{}", fastrand::u32(..));
        self.write(
            &staged,
            std::fs::read(&path).unwrap_or_else(|error| panic!("{path}: {error}")),
        );
        self.sh(&format!(
            "chmod 755 {staged}; mv {staged} /usr/bin/nodereg; nodereg --version"
        ));
    }

    /// Starts `command` as the unit `port-PORT`, and waits until it listens on that TCP port.
    #[track_caller]
    pub fn serve(&self, port: u16, command: &str) {
        self.sh(&format!("systemd-run --unit port-{port} {command}"));
        let listens = || !self.sh(&format!("ss -Hltn sport = {port}")).is_empty();
        eventually(&format!("`{command}` listens"), listens);
    }

    pub fn spawn_with_input(&self, script: &str, input: &[u8]) -> Running {
        let mut command = Command::new("docker");
        command.args(["exec", "--interactive", &self.name]);
        if self.is_guest {
            command.arg("in-guest");
        }
        command.args(["bash", "-euo", "pipefail", "-c", script]);
        Running::start(&mut command, format!("[{}] {script}", self.name), input)
    }
}
