//! The one error type: a cause for people, a fix where one is known, and an exit code for scripts.

use std::fmt::{self, Display};
use std::time::Duration;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What is shown in place of a secret.
pub const HIDDEN: &str = "<hidden>";

/// Nobody reads more, and each new one is compared with all before it.
const MAX_WARNINGS: usize = 500;

/// What kind of failure this is. The discriminant is the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Other = 1,
    Config = 2,
    Check = 3,
    Cluster = 4,
    RolledBack = 5,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    pub fix: Option<String>,
    /// Whether the same attempt may succeed later with no change on this host.
    pub transient: bool,
    /// The HTTP status, when an API server answered.
    pub status: Option<u16>,
    /// How long the server asked its clients to stay away.
    pub retry_after: Option<Duration>,
    pub cause: Option<Cause>,
}

/// The causes that some caller treats in a way of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A write has failed.
    Disk,
    /// The node's client certificate is lost or has expired.
    Credential,
    /// Someone has denied a request for a certificate.
    Denial,
    /// The server's certificate is not one that this host accepts.
    UntrustedServer,
}

impl Error {
    pub fn new(kind: Kind, message: impl Display) -> Self {
        Self {
            kind,
            message: redact(&message.to_string()),
            fix: None,
            transient: false,
            status: None,
            retry_after: None,
            cause: None,
        }
    }

    pub fn other(message: impl Display) -> Self {
        Self::new(Kind::Other, message)
    }

    pub fn config(message: impl Display) -> Self {
        Self::new(Kind::Config, message)
    }

    pub fn check(message: impl Display) -> Self {
        Self::new(Kind::Check, message)
    }

    pub fn cluster(message: impl Display) -> Self {
        Self::new(Kind::Cluster, message)
    }

    pub fn fix(self, fix: impl Display) -> Self {
        Self {
            fix: Some(redact(&fix.to_string())),
            ..self
        }
    }

    pub fn transient(self) -> Self {
        Self {
            transient: true,
            ..self
        }
    }

    pub fn caused_by(self, cause: Cause) -> Self {
        Self {
            cause: Some(cause),
            ..self
        }
    }

    pub fn is_caused_by(&self, cause: Cause) -> bool {
        self.cause == Some(cause)
    }

    pub fn of_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// Says where the failure happened, in front of what it was.
    pub fn at(self, place: impl Display) -> Self {
        Self {
            message: format!("{place}: {}", self.message),
            ..self
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.fix
            .iter()
            .try_for_each(|fix| write!(f, "\n  fix: {fix}"))
    }
}

impl std::error::Error for Error {}

/// Turns a library's error into ours, saying what was being done.
pub trait ErrorContext<T> {
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> ErrorContext<T> for std::result::Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| Error::other(format!("{doing}: {}", root_cause(&error))))
    }
}

/// The innermost error: the layers around it only name libraries.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}

/// Hides the password of any URL, and whatever looks like a bootstrap token.
pub fn redact(text: &str) -> String {
    let text = without_tokens(text);
    let mut parts = text.split("://");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |shown, rest| match password_in(rest) {
        Some(at) => format!("{shown}://{}{HIDDEN}{}", &rest[..at.start], &rest[at.end..]),
        None => shown + "://" + rest,
    })
}

/// `rest` is what follows a URL's scheme.
fn password_in(rest: &str) -> Option<std::ops::Range<usize>> {
    let url = rest.split(|c: char| c.is_whitespace() || c == '"').next()?;
    let authority = url.split(['/', '?', '#']).next()?;
    let (user, after) = authority.split_once(':')?;
    // A slash that someone forgot to escape ends the authority early, with no port before it.
    let has_port = user.starts_with('[') || after.bytes().all(|byte| byte.is_ascii_digit());
    let end = authority
        .rfind('@')
        .or(url.rfind('@').filter(|_| !has_port))?;
    Some(user.len() + 1..end).filter(|password| !password.is_empty())
}

/// This is the last defence, for a token that was pasted into the wrong place.
fn without_tokens(text: &str) -> String {
    let is_separator = |c: char| !(c.is_ascii_alphanumeric() || c == '.' || c == '-');
    let has_length =
        |part: &str, length: usize| part.len() == length && part.chars().all(char::is_alphanumeric);
    let hide = |piece: &str| {
        let word = piece
            .trim_end_matches(is_separator)
            .trim_matches(['.', '-']);
        match word.split_once('.') {
            Some((id, secret)) if has_length(id, 6) && has_length(secret, 16) => {
                piece.replace(secret, HIDDEN)
            }
            _ => piece.to_owned(),
        }
    };
    text.split_inclusive(is_separator).map(hide).collect()
}

/// Things that are wrong but do not stop the work. Pure code collects them; callers decide who hears.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Warnings(Vec<String>);

impl Warnings {
    pub fn add(&mut self, warning: impl Display) {
        let warning = redact(&warning.to_string());
        if self.0.len() < MAX_WARNINGS && !self.0.contains(&warning) {
            self.0.push(warning);
        }
    }

    pub fn extend(&mut self, other: &Self) {
        other.iter().for_each(|warning| self.add(warning));
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn log(&self) {
        self.iter().for_each(|warning| tracing::warn!("{warning}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_are_kept_once_each_and_up_to_a_limit() {
        let mut warnings = Warnings::default();
        (0..MAX_WARNINGS * 4).for_each(|number| warnings.add(number / 2));
        assert!(
            warnings
                .iter()
                .eq((0..MAX_WARNINGS).map(|number| number.to_string()))
        );
    }

    #[test]
    fn redacts_tokens_and_leaves_names() {
        assert_eq!(
            redact("bad 'abcdef.0123456789abcdef'."),
            "bad 'abcdef.<hidden>'."
        );
        assert_eq!(
            redact("token:abcdef.0123456789abcdef."),
            "token:abcdef.<hidden>."
        );
        let name = "worker.abcdefghijklmnop.example.com é";
        assert_eq!(redact(name), name);
    }

    #[test]
    fn redacts_the_password_of_each_url_and_nothing_else() {
        assert_eq!(
            redact("http://a:1,https://me:p@ss@b/c@d 'ftp://me:a/b@c'"),
            "http://a:1,https://me:<hidden>@b/c@d 'ftp://me:<hidden>@c'"
        );
        let plain = "https://me@a:1/b https://[::1]:2/c@d unix:///a:b@c http://a:3: ask me@b";
        assert_eq!(redact(plain), plain);
    }
}
