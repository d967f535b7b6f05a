//! Kubeconfig files: where a cluster is, whom to trust, and who we are.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::AuthInfo;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::pki::{CaBundle, Certificate};
use crate::error::{Error, Result};
use crate::model::paths;
use crate::model::secret::Token;
use crate::{disk, yaml};

/// Room for some fifty CA certificates.
const MAX_PUBLISHED_BYTES: usize = 128 << 10;

#[derive(Clone, Debug)]
pub enum Trust {
    Ca(CaBundle),
    System,
    /// No verification: for the first, signed discovery request, or where the user asks for it.
    Anyone,
}

#[derive(Clone, Debug)]
pub struct Access {
    pub server: http::Uri,
    pub trust: Trust,
    pub user: AuthInfo,
    pub proxy_url: Option<http::Uri>,
    pub tls_server_name: Option<String>,
}

impl Access {
    pub fn anonymous(server: &str, trust: Trust) -> Result<Self> {
        let url = server
            .parse::<http::Uri>()
            .ok()
            .filter(|url| url.scheme_str() == Some("https"));
        // What comes before an `@` may be a password.
        let shown = server.rsplit('@').next().unwrap_or_default();
        let server =
            url.ok_or_else(|| Error::config(format!("the server {shown:?} is not an https URL")))?;
        Ok(Self {
            server,
            trust,
            user: AuthInfo::default(),
            proxy_url: None,
            tls_server_name: None,
        })
    }

    pub fn with_token(self, token: &Token) -> Self {
        Self {
            user: AuthInfo {
                token: Some(token.bearer()),
                ..AuthInfo::default()
            },
            ..self
        }
    }

    pub fn without_user(self) -> Self {
        Self {
            user: AuthInfo::default(),
            ..self
        }
    }

    pub fn has_user(&self) -> bool {
        let user = &self.user;
        let by_name = [
            &user.token_file,
            &user.username,
            &user.client_certificate,
            &user.client_certificate_data,
        ];
        by_name.iter().any(|field| field.is_some())
            || user.token.is_some()
            || user.exec.is_some()
            || user.auth_provider.is_some()
    }

    pub fn ca(&self) -> Option<&CaBundle> {
        match &self.trust {
            Trust::Ca(ca) => Some(ca),
            Trust::System | Trust::Anyone => None,
        }
    }

    pub fn require_ca(&self) -> Result<&CaBundle> {
        self.ca().ok_or_else(|| {
            Error::other(format!(
                "the kubeconfig for {} names no CA",
                self.server_url()
            ))
        })
    }

    pub fn server_url(&self) -> String {
        self.server.to_string().trim_end_matches('/').to_owned()
    }

    /// `None` if there is no such file.
    pub fn load(path: impl AsRef<Path>) -> Result<Option<Self>> {
        let path = path.as_ref();
        let parse = |text: String| {
            Self::parse(&text, path.parent().unwrap_or(path))
                .map_err(|error| error.at(path.display()))
        };
        disk::read(path)?.map(parse).transpose()
    }

    /// Relative paths start at `directory`.
    pub fn parse(text: &str, directory: &Path) -> Result<Self> {
        Self::of(&yaml::to_json(text)?, directory)
    }

    /// cluster-info is read before anything vouches for it, so it may name no file of this host.
    pub fn parse_published(text: &str) -> Result<Self> {
        if text.len() > MAX_PUBLISHED_BYTES {
            return Err(Error::config("too large for a kubeconfig"));
        }
        let mut config = yaml::to_json(text)?;
        let entries = config
            .get_mut("clusters")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten();
        for cluster in entries.filter_map(|entry| entry.get_mut("cluster")?.as_object_mut()) {
            cluster.remove("certificate-authority");
        }
        Self::of(&config, Path::new("/")).map(Self::without_user)
    }

    /// Takes the cluster with the empty name, as cluster-info has it, or else the current context's.
    fn of(config: &Value, directory: &Path) -> Result<Self> {
        let entry = |list: &str, field: &str, name: &Value| {
            let named =
                |entry: &&Value| entry["name"] == *name || (entry["name"].is_null() && name == "");
            config[list]
                .as_array()
                .into_iter()
                .flatten()
                .find(named)
                .map(|entry| &entry[field])
        };
        let context =
            entry("contexts", "context", &config["current-context"]).unwrap_or(&Value::Null);
        let cluster = entry("clusters", "cluster", &"".into())
            .or_else(|| entry("clusters", "cluster", &context["cluster"]))
            .ok_or_else(|| {
                Error::config("the kubeconfig names no cluster").fix("set its current-context")
            })?;
        let field = |name: &str| cluster[name].as_str().filter(|text| !text.is_empty());
        let trust = match embedded_or_named(
            field("certificate-authority-data"),
            field("certificate-authority"),
            directory,
        )? {
            Some(pem) => {
                Trust::Ca(CaBundle::parse(&pem).map_err(|error| error.at("certificate-authority"))?)
            }
            None if cluster["insecure-skip-tls-verify"] == true => Trust::Anyone,
            None => Trust::System,
        };
        let user = entry("users", "user", &context["user"])
            .filter(|user| !user.is_null())
            .cloned()
            .unwrap_or(json!({}));
        // serde's own message could repeat a secret.
        let mut user: AuthInfo = serde_json::from_value(user)
            .map_err(|_| Error::config("the kubeconfig's user is malformed"))?;
        for path in [
            &mut user.client_certificate,
            &mut user.client_key,
            &mut user.token_file,
        ]
        .into_iter()
        .flatten()
        {
            *path = directory.join(&path).to_string_lossy().into_owned();
        }
        let proxy_url = field("proxy-url")
            .map(str::parse)
            .transpose()
            .map_err(|_| Error::config("proxy-url is not a URL"))?;
        let tls_server_name = field("tls-server-name").map(str::to_owned);
        Ok(Self {
            user,
            proxy_url,
            tls_server_name,
            ..Self::anonymous(field("server").unwrap_or_default(), trust)?
        })
    }

