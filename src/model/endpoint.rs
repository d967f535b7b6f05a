//! Addresses of the API server and of the container runtime.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::error::{Error, HIDDEN, Result};

/// An API server's `host:port`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// A name or an address, without brackets.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    pub fn of_url(url: &http::Uri) -> Self {
        let is_http = url.scheme_str() == Some("http");
        let default_port = if is_http { 80 } else { 443 };
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        Self {
            host: host.to_ascii_lowercase(),
            port: url.port_u16().unwrap_or(default_port),
        }
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    pub fn url(&self) -> String {
        format!("https://{self}")
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let bare = lower.trim_start_matches("https://").trim_end_matches('/');
        let has_user = bare.contains('@');
        let authority = bare.parse::<http::uri::Authority>().ok();
        let endpoint = authority.filter(|_| !has_user).and_then(|authority| {
            let host = authority.host().trim_matches(['[', ']']).to_owned();
            let valid = host.parse::<IpAddr>().is_ok()
                || super::name::is_subdomain(&host.trim_end_matches('.').replace('_', "-"));
            Some(Self {
                host,
                port: authority.port_u16().filter(|port| valid && *port != 0)?,
            })
        });
        endpoint.ok_or_else(|| {
            let is_secret = has_user || super::secret::is_certificate_key(bare);
            let text = if is_secret { HIDDEN } else { text };
            Error::config(format!("{text:?} is not an API server address"))
                .fix("write host:port, such as 192.0.2.10:6443 or [2001:db8::1]:6443")
        })
    }
}

impl Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

super::serde_as_text!(Endpoint);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CriSocket(PathBuf);

impl CriSocket {
    /// The sockets that kubeadm looks for.
    pub fn known() -> [Self; 3] {
        [
            Self::default(),
            Self("/var/run/crio/crio.sock".into()),
            Self("/var/run/cri-dockerd.sock".into()),
        ]
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// `/var/run` is a link to `/run` on every systemd host.
    pub fn canonical(&self) -> String {
        self.0.to_string_lossy().replacen("/var/run/", "/run/", 1)
    }
}

impl Default for CriSocket {
    fn default() -> Self {
        Self("/var/run/containerd/containerd.sock".into())
    }
}

impl FromStr for CriSocket {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let path = match text.trim().split_once(':') {
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("unix") => path,
            _ => text.trim(),
        };
        if !path.starts_with('/') || (text.contains("://") && !path.starts_with("///")) {
            return Err(Error::config(format!("{text:?} is not a Unix socket"))
                .fix("write an absolute path, such as unix:///run/containerd/containerd.sock"));
        }
        Ok(Self(Path::new("/").join(path.trim_start_matches('/'))))
    }
}

impl Display for CriSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unix://{}", self.0.display())
    }
}

super::serde_as_text!(CriSocket);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_need_a_host_and_a_port() {
        let endpoint: Endpoint = "HTTPS://[::1]:6443/".parse().unwrap();
        assert_eq!(endpoint.url(), "https://[::1]:6443");
        for bad in [
            "cp",
            "cp:",
            ":6443",
            "cp:https",
            "cp:70000",
            "http://cp:6443",
            "u@cp:1",
            "::1:6443",
            "$cp:1",
        ] {
            assert!(bad.parse::<Endpoint>().is_err(), "{bad}");
        }
    }

    #[test]
    fn sockets_are_absolute_unix_paths() {
        for good in ["/run/a.sock", "unix:///run/a.sock", "UNIX:/run/a.sock"] {
            let socket: CriSocket = good.parse().unwrap();
            assert_eq!(socket.to_string(), "unix:///run/a.sock");
        }
        for bad in ["tcp://127.0.0.1:1", "run/a.sock", "unix://run/a.sock"] {
            assert!(bad.parse::<CriSocket>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_refused_address_does_not_show_its_password() {
        let error = "https://me:hunter2@a:6443".parse::<Endpoint>().unwrap_err();
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}
