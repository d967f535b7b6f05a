//! Reads manifests and dumps, one item at a time.

use std::fmt;
use std::io::Read;
use std::path::Path;

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_json::{Map, Value};

use super::demand::slim_containers;
use super::objects::{LABEL_MAPS, Objects};
use crate::cluster::Omit;
use crate::error::{Error, Result, Warnings};
use crate::{config, yaml};

const MAX_BYTES: u64 = 2 << 30;

/// Any tenant can write these, with dates, numbers and depths that a decoder refuses.
const UNUSED_METADATA: [&str; 2] = ["managedFields", "annotations"];

/// Nulls are kept, because a null label in a manifest is an empty one.
const UNUSED: Omit<'static> = Omit {
    field: &|path, key| UNUSED_METADATA.contains(&key) && is_in_metadata(path, key),
    nulls: false,
};

/// The fields that are not strings. Any other unquoted scalar keeps its exact text.
const TYPED_FIELDS: [&str; 8] = [
    "controller",
    "hostNetwork",
    "hostUsers",
    "manualSelector",
    "maxSkew",
    "minDomains",
    "tolerationSeconds",
    "unschedulable",
];

/// What is read of a Node's or a pod's status.
const STATUS_FIELDS: [&str; 8] = [
    "allocatable",
    "allocatedResources",
    "conditions",
    "containerStatuses",
    "initContainerStatuses",
    "phase",
    "resize",
    "resources",
];

/// `-` is stdin.
pub fn read(path: &Path) -> Result<Objects> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin {
        "stdin".to_owned()
    } else {
        path.display().to_string()
    };
    let mut bytes = Vec::new();
    let mut fill = |source: &mut dyn Read| source.take(MAX_BYTES + 1).read_to_end(&mut bytes);
    let filled = match is_stdin {
        true => fill(&mut std::io::stdin()),
        false => std::fs::File::open(path).and_then(|mut file| fill(&mut file)),
    };
    filled.map_err(|error| {
        Error::config(format!("cannot read {name}: {error}"))
            .fix("give -f a file, or - for stdin; the name of a pod or workload goes before -f")
    })?;
    if bytes.len() as u64 > MAX_BYTES {
        let fix = "dump the Nodes and one namespace's pods";
        return Err(Error::config("larger than 2 GiB").at(name).fix(fix));
    }
    let objects = config::decode(&bytes).and_then(|text| parse(&text));
    let mut objects = objects.map_err(|error| error.at(&name))?;
    for warning in std::mem::take(&mut objects.warnings).iter() {
        objects.warnings.add(format!("{name}: {warning}"));
    }
    Ok(objects)
}

pub fn parse(text: &str) -> Result<Objects> {
    if text.trim().is_empty() {
        return Err(Error::config("is empty").fix("check the command that was to write it"));
    }
    if is_json(text) {
        from_json(text)
    } else {
        from_yaml(text)
    }
}

/// A text is JSON if it keeps JSON's syntax, even where it is cut short. YAML would not do for
/// both: it is slower, and refuses the run of objects that `jq` prints.
fn is_json(text: &str) -> bool {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let error = values.find_map(Result::err);
    error.is_none_or(|error| error.is_eof())
}

fn from_json(text: &str) -> Result<Objects> {
    let invalid = |error| {
        Error::config(format!("not valid JSON: {error}")).fix("check that the dump is complete")
    };
    let mut objects = Objects::default();
    for document in serde_json::Deserializer::from_str(text).into_iter() {
        let JsonDocument(read) = document.map_err(invalid)?;
        objects.append(read?);
    }
    Ok(objects)
}

