//! Bootstrap tokens and CA pins. A token has no `Display`, and its `Debug` hides the secret.

mod in_settings;

use std::fmt::{self, Display};
use std::str::FromStr;

use secrecy::{ExposeSecret, SecretString};

pub use in_settings::{HEADER_FIELD, HEADER_FLAG, hidden, hidden_lines, is_in};

use crate::error::{Error, Result};

pub const NEW_TOKEN_FIX: &str =
    "on a control plane, run `kubeadm token create --print-join-command` and use what it prints";

const ID_LENGTH: usize = 6;
const SECRET_LENGTH: usize = 16;

#[derive(Clone, Debug)]
pub struct Token {
    /// Public: it is published in cluster-info.
    pub id: String,
    secret: SecretString,
}

impl Token {
    pub fn random() -> Result<Self> {
        let mut text = String::new();
        while text.len() < ID_LENGTH + SECRET_LENGTH {
            let mut byte = [0];
            aws_lc_rs::rand::fill(&mut byte)
                .map_err(|_| Error::other("the system gives no random numbers"))?;
            // Passing over the other values keeps all 36 characters equally likely.
            text.extend(char::from_digit(u32::from(byte[0] % 64), 36));
        }
        text.insert(ID_LENGTH, '.');
        text.parse()
    }

    pub fn secret(&self) -> &str {
        self.secret.expose_secret()
    }

    pub fn bearer(&self) -> SecretString {
        format!("{}.{}", self.id, self.secret()).into()
    }
}

fn split_token(text: &str) -> Option<(&str, &str)> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    let plain = |part: &str, length: usize| part.len() == length && part.bytes().all(is_allowed);
    text.split_once('.')
        .filter(|(id, secret)| plain(id, ID_LENGTH) && plain(secret, SECRET_LENGTH))
}

impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (id, secret) = split_token(text.trim()).ok_or_else(|| {
            Error::config(format!(
                "the token is not {ID_LENGTH} characters, a dot and {SECRET_LENGTH} characters, \
                 all from a-z and 0-9 (it has {} in all)",
                text.trim().chars().count()
            ))
            .fix(NEW_TOKEN_FIX)
        })?;
        Ok(Self {
            id: id.to_owned(),
            secret: secret.into(),
        })
    }
}

pub fn is_certificate_key(text: &str) -> bool {
    is_256_bits(text)
}

fn is_256_bits(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The SHA-256 of a CA certificate's public key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CaPin(String);

impl CaPin {
    pub fn of_public_key(der: &[u8]) -> Self {
        Self(super::sha256(der))
    }
}

impl FromStr for CaPin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let digits = lower.trim_start_matches("sha256:");
        if is_256_bits(digits) {
            return Ok(Self(digits.to_owned()));
        }
        Err(Error::config(format!("{text:?} is not a CA hash")).fix(
            "use sha256: and 64 hexadecimal digits, as `kubeadm token create --print-join-command` prints",
        ))
    }
}

impl Display for CaPin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

super::serde_as_text!(CaPin);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_in_no_error_and_no_debug_text() {
        assert!(!format!("{:?}", "abcdef.s3cr3t".parse::<Token>()).contains("s3cr3t"));
        let token: Token = "abcdef.0123456789abcdef".parse().unwrap();
        assert!(!format!("{token:?}").contains("0123"));
    }
}
