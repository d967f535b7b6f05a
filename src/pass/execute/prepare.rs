//! What comes before the restart of a change that drains the node, or starts another kubelet.

use std::path::{Path, PathBuf};

use super::{drain, warn_of, write};
use crate::disk::{self, Root};
use crate::error::{Error, Result};
use crate::host::Context;
use crate::host::system::System;
use crate::host::systemd::Action;
use crate::model::paths;
use crate::pass::Pass;
use crate::pass::decide::Change;
use crate::pass::disk_image::DiskImage;
use crate::state::{State, WayBack};

/// This is many times what the files, the checkpoints and the state take.
const RESERVE_BYTES: usize = 2 << 20;

/// Keeps the running kubelet and drains the node, as far as the change asks. Returns the files as they are then.
pub async fn kubelet_and_pods(
    context: &Context<'_, impl System>,
    pass: &Pass,
    change: &Change,
    state: &mut State,
) -> Result<DiskImage> {
    let planned = &pass.plan.writes().disk;
    let mut present = planned.clone();
    if let Some(drop_in) = &change.way_back {
        if let Some(running) = pass
            .observed
            .kubelet()
            .process()
            .filter(|_| !planned.keeps_a_kubelet())
        {
            let kept = context.system.keep_kubelet(running).await;
            kept.map_err(|error| {
                error.at("cannot keep the running kubelet, so it is not replaced")
            })?;
        }
        context
            .root
            .write(paths::RESERVE, &" ".repeat(RESERVE_BYTES), disk::PRIVATE)?;
        // A reboot during the drain must not start the installed kubelet.
        if change.drain.is_some() {
            present.set_other(Path::new(paths::KEPT_DROP_IN), Some(drop_in.clone()));
        }
    }
    let Some(eviction) = change.drain else {
        return Ok(present);
    };
    let drained = async {
        set_unit(context, planned, &present).await?;
        drain::drain(context, pass, eviction, state).await?;
        refuse_if_overtaken(context, pass, state, &present).await
    };
    if let Err(error) = drained.await {
        warn_of(set_unit(context, &present, planned).await);
        return Err(error);
    }
    Ok(present)
}

async fn set_unit(
    context: &Context<'_, impl System>,
    from: &DiskImage,
    to: &DiskImage,
) -> Result<()> {
    if from.has_another_unit_than(to) {
        write::replace_others(&context.root, from, to)?;
        context.system.control(Action::Reload).await?;
    }
    Ok(())
}

/// A drain may take minutes, and the plan was made before it.
async fn refuse_if_overtaken(
    context: &Context<'_, impl System>,
    pass: &Pass,
    state: &State,
    disk: &DiskImage,
) -> Result<()> {
    let invocation = context.system.unit().await?.map(|unit| unit.invocation);
    let kubelet = pass.observed.kubelet();
    let is_as_planned = DiskImage::read(&context.root, state)? == *disk
        && context.system.version_of(kubelet).await? == pass.observed.facts.comparer.kubelet
        && (kubelet.process().is_none() || invocation == kubelet.invocation());
    if is_as_planned {
        return Ok(());
    }
    Err(Error::other(
        "someone changed or restarted the kubelet during the drain, so the change is not made",
    )
    .fix("run this again"))
}

pub fn way_back(root: &Root, change: &Change) -> Result<Option<WayBack>> {
    let Some(drop_in) = change.way_back.clone() else {
        return Ok(None);
    };
    let with_text = |path: PathBuf| Ok((path.clone(), root.read(path)?));
    let checkpoints = change
        .old
        .all_checkpoints()
        .into_iter()
        .map(with_text)
        .collect::<Result<_>>()?;
    Ok(Some(WayBack {
        drop_in,
        checkpoints,
    }))
}
