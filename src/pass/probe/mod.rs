//! Asks the kubelet, the runtime and the cluster what a decision needs to know. It writes nothing.

mod certificates;
mod pods;
mod serving_request;
mod vitals;
mod wanted;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

pub use certificates::{Renewal, Watched};
pub use serving_request::APPROVE_THE_REQUEST;
pub use vitals::Vitals;
pub use wanted::Wanted;

use super::observe::Facts;
use super::recover::{self, Draft, Question, Replies, SUSTAINED};
use super::vet::{render_and_vet, vet};
use super::{Answer, Intent, Repair};
use crate::bootstrap::serving::Pair;
use crate::cluster::pki::CaBundle;
use crate::cluster::{api_servers, nodes};
use crate::error::{Result, Warnings};
use crate::host::cri::pods::RuntimePod;
use crate::host::kubelet::Kubelet;
use crate::host::network;
use crate::host::system::System;
use crate::host::systemd::Process;
use crate::host::{Context, probes};
use crate::marks::{Marks, Rules};
use crate::model::effective::{Effective, RESOLV_CONF};
use crate::model::spec::{Files, NodeSpec};
use crate::model::version::Version;
use crate::preflight::pods::Load;
use crate::preflight::server::Server;
use crate::remedy::Leniency;

/// A firewall may keep a node from all but the load balancer.
const DIRECT_LIMIT: Duration = Duration::from_millis(1900);

/// All that a decision goes by.
pub struct Observed {
    pub facts: Facts,
    pub draft: Draft,
    /// What the configuration asks for, or why that is not known.
    pub wanted: Result<Wanted>,
    /// Asked for only when a restart or a change of labels is in view.
    pub load: Answer<Load>,
    /// So is this, which needs no API server.
    pub in_runtime: Answer<Vec<RuntimePod>>,
    /// Asked for only when another kubelet would start.
    pub oldest_api_server: Option<Version>,
    /// `None` where no kubelet can be running: in a first join, and while one starts.
    pub vitals: Option<Vitals>,
    /// The text of the resolver file, the client CA and the serving pair that the next kubelet would read.
    pub resolver: Option<String>,
    pub client_ca: Option<CaBundle>,
    pub serving: Pair,
}

pub async fn probe(
    context: &Context<'_, impl System>,
    facts: Facts,
    draft: Draft,
    intent: &Intent,
    warnings: &mut Warnings,
) -> Observed {
    let Context { root, system } = context;
    let mut observed = Observed {
        wanted: Wanted::of(*system, &facts, &draft, intent, warnings).await,
        facts,
        draft,
        load: Answer::Missing,
        in_runtime: Answer::Missing,
        oldest_api_server: None,
        vitals: None,
        client_ca: None,
        resolver: None,
        serving: Pair::default(),
    };
    let on_disk = observed.settings_on_disk();
    let mut next = &on_disk;
    if let Some(applied) = observed.draft.state.spec()
        && !intent.start_is_underway()
    {
        if may_touch_pods(&observed, intent) {
            let found = pods::find(context, &observed.facts, &applied.cri_socket, &on_disk);
            (observed.load, observed.in_runtime) = Box::pin(found).await;
        }
        let may_start = intent.repair != Repair::ByPolicy || observed.draft.pool.takes_the_change();
        if observed.changes_version() && may_start {
            observed.oldest_api_server =
                Box::pin(oldest_api_server(*system, &observed.facts)).await;
        }
        let vitals = Vitals::observe(context, &observed, applied, on_disk.clone()).await;
        observed.vitals = Some(vitals);
    }
    if let Ok(wanted) = &observed.wanted
        && !intent.start_is_underway()
    {
        next = &wanted.effective;
        let text = root.read(next.client_ca_file()).ok().flatten();
        observed.client_ca = text.and_then(|text| CaBundle::parse(&text).ok());
    }
    observed.resolver = probes::resolver(root.of(next.text(RESOLV_CONF)));
    match Pair::read(root, next) {
        Ok(pair) => observed.serving = pair,
        Err(error) => warnings.add(error),
    }
    observed
}

