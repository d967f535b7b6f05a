//! Node names, and the syntax that label, annotation and taint keys share.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::error::{Error, Result};

const MAX_SEGMENT: usize = 63;
const MAX_SUBDOMAIN: usize = 253;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeName(String);

impl NodeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether a kubelet on a host with this name would choose the node name by itself.
    pub fn is_default_for(&self, hostname: &str) -> bool {
        self.0.eq_ignore_ascii_case(hostname.trim())
    }
}

impl FromStr for NodeName {
    type Err = Error;

    /// Trims and lower-cases, as kubeadm and the kubelet do.
    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        if name.len() > MAX_SEGMENT {
            let problem = format!("{text:?} is too long for the kubernetes.io/hostname label");
            let fix = format!("use a node name of at most {MAX_SEGMENT} characters");
            return Err(Error::config(problem).fix(fix));
        }
        if is_subdomain(&name) {
            return Ok(Self(name));
        }
        let suggestion = name.replace('_', "-");
        let fix = if text.contains(['{', '$', '<']) {
            "fill in the template's placeholder".to_owned()
        } else if is_subdomain(&suggestion) {
            format!("use {suggestion:?}")
        } else {
            "use letters, digits, '-' and '.', with a letter or digit at each end".to_owned()
        };
        Err(Error::config(format!("{text:?} is not a valid node name")).fix(fix))
    }
}

impl Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

super::serde_as_text!(NodeName);

fn is_word(text: &str, inner: &[char]) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|c| alphanumeric(c) || inner.contains(&c))
}

pub fn is_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN
        && !text.contains(|c: char| c.is_ascii_uppercase())
        && text.split('.').all(|part| is_word(part, &['-']))
}

fn is_segment(text: &str) -> bool {
    text.len() <= MAX_SEGMENT && is_word(text, &['-', '_', '.'])
}

const SEGMENT_RULE: &str =
    "up to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end";

pub fn check_key(key: &str) -> Result<()> {
    let valid = match key.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_segment(name),
        None => is_segment(key),
    };
    if valid {
        return Ok(());
    }
    let fix =
        format!("use an optional lower-case prefix such as example.com/, then {SEGMENT_RULE}");
    Err(Error::config(format!("{key:?} is not a valid key")).fix(fix))
}

pub fn check_value(value: &str) -> Result<()> {
    if value.is_empty() || is_segment(value) {
        return Ok(());
    }
    Err(Error::config(format!("{value:?} is not a valid value")).fix(format!("use {SEGMENT_RULE}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_lower_cased_and_bad_ones_get_a_suggestion() {
        let name: NodeName = " Web-01.Example ".parse().unwrap();
        assert_eq!(name.as_str(), "web-01.example");
        let error = "web_01".parse::<NodeName>().unwrap_err();
        assert_eq!(error.fix.unwrap(), "use \"web-01\"");
        for bad in ["", "-a", "a..b", "a b", &"a".repeat(64)] {
            assert!(bad.parse::<NodeName>().is_err(), "{bad}");
        }
    }

    #[test]
    fn keys_have_one_optional_lower_case_prefix() {
        assert!(check_key("example.com/Pool_1").is_ok());
        for bad in ["", "/a", "a/", "a/b/c", "Example.com/a", "a b"] {
            assert!(check_key(bad).is_err(), "{bad}");
        }
    }
}
