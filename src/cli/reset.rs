//! What `nodereg reset` asks and says.

use std::io::Write;

use crate::commands::reset::Reset;
use crate::error::{Error, Result};
use crate::model::{counted, join};

fn subject(reset: &Reset) -> String {
    let node = reset.node_name.as_ref();
    node.map_or("This host".to_owned(), |name| format!("Node {name}"))
}

pub fn confirm(reset: &Reset) -> Result<()> {
    let etcd = if reset.control_plane {
        " Its etcd member and control plane are removed."
    } else {
        ""
    };
    let pods = reset
        .removed_pods
        .map(|count| format!(" This kills {}.", counted(count, "pod")))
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
    let subject = subject(reset);
    let commands = join(reset.commands.iter().map(|line| format!("  {line}\n")), "");
    let rest = if commands.is_empty() {
        commands
    } else {
        format!("Unless it joins again, an admin removes it with:\n{commands}")
    };
    let kept = match &reset.kept_in {
        Some(folder) => format!("A copy of its configuration is in {}.\n", folder.display()),
        None => String::new(),
    };
    let volumes = reset.unmounted.as_ref().map(Vec::len);
    let pods = reset
        .removed_pods
        .zip(volumes)
        .map(|(pods, volumes)| (counted(pods, "pod"), counted(volumes, "volume")));
    match (reset.changed, reset.dry_run) {
        (false, _) => "This host is in no cluster: nothing to change.\n".to_owned(),
        (true, true) => {
            let pods = pods.map_or(String::new(), |(pods, volumes)| {
                format!(", remove {pods} and unmount {volumes}")
            });
            let diff = &reset.diff;
            format!("{diff}Dry run: {subject} would leave its cluster{pods}.\n")
        }
        (true, false) => {
            let pods = pods.map_or(
                "Its volumes and running containers were not touched".to_owned(),
                |(pods, volumes)| {
                    format!("nodereg removed {pods} and unmounted {volumes}, and deleted no data")
                },
            );
            format!("{subject} has left its cluster. {pods}.\n{kept}{rest}")
        }
    }
}
