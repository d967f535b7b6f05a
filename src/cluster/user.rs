//! The cluster of the user's own kubeconfig, found as kubectl finds it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use kube::config::{InClusterError, Kubeconfig, KubeconfigError};

use super::Api;
use super::kubeconfig::{Access, Trust, current_cluster, malformed};
use super::pki::CaBundle;
use crate::error::{Error, Result};

/// The cluster and the context's namespace. `None` if no kubeconfig is named or found.
pub fn connect(file: Option<&Path>, context: Option<&str>) -> Result<Option<(Api, String)>> {
    let paths = file.map_or_else(default_paths, |file| vec![file.to_owned()]);
    if paths.is_empty() && context.is_none() {
        return Ok(None);
    }
    let (access, namespace) = access(&paths, context)?;
    Ok(Some((Api::new(&access)?, namespace)))
}

/// For a command that cannot do without the cluster.
pub fn require(file: Option<&Path>, context: Option<&str>) -> Result<Api> {
    let (api, _) = connect(file, context)?.ok_or_else(|| {
        Error::config("there is no kubeconfig")
            .fix("give an admin's with --kubeconfig, or set KUBECONFIG")
    })?;
    Ok(api)
}

/// The cluster of the pod that this process runs in, if it runs in one.
pub fn of_this_pod() -> Result<Option<Api>> {
    match kube::Config::incluster_env() {
        Ok(config) => Api::new(&access_of(config)?).map(Some),
        Err(InClusterError::ReadEnvironmentVariable(_)) => Ok(None),
        // The pod has no service account mounted.
        Err(
            InClusterError::ReadDefaultNamespace(error)
            | InClusterError::ReadCertificateBundle(error),
        ) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::other(error)),
    }
}

/// As for kubectl, a file of `KUBECONFIG` that does not exist is passed over.
fn default_paths() -> Vec<PathBuf> {
    let list = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let mut paths: Vec<PathBuf> = match list {
        Some(list) => std::env::split_paths(&list).collect(),
        None => Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config"))),
    };
    paths.retain(|path| path.exists());
    paths
}

/// The way to the context's cluster, and the context's namespace.
fn access(paths: &[PathBuf], context: Option<&str>) -> Result<(Access, String)> {
    let mut kubeconfig = Kubeconfig::default();
    for path in paths {
        let merged = Kubeconfig::read_from(path).and_then(|next| kubeconfig.merge(next));
        kubeconfig = merged.map_err(|error| unusable(&error).at(path.display()))?;
    }
    if let Some(context) = context {
        kubeconfig.current_context = Some(context.to_owned());
    }
    let names_proxy = current_cluster(&kubeconfig).is_some_and(|it| it.proxy_url.is_some());
    let mut config = kube::Config::try_from(kubeconfig).map_err(|error| unusable(&error))?;
    // A proxy from the environment is left to `Api`, which follows Go's rules as kubectl does.
    config.proxy_url.take_if(|_| !names_proxy);
    let namespace = config.default_namespace.clone();
    Ok((access_of(config)?, namespace))
}

fn access_of(config: kube::Config) -> Result<Access> {
    let trust = match config.root_cert {
        Some(certificates) => Trust::Ca(
            CaBundle::of_certificates(certificates.iter())
                .map_err(|error| error.at("the kubeconfig's CA"))?,
        ),
        None if config.accept_invalid_certs => Trust::Anyone,
        None => Trust::System,
    };
    Ok(Access {
        user: config.auth_info,
        proxy_url: config.proxy_url,
        tls_server_name: config.tls_server_name,
        server: config.cluster_url,
        trust,
    })
}

fn unusable(error: &KubeconfigError) -> Error {
    match error {
        KubeconfigError::Parse(_) => malformed(),
        _ => Error::config(format!("cannot use the kubeconfig: {error}")).fix(
            "check --kubeconfig and --context; `kubectl config get-contexts` lists the choices",
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use serde_json::json;

    use super::*;
    use crate::cluster::mock::{Mock, Reply};

    #[tokio::test]
    async fn kubeconfigs_are_merged_and_the_context_chooses() {
        let mock = Mock::serve(vec![Reply::json(200, json!({"gitVersion": "v1.33.4"}))]);
        let directory = tempfile::tempdir().unwrap();
        let write = |name: &str, text: String| {
            std::fs::write(directory.path().join(name), text).unwrap();
            directory.path().join(name)
        };
        write("ca.pem", mock.ca.pem.clone());
        let cluster = json!({"server": mock.endpoint.url(), "certificate-authority": "ca.pem"});
        let first =
            json!({"current-context": "gone", "clusters": [{"name": "c", "cluster": cluster}]});
        let second = json!({
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u", "namespace": "shop"}}],
            "users": [{"name": "u", "user": {"token": "sesame"}}],
        });
        let paths = [("first", first), ("second", second)];
        let paths = paths.map(|(name, config)| write(name, config.to_string()));
        let (found, namespace) = access(&paths, Some("x")).unwrap();
        let server = Api::new(&found).unwrap().server().await.unwrap();
        assert_eq!(server.version.minor(), 33);
        assert!(namespace == "shop" && mock.requests()[0].contains("Bearer sesame"));
        assert!(access(&paths, None).unwrap_err().message.contains("gone"));

        let broken = write("broken", "users: [{user: {token: sesame".into());
        let error = access(&[broken], None).unwrap_err().message;
        assert!(error.ends_with("broken: not a valid kubeconfig"), "{error}");
    }

    #[tokio::test]
    async fn an_oidc_user_and_a_server_without_tls_work_as_with_kubectl() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let provider = json!({"name": "oidc", "config": {"id-token": "sesame", "client-id": "a"}});
        let kubeconfig = json!({
            "current-context": "x",
            "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "users": [{"name": "u", "user": {"auth-provider": provider}}],
        });
        let heard = std::thread::spawn(move || {
            let (mut client, _) = listener.accept().unwrap();
            let mut request = [0; 1024];
            let length = client.read(&mut request).unwrap();
            let answer = b"HTTP/1.0 200 OK\r\n\r\n{\"gitVersion\": \"v1.33.4\"}";
            client.write_all(answer).unwrap();
            String::from_utf8_lossy(&request[..length]).into_owned()
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, kubeconfig.to_string()).unwrap();
        let (api, _) = connect(Some(file.path()), None).unwrap().unwrap();
        assert_eq!(api.server().await.unwrap().version.minor(), 33);
        assert!(heard.join().unwrap().contains("Bearer sesame"));
    }
}
