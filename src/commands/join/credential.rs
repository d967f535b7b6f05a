//! Gives the node its own credential, and the state that the pass starts from.

use std::path::{Path, PathBuf};

use kube::ResourceExt;

use super::Options;
use super::checks::Checked;
use super::start::Start;
use crate::api::grant::Grant;
use crate::api::member;
use crate::api::node_pool::NodePool;
use crate::bootstrap::connection::Connection;
use crate::bootstrap::credential::{self, Credential};
use crate::bootstrap::{certificate, pool};
use crate::cluster::Api;
use crate::cluster::kubeconfig::Access;
use crate::cluster::pki::{CaBundle, holds_a_private_key};
use crate::config::Timeout;
use crate::disk::{self, Root};
use crate::error::{Cause, Error, Result};
use crate::host::system::System;
use crate::host::systemd::Action;
use crate::host::{Context, upgrade};
use crate::model::paths;
use crate::model::spec::Base;
use crate::state::{Cluster, Phase, State};

/// In the kubelet's `--cert-dir`, until its certificate is stored.
const WAITING_KEY: &str = "kubelet-client.key.nodereg";

pub struct Bootstrap {
    pub state: State,
    pub api: Api,
    pub new_credential: bool,
    /// Files for the pass to write, with its journal and its proof.
    pub cluster_files: Vec<(PathBuf, String)>,
    pub has_written: bool,
    /// What the join's token is good for, if it has one that works.
    grant: Grant,
    /// The pool that this token is for.
    pool: Option<NodePool>,
}

impl Bootstrap {
    pub fn plan(root: &Root, start: &Start, checked: &Checked, options: Options) -> Result<Self> {
        let connection = &checked.connection;
        let held = Credential::load(root, start.joined());
        let is_for_another = held
            .as_ref()
            .is_ok_and(|held| held.certificate.node.as_ref() != Some(&checked.spec.name));
        let new_credential = !connection.is_node || is_for_another;
        let ca_cert_path = start.config.join.ca_cert_path();
        let earlier = start.membership.state().map(|state| &state.cluster);
        let cluster = Cluster {
            server: connection.access.server_url(),
            ca_pins: connection.ca.pins.clone(),
            found_ca_file: match earlier.filter(|earlier| earlier.ca_cert_path == ca_cert_path) {
                Some(earlier) => earlier.found_ca_file,
                // Beside a config.yaml, it is what a failed `kubeadm join` has left.
                None => root.has(&ca_cert_path) && !start.may_be_kubeadms,
            },
            ca_cert_path,
        };
        let mut state = start.membership.state().cloned().unwrap_or_else(|| {
            let phase = Phase::Joining {
                unattended: false,
                pool: None,
                proved: None,
            };
            let machine = checked.host.machine.identity.clone();
            State::new(phase, machine, cluster.clone(), Base::default())
        });
        if let Phase::Joining { unattended, .. } = &mut state.phase {
            *unattended = options.unattended;
            state.cluster = cluster;
            state.base = checked.base.clone();
            state.seen_upgrade = upgrade::latest(root);
        } else {
            state.cluster.ca_cert_path = cluster.ca_cert_path;
            state.cluster.found_ca_file = cluster.found_ca_file;
        }

        let mut cluster_files = Vec::new();
        let new_ca = new_ca(start, checked);
        if let Some(new) = new_ca
            && let Some(text) = root.read(&state.cluster.ca_cert_path)?
        {
            let trusted = extended(CaBundle::parse(&text).ok().as_ref(), new)?;
            // A rewrite would drop the key, and show it in the diff and the journal.
            if trusted.pem != text && holds_a_private_key(&text) {
                let path = state.cluster.ca_cert_path.display();
                let problem = format!("{path} holds a private key, so nodereg does not rewrite it");
                return Err(Error::check(problem).fix("move the key to a file of its own"));
            }
            cluster_files.push((state.cluster.ca_cert_path.clone(), trusted.pem));
        }
        if let Ok(held) = held
            && !new_credential
        {
            let own = held.access.require_ca()?;
            let ca = extended(Some(own), new_ca.unwrap_or(own))?;
            let server = start
                .moves_to
                .as_ref()
                .map_or(held.access.server_url(), |endpoint| endpoint.url());
            if ca != *own || server != held.access.server_url() {
                cluster_files.push((paths::KUBECONFIG.into(), held.kubelet_conf(&server, &ca)?));
            }
        }
        Ok(Self {
            state,
            api: connection.api.clone(),
            new_credential,
            cluster_files,
            has_written: false,
            grant: Grant::default(),
            pool: None,
        })
    }

