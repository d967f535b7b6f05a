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
        yaml_warnings
            .iter()
            .for_each(|warning| warnings.add(format!("{file}: {warning}")));

        let found = RefCell::new(Warnings::default());
        let as_join = Document {
            file,
            schema: join::SCHEMA,
            quoting,
            stray: stray::in_join,
            warnings: &found,
        };
        let as_agent = Document {
            file,
            schema: agent::SCHEMA,
            quoting,
            stray: stray::in_agent,
            warnings: &found,
        };
        let mut documents = Self::default();
        for node in &nodes {
            let root = Field::root(&as_join, node);
            let repeated = match kind_of(&root, node)? {
                Some(join::KIND) => documents
                    .join
                    .replace(join::read(&root)?)
                    .map(|_| join::KIND),
                Some(_) => documents
                    .agent
                    .replace(agent::read(&Field::root(&as_agent, node))?)
                    .map(|_| agent::KIND),
                None => None,
            };
            if let Some(kind) = repeated {
                return Err(root.error(
                    format!("holds more than one {kind}"),
                    "keep one, or put the other in conf.d",
                ));
            }
        }
        warnings.extend(&found.borrow());
        Ok(documents)
    }
}

impl From<Documents> for Config {
    fn from(documents: Documents) -> Self {
        Self::new(
            documents.join.unwrap_or_default(),
            documents.agent.unwrap_or_default(),
        )
    }
}

/// One of our two kinds, or `None` for a document that is meant for another program.
fn kind_of(root: &Field<'_>, node: &Node) -> Result<Option<&'static str>> {
    let ours = [join::KIND, agent::KIND];
    let entries = if matches!(node, Node::Map(_)) {
        root.entries()?
    } else {
        Vec::new()
    };
    let Some((_, field)) = entries
        .iter()
        .find(|(key, _)| key.eq_ignore_ascii_case("kind"))
    else {
        return Err(root.error(
            "a document has no kind",
            format!("add kind: {} or kind: {}", ours[0], ours[1]),
        ));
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