fn from_yaml(text: &str) -> Result<Objects> {
    let mut objects = Objects::default();
    let mut items = Items::default();
    let mut warnings = Warnings::default();
    yaml::for_each_part(text, &mut warnings, |part| {
        match part {
            yaml::Part::Item(item) => items.push(into_json(item, false), None),
            yaml::Part::Rest(rest) => {
                let items = std::mem::take(&mut items);
                objects.append(match into_json(rest, false) {
                    Value::Object(rest) => items.finish(rest)?,
                    Value::Array(entries) => items.finish_array(entries)?,
                    scalar => items.finish_array(vec![scalar])?,
                });
            }
        }
        Ok(())
    })?;
    objects.warnings.extend(&warnings);
    Ok(objects)
}

/// The items of a list as they go by. Its own kind may come after them.
#[derive(Default)]
struct Items {
    objects: Objects,
    kindless: Vec<Value>,
    failure: Option<Error>,
}

impl Items {
    fn push(&mut self, item: Value, list_kind: Option<&str>) {
        if list_kind.is_none() && item["kind"].is_null() {
            self.kindless.push(slimmed(item));
        } else if self.failure.is_none() {
            let implied = list_kind.and_then(|kind| kind.strip_suffix("List"));
            self.failure = self.objects.add(item, implied.unwrap_or_default()).err();
        }
    }

    /// `rest` is the document without the items that were pushed.
    fn finish(mut self, mut rest: Map<String, Value>) -> Result<Objects> {
        self.failure.map_or(Ok(()), Err)?;
        rest.entry("items").or_insert(self.kindless.into());
        self.objects.add(rest.into(), "").map(|()| self.objects)
    }

    /// Ends a document that is a bare list. `rest` are the entries that were not pushed.
    fn finish_array(mut self, rest: Vec<Value>) -> Result<Objects> {
        self.kindless.extend(rest);
        self.finish(Map::from_iter([("kind".to_owned(), "List".into())]))
    }
}

/// Drops the bulk of an item that has to wait for its list's kind.
fn slimmed(mut item: Value) -> Value {
    // Volumes matter only to a pod that has yet to be placed.
    let node = item["spec"]["nodeName"].as_str();
    let is_bound = node.is_some_and(|node| !node.is_empty());
    let is_bulk =
        |field: &str| UNUSED_METADATA.contains(&field) || (is_bound && field == "volumes");
    for (name, part) in item.as_object_mut().into_iter().flatten() {
        slim_containers(part);
        if let Value::Object(fields) = part {
            fields.retain(|field, _| match name.as_str() {
                "status" => STATUS_FIELDS.contains(&field.as_str()),
                _ => !is_bulk(field),
            });
        }
    }
    item
}

/// A document's own fields are read one by one, so the paths within its metadata have no prefix.
fn is_in_metadata(path: &str, key: &str) -> bool {
    path.strip_suffix(key)
        .is_some_and(|parent| parent.is_empty() || parent.ends_with("metadata."))
}

struct JsonDocument(Result<Objects>);

impl<'de> Deserialize<'de> for JsonDocument {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DocumentVisitor).map(Self)
    }
}

struct DocumentVisitor;

impl<'de> Visitor<'de> for DocumentVisitor {
    type Value = Result<Objects>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<Self::Value, A::Error> {
        let mut items = Items::default();
        ItemsVisitor(&mut items, Some("List")).visit_seq(seq)?;
        Ok(items.finish_array(Vec::new()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut items = Items::default();
        let mut rest = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            if key == "items" {
                let kind = rest.get("kind").and_then(Value::as_str);
                map.next_value_seed(ItemsVisitor(&mut items, kind))?;
            } else {
                let value = map.next_value_seed(UNUSED)?;
                rest.insert(key, value);
            }
        }
        Ok(items.finish(rest))
    }
}

/// Holds the list's kind, if that is known yet.
struct ItemsVisitor<'a>(&'a mut Items, Option<&'a str>);

impl<'de> DeserializeSeed<'de> for ItemsVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ItemsVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of objects")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        while let Some(item) = seq.next_element_seed(UNUSED)? {
            self.0.push(item, self.1);
        }
        Ok(())
    }
}

