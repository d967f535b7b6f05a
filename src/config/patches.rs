//! Reads the kubelet's patches from a kubeadm patches directory.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use super::text::read_regular_text;
use crate::error::{Error, Result, Warnings};
use crate::model::spec::{Patch, PatchKind};
use crate::yaml;

const TARGET: &str = "kubeletconfiguration";
/// kubeadm applies these itself, on a control plane.
const OTHER_TARGETS: [&str; 6] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "corednsdeployment",
    "kubeproxydaemonset",
];

pub fn load(directory: &Path, warnings: &mut Warnings) -> Result<Vec<Patch>> {
    let files = crate::disk::files_under(directory).map_err(|error| {
        let shown = directory.display();
        Error::config(format!(
            "cannot read the patches directory {shown}: {error}"
        ))
        .fix("create it, or correct patches.directory")
    })?;
    let mut patches = Vec::new();
    for path in files {
        let file = path.display().to_string();
        // kubeadm would wait for ever on a FIFO, also on one that is not for the kubelet.
        if path.metadata().is_ok_and(|it| it.file_type().is_fifo()) {
            let problem = format!("{file} is a FIFO, not a regular file");
            return Err(Error::config(problem).fix("remove it"));
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = name.strip_suffix(".yaml").or(name.strip_suffix(".json"));
        match stem {
            _ if OTHER_TARGETS.iter().any(|target| name.starts_with(target)) => {}
            Some(stem) if stem.starts_with(TARGET) => {
                let kind = kind_of(stem).map_err(|error| error.at(&file))?;
                let nodes = yaml::documents(&read_regular_text(&path)?, warnings);
                for node in nodes.map_err(|error| error.at(&file))? {
                    patches.push(Patch {
                        file: file.clone(),
                        kind,
                        body: node.to_json(),
                    });
                }
            }
            _ => warnings.add(format!(
                "{file} is skipped: a kubelet patch is named {TARGET}[suffix][+type].yaml or .json"
            )),
        }
    }
    Ok(patches)
}

fn kind_of(stem: &str) -> Result<PatchKind> {
    match stem.split_once('+').map(|(_, kind)| kind) {
        None | Some("strategic") => Ok(PatchKind::Strategic),
        Some("merge") => Ok(PatchKind::Merge),
        Some("json") => Ok(PatchKind::Json),
        Some(other) => Err(Error::config(format!("{other:?} is not a patch type"))
            .fix("use +strategic, +merge or +json")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_in_lexical_order_and_warns_of_what_it_skips() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir(directory.path().join("a")).unwrap();
        for (name, text) in [
            ("kubeletconfiguration2+merge.yaml", "n: 3\n---\nn: 4"),
            ("kubeletconfiguration10.json", "{\"n\": 2}"),
            ("a/kubeletconfiguration.yaml", "n: 1"),
            ("kubeletconfiguration.yml", "n: 0"),
            ("etcd.yaml", "n: 0"),
        ] {
            std::fs::write(directory.path().join(name), text).unwrap();
        }
        let mut warnings = Warnings::default();
        let patches = load(directory.path(), &mut warnings).unwrap();
        let numbers = Vec::from_iter(patches.iter().map(|it| it.body["n"].as_u64().unwrap()));
        assert_eq!(numbers, [1, 2, 3, 4]);
        let skipped = warnings.iter().filter(|it| it.contains(".yml is skipped"));
        assert_eq!(skipped.count(), 1);

        let misspelt = directory.path().join("kubeletconfiguration+jsno.yaml");
        std::fs::write(misspelt, "[]").unwrap();
        let error = load(directory.path(), &mut warnings).unwrap_err();
        assert!(error.message.contains("jsno"), "{error}");
    }
}
