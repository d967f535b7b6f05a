//! The ways to install that need no package.

use std::process::Command;

use crate::support::{Cluster, lab};

#[test]
#[ignore = "needs Docker"]
fn cargo_install_gives_a_binary_that_joins() {
    let source = env!("CARGO_MANIFEST_DIR");
    for from in [["--path", source], ["--git", &format!("file://{source}")]] {
        let root = tempfile::tempdir().unwrap();
        let mut install = Command::new(env!("CARGO"));
        install
            .args([
                "install",
                "--locked",
                "--debug",
                "--target-dir",
                concat!(env!("CARGO_TARGET_TMPDIR"), "/install"),
            ])
            .args(from);
        lab::stdout_of(install.arg("--root").arg(root.path()));
        let host = Cluster::shared().host();
        host.write(
            "/usr/bin/nodereg",
            std::fs::read(root.path().join("bin/nodereg")).unwrap(),
        );
        host.join("--wait-ready").succeeds();
    }
}