    /// Makes sure that a pool's token takes this node into that pool, or else fails.
    pub async fn examine_token(
        &mut self,
        system: &impl System,
        start: &Start,
        checked: &Checked,
    ) -> Result<()> {
        let (config, connection, name) = (&start.config, &checked.connection, &checked.spec.name);
        let patience = config.join.timeout(Timeout::ApiCall);
        let token = config
            .join
            .discovery
            .tls_bootstrap_token
            .clone()
            .or_else(|| {
                config
                    .token()
                    .inspect_err(|error| tracing::info!("{}, so it changes no pool", error.message))
                    .unwrap_or_default()
            });
        let api = match token {
            _ if !connection.is_node => self.api.clone(),
            Some(token) => system.connect(&connection.access.clone().with_token(&token))?,
            None => return Ok(()),
        };
        self.grant = match pool::grant_of_the_token(&api, patience).await {
            // The line that joined a node can be run again when its token has ended.
            Err(error) if error.status == Some(401) && connection.is_node => {
                tracing::info!(
                    "the token is not valid, so it changes no pool; this node has its own certificate"
                );
                return Ok(());
            }
            grant => grant?,
        };
        if self.grant.needs_admission && checked.kubeadm.is_some() {
            return Err(Error::config(
                "a token from `nodereg token create` cannot join a control plane",
            )
            .fix("use one from `kubeadm token create`"));
        }
        let Some(pool) = &self.grant.pool else {
            return Ok(());
        };
        let found = self
            .pool
            .insert(pool::of_the_token(&api, pool, patience).await?);
        let is_new = !connection.is_node && checked.node.is_none();
        if is_new || pool::has(&api, found, name, patience).await? {
            return Ok(());
        } else if checked.node.is_some() && !self.grant.needs_admission {
            let error = Error::check(format!(
                "Node {name} exists, so this token cannot take it into the pool {pool}"
            ));
            return Err(error.fix(format!(
                "use a token from `nodereg token create --pool {pool} --node {name}`"
            )));
        }
        // A request by the token is what makes a member.
        self.new_credential = true;
        Ok(())
    }

    /// Each attempt reads the pool afresh, so that one which has been corrected fails no more joins.
    pub async fn find_pool(&mut self, start: &Start, checked: &Checked) -> Result<()> {
        let patience = start.config.join.timeout(Timeout::ApiCall);
        let from_pool = match (&mut self.state.phase, &self.pool) {
            (Phase::Joining { pool, .. }, _) => pool,
            // Nobody would remove the last pool's taints from the Node that it is about to register.
            (Phase::Joined(applied), Some(pool)) if checked.node.is_none() => {
                applied.spec.pool.taints = pool::start_in(pool)?.taints;
                return Ok(());
            }
            (Phase::Joined(_), _) => return Ok(()),
        };
        let earlier = from_pool
            .as_ref()
            .and_then(|it| it.name.as_ref())
            .filter(|_| !self.new_credential);
        // A machine that replaces a member is one too, whatever its token.
        let of_the_node = checked
            .node
            .as_ref()
            .and_then(|node| node.labels().get(member::POOL));
        let found = match (self.pool.take(), earlier, of_the_node) {
            (Some(pool), ..) => Some(pool),
            (None, Some(name), _) => Some(pool::of_the_token(&self.api, name, patience).await?),
            (None, None, Some(name)) => pool::read(&self.api, name, patience).await?,
            (None, None, None) => None,
        };
        *from_pool = found.as_ref().map(pool::start_in).transpose()?;
        if let Some(pool) = found {
            tracing::info!("this node joins the pool {}", pool.name_any());
        }
        Ok(())
    }

