//! Reads a unit from its files. systemd shows only what it has loaded, and a reload cannot be undone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::systemd::{self, Service};
use crate::disk;
use crate::error::Result;
use crate::model::envfile;

/// `folders` are systemd's search path. `None` where the files need a specifier that only systemd can expand.
pub fn read(folders: &[&Path], unit: &str, hostname: &str) -> Result<Option<Service>> {
    let mut candidates = folders.iter().map(|folder| folder.join(unit));
    let fragment = candidates.find(|path| path.exists());
    // Drop-ins apply in the order of their names, and of two with one name the first found counts.
    let mut drop_ins: BTreeMap<_, PathBuf> = BTreeMap::new();
    for name in [unit, "service"] {
        let directories = folders.iter().map(|it| it.join(format!("{name}.d")));
        let entries = directories.flat_map(std::fs::read_dir).flatten().flatten();
        for entry in entries.filter(|entry| entry.path().extension() == Some("conf".as_ref())) {
            drop_ins.entry(entry.file_name()).or_insert(entry.path());
        }
    }
    let mut service = Service::default();
    // A link to /dev/null masks a file.
    let files = fragment.into_iter().chain(drop_ins.into_values());
    for file in files.filter(|file| file.is_file()) {
        let text = disk::read(file)?.unwrap_or_default();
        for (key, value) in settings_of_service(&text) {
            if set(&mut service, &key, &value, hostname).is_none() {
                return Ok(None);
            }
        }
    }
    Ok(Some(service))
}

fn set(service: &mut Service, key: &str, value: &str, hostname: &str) -> Option<()> {
    let expanded = || expand_specifiers(value, hostname);
    match (key, value) {
        ("Environment", "") => service.environment.clear(),
        ("EnvironmentFile", "") => service.environment_files.clear(),
        ("Environment", _) => service
            .environment
            .extend(systemd::assignments(&expanded()?)),
        ("EnvironmentFile", _) => {
            let path = expanded()?.trim_start_matches('-').into();
            service.environment_files.push(path);
        }
        ("ExecStart", _) => {
            let words = envfile::split_words(expanded()?.trim_start_matches(['-', '+', '!', ':']));
            // This is how systemctl will show it.
            service.command = systemd::command_line(&words.join(" "));
        }
        _ => {}
    }
    Some(())
}

fn expand_specifiers(value: &str, hostname: &str) -> Option<String> {
    let expand = |part: &str| Some(part.replace("%H", hostname)).filter(|part| !part.contains('%'));
    let parts: Option<Vec<String>> = value.split("%%").map(expand).collect();
    Some(parts?.join("%"))
}

fn settings_of_service(text: &str) -> Vec<(String, String)> {
    let lines = text.lines().map(str::trim);
    let lines: Vec<&str> = lines.filter(|line| !line.starts_with(['#', ';'])).collect();
    let mut settings = Vec::new();
    let mut is_in_service = false;
    for line in lines.join("\n").replace("\\\n", " ").lines() {
        if line.starts_with('[') {
            is_in_service = line == "[Service]";
        } else if is_in_service && let Some((key, value)) = line.split_once('=') {
            settings.push((key.trim().to_owned(), value.trim().to_owned()));
        }
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn service(files: &[(&str, &str)]) -> Option<Service> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            disk::write(root.path().join(path), text, disk::PUBLIC).unwrap();
        }
        let [etc, lib] = ["etc", "lib"].map(|name| root.path().join(name));
        read(&[&etc, &lib], "k.service", "host").unwrap()
    }

    #[test]
    fn drop_ins_apply_by_name_and_an_empty_value_resets() {
        let unit = "[Service]\nExecStart=/old\nEnvironment=GONE=1\n[X]\nEnvironment=X=1";
        let hidden = "[Service]\nEnvironmentFile=/hidden";
        let reset = "[Service]\r\nEnvironment=\r\nEnvironmentFile=-/a\r\n";
        let for_all = "[Service]\nEnvironment = \"A=5%% %H\" B=1";
        let command = "[Service]\nExecStart=\nExecStart=-/new \\\n# --no\n \"--a=b c\" $A";
        let service = service(&[
            ("lib/k.service", unit),
            ("lib/k.service.d/1.conf", hidden),
            ("etc/k.service.d/1.conf", reset),
            ("lib/service.d/2.conf", for_all),
            ("etc/k.service.d/3.conf", command),
            ("etc/k.service.d/4.conf.bak", "[Service]\nExecStart="),
        ]);
        let wanted = Service {
            command: ["/new", "--a=b c", "$A"].map(String::from).into(),
            environment: [("A".into(), "5% host".into()), ("B".into(), "1".into())].into(),
            environment_files: vec!["/a".into()],
        };
        assert_eq!(service, Some(wanted));
    }

    #[test]
    fn an_unknown_specifier_matters_only_in_the_command() {
        assert!(service(&[("etc/k.service", "[Service]\nPIDFile=%t/a")]).is_some());
        assert!(service(&[("etc/k.service", "[Service]\nExecStart=%t/a")]).is_none());
    }
}
