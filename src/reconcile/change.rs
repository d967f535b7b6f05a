//! A change to a joined node, as `apply` and the daemon both make it.

use super::review::Review;
use super::view::View;
use super::wanted;
use crate::apply::{self, Change, unit};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::model::effective::RESOLV_CONF;
use crate::preflight::{self, Finding, Level};
use crate::{disk, host};

/// The wanted change, unless it is known to fail. Health would not show a missing resolver file.
pub async fn checked_change(review: &Review, config: &Config) -> Result<Change> {
    let wanted = review.admissible()?;
    let change = wanted.change(&review.state, &review.host, &review.observed, config);
    if change.plan.restart {
        let resolver = wanted.effective.text(RESOLV_CONF);
        let flags = wanted::flags_to_try(&review.host, &wanted.spec);
        let mut findings = preflight::refused_flags(&review.host.kubelet.flag_errors(&flags).await);
        findings.extend(preflight::unusable_resolver(
            &resolver,
            disk::read(&resolver)?.as_deref(),
        ));
        findings.extend(preflight::unusable_unit(&review.host.kubelet));
        // Without its runtime any kubelet exits, and the change would get the blame.
        let socket = &wanted.spec.cri_socket;
        let runtime = host::cri::probe(socket).await.err();
        findings.extend(runtime.map(|failure| {
            Finding::new(
                Level::Error,
                "CRI",
                format!("{socket}: {failure}"),
                "start the runtime",
            )
        }));
        preflight::ignore(&mut findings, &config.join.registration.ignored_checks);
        preflight::require_passed(&findings)?;
    }
    Ok(change)
}

/// A kubelet registers as it starts, which would bring back a Node that an admin has deleted.
pub fn may_restart(view: &Result<View>) -> Result<()> {
    match view {
        Ok(view @ View { node: Some(_), .. }) if view.is_taken() => {
            Err(Error::other("another machine has taken over the Node")
                .fix("run `nodereg reset` here"))
        }
        Ok(View { node: Some(_), .. }) => Ok(()),
        Ok(_) => Err(Error::other(
            "the Node has been deleted, and a restart of the kubelet would register it again",
        )
        .fix("run `nodereg join` if that is what you want, or `nodereg reset` to leave")),
        Err(error) => Err(error
            .clone()
            .at("cannot tell whether the Node still exists, so the kubelet is not restarted")
            .fix(format!(
                "{}; or run `nodereg apply --offline`",
                error.fix.as_deref().unwrap_or("try again")
            ))),
    }
}

pub async fn carry_out(review: &mut Review, change: Change) -> Result<()> {
    let restarts = change.plan.restart;
    if restarts {
        unit::prepare(&review.host.kubelet).await?;
    }
    let applied = apply::apply(&mut review.state, change, async { Ok(()) }).await;
    review.refresh()?;
    if restarts {
        review.host.kubelet.unit = host::systemd::Unit::observe().await?;
    }
    applied
}
