//! What to do about a setting that the kubelet would exit on: leave it out, mend it, or refuse.

mod editing;
pub mod late;
pub mod objection;

use serde_json::Value;

use crate::api::{Finding, Level, Reason};
use crate::host::kubelet::Kubelet;
use crate::model::flag;
use crate::model::spec::Files;
use editing::ParsedFiles;
use objection::{Fault, Objection, Setting};

/// Parts of the names of the flags and fields that decide who may reach the kubelet, and how.
const SECURITY: [&str; 7] = [
    "auth",
    "tls",
    "cert",
    "clientca",
    "kubeconfig",
    "readonlyport",
    "enabledebugginghandlers",
];

#[derive(Clone, Copy, Debug)]
pub enum Leniency<'a> {
    /// Someone can still correct the input. `cluster` is the configuration that is not theirs.
    Strict { cluster: &'a Value },
    /// The kubelet must start. `proved` are the last files that worked.
    Rescue { proved: &'a Files },
}

/// The check that fails on a file that nodereg does not write.
pub const FOREIGN_FILE_CHECK: &str = "KubeletExtraArgs";

/// The files without the cause of the objection, and a sentence that says what was done. A refusal
/// is fatal, unless an admin may know better.
pub fn apply(
    files: &Files,
    objection: &Objection,
    kubelet: &Kubelet,
    leniency: Leniency<'_>,
) -> Result<(Files, String), Finding> {
    let Objection {
        fault,
        settings,
        reason,
    } = objection;
    if let Some(first) = settings.first()
        && let Some(source) = foreign_source(first, files, kubelet)
    {
        let problem = format!("the kubelet would exit on {first} in {source}: {reason}");
        let fix = "edit it there; nodereg does not write that file";
        return Err(Finding::new(Level::Error, FOREIGN_FILE_CHECK, problem, fix));
    }
    let own = ParsedFiles::of(files);
    if let Fault::WrongType { path, wanted } = fault
        && let Some(mended) = own.mended(path, wanted)
    {
        return Ok((
            mended.written_over(files),
            format!(
                "{} is converted: the kubelet needs the type {wanted}",
                path.join(".")
            ),
        ));
    }
    if let (Fault::CgroupV1, Leniency::Rescue { .. }, [setting @ Setting::Field(field)]) =
        (fault, leniency, &settings[..])
        && own.get(setting) != Some(false.into())
    {
        let mut mended = own.clone();
        mended.config.insert(field.clone(), false.into());
        return Ok((
            mended.written_over(files),
            format!("{field} is set to false: {reason}"),
        ));
    }
    let is_harmless = matches!(fault, Fault::Unknown | Fault::GateIsOff);
    let mut candidates: Vec<&Setting> = settings
        .iter()
        .filter(|setting| own.get(setting).is_some())
        .collect();
    let mut proved = ParsedFiles::default();
    match leniency {
        _ if candidates.iter().any(|setting| is_security(setting)) => candidates.clear(),
        _ if is_harmless => {}
        Leniency::Strict { cluster } => candidates.retain(|setting| match setting {
            Setting::Gate(name) => {
                own.get(setting).as_ref() == Some(&cluster["featureGates"][name])
            }
            _ => false,
        }),
        Leniency::Rescue { proved: files } => {
            proved = ParsedFiles::of(files);
            candidates.sort_by_key(|setting| own.get(setting) == proved.get(setting));
        }
    }
    let Some(setting) = candidates.first() else {
        return Err(refuse(objection));
    };
    let (mut remedied, mut done) = (own.without(setting), "is left out");
    // The value that worked before is a safer guess than the kubelet's default.
    if let Setting::Field(name) = setting
        && let Some(old) = proved.get(setting)
        && own.get(setting).as_ref() != Some(&old)
    {
        remedied.config.insert(name.clone(), old);
        done = "is set back to its last working value";
    }
    Ok((
        remedied.written_over(files),
        format!("{setting} {done}: {reason}"),
    ))
}

fn refuse(objection: &Objection) -> Finding {
    let first = objection.settings.first();
    let subject = first.map_or("its settings".to_owned(), Setting::to_string);
    let problem = format!("the kubelet would exit on {subject}: {}", objection.reason);
    let fix = match &objection.fault {
        Fault::Unparsable => {
            let fix = "correct the flag in kubeletExtraArgs";
            return Finding::new(Level::Error, "KubeletFlags", problem, fix);
        }
        Fault::GateIsNeededBy(dependent) => {
            &format!("turn {dependent} off as well, or turn on what it needs")
        }
        Fault::CgroupV1 => {
            "set failCgroupV1 to false under `kubelet`, or boot with systemd.unified_cgroup_hierarchy=1"
        }
        _ => {
            "correct or remove it in this node's configuration or patches; if it comes from the cluster's kubelet-config, correct it there or override it under `kubelet`"
        }
    };
    Finding::new(Level::Fatal, Reason::ChangeRefused, problem, fix)
}

/// Whether going from one set of files to the other leaves every setting of security as it is.
pub fn have_same_security(a: &Files, b: &Files) -> bool {
    let of = |files: &Files| {
        let ParsedFiles {
            mut flags,
            mut config,
        } = ParsedFiles::of(files);
        flags.retain(|flag| is_security(&Setting::Flag(flag.name.clone())));
        config.retain(|name, _| is_security(&Setting::Field(name.clone())));
        (flags, config)
    };
    of(a) == of(b)
}

fn is_security(setting: &Setting) -> bool {
    let (Setting::Flag(name) | Setting::Field(name)) = setting else {
        return false;
    };
    let name = name.replace('-', "").to_lowercase();
    SECURITY.iter().any(|part| name.contains(part))
}

fn foreign_source(setting: &Setting, files: &Files, kubelet: &Kubelet) -> Option<String> {
    let in_unit = match setting {
        Setting::Flag(name) => kubelet.origin_of(name, ""),
        Setting::Gate(name) => kubelet.origin_of(flag::FEATURE_GATES, &format!("{name}=")),
        Setting::Field(_) => None,
    };
    let holds_it = |text: &String| {
        ParsedFiles::of(&Files {
            config: Some(text.clone()),
            ..Files::default()
        })
        .get(setting)
        .is_some()
    };
    let file = kubelet
        .launch(files)
        .foreign_files
        .into_iter()
        .rfind(|(_, text)| holds_it(text));
    in_unit.or(file.map(|(path, _)| path.display().to_string()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::host::Host;
    use crate::model::flag::Flag;

    fn files(flags: &str, config: &str) -> Files {
        Files {
            env: Some(format!("KUBELET_KUBEADM_ARGS={flags}")),
            config: Some(config.into()),
            instance: None,
        }
    }

    fn remedied(files: &Files, reason: &str, leniency: Leniency<'_>) -> Option<Files> {
        let kubelet = Host::sample("1.34.3").kubelet;
        let objection = objection::parse(reason, &kubelet.effective(files));
        apply(files, &objection, &kubelet, leniency)
            .ok()
            .map(|(files, _)| files)
    }

    const STRICT: Leniency<'_> = Leniency::Strict {
        cluster: &Value::Null,
    };

    #[test]
    fn an_unknown_gate_goes_and_the_rest_keeps_its_text() {
        let given = files("--feature-gates=Gone=true,A=true", "# mine\nmaxPods: 1");
        let left = remedied(&given, "unrecognized feature gate: Gone", STRICT).unwrap();
        assert_eq!(
            (left.flags(), left.config),
            (vec![Flag::new("feature-gates", "A=true")], given.config)
        );
    }

    #[test]
    fn a_locked_gate_is_refused_only_when_the_node_itself_sets_it() {
        let (given, reason) = (
            files("", "featureGates: {Held: false}"),
            "cannot set feature gate Held to false",
        );
        assert_eq!(remedied(&given, reason, STRICT), None);
        let cluster = &json!({"featureGates": {"Held": false}});
        assert!(remedied(&given, reason, Leniency::Strict { cluster }).is_some());
    }

    #[test]
    fn only_a_rescue_carries_a_kubelet_past_a_needed_gate_or_cgroup_v1() {
        let given = files("", "featureGates: {B: false}");
        for (reason, rescued) in [
            (
                "A is enabled, but depends on features that are disabled: [B]",
                json!({"featureGates": {}}),
            ),
            (
                "configured to not run on a host using cgroup v1",
                json!({"failCgroupV1": false, "featureGates": {"B": false}}),
            ),
        ] {
            assert_eq!(remedied(&given, reason, STRICT), None);
            let files = remedied(&given, reason, Leniency::Rescue { proved: &given }).unwrap();
            assert_eq!(json!(ParsedFiles::of(&files).config), rescued);
        }
    }

    #[test]
    fn a_number_for_text_is_mended() {
        let reason = "cannot unmarshal number into Go struct field KubeletConfiguration.kubeReserved of type string";
        let mended = remedied(&files("", "kubeReserved: {cpu: 1}"), reason, STRICT).unwrap();
        assert_eq!(
            ParsedFiles::of(&mended).config["kubeReserved"],
            json!({"cpu": "1"})
        );
    }

    #[test]
    fn a_rescue_goes_back_to_the_proved_value_but_never_touches_security() {
        let rescue = Leniency::Rescue {
            proved: &files("", "maxPods: 5"),
        };
        let given = files("", "{maxPods: -1, tlsMinVersion: V9}");
        let rescued = remedied(&given, "maxPods must not be negative", rescue).unwrap();
        assert_eq!(ParsedFiles::of(&rescued).config["maxPods"], 5);
        assert_eq!(remedied(&given, "unknown tls version \"V9\"", rescue), None);
        assert_eq!(
            remedied(
                &files("--anonymous-auth2=false", ""),
                "unknown flag: --anonymous-auth2",
                rescue
            ),
            None
        );
    }
}
