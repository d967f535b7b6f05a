//! Reaches the cluster: with the node's own credential where that works, or else by discovery.

use crate::bootstrap::credential::Credential;
use crate::bootstrap::discovery;
use crate::cluster::kubeconfig::Access;
use crate::cluster::pki::CaBundle;
use crate::cluster::settings::ClusterSettings;
use crate::cluster::{Api, Server};
use crate::config::Config;
use crate::error::{Cause, Result};
use crate::host::Context;
use crate::host::system::System;
use crate::model::paths;
use crate::model::secret::NEW_TOKEN_FIX;

#[derive(Clone)]
pub struct Connection {
    pub access: Access,
    pub ca: CaBundle,
    pub api: Api,
    pub server: Server,
    pub settings: ClusterSettings,
    /// Whether `access` is the node's own credential, and not a bootstrap one.
    pub is_node: bool,
}

impl Connection {
    /// One attempt.
    pub async fn open(
        context: &Context<'_, impl System>,
        config: &Config,
        credential: &Result<Credential>,
    ) -> Result<Self> {
        let (discovery, token) = (&config.join.discovery, config.token());
        let has_token = matches!(token, Ok(Some(_))) || discovery.tls_bootstrap_token.is_some();
        let can_rediscover = has_token && discovery.names_a_cluster();
        let mut unusable = match credential {
            Ok(credential) => match Self::over(context, credential.access.clone(), true).await {
                Err(error) if error.status == Some(401) => error
                    .at("the node's client certificate is refused")
                    .fix(NEW_TOKEN_FIX),
                // A node that was away during a CA rotation trusts only the old CA.
                Err(error) if error.is_caused_by(Cause::UntrustedServer) && can_rediscover => error,
                opened => return opened,
            },
            Err(error) => error.clone(),
        };
        let can_bootstrap = matches!(token, Ok(Some(_))) || discovery.file.is_some();
        if !can_bootstrap && context.root.has(paths::KUBECONFIG) {
            if let Err(error) = token {
                unusable.message += &format!("; and the token is of no use: {}", error.message);
            }
            return Err(unusable);
        }
        let access = discovery::discover(discovery, token?.as_ref()).await?;
        match Self::over(context, access, false).await {
            Err(error) if error.status == Some(401) => Err(error
                .at("the bootstrap credential is refused")
                .fix(NEW_TOKEN_FIX)),
            opened => opened,
        }
    }

    async fn over(
        context: &Context<'_, impl System>,
        access: Access,
        is_node: bool,
    ) -> Result<Self> {
        let ca = access.require_ca()?.clone();
        let api = context.system.connect(&access)?;
        let (server, settings) = tokio::try_join!(api.server(), ClusterSettings::fetch(&api))?;
        Ok(Self {
            access,
            ca,
            api,
            server,
            settings,
            is_node,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::kubeconfig::Trust;
    use crate::cluster::mock::{Mock, Reply, new_ca};
    use crate::cluster::pki::Certificate;

    #[tokio::test]
    async fn a_stale_ca_leads_to_discovery_only_with_a_token() {
        let mock = Mock::serve((0..4).map(|_| Reply::Hang).collect());
        let stale = new_ca();
        let credential = Ok(Credential {
            certificate: Certificate::parse(&stale.pem).unwrap(),
            access: Access::anonymous(&mock.endpoint.url(), Trust::Ca(stale)).unwrap(),
        });
        let system = crate::host::system::ThisHost::default();
        let context = Context::of_this_host(&system);
        let mut config = Config::default();
        config.join.discovery.endpoint = Some(mock.endpoint.clone());
        let open = async |config: &Config| Connection::open(&context, config, &credential).await;
        let error = open(&config).await.err().unwrap();
        assert!(error.is_caused_by(Cause::UntrustedServer), "{error}");

        config.join.discovery.token = Some("abcdef.0123456789abcdef".parse().unwrap());
        let error = open(&config).await.err().unwrap();
        assert!(error.message.contains("no CA hash"), "{error}");
    }
}
