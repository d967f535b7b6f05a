//! Resolves merge keys and repeated keys.

use std::collections::HashMap;

use super::Node;
use crate::error::{Error, Result, Warnings};

/// The parser puts this in place of a quoted `"<<"`, which is an ordinary key and merges nothing.
pub const QUOTED_MERGE: &str = "\0<<";

/// Up to this many keys, comparing each with each is quicker than hashing them.
const FEW_KEYS: usize = 16;

/// A repeated key warns and the later value wins, as in kubeadm.
pub fn resolve(node: &mut Node, warnings: &mut Warnings) -> Result<()> {
    match node {
        Node::List(items) => items.iter_mut().try_for_each(|it| resolve(it, warnings)),
        Node::Map(entries) => {
            for (_, value) in entries.iter_mut() {
                resolve(value, warnings)?;
            }
            if !is_plainly_resolved(entries) {
                *entries = resolved(std::mem::take(entries), warnings)?;
            }
            Ok(())
        }
        Node::Null | Node::Plain(_) | Node::Quoted(_) => Ok(()),
    }
}

/// A dump has millions of small mappings, and none of them needs any work.
fn is_plainly_resolved(entries: &[(String, Node)]) -> bool {
    entries.len() <= FEW_KEYS
        && entries.iter().enumerate().all(|(position, (key, _))| {
            let mut earlier = entries.iter().take(position);
            !key.ends_with("<<") && earlier.all(|(other, _)| other != key)
        })
}

fn resolved(entries: Vec<(String, Node)>, warnings: &mut Warnings) -> Result<Vec<(String, Node)>> {
    let mut resolved: Vec<(String, Node)> = Vec::new();
    let mut positions: HashMap<String, usize> = HashMap::new();
    let mut merged: Vec<Node> = Vec::new();
    for (key, value) in entries {
        match (key.as_str(), value) {
            ("<<", Node::List(sources)) => merged.extend(sources),
            ("<<", source) => merged.push(source),
            (_, value) => match positions.get(&key).and_then(|at| resolved.get_mut(*at)) {
                Some(entry) if key == "kind" && entry.1 != value => {
                    return Err(Error::config("one document has two kinds")
                        .fix("put a line with --- between the documents"));
                }
                Some(entry) => {
                    warnings.add(format!("key {key:?} is repeated; the later value is used"));
                    entry.1 = value;
                }
                None => {
                    positions.insert(key.clone(), resolved.len());
                    resolved.push((key, value));
                }
            },
        }
    }
    for source in merged {
        let Node::Map(entries) = source else {
            let problem = format!("`<<` merges mappings, but was given {}", source.shape());
            return Err(Error::config(problem));
        };
        let is_new = |(key, _): &(String, Node)| positions.insert(key.clone(), 0).is_none();
        resolved.extend(entries.into_iter().filter(is_new));
    }
    for (key, _) in &mut resolved {
        if key == QUOTED_MERGE {
            *key = "<<".to_owned();
        }
    }
    Ok(resolved)
}
