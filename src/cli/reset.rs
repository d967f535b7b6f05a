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
    let question = format!(
        "{} leaves its cluster: the kubelet is stopped and its credentials are removed.{etcd}\nGo on? [y/N] ",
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
    match (reset.changed, reset.dry_run) {
        (false, _) => "This host is in no cluster: nothing to change.\n".to_owned(),
        (true, true) => format!(
            "{}Dry run: {} would leave its cluster.\n",
            reset.diff,
            subject(reset)
        ),
        (true, false) => format!(
            "{} has left its cluster. Its volumes and running containers were not touched.\n{rest}",
            subject(reset)
        ),
    }
}
