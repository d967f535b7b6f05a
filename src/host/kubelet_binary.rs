//! Runs the kubelet's binary for an answer.

use std::ffi::OsStr;
use std::path::Path;

use tokio::process::Command;

use super::command::{self, QUICK};
use crate::error::{Error, Result};
use crate::model::version::Version;

/// A run of the kubelet that only prints an answer. It is too short to need garbage collection.
pub(super) fn question(
    binary: &Path,
    args: impl IntoIterator<Item = impl AsRef<OsStr>>,
) -> Command {
    let mut command = command::new(binary, args);
    command.env("GOGC", "off");
    command
}

pub async fn version_of(binary: &Path) -> Result<Version> {
    let text = command::stdout(&mut question(binary, ["--version"]), QUICK).await;
    let version = text.and_then(|text| text.strip_prefix("Kubernetes ").unwrap_or(&text).parse());
    version.map_err(|error| {
        let fix = if error.transient {
            "run this again once the host is less busy"
        } else {
            "install the kubelet"
        };
        Error::check(error.message)
            .at("cannot learn the kubelet's version")
            .fix(fix)
    })
}
