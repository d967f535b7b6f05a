//! Resolves merge keys and repeated keys.

use std::collections::HashMap;

use super::Node;
use crate::error::{Error, Result, Warnings};

/// The parser puts this in place of a quoted `"<<"`, which is an ordinary key and merges nothing.
pub const QUOTED_MERGE: &str = "\0<<";

/// A repeated key warns and the later value wins, as in kubeadm.
pub fn resolve(node: Node, warnings: &mut Warnings) -> Result<Node> {
    let entries = match node {
        Node::Map(entries) => entries,
        Node::List(items) => {
            return items
                .into_iter()
                .map(|item| resolve(item, warnings))
                .collect::<Result<_>>()
                .map(Node::List);
        }
        scalar => return Ok(scalar),
    };
    let mut resolved: Vec<(String, Node)> = Vec::new();
    let mut positions: HashMap<String, usize> = HashMap::new();
    let mut merged: Vec<Node> = Vec::new();
    for (key, value) in entries {
        match (key.as_str(), resolve(value, warnings)?) {
            ("<<", Node::List(sources)) => merged.extend(sources),
            ("<<", source) => merged.push(source),
            (_, value) => match positions
                .get(&key)
                .and_then(|position| resolved.get_mut(*position))
            {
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
            return Err(Error::config(format!(
                "`<<` merges mappings, but was given {}",
                source.shape()
            )));
        };
        resolved.extend(
            entries
                .into_iter()
                .filter(|(key, _)| positions.insert(key.clone(), 0).is_none()),
        );
    }
    for (key, _) in &mut resolved {
        if key == QUOTED_MERGE {
            *key = "<<".to_owned();
        }
    }
    Ok(Node::Map(resolved))
}