    /// The user's certificates and key in PEM, if it has both.
    pub fn client_pem(&self) -> Result<Option<(String, SecretString)>> {
        let (user, root) = (&self.user, Path::new("/"));
        let certificates = embedded_or_named(
            user.client_certificate_data.as_deref(),
            user.client_certificate.as_deref(),
            root,
        )?;
        let key_data = user
            .client_key_data
            .as_ref()
            .map(ExposeSecret::expose_secret);
        let key = embedded_or_named(key_data, user.client_key.as_deref(), root)?;
        Ok(certificates.zip(key.map(SecretString::from)))
    }

    /// The same user and trust, at another address of the cluster.
    pub fn at(self, server: &str) -> Result<Self> {
        Ok(Self {
            server: Self::anonymous(server, Trust::System)?.server,
            ..self
        })
    }

    /// A kubeconfig that holds one can be neither copied into the state nor journalled.
    pub fn embeds_a_secret(&self) -> bool {
        let user = &self.user;
        let has_proxy_password = self
            .proxy_url
            .as_ref()
            .and_then(super::proxy::credentials)
            .is_some();
        user.client_key_data.is_some()
            || user.token.is_some()
            || user.password.is_some()
            || user.exec.is_some()
            || user.auth_provider.is_some()
            || has_proxy_password
    }

    pub fn client_certificate(&self) -> Result<Certificate> {
        let (data, file) = (
            self.user.client_certificate_data.as_deref(),
            self.user.client_certificate.as_deref(),
        );
        let pem = embedded_or_named(data, file, Path::new("/"))?.unwrap_or_default();
        Certificate::parse(&pem).map_err(|error| error.at(file.unwrap_or(paths::KUBECONFIG)))
    }

    /// kubelet.conf as the kubelet itself writes it, for a key and certificate in one file.
    pub fn to_kubelet_conf(&self, ca: &CaBundle, credential: &Path) -> String {
        let mut cluster = json!({"server": self.server_url(), "certificate-authority-data": STANDARD.encode(&ca.pem)});
        let route = json!({"proxy-url": self.proxy_url.as_ref().map(ToString::to_string), "tls-server-name": self.tls_server_name});
        json_patch::merge(&mut cluster, &route);
        let credential = credential.to_string_lossy();
        let context =
            json!({"cluster": "default-cluster", "namespace": "default", "user": "default-auth"});
        yaml::to_string(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "default-cluster", "cluster": cluster}],
            "contexts": [{"name": "default-context", "context": context}],
            "current-context": "default-context",
            "users": [{"name": "default-auth", "user": {"client-certificate": credential, "client-key": credential}}],
        }))
    }
}

fn embedded_or_named(
    data: Option<&str>,
    file: Option<&str>,
    directory: &Path,
) -> Result<Option<String>> {
    if let Some(data) = data {
        let bytes = STANDARD.decode(data.split_whitespace().collect::<String>());
        let bytes = bytes
            .map_err(|_| Error::config("a certificate or key in the kubeconfig is not base64"))?;
        return Ok(Some(String::from_utf8_lossy(&bytes).into_owned()));
    }
    let read = |path: &Path| {
        disk::read(path)?.ok_or_else(|| Error::config(format!("{} does not exist", path.display())))
    };
    file.map(|file| read(&directory.join(file))).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubelet_conf_reads_back_with_its_route() {
        let ca = crate::cluster::mock::new_ca();
        let mut access = Access::anonymous("https://cp:6443", Trust::System).unwrap();
        access.tls_server_name = Some("kubernetes".into());
        let read = Access::parse(
            &access.to_kubelet_conf(&ca, Path::new("pki/c.pem")),
            Path::new("/etc"),
        )
        .unwrap();
        assert_eq!(
            (read.server_url().as_str(), read.ca()),
            ("https://cp:6443", Some(&ca))
        );
        assert_eq!(read.tls_server_name.as_deref(), Some("kubernetes"));
        assert_eq!(read.user.client_key.as_deref(), Some("/etc/pki/c.pem"));
    }

    #[test]
    fn a_published_kubeconfig_opens_no_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, crate::cluster::mock::new_ca().pem).unwrap();
        let cluster = json!({"server": "https://cp", "certificate-authority": file.path()});
        let text = json!({"clusters": [{"cluster": cluster}]}).to_string();
        assert!(Access::parse(&text, Path::new("/")).unwrap().ca().is_some());
        assert!(Access::parse_published(&text).unwrap().ca().is_none());
    }

    #[test]
    fn a_published_kubeconfig_is_small() {
        let text = format!(
            "clusters: [{{cluster: {{server: 'https://cp'}}}}]\n#{}",
            "x".repeat(MAX_PUBLISHED_BYTES)
        );
        assert!(
            Access::parse_published(&text)
                .unwrap_err()
                .message
                .contains("too large")
        );
    }

    #[test]
    fn a_server_without_tls_is_refused() {
        let error = Access::parse(
            "clusters: [{name: '', cluster: {server: 'http://cp'}}]",
            Path::new("/"),
        )
        .unwrap_err();
        assert!(error.message.contains("https"));
    }

    #[test]
    fn a_refused_server_does_not_show_its_password() {
        let text = "clusters: [{cluster: {server: 'http://me:hunter2@a'}}]";
        let error = Access::parse(text, Path::new("/")).unwrap_err().to_string();
        assert!(
            error.contains("not an https URL") && !error.contains("hunter2"),
            "{error}"
        );
    }
}
