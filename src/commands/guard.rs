//! `nodereg guard`: the pass before each start of the kubelet. It is offline, and never waits.

use crate::bootstrap::credential::Credential;
use crate::disk::Root;
use crate::error::Result;
use crate::host::lock::Lock;
use crate::host::system::ThisHost;
use crate::host::{kubelet, machine, upgrade};
use crate::model::paths;
use crate::model::spec::{Base, NodeSpec};
use crate::pass::{self, Caller, Cluster, Context, Intent};
use crate::state::{self, Applied, Membership, State};

pub async fn guard() -> Result<()> {
    let root = Root::of_this_host();
    let is_ours = |state: &State| state.joined && state.machine == machine::identity();
    if Membership::load(&root).is_ok_and(|membership| !membership.state().is_some_and(is_ours)) {
        return Ok(());
    }
    let lock = Lock::try_acquire(&root).ok().flatten();
    let stored = Membership::load(&root).and_then(Membership::joined);
    let state = match &stored {
        // Whoever holds the lock has vetted the files, and is watching this very start.
        Ok(state)
            if lock.is_none()
                && state
                    .journal
                    .as_ref()
                    .is_some_and(|journal| journal.restart) =>
        {
            return Ok(());
        }
        Ok(state) => state.clone(),
        Err(_) => stand_in(&root)?,
    };
    let caller = Caller::Guard {
        keeps_state: lock.is_some() && stored.is_ok(),
    };
    let system = ThisHost::during_a_start(state.kubelet_binary.clone());
    let intent = Intent {
        state: Some(state),
        ..Intent::new(caller, None)
    };
    pass::run(&Context::new(&system, Cluster::Offline), &intent, lock)
        .await?
        .executed?;
    stored.map(drop)
}

/// Without a readable state, the files on disk count as the applied ones.
fn stand_in(root: &Root) -> Result<State> {
    let certified = Credential::of_this_host()
        .ok()
        .and_then(|own| own.certificate.node);
    let name = certified.map_or_else(|| machine::Machine::observe().hostname.parse(), Ok)?;
    let cluster = state::Cluster {
        server: String::new(),
        ca_pins: Vec::new(),
        ca_cert_path: paths::CA_CERT.into(),
        found_ca_file: false,
    };
    Ok(State {
        joined: true,
        applied: Some(Applied {
            spec: NodeSpec::named(name),
            files: kubelet::read_files(root)?,
            kubelet: None,
        }),
        seen_upgrade: upgrade::latest(root).map(|upgrade| upgrade.name),
        ..State::new(machine::identity(), cluster, Base::default())
    })
}