/// Adds the reply to one of recovery's questions.
pub async fn ask(
    context: &Context<'_, impl System>,
    facts: &Facts,
    question: Question,
    replies: &mut Replies,
) -> Result<()> {
    let system = context.system;
    match question {
        Question::Rescue { files, proved } => {
            let leniency = Leniency::Rescue { proved: &proved };
            let rescued = vet(system, &facts.host.kubelet, files.clone(), leniency).await;
            replies.rescues.push(([files, proved], rescued));
        }
        Question::Render(spec, base) => {
            let warnings = &mut Warnings::default();
            let (vetted, _) = render_and_vet(system, &facts.host, &spec, &base, warnings).await?;
            replies.rendered = Some(vetted);
        }
        Question::Load(socket, settings) => {
            let (load, _) = pods::find(context, facts, &socket, &settings).await;
            replies.load = Some(load);
        }
        Question::Runtime(socket) => {
            replies.has_runtime = Some(system.runtime(&socket).await.is_ok());
        }
        Question::CauseOfExit => {
            let cause = system.cause_of_exit(None).await;
            replies.cause_of_exit = cause.or(Some("see `journalctl -u kubelet`".to_owned()));
        }
        Question::StaysHealthy(process, healthz) => {
            replies.stays_healthy = Some(stays_healthy(system, facts, &process, healthz).await);
        }
    }
    Ok(())
}

impl Observed {
    pub fn is_healthy(&self) -> bool {
        self.vitals.as_ref().is_some_and(|it| it.is_healthy)
    }

    pub fn kubelet(&self) -> &Kubelet {
        &self.facts.host.kubelet
    }

    pub fn effective(&self, files: &Files) -> Effective {
        self.kubelet().effective(files)
    }

    /// What a kubelet would start with now, once the missing files are back.
    pub fn settings_on_disk(&self) -> Effective {
        self.effective(&self.draft.disk.files.or(&self.draft.state.files()))
    }

    /// The files that a kubelet has been running on for a while: the applied ones, unless it started on others.
    pub fn files_in_use(&self) -> Files {
        let Draft { state, read, .. } = &self.draft;
        let has_run = self
            .kubelet()
            .process()
            .is_some_and(|it| it.age > SUSTAINED);
        match &state.fallback {
            Some(fallback) => fallback.files.clone(),
            None if has_run && state.is_joined() => read.or(&state.files()),
            None => state.files(),
        }
    }

    /// Someone may have changed the unit's flags since the kubelet started. A wrapper may add flags
    /// that nodereg cannot see in it, so behind one the unit counts as it is now.
    pub fn settings_in_use(&self) -> Effective {
        let kubelet = self.kubelet();
        let mut settings = self.effective(&self.files_in_use());
        let program = kubelet.unit().and_then(|unit| unit.service.command.first());
        if let Some(process) = kubelet.process().filter(|it| !it.flags.is_empty())
            && program.map(PathBuf::from) == kubelet.binary.clone().ok()
        {
            settings.flags.clone_from(&process.flags);
        }
        settings
    }