    pub async fn carry_out(
        &mut self,
        context: &Context<'_, impl System>,
        start: &Start,
        checked: &Checked,
    ) -> Result<()> {
        let Context { root, system } = context;
        let name = &checked.spec.name;
        let cert_dir = checked.effective.cert_dir();
        let waiting_key = cert_dir.join(WAITING_KEY);
        let config = &start.config;
        let mut connection = checked.connection.clone();
        let mut issued = None;
        if self.new_credential {
            // A certificate that cannot be stored would be issued again with every attempt.
            for path in [
                Path::new(paths::STATE_FILE),
                Path::new(paths::KUBECONFIG),
                &cert_dir.join(credential::CURRENT),
            ] {
                disk::check_writable(root.of(path))?;
            }
            if connection.is_node {
                let other =
                    Error::config(format!("the certificate on this host is not for {name}"));
                connection = Connection::open(context, config, &Err(other)).await?;
            }
            let patience = config.join.timeout(Timeout::TlsBootstrap);
            let key = match self.grant.node {
                Some(_) => certificate::lasting_key(root, &waiting_key)?,
                None => certificate::new_key()?,
            };
            let answer =
                certificate::request(&connection.api, name, &key, &self.grant, patience).await;
            if answer
                .as_ref()
                .is_err_and(|it| it.is_caused_by(Cause::Denial))
            {
                root.remove(&waiting_key)?;
            }
            issued = Some(answer?);
            tracing::info!("received a client certificate for {name}");
            // A later run could not tell that the kubelet still has the old one.
            if self.state.is_joined() {
                self.state.stale_invocation = checked.host.kubelet.invocation();
            }
        }
        self.state.begin(root)?;
        let ca_path = &self.state.cluster.ca_cert_path;
        if !root.has(ca_path) {
            root.write(ca_path, &connection.ca.pem, disk::PUBLIC)?;
            self.has_written = true;
        }
        if let Some(pem) = &issued {
            // A kubelet that is waiting for a credential would register with whatever flags it has now.
            if !self.state.is_joined() && checked.host.kubelet.is_active() {
                system.control(Action::Stop).await?;
            }
            // A joined node keeps its route, which may be a local API server or a local load balancer.
            let own = if self.state.is_joined() {
                Access::load(root.of(paths::KUBECONFIG)).ok().flatten()
            } else {
                None
            };
            let ca = extended(own.as_ref().and_then(Access::ca), &connection.ca)?;
            let mut route = own.unwrap_or_else(|| connection.access.clone());
            if let Some(endpoint) = &start.moves_to {
                route = route.at(&endpoint.url())?;
            }
            let stored = Credential::store(root, &route, &ca, &cert_dir, pem)?;
            self.api = system.connect(&Access {
                user: stored.access.user,
                ..connection.access
            })?;
            self.has_written = true;
        }
        self.has_written |= root.remove(&waiting_key)?;
        // A kubeadm join that failed leaves its token here.
        self.has_written |= root.remove(paths::BOOTSTRAP_KUBECONFIG)?;
        Ok(())
    }
}

/// The CAs that a joined worker should come to trust. A control plane's are kubeadm's business.
fn new_ca<'a>(start: &'a Start, checked: &'a Checked) -> Option<&'a CaBundle> {
    if start.joined().is_none() || checked.spec.control_plane {
        None
    } else if checked.connection.is_node {
        start.new_ca.as_ref()
    } else {
        Some(&checked.connection.ca)
    }
}

/// No CA is dropped: the cluster may still use it. A bundle that has them all keeps its text.
fn extended(own: Option<&CaBundle>, new: &CaBundle) -> Result<CaBundle> {
    match own {
        None => Ok(new.clone()),
        Some(own) if new.pins.iter().all(|pin| own.pins.contains(pin)) => Ok(own.clone()),
        Some(own) => own.extended_by(new),
    }
}
