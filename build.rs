//! Gives `--version` the commit that a release build is made from.

use std::env;
use std::process::Command;

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    output.status.success().then_some(text)
}

/// `None` outside a checkout of nodereg, as for a crate that another repository vendors.
fn commit() -> Option<String> {
    git(&["ls-files", "--error-unmatch", "Cargo.lock"])?;
    git(&["rev-parse", "--show-prefix"]).filter(String::is_empty)?;
    println!(
        "cargo::rerun-if-changed={}",
        git(&["rev-parse", "--git-path", "logs/HEAD"])?
    );
    println!("cargo::rerun-if-changed=src");
    git(&[
        "describe",
        "--always",
        "--abbrev=12",
        "--exclude=*",
        "--dirty",
    ])
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // A debug build has none, or each commit would compile all of it again.
    let is_release = env::var("PROFILE").is_ok_and(|profile| profile == "release");
    let suffix = is_release
        .then(commit)
        .flatten()
        .map(|commit| format!(" ({commit})"));
    println!(
        "cargo::rustc-env=NODEREG_VERSION={}{}",
        env!("CARGO_PKG_VERSION"),
        suffix.unwrap_or_default()
    );
}
