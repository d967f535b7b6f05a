//! Fits flags and configuration to the kubelet that is installed now, whoever wrote them.

use serde_json::Value;

use crate::error::{Result, Warnings};
use crate::host::Host;
use crate::model::envfile;
use crate::model::flag::{self, Flag};
use crate::model::gates::Gates;
use crate::model::name::NodeName;
use crate::model::spec::Files;
use crate::model::version::Version;
use crate::yaml;

#[derive(Clone, Debug)]
pub struct Fit {
    pub kubelet: Version,
    pub name: NodeName,
    /// Left to itself, the kubelet would take another name.
    needs_name_flag: bool,
}

impl Fit {
    pub fn new(host: &Host, name: &NodeName) -> Result<Self> {
        let own_choice = host
            .kubelet
            .unit_flag(flag::HOSTNAME_OVERRIDE)
            .unwrap_or(&host.machine.hostname);
        Ok(Self {
            kubelet: host.kubelet.version()?.clone(),
            name: name.clone(),
            needs_name_flag: !name.is_default_for(own_choice),
        })
    }

    /// A file that already fits, or that does not parse, keeps its exact text.
    pub fn files(&self, files: &Files, warnings: &mut Warnings) -> Files {
        let mut fitted = files.clone();
        let given = envfile::parse(files.env.as_deref().unwrap_or_default());
        let flags = self.flags(given.clone(), warnings);
        if files.env.is_some() && flags != given {
            fitted.env = Some(envfile::format(&flags));
        }
        if let Some(Ok(given)) = files.config.as_deref().map(yaml::to_json) {
            let config = self.config(given.clone(), &flags, warnings);
            if config != given {
                fitted.config = Some(yaml::to_string(&config));
            }
        }
        fitted
    }

    pub(super) fn flags(&self, mut flags: Vec<Flag>, warnings: &mut Warnings) -> Vec<Flag> {
        let refused = self.refused(&Gates::of_flags(&flags), warnings);
        flags.retain_mut(|flag| {
            if let Some(minor) = flag.removed_in(&self.kubelet) {
                warnings.add(format!(
                    "--{} is left out: the kubelet dropped it in 1.{minor}",
                    flag.name
                ));
                return false;
            }
            let Some(mut gates) = Gates::parse(&flag.value)
                .ok()
                .filter(|_| flag.name == flag::FEATURE_GATES)
            else {
                return true;
            };
            if refused.iter().any(|gate| gates.0.contains_key(gate)) {
                gates.0.retain(|gate, _| !refused.contains(gate));
                flag.value = gates.to_string();
            }
            !gates.0.is_empty()
        });
        if self.needs_name_flag && flag::last(&flags, flag::HOSTNAME_OVERRIDE).is_none() {
            flags.insert(0, Flag::new(flag::HOSTNAME_OVERRIDE, self.name.as_str()));
        }
        flags
    }

    pub(super) fn config(
        &self,
        mut config: Value,
        flags: &[Flag],
        warnings: &mut Warnings,
    ) -> Value {
        let refused = self.refused(
            &Gates::of_config(&config).overridden_by(Gates::of_flags(flags)),
            warnings,
        );
        if let Some(gates) = config
            .get_mut("featureGates")
            .and_then(Value::as_object_mut)
        {
            gates.retain(|gate, _| !refused.contains(gate));
        }
        config
    }

    fn refused(&self, gates: &Gates, warnings: &mut Warnings) -> Vec<String> {
        let refused = gates.refused(&self.kubelet);
        refused
            .iter()
            .for_each(|(_, error)| warnings.add(format!("{}, and is left out", error.message)));
        refused
            .into_iter()
            .map(|(gate, _)| gate.to_owned())
            .collect()
    }
}