    /// A kubelet with these settings, as the API server meets it.
    pub fn server<'a>(&self, settings: &'a Effective) -> Server<'a> {
        let shown = self
            .facts
            .node()
            .map(nodes::internal_ips)
            .unwrap_or_default();
        let mut addresses = settings.node_ips().into_iter().chain(shown);
        let first = addresses.find(|address| !address.is_unspecified());
        let node_address = first.or_else(|| network::default_address(&self.facts.host.addresses));
        Server {
            settings,
            node_address,
        }
    }

    pub fn starts_another_kubelet(&self) -> bool {
        self.draft.state.is_joined() && self.facts.starts_another_kubelet(&self.draft.disk)
    }

    /// Also where no kubelet runs, and the last one was another.
    pub fn changes_version(&self) -> bool {
        let differs = |last: Version| last != self.facts.comparer.kubelet;
        self.starts_another_kubelet()
            || self.draft.state.is_joined() && self.last_version().is_some_and(differs)
    }

    /// A kubelet that is down has left its version on the Node, and its containers running.
    pub fn last_version(&self) -> Option<Version> {
        let shown = || self.facts.node().and_then(nodes::kubelet_version);
        self.facts.running.clone().or_else(shown)
    }

    /// The change of kubelet, in the form of a diff. It is empty if there is none.
    pub fn diff_of_versions(&self) -> String {
        let Some((running, installed)) = self.facts.upgrade_in_view() else {
            return String::new();
        };
        format!(
            "--- running kubelet\n+++ installed kubelet\n@@ -1 +1 @@\n-{running}\n+{installed}\n"
        )
    }

    pub fn unmasked(&self) -> BTreeSet<String> {
        recover::unmasked(&self.facts, &self.draft.state)
    }

    /// A running kubelet has read a file that has since gone, and may not have read one that was edited.
    pub fn needs_restart_for(&self, wanted: &Files) -> bool {
        let comparer = &self.facts.comparer;
        let applied = self.draft.state.files();
        self.draft.is_stale
            || comparer.needs_restart(&applied, wanted)
            || comparer.needs_restart(&self.draft.disk.files.or(&applied), wanted)
    }

    /// Labels and annotations follow the configuration even while its kubelet settings wait.
    pub fn marked_spec(&self) -> Option<&NodeSpec> {
        let wanted = self.wanted.as_ref().map(|wanted| &wanted.spec);
        wanted.ok().or(self.draft.state.spec())
    }

    /// What the Node's labels and annotations would need, if none were held.
    pub fn wanted_marks(&self) -> Marks {
        let base = &self.draft.state.base;
        let marked = self.facts.node().zip(self.marked_spec());
        let marks = marked.map(|(node, spec)| Marks::plan(node, spec, base, &Rules::default()));
        marks.unwrap_or_default()
    }
}

/// Behind a load balancer, the kubelet may meet any of them. One that does not answer in time is passed over.
async fn oldest_api_server(system: &impl System, facts: &Facts) -> Option<Version> {
    let snapshot = facts.cluster.given()?;
    let version_at = async |address: SocketAddr| {
        let access = facts.credential.as_ref().ok()?.access.clone();
        let api = system
            .connect(&access.at(&format!("https://{address}")).ok()?)
            .ok()?;
        let server = tokio::time::timeout(DIRECT_LIMIT, api.server())
            .await
            .ok()?;
        server.ok().map(|server| server.version)
    };
    let addresses = api_servers::addresses(&snapshot.api).await;
    let seen = futures_util::future::join_all(addresses.into_iter().map(version_at)).await;
    let all = seen
        .into_iter()
        .flatten()
        .chain([snapshot.server.version.clone()]);
    all.min_by_key(Version::release)
}

/// An idle node asks for no pods.
fn may_touch_pods(observed: &Observed, intent: &Intent) -> bool {
    let registration = intent.registration();
    let wanted = observed.wanted.as_ref();
    !observed.wanted_marks().labels.is_empty()
        || registration.is_some_and(|it| {
            it.new_credential
                || !it.cluster_files.is_empty()
                || observed.kubelet().process().is_none()
        })
        || wanted.is_ok_and(|wanted| observed.needs_restart_for(&wanted.files))
}

async fn stays_healthy(
    system: &impl System,
    facts: &Facts,
    process: &Process,
    healthz: Option<SocketAddr>,
) -> bool {
    tokio::time::sleep(SUSTAINED.saturating_sub(process.age)).await;
    if let Some(snapshot) = facts.cluster.given()
        && let Ok(heartbeat) = nodes::last_heartbeat(&snapshot.api, &facts.comparer.name).await
        && heartbeat.is_none_or(|time| SystemTime::from(time) < process.started)
    {
        return false;
    }
    system.is_alive(process) && system.is_healthy(healthz).await
}
