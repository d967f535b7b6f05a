//! Makes the kubelet's unit read the files that nodereg writes.

use crate::disk;
use crate::error::{Error, Result};
use crate::host::kubelet::Kubelet;
use crate::host::systemd;
use crate::model::{envfile, paths};

/// Under /etc and in no package, so that the kubelet keeps running when nodereg is removed.
pub const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/10-nodereg-kubeadm.conf";

/// The drop-in that this host lacks, if it has the kubelet's package without kubeadm's.
pub fn missing_drop_in(kubelet: &Kubelet) -> Option<String> {
    let text = format!(
        "# Written by `nodereg join`, in place of the drop-in that the kubeadm package installs.\n\
         [Service]\n\
         Environment=\"KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig={bootstrap} --kubeconfig={kubeconfig}\"\n\
         Environment=\"KUBELET_CONFIG_ARGS=--config={config}\"\n\
         EnvironmentFile=-{env_file}\n\
         EnvironmentFile=-/etc/sysconfig/kubelet\n\
         EnvironmentFile=-/etc/default/kubelet\n\
         ExecStart=\n\
         ExecStart={binary} $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS ${variable} $KUBELET_EXTRA_ARGS\n",
        bootstrap = paths::BOOTSTRAP_KUBECONFIG,
        kubeconfig = paths::KUBECONFIG,
        config = paths::KUBELET_CONFIG,
        env_file = paths::ENV_FILE,
        binary = kubelet.binary.display(),
        variable = envfile::VARIABLE,
    );
    (!kubelet.reads_env_file()).then_some(text)
}

pub async fn prepare(kubelet: &Kubelet) -> Result<()> {
    let drop_in = missing_drop_in(kubelet);
    if let Some(text) = &drop_in {
        disk::write(DROP_IN, text, disk::PUBLIC)?;
        tracing::info!("wrote {DROP_IN}");
    }
    if drop_in.is_some() || kubelet.unit.as_ref().is_some_and(|unit| unit.needs_reload) {
        systemd::reload().await?;
    }
    if drop_in.is_some()
        && !Kubelet::observe(kubelet.version.clone().ok())
            .await
            .reads_env_file()
    {
        return Err(Error::other(format!(
            "another drop-in overrides the ExecStart= of {DROP_IN}"
        ))
        .fix(format!(
            "see `systemctl cat kubelet`, and add ${} to that command",
            envfile::VARIABLE
        )));
    }
    Ok(())
}