fn into_json(node: yaml::Node, in_labels: bool) -> Value {
    match node {
        yaml::Node::Null => Value::Null,
        yaml::Node::Plain(text) | yaml::Node::Quoted(text) => text.into(),
        yaml::Node::List(items) => items.into_iter().map(|it| into_json(it, false)).collect(),
        yaml::Node::Map(entries) => {
            let mut fields = Map::new();
            for (key, node) in entries {
                let value = if !in_labels && TYPED_FIELDS.contains(&key.as_str()) {
                    node.to_json()
                } else {
                    into_json(node, LABEL_MAPS.contains(&key.as_str()))
                };
                fields.insert(key, value);
            }
            fields.into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yaml_may_hold_several_lists_and_objects() {
        let text = "# dump\napiVersion: v1\nitems:\n- metadata:\n    name: a\n    annotations:\n      note: |\n        \
                    - x\n\n        items:\n  spec: {nodeName: n}\n  status: {phase: Failed}\n# gap\n-\n  metadata: {name: b}\n  spec: {}\n\
                    kind: PodList\n---\n---\nkind: List\nitems:\n  - {kind: Node, metadata: {name: n}}\n--- # last\n\
                    kind: Pod\nmetadata: {name: c}\nspec: {}";
        for text in [text.to_owned(), text.replace('\n', "\r\n")] {
            let read = parse(&text).unwrap();
            let counts = (read.nodes.len(), read.bound.len(), read.unbound.len());
            assert_eq!(counts, (1, 1, 2));
        }
        let error = parse("kind: List\nitems:\n- {kind: Secret}\n- a: ]\n").unwrap_err();
        assert!(error.message.contains("line 4"), "{error}");
    }

    #[test]
    fn only_what_keeps_the_syntax_of_json_is_json() {
        let node = r#"{"kind": "Node", "metadata": {"name": "n"}}"#;
        let read = parse(&format!("{node}\n---\n{node}")).unwrap();
        assert_eq!(read.nodes.len(), 2);
        let error = parse(&format!("[{node},")).unwrap_err();
        assert!(error.message.starts_with("not valid JSON"), "{error}");
    }

    #[test]
    fn json_may_be_a_typed_list_an_array_or_a_stream() {
        let item = r#"{"metadata": {"name": "a", "creationTimestamp": null}, "spec": {"tolerations": null}}"#;
        let pod = r#"{"kind": "Pod", "metadata": {"uid": "1"}, "spec": {}}"#;
        let text = format!(
            r#"{{"kind": "PodList", "items": [{item}]}} {{"items": [{item}], "kind": "PodList"}} [{pod}] {pod}
               {{"kind": "List", "items": null}}"#
        );
        let pods = parse(&text).unwrap().unbound;
        let stored: Vec<bool> = pods.iter().map(|pod| pod.stored).collect();
        assert_eq!(stored, [false, false, true, true]);
    }

    #[test]
    fn unquoted_labels_keep_their_text_and_custom_kinds_are_skipped() {
        let text = "{kind: Node, metadata: {name: 007, labels: {a: 1.10, b: no, c: , maxSkew: 1}}, spec: {unschedulable: yes}}\n\
                    ---\n{apiVersion: example.com/v1, kind: Node, spec: 5}";
        let nodes = parse(text).unwrap().nodes;
        assert_eq!(nodes.len(), 1);
        assert_eq!((nodes[0].name.as_str(), nodes[0].cordoned), ("007", true));
        let values = Vec::from_iter(nodes[0].labels.values());
        assert_eq!(values, ["1.10", "no", "", "1"]);
    }

    #[test]
    fn a_pending_pod_that_is_being_deleted_is_not_judged() {
        let judged = |metadata: &str| {
            let pod = format!(
                "kind: Pod\nmetadata: {{name: a, {metadata}}}\nspec: {{containers: [{{name: a}}]}}"
            );
            parse(&pod).unwrap().unbound.len()
        };
        assert_eq!(judged("uid: a"), 1);
        assert_eq!(judged("deletionTimestamp: 2026-01-01T00:00:00Z"), 0);
    }
}
