//! What `nodereg reset` asks and says.

use std::io::Write;

use crate::commands::reset::Reset;
use crate::error::{Error, Result};
use crate::model::join;

fn subject(reset: &Reset) -> String {
    reset
        .node_name
        .as_ref()
        .map_or("This host".to_owned(), |name| format!("Node {name}"))
}

pub fn confirm(reset: &Reset) -> Result<()> {
    let etcd = if reset.control_plane {
        " Its etcd member and control plane are removed."
    } else {
        ""
    };
    let pods = reset
        .removed_pods
        .map(|count| format!(" Its {count} pods are killed."))
        .unwrap_or_default();
    let question = format!(
        "{} leaves its cluster: the kubelet is stopped and its credentials are removed.{etcd}{pods}\nGo on? [y/N] ",
        subject(reset)
    );
    drop(std::io::stderr().write_all(question.as_bytes()));
    let mut answer = String::new();
    drop(std::io::stdin().read_line(&mut answer));
    if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        return Ok(());
    }
    Err(Error::other("not confirmed, so nothing was changed").fix("answer y, or give --force"))
}

pub fn describe(reset: &Reset) -> String {
    let commands = join(
        reset
            .commands
            .iter()
            .map(|command| format!("  {command}\n")),
        "",
    );
    let rest = if commands.is_empty() {
        commands
    } else {
        format!("Unless it joins again, an admin removes it with:\n{commands}")
    };
    let kept = reset
        .kept_in
        .as_ref()
        .map(|folder| format!("A copy of its configuration is in {}.\n", folder.display()));
    let pods = reset
        .removed_pods
        .zip(reset.unmounted.as_ref().map(Vec::len));
    match (reset.changed, reset.dry_run) {
        (false, _) => "This host is in no cluster: nothing to change.\n".to_owned(),
        (true, true) => {
            let pods = pods.map(|(pods, volumes)| {
                format!(", remove {pods} pods and unmount {volumes} volumes")
            });
            format!(
                "{}Dry run: {} would leave its cluster{}.\n",
                reset.diff,
                subject(reset),
                pods.unwrap_or_default()
            )
        }
        (true, false) => {
            let pods = pods.map_or("Its volumes and running containers were not touched".to_owned(), |(pods, volumes)| {
                format!("Its {pods} pods are removed and {volumes} volumes unmounted, with nothing in them deleted")
            });
            format!(
                "{} has left its cluster. {pods}.\n{}{rest}",
                subject(reset),
                kept.unwrap_or_default()
            )
        }
    }
}
