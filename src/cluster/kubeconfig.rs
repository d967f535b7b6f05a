//! Kubeconfig files: where a cluster is, whom to trust, and who we are.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::{AuthInfo, Cluster, Context, Kubeconfig};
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
        let url = server.parse::<http::Uri>().ok();
        let url = url.filter(|url| url.scheme_str() == Some("https"));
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
        let mut access = self.without_user();
        access.user.token = Some(token.bearer());
        access
    }

    pub fn without_user(mut self) -> Self {
        self.user = AuthInfo::default();
        self
    }

    pub fn has_user(&self) -> bool {
        let user = &self.user;
        user.token_file.is_some()
            || user.username.is_some()
            || user.client_certificate.is_some()
            || user.client_certificate_data.is_some()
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
        let server = self.server_url();
        let missing = || Error::other(format!("the kubeconfig for {server} names no CA"));
        self.ca().ok_or_else(missing)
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
        Self::of(&read(text)?, directory)
    }

    /// cluster-info is read before anything vouches for it, so it may name no file of this host.
    pub fn parse_published(text: &str) -> Result<Self> {
        if text.len() > MAX_PUBLISHED_BYTES {
            return Err(Error::config("too large for a kubeconfig"));
        }
        let mut config = read(text)?;
        config.auth_infos.clear();
        for cluster in config.clusters.iter_mut().flat_map(|it| &mut it.cluster) {
            cluster.certificate_authority = None;
        }
        Self::of(&config, Path::new("/"))
    }

    /// Takes the cluster with the empty name, as cluster-info has it, or else the current context's.
    /// kube's `Config` would need a context, and would not keep the CA's text.
    fn of(config: &Kubeconfig, directory: &Path) -> Result<Self> {
        let Some(cluster) = cluster_named(config, "").or_else(|| current_cluster(config)) else {
            return Err(
                Error::config("the kubeconfig names no cluster").fix("set its current-context")
            );
        };
        let ca_data = given(&cluster.certificate_authority_data);
        let ca_file = given(&cluster.certificate_authority);
        let ca = embedded_or_named(ca_data, ca_file, directory)?;
        let trust = match ca {
            Some(pem) => {
                Trust::Ca(CaBundle::parse(&pem).map_err(|error| error.at("certificate-authority"))?)
            }
            None if cluster.insecure_skip_tls_verify == Some(true) => Trust::Anyone,
            None => Trust::System,
        };
        let name = current_context(config).and_then(|context| context.user.as_ref());
        let entry = config.auth_infos.iter().find(|it| Some(&it.name) == name);
        let user = entry.and_then(|it| it.auth_info.clone());
        let mut user = user.unwrap_or_default();
        let files = [
            &mut user.client_certificate,
            &mut user.client_key,
            &mut user.token_file,
        ];
        for path in files.into_iter().flatten() {
            *path = directory.join(&path).to_string_lossy().into_owned();
        }
        let proxy_url = given(&cluster.proxy_url).map(str::parse).transpose();
        let proxy_url = proxy_url.map_err(|_| Error::config("proxy-url is not a URL"))?;
        Ok(Self {
            user,
            proxy_url,
            tls_server_name: given(&cluster.tls_server_name).map(str::to_owned),
            ..Self::anonymous(given(&cluster.server).unwrap_or_default(), trust)?
        })
    }

    /// The user's certificates and key in PEM, if it has both.
    pub fn client_pem(&self) -> Result<Option<(String, SecretString)>> {
        let user = &self.user;
        let root = Path::new("/");
        let data = user.client_certificate_data.as_deref();
        let certificates = embedded_or_named(data, user.client_certificate.as_deref(), root)?;
        let key_data = user.client_key_data.as_ref().map(|it| it.expose_secret());
        let key = embedded_or_named(key_data, user.client_key.as_deref(), root)?;
        Ok(certificates.zip(key.map(SecretString::from)))
    }

    /// The same user and trust, at another address of the cluster.
    pub fn at(mut self, server: &str) -> Result<Self> {
        self.server = Self::anonymous(server, Trust::System)?.server;
        Ok(self)
    }

    /// A kubeconfig with a secret in it must not be copied into the state or the journal.
    pub fn embeds_a_secret(&self) -> bool {
        let user = &self.user;
        let proxy_credentials = self.proxy_url.as_ref().and_then(super::proxy::credentials);
        user.client_key_data.is_some()
            || user.token.is_some()
            || user.password.is_some()
            || user.exec.is_some()
            || user.auth_provider.is_some()
            || proxy_credentials.is_some()
    }

    pub fn client_certificate(&self) -> Result<Certificate> {
        let data = self.user.client_certificate_data.as_deref();
        let file = self.user.client_certificate.as_deref();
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

fn read(text: &str) -> Result<Kubeconfig> {
    let mut config = yaml::to_json(text)?;
    // kube insists on a name, and kubeadm takes a missing one for the empty one.
    let clusters = config.get_mut("clusters").and_then(Value::as_array_mut);
    for entry in clusters.into_iter().flatten() {
        if entry.is_object() && entry["name"].is_null() {
            entry["name"] = "".into();
        }
    }
    serde_json::from_value(config).map_err(|_| malformed())
}

/// A parser's own message is never shown, because it may quote a secret.
pub(super) fn malformed() -> Error {
    Error::config("not a valid kubeconfig").fix("check it with `kubectl config view`")
}

fn current_context(config: &Kubeconfig) -> Option<&Context> {
    let name = config.current_context.as_ref()?;
    let entry = config.contexts.iter().find(|it| it.name == *name)?;
    entry.context.as_ref()
}

pub(super) fn current_cluster(config: &Kubeconfig) -> Option<&Cluster> {
    cluster_named(config, &current_context(config)?.cluster)
}

fn cluster_named<'a>(config: &'a Kubeconfig, name: &str) -> Option<&'a Cluster> {
    let entry = config.clusters.iter().find(|it| it.name == name)?;
    entry.cluster.as_ref()
}

fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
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
        let text = access.to_kubelet_conf(&ca, Path::new("pki/c.pem"));
        let read = Access::parse(&text, Path::new("/etc")).unwrap();
        assert_eq!(read.server_url(), "https://cp:6443");
        assert_eq!(read.ca(), Some(&ca));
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
    fn a_published_kubeconfig_brings_no_user_and_a_malformed_one_shows_no_secret() {
        let with_user = |user: &str| {
            format!(
                "clusters: [{{cluster: {{server: 'https://cp'}}}}]\ncurrent-context: x\n\
                 contexts: [{{name: x, context: {{cluster: '', user: u}}}}]\nusers: [{{name: u, user: {user}}}]"
            )
        };
        let plugin = with_user("{exec: {command: sh}}");
        assert!(Access::parse(&plugin, Path::new("/")).unwrap().has_user());
        assert!(!Access::parse_published(&plugin).unwrap().has_user());
        let error = Access::parse(&with_user("sesame"), Path::new("/")).unwrap_err();
        assert_eq!(error, malformed());
    }

    #[test]
    fn a_published_kubeconfig_is_small() {
        let padding = "x".repeat(MAX_PUBLISHED_BYTES);
        let text = format!("clusters: [{{cluster: {{server: 'https://cp'}}}}]\n#{padding}");
        let error = Access::parse_published(&text).unwrap_err();
        assert!(error.message.contains("too large"), "{error}");
    }

    #[test]
    fn a_server_without_tls_is_refused() {
        let text = "clusters: [{name: '', cluster: {server: 'http://cp'}}]";
        let error = Access::parse(text, Path::new("/")).unwrap_err();
        assert!(error.message.contains("https"));
    }

    #[test]
    fn a_refused_server_does_not_show_its_password() {
        let text = "clusters: [{cluster: {server: 'http://me:hunter2@a'}}]";
        let error = Access::parse(text, Path::new("/")).unwrap_err().to_string();
        assert!(error.contains("not an https URL"), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}
