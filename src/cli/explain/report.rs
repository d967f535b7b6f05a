//! The verdicts of `nodereg explain`, for people.

use std::collections::HashMap;

use crate::explain::Explanation;
use crate::explain::placement::{Cause, Fit, Group, Reason};
use crate::explain::text::one_line;
use crate::model::{counted, join, some_of};

pub fn describe(Explanation { node, verdicts, .. }: &Explanation) -> String {
    let place = node.as_deref().map_or("any node".to_owned(), one_line);
    if verdicts.is_empty() {
        return format!("There is no unbound pod or workload to judge on {place}.");
    }
    let body = if node.is_some() {
        on_one_node
    } else {
        on_all_nodes
    };
    // Each entry is a verdict, its text, and the number of further replicas that have the same.
    let mut entries = Vec::<(&Fit, String, usize)>::new();
    let mut positions = HashMap::new();
    for verdict in verdicts {
        let text = body(verdict);
        let namespace = verdict.pod.split('/').next();
        let position = match &verdict.owner {
            Some(owner) => *positions
                .entry((namespace, owner, text.clone()))
                .or_insert(entries.len()),
            None => entries.len(),
        };
        match entries.get_mut(position) {
            Some((.., more)) => *more += 1,
            None => entries.push((verdict, text, 0)),
        }
    }
    let entry = |(verdict, text, more): (&Fit, String, usize)| {
        let replicas = match &verdict.owner {
            Some(owner) if more > 0 => format!(" and {more} more of {}", one_line(owner)),
            _ => String::new(),
        };
        let pod = one_line(&verdict.pod);
        // The scheduler has tried each replica at another time, so only the first one's notes are shown.
        let notes = indented(verdict.notes.iter().map(|note| format!("note: {note}")));
        format!("{} {pod}{replicas}: {text}{notes}", verdict.kind)
    };
    let fitting = verdicts.iter().filter(|verdict| verdict.fits).count();
    let entries = join(entries.into_iter().map(entry), "");
    let all = verdicts.len();
    format!("{entries}\nFit on {place}: {fitting} of {all}.")
}

fn on_one_node(verdict: &Fit) -> String {
    let causes = &verdict.causes;
    let mut reasons: Vec<&str> = causes.iter().map(|cause| cause.reason.into()).collect();
    reasons.dedup();
    let outcome = if verdict.fits {
        "fits".to_owned()
    } else {
        format!("{} ({})", refused(causes), reasons.join(", "))
    };
    let details = indented(details(causes, &verdict.not_judged));
    format!("{outcome}\n{details}")
}

fn on_all_nodes(verdict: &Fit) -> String {
    let groups = &verdict.groups;
    let size = |group: &Group| group.nodes.len();
    let all: usize = groups.iter().map(size).sum();
    let fitting: usize = groups.iter().filter(|group| group.fits).map(size).sum();
    // What the nodes leave open is said of each group, and the rest is the pod's own.
    let mut own = verdict.not_judged.clone();
    own.retain(|rule| !groups.iter().any(|group| group.not_judged.contains(rule)));
    let lines = groups.iter().map(group).chain(details(&[], &own));
    format!(
        "fits on {fitting} of {}\n{}",
        counted(all, "node"),
        indented(lines)
    )
}

fn group(group: &Group) -> String {
    let fault = |cause: &Cause| {
        let fault = format!("{} {}", <&str>::from(cause.reason), cause.subject);
        fault.trim_end().to_owned()
    };
    let outcome = if group.fits {
        "fits".to_owned()
    } else {
        let faults = join(group.causes.iter().map(fault), "; ");
        format!("{} ({faults})", refused(&group.causes))
    };
    let count = counted(group.nodes.len(), "node");
    let names = one_line(&some_of(&group.nodes));
    let details = indented(details(&group.causes, &group.not_judged));
    format!("{outcome} on {count}: {names}\n{details}")
}

/// Nobody has refused an object that only nodereg cannot read.
fn refused(causes: &[Cause]) -> &'static str {
    match causes.first().map(|cause| cause.reason) {
        Some(Reason::Unreadable) => "unknown",
        _ => "refused",
    }
}

fn details(causes: &[Cause], not_judged: &[&str]) -> Vec<String> {
    let open = (!not_judged.is_empty()).then(|| format!("not judged: {}", not_judged.join(", ")));
    causes.iter().map(Cause::text).chain(open).collect()
}

fn indented(blocks: impl IntoIterator<Item = String>) -> String {
    let indent = |block: String| join(block.lines().map(|line| format!("  {line}\n")), "");
    blocks.into_iter().map(indent).collect()
}
