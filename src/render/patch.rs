//! Applies kubeadm's three kinds of patch to a kubelet configuration.

use json_patch::{AddOperation, PatchOperation, ReplaceOperation};
use serde_json::{Value, json};

use crate::error::{Error, Result, Warnings};
use crate::model::spec::{Base, NodeSpec, Patch, PatchKind};

/// A whole KubeletConfiguration has a few kilobytes, and each `copy` can double it.
const MAX_COPIED_BYTES: usize = 256 << 10;

/// Leaves out each well-formed JSON patch whose paths `base` lacks.
pub fn drop_inapplicable_patches(spec: &mut NodeSpec, base: &Base, warnings: &mut Warnings) {
    let mut config = base.config.clone();
    spec.patches.retain(|patch| {
        let well_formed = patch.kind == PatchKind::Json
            && serde_json::from_value::<json_patch::Patch>(patch.body.clone()).is_ok();
        let inapplicable = apply(&mut config, patch).is_err() && well_formed;
        if inapplicable {
            warnings.add(format!(
                "{} is not taken into account: it needs the cluster's kubelet configuration",
                patch.file
            ));
        }
        !inapplicable
    });
}

pub fn apply(config: &mut Value, patch: &Patch) -> Result<()> {
    match patch.kind {
        PatchKind::Json => *config = json_patched(config.clone(), &patch.body)?,
        PatchKind::Merge => json_patch::merge(config, &patch.body),
        PatchKind::Strategic => strategic_merge(config, &patch.body)?,
    }
    if config.is_object() {
        return Ok(());
    }
    Err(Error::config("the patch is not a mapping")
        .fix("end the file's name with +json if it is a list of operations"))
}

/// Works on a copy, because the library's own undoing panics after a failed `move`.
fn json_patched(mut config: Value, body: &Value) -> Result<Value> {
    let operations: Vec<PatchOperation> =
        serde_json::from_value(body.clone()).map_err(|error| {
            Error::config(format!("not a JSON patch: {error}"))
                .fix("write a list of {op, path, value}")
        })?;
    for (operation, number) in operations.iter().zip(1..) {
        let step = [as_kubeadm_reads(operation, &config)];
        let copies = matches!(operation, PatchOperation::Copy(_));
        let problem = match json_patch::patch_unsafe(&mut config, &step) {
            Err(error) => format!("{} at {}", error.kind, error.path),
            Ok(()) if copies && config.to_string().len() > MAX_COPIED_BYTES => {
                "it makes the configuration too large".to_owned()
            }
            Ok(()) => continue,
        };
        let problem = format!("the patch does not apply: operation {number}: {problem}");
        return Err(Error::config(problem));
    }
    Ok(config)
}

/// kubeadm lets `replace` set a field that is not there.
fn as_kubeadm_reads(operation: &PatchOperation, config: &Value) -> PatchOperation {
    match operation.clone() {
        PatchOperation::Replace(ReplaceOperation { path, value })
            if config.pointer(path.as_str()).is_none() =>
        {
            PatchOperation::Add(AddOperation { path, value })
        }
        other => other,
    }
}

/// No list in a KubeletConfiguration has a merge key, so only `$patch` sets this apart from a merge patch.
fn strategic_merge(target: &mut Value, patch: &Value) -> Result<()> {
    let Some(entries) = patch.as_object() else {
        *target = patch.clone();
        return Ok(());
    };
    let mut merged = match (patch["$patch"].as_str(), target.take()) {
        (Some("delete"), _) => {
            *target = json!({});
            return Ok(());
        }
        (None | Some("merge"), Value::Object(existing)) => existing,
        (None | Some("merge" | "replace"), _) => Default::default(),
        (Some(other), _) => {
            let problem = format!("$patch: {other} is unknown");
            return Err(Error::config(problem).fix("use replace or delete"));
        }
    };
    for (key, value) in entries.iter().filter(|(key, _)| *key != "$patch") {
        if key.starts_with('$') {
            let problem = format!("the directive {key} is not supported");
            return Err(Error::config(problem).fix("write out the whole value"));
        } else if value.is_null() {
            merged.remove(key);
        } else {
            strategic_merge(merged.entry(key).or_insert(Value::Null), value)?;
        }
    }
    *target = merged.into();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_move_to_nowhere_is_an_error() {
        let patch = json!([{"op": "add", "path": "/a", "value": 1}, {"op": "move", "from": "/a", "path": "/nope/x"}]);
        let error = json_patched(json!({}), &patch).unwrap_err();
        assert!(error.message.contains("operation 2"), "{error}");
        assert!(error.message.contains("/nope/x"), "{error}");
    }

    #[test]
    fn copies_cannot_grow_without_end() {
        let doublings =
            (0..40).map(|n| json!({"op": "copy", "from": "", "path": format!("/a{n}")}));
        let error = json_patched(json!({}), &doublings.collect()).unwrap_err();
        assert!(error.message.contains("too large"), "{error}");
    }
}
