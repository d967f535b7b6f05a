//! `HTTPS_PROXY` and `NO_PROXY` by Go's rules, so that nodereg takes the route that the kubelet would.

use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};
use crate::model::endpoint::Endpoint;
use crate::model::split_list;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProxySettings {
    proxy: String,
    exceptions: String,
}

thread_local! {
    static FALLBACK: RefCell<Option<ProxySettings>> = const { RefCell::new(None) };
}

impl ProxySettings {
    pub fn of_this_process() -> Self {
        let own = Self::of(|name| std::env::var(name).ok());
        if own.is_set() {
            return own;
        }
        FALLBACK.with_borrow(Clone::clone).unwrap_or(own)
    }

    /// Makes these the settings of this process, unless its environment names a proxy.
    pub fn use_as_fallback(self) {
        FALLBACK.set(Some(self));
    }

    pub fn of(variable: impl Fn(&str) -> Option<String>) -> Self {
        let set = |name: &str| variable(name).filter(|value| !value.is_empty());
        let either = |name: &str| set(name).or_else(|| set(&name.to_lowercase()));
        Self {
            proxy: either("HTTPS_PROXY").unwrap_or_default(),
            exceptions: either("NO_PROXY").unwrap_or_default().to_lowercase(),
        }
    }

    pub fn is_set(&self) -> bool {
        !self.proxy.is_empty()
    }

    pub fn proxy_for(&self, target: &Endpoint) -> Result<Option<http::Uri>> {
        let local = target.host == "localhost" || target.ip().is_some_and(|ip| ip.is_loopback());
        let is_exempt = split_list(&self.exceptions).any(|entry| exempts(entry, target));
        if self.proxy.is_empty() || local || is_exempt {
            return Ok(None);
        }
        let has_scheme = self.proxy.contains("://");
        let scheme = if has_scheme { "" } else { "http://" };
        // The value is not shown: it may hold a password.
        let url = format!("{scheme}{}", self.proxy).parse();
        url.map(Some).map_err(|_| {
            Error::config("HTTPS_PROXY is not a URL").fix("write it as http://host:port")
        })
    }
}

/// The user and password in a URL.
pub fn credentials(url: &http::Uri) -> Option<(String, String)> {
    let (both, _) = url.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = both.split_once(':').unwrap_or((both, ""));
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}

fn exempts(entry: &str, target: &Endpoint) -> bool {
    if entry == "*" {
        return true;
    } else if let Ok(subnet) = entry.parse::<IpNet>() {
        return target.ip().is_some_and(|ip| subnet.contains(&ip));
    } else if let Ok(ip) = entry.parse::<IpAddr>() {
        return target.ip() == Some(ip);
    } else if let Ok(socket) = entry.parse::<SocketAddr>() {
        return target.ip() == Some(socket.ip()) && target.port == socket.port();
    }
    let (domain, port) = entry.split_once(':').unwrap_or((entry, ""));
    let without_star = domain.strip_prefix('*').filter(|it| it.starts_with('.'));
    let domain = without_star.unwrap_or(domain);
    // A leading dot means subdomains only.
    let suffix = format!(".{}", domain.trim_start_matches('.'));
    let within = target.host == domain || target.host.ends_with(&suffix);
    within && target.ip().is_none() && (port.is_empty() || port == target.port.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_direct(exceptions: &str, target: &str) -> bool {
        let settings = ProxySettings::of(|name| match name {
            "https_proxy" => Some("proxy:3128".into()),
            "NO_PROXY" => Some(exceptions.into()),
            _ => None,
        });
        let proxy = settings.proxy_for(&target.parse().unwrap());
        proxy.unwrap().is_none()
    }

    #[test]
    fn follows_the_rules_of_go() {
        for (exceptions, target, direct) in [
            ("", "cp:6443", false),
            ("", "localhost:1", true),
            ("", "[::1]:1", true),
            ("a, *", "cp:1", true),
            ("Example.com", "example.com:1", true),
            ("example.com", "a.example.com:1", true),
            ("example.com", "badexample.com:1", false),
            (".example.com", "example.com:1", false),
            ("*.example.com", "a.example.com:1", true),
            ("example.com:2", "example.com:1", false),
            ("192.0.2.0/24", "192.0.2.9:1", true),
            ("192.0.2.9:2", "192.0.2.9:1", false),
            ("2.9", "192.0.2.9:1", false),
            ("2001:db8::1", "[2001:db8:0::1]:1", true),
        ] {
            let found = is_direct(exceptions, target);
            assert_eq!(found, direct, "{exceptions:?} for {target}");
        }
    }
}
