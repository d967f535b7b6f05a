//! Runs the scripts of tests/lab, and sees to it that what they start is removed.

use std::io::{PipeWriter, pipe};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, PoisonError, RwLock};

pub const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab");

/// The Kubernetes version of the clusters, unless a test is about another.
pub static VERSION: LazyLock<String> =
    LazyLock::new(|| std::env::var("NODEREG_KUBERNETES").unwrap_or_else(|_| "1.34.3".to_owned()));

/// Starts the name of every container of this run, so that runs can coexist.
static PREFIX: LazyLock<String> =
    LazyLock::new(|| format!("nodereg-{:06x}-", fastrand::u32(..1 << 24)));

/// The reaper removes this run's containers once every copy of this pipe is closed. Unlike a
/// destructor, that also happens for statics, and after Ctrl-C or SIGKILL.
static LIFELINE: LazyLock<PipeWriter> = LazyLock::new(|| {
    let (reader, writer) = pipe().expect("create a pipe");
    #[expect(clippy::zombie_processes, reason = "it has to outlive this process")]
    Command::new("sh")
        .args([
            "-c",
            r#"read -r _; exec "$0/remove" "$1""#,
            SCRIPTS,
            &PREFIX,
        ])
        .stdin(reader)
        .process_group(0) // out of Ctrl-C's reach
        .spawn()
        .expect("start the reaper");
    writer
});

/// Read-locked while a host or cluster boots, which takes all the CPU that it can get.
static BOOTS: RwLock<()> = RwLock::new(());

/// Runs `action`, which asserts a time limit, while nothing boots. It must boot nothing itself.
pub fn undisturbed<T>(action: impl FnOnce() -> T) -> T {
    let _alone = BOOTS.write().unwrap_or_else(PoisonError::into_inner);
    action()
}

/// The nodereg under test.
pub fn binary() -> String {
    std::env::var("NODEREG_BIN").unwrap_or_else(|_| env!("CARGO_BIN_EXE_nodereg").to_owned())
}

/// A name that no other host or cluster has, and that the reaper will find.
pub fn unique_name(role: &str) -> String {
    static COUNT: AtomicU32 = AtomicU32::new(1);
    format!(
        "{}{}-{role}",
        *PREFIX,
        COUNT.fetch_add(1, Ordering::Relaxed)
    )
}

#[track_caller]
pub fn run(script: &str, args: &[&str]) {
    let _booting = BOOTS.read().unwrap_or_else(PoisonError::into_inner);
    // The script runs to its end even after Ctrl-C, and holds the lifeline meanwhile. Otherwise the
    // engine could create a container after the reaper has looked.
    let lifeline = LIFELINE.try_clone().expect("copy the lifeline");
    stdout_of(
        Command::new(format!("{SCRIPTS}/{script}"))
            .args(args)
            .stdin(lifeline)
            .process_group(0),
    );
}

/// Runs a command that must succeed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {stderr}");
    output.stdout
}

/// A file of the node image of this version.
#[track_caller]
pub fn read_image(version: &str, path: &str) -> Vec<u8> {
    stdout_of(Command::new(format!("{SCRIPTS}/read-image")).args([version, path]))
}

/// Runs a script of the project that must succeed, and returns its stdout.
#[track_caller]
pub fn output_of(script: &str, args: &[&str]) -> String {
    let script = format!("{}/{script}", env!("CARGO_MANIFEST_DIR"));
    String::from_utf8(stdout_of(Command::new(script).args(args))).unwrap()
}

/// The path of helm, which is installed on first use.
pub fn helm() -> String {
    output_of("scripts/tool", &["helm"]).trim().to_owned()
}
