//! `nodereg guard`: the pass before each start of the kubelet. It is offline, and never waits.

use crate::bootstrap::credential::Credential;
use crate::error::Result;
use crate::host::lock::Lock;
use crate::host::system::System;
use crate::host::{Context, kubelet, upgrade};
use crate::model::paths;
use crate::model::spec::{Base, NodeSpec};
use crate::model::version::Version;
use crate::pass::{ClusterAccess, Configured, Intent, Pass, Record, Repair, Restart};
use crate::state::{Applied, Cluster, Membership, Phase, State};

pub async fn guard(context: &Context<'_, impl System>) -> Result<()> {
    let Context { root, system } = context;
    let is_ours = |state: &State| state.machine == system.identity();
    if Membership::load(root).is_ok_and(|it| !it.joined_state().is_some_and(is_ours)) {
        return Ok(());
    }
    let lock = Lock::try_acquire(root).ok().flatten();
    let stored = Membership::load(root).and_then(Membership::joined);
    let (state, record) = match stored.clone() {
        Ok(state) if lock.is_some() => (state, Record::State),
        // Whoever holds the lock has vetted the files, and is watching this very start.
        Ok(state) if state.attempt().is_some() => return Ok(()),
        Ok(state) => (state, Record::Nothing),
        Err(_) => (stand_in(context).await?, Record::Nothing),
    };
    if let Some(binary) = state.kubelet_binary.clone() {
        system.remember(binary);
    }
    let intent = Intent::new(
        Configured::AsApplied,
        Restart::Underway,
        Repair::MissingFiles,
        record,
    );
    let pass = Pass::plan(context, state, ClusterAccess::Offline, intent).await?;
    pass.warnings.log();
    pass.run(context, lock).await.executed?;
    stored.map(drop)
}

/// Without a readable state, the files on disk count as the applied ones.
async fn stand_in(context: &Context<'_, impl System>) -> Result<State> {
    let machine = context
        .system
        .host_assuming(Version::newest())
        .await
        .machine;
    let credential = Credential::load(&context.root, None).ok();
    let certified = credential.and_then(|own| own.certificate.node);
    let phase = Phase::Joined(Applied {
        spec: NodeSpec::named(certified.map_or_else(|| machine.hostname.parse(), Ok)?),
        files: kubelet::read_files(&context.root)?,
        kubelet: None,
    });
    let cluster = Cluster {
        server: String::new(),
        ca_pins: Vec::new(),
        ca_cert_path: paths::CA_CERT.into(),
        found_ca_file: false,
    };
    Ok(State {
        seen_upgrade: upgrade::latest(&context.root),
        ..State::new(phase, machine.identity, cluster, Base::default())
    })
}
