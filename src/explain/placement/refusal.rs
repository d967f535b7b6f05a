//! The scheduler's own word on a pod, which outweighs every rule that the pod passes here.

use std::rc::Rc;

use super::objects::Node;
use super::verdict::{Cause, Group, Reason};

/// Turns the groups that would take the pod into refusals.
pub fn overrule(groups: Rc<[Group]>, message: &str, nodes: &[Node]) -> Rc<[Group]> {
    let is_unseen = nodes.iter().all(|node| node.planned) && !holds_on_any_node(message);
    if is_unseen || !groups.iter().any(|group| group.fits) {
        return groups;
    }
    let fix =
        "correct what the scheduler names; if that is done, it tries again within five minutes";
    let cause = Cause::new(Reason::Scheduler, "", &quote(message), fix);
    let overruled = |group: &Group| {
        let mut group = group.clone();
        if std::mem::take(&mut group.fits) {
            group.causes.push(cause.clone());
        }
        group
    };
    groups.iter().map(overruled).collect()
}

pub fn quote(message: &str) -> String {
    format!("the scheduler says: {message}")
}

/// The scheduler counts the nodes that each reason holds for, unless it stopped before it looked at any.
fn holds_on_any_node(message: &str) -> bool {
    let reasons = message.split_once(" nodes are available: ");
    reasons.is_some_and(|(_, reasons)| reasons.starts_with(char::is_alphabetic))
}
