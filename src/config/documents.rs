//! Picks our two kinds of document out of a file.

use std::cell::RefCell;

use super::field::{self, Document, Field, Quoting};
use super::{Agent, Config, Join, agent, join, stray};
use crate::error::{Result, Warnings};
use crate::yaml::{self, Node};

#[derive(Clone, Debug, Default)]
pub struct Documents {
    pub join: Option<Join>,
    pub agent: Option<Agent>,
}

impl Documents {
    pub fn parse(
        text: &str,
        file: &str,
        quoting: Quoting,
        warnings: &mut Warnings,
    ) -> Result<Self> {
        let mut yaml_warnings = Warnings::default();
        let nodes = yaml::documents(text, &mut yaml_warnings).map_err(|error| error.at(file))?;
        for warning in yaml_warnings.iter() {
            warnings.add(format!("{file}: {warning}"));
        }

        let found = RefCell::new(Warnings::default());
        let as_join = Document {
            file,
            schema: join::SCHEMA,
            quoting,
            stray: stray::in_join,
            warnings: &found,
        };
        let as_agent = Document {
            schema: agent::SCHEMA,
            stray: stray::in_agent,
            ..as_join
        };
        let mut documents = Self::default();
        for node in &nodes {
            let root = Field::root(&as_join, node);
            let Some(kind) = kind_of(&root, node)? else {
                continue;
            };
            let is_repeat = if kind == join::KIND {
                documents.join.replace(join::read(&root)?).is_some()
            } else {
                let agent = agent::read(&Field::root(&as_agent, node))?;
                documents.agent.replace(agent).is_some()
            };
            if is_repeat {
                let problem = format!("holds more than one {kind}");
                return Err(root.error(problem, "keep one, or put the other in conf.d"));
            }
        }
        warnings.extend(&found.borrow());
        Ok(documents)
    }
}

impl From<Documents> for Config {
    fn from(documents: Documents) -> Self {
        let Documents { join, agent } = documents;
        Self::new(join.unwrap_or_default(), agent.unwrap_or_default())
    }
}

/// One of our two kinds, or `None` for a document that is meant for another program.
fn kind_of(root: &Field<'_>, node: &Node) -> Result<Option<&'static str>> {
    let ours = [join::KIND, agent::KIND];
    let entries = match node {
        Node::Map(_) => root.entries()?,
        _ => Vec::new(),
    };
    let mut entries = entries.iter();
    let Some((_, field)) = entries.find(|(key, _)| key.eq_ignore_ascii_case("kind")) else {
        let fix = format!("add kind: {} or kind: {}", join::KIND, agent::KIND);
        return Err(root.error("a document has no kind", fix));
    };
    let kind = field.text()?.trim();
    if field::closest(ours, kind).is_some() {
        return field.one_of(&ours.map(|kind| (kind, kind)));
    }
    match kind {
        "KubeletConfiguration" => root.warn(
            "the KubeletConfiguration document is ignored, as by kubeadm join; \
             per-node settings go under `kubelet` in an AgentConfiguration",
        ),
        _ => root.warn(format!("the {kind} document is ignored")),
    }
    Ok(None)
}
