//! What `make dist` makes of the binary under test, signed with a key that is thrown away.

use std::path::PathBuf;
use std::process::Command;

use super::lab;

pub struct Dist(tempfile::TempDir);

impl Dist {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let script = "gpg --batch --passphrase '' --quick-generate-key throwaway rsa2048 sign && gpg --export-secret-keys >key; gpgconf --kill all";
        lab::stdout_of(
            Command::new("sh")
                .args(["-c", script])
                .env("GNUPGHOME", folder.path())
                .current_dir(&folder),
        );
        Self(folder)
    }

    /// Returns its directory.
    pub fn build(&self, version: &str) -> PathBuf {
        let path = |name: &str| self.0.path().join(name).display().to_string();
        let args = [
            "--key",
            &path("key"),
            "--binary",
            &lab::binary(),
            "--version",
            version,
            "--out",
            &path("dist"),
        ];
        lab::output_of("packaging/dist", &args).trim().into()
    }
}
