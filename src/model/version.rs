//! Kubernetes versions and the skew policy between a kubelet and its control plane.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The oldest and newest kubelet minors that the tables describe.
const OLDEST_MINOR: u64 = 29;
pub const NEWEST_MINOR: u64 = 37;

const MAX_MINORS_BEHIND: u64 = 3;

/// A `(minor, patch)` of Kubernetes 1, as tables are keyed.
pub type Release = (u64, u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version(semver::Version);

/// What one kubelet binary has answered to `--version`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownBinary {
    /// Changes whenever the file is replaced or rewritten.
    pub identity: String,
    pub version: Version,
}

impl Version {
    /// What stands in where no version is known.
    pub fn newest() -> Self {
        Self(semver::Version::new(1, NEWEST_MINOR, 0))
    }

    pub fn minor(&self) -> u64 {
        self.release().0
    }

    /// Ignores the suffix: `v1.35.0-alpha.1` and `v1.35.0-eks-1` both behave as 1.35.0.
    pub fn release(&self) -> Release {
        (self.0.minor, self.0.patch)
    }

    pub fn untested_warning(&self) -> Option<String> {
        if self.minor() > NEWEST_MINOR {
            Some(format!(
                "kubelet {self} is newer than nodereg knows, and is handled as 1.{NEWEST_MINOR}"
            ))
        } else if self.minor() < OLDEST_MINOR {
            Some(format!(
                "kubelet {self} is older than 1.{OLDEST_MINOR}, the oldest that nodereg supports"
            ))
        } else {
            None
        }
    }

    /// Checks this kubelet version against the control plane's. Only minors count.
    pub fn check_skew(&self, control_plane: &Self) -> Result<()> {
        let newest = control_plane.minor();
        let oldest = newest.saturating_sub(MAX_MINORS_BEHIND);
        let relation = match self.minor() {
            minor if minor > newest => "a newer minor than".to_owned(),
            minor if minor < oldest => format!("more than {MAX_MINORS_BEHIND} minors older than"),
            _ => return Ok(()),
        };
        Err(Error::check(format!(
            "kubelet {self} is {relation} the control plane, {control_plane}"
        ))
        .fix(format!("install a kubelet from 1.{oldest} to 1.{newest}")))
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = text.trim().trim_start_matches(['v', 'V']);
        match semver::Version::parse(bare).or_else(|_| semver::Version::parse(&format!("{bare}.0")))
        {
            Ok(version) if version.major == 1 => Ok(Self(version)),
            _ => Err(
                Error::config(format!("{text:?} is not a Kubernetes version"))
                    .fix("write it as 1.34.3"),
            ),
        }
    }
}

impl Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

super::serde_as_text!(Version);

/// A minor version, such as 1.34, or one patch of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VersionPattern {
    pub minor: u64,
    patch: Option<u64>,
}

impl VersionPattern {
    pub fn matches(&self, version: &Version) -> bool {
        let (minor, patch) = version.release();
        minor == self.minor && self.patch.is_none_or(|wanted| wanted == patch)
    }
}

impl FromStr for VersionPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (minor, patch) = text.parse::<Version>()?.release();
        let patch = (text.matches('.').count() > 1).then_some(patch);
        Ok(Self { minor, patch })
    }
}

impl Display for VersionPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.minor)?;
        self.patch
            .iter()
            .try_for_each(|patch| write!(f, ".{patch}"))
    }
}

super::serde_as_text!(VersionPattern);

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn skew(kubelet: &str, control_plane: &str) -> Result<()> {
        kubelet
            .parse::<Version>()
            .unwrap()
            .check_skew(&control_plane.parse().unwrap())
    }

    #[test]
    fn a_pre_release_of_the_next_minor_is_too_new() {
        let message = skew("v1.35.0-alpha.1", "v1.34.3").unwrap_err().message;
        assert!(
            message.contains("v1.35.0-alpha.1") && message.contains("v1.34.3"),
            "{message}"
        );
    }

    #[test]
    fn reads_short_and_vendor_forms() {
        assert_eq!("1.34".parse::<Version>().unwrap().to_string(), "v1.34.0");
        assert_eq!(
            "v1.33.4+k3s1".parse::<Version>().unwrap().release(),
            (33, 4)
        );
        for bad in ["", "latest", "1", "2.0.0", "1.34.x"] {
            assert!(bad.parse::<Version>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_pattern_without_a_patch_takes_any() {
        let version = "1.34.3-eks-1".parse().unwrap();
        let matches = |text: &str| text.parse::<VersionPattern>().unwrap().matches(&version);
        assert_eq!(
            ["1.34", "v1.34.3", "1.34.0", "1.3"].map(matches),
            [true, true, false, false]
        );
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn only_minors_decide_skew(
            kubelet in 20..45u64, server in 20..45u64, patch in 0..30u64, suffix in "(-rc\\.1|-eks-a1|\\+b2)?",
        ) {
            let text = format!("v1.{kubelet}.{patch}{suffix}");
            prop_assert_eq!(text.parse::<Version>().unwrap().to_string(), text.clone());
            let allowed = kubelet <= server && server - kubelet <= 3;
            prop_assert_eq!(skew(&text, &format!("1.{server}.5")).is_ok(), allowed);
        }
    }
}
