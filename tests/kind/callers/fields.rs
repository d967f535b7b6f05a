//! nodereg's list of kubelet fields, held against a real kubelet.

use crate::support::{Host, agent_config};

const UNKNOWN: &str = "not a kubelet field";

/// Asserts that every setting of this host's running kubelet can be given under `kubelet:`.
#[track_caller]
pub fn assert_knows_every_field(host: &Host) {
    let mut settings = host.configz();
    let fields = settings.as_object_mut().expect("a map");
    assert!(fields.len() > 50, "{fields:#?}");
    // Refused on purpose: it belongs in nodeRegistration.criSocket.
    fields.remove("containerRuntimeEndpoint");
    let version = host.node()["status"]["nodeInfo"]["kubeletVersion"].take();
    let render = |settings: &str| {
        host.write(
            "/run/fields.yaml",
            agent_config(&format!("kubelet: {settings}")),
        );
        host.run(&format!(
            "NODEREG_CONFIG_DIR=/nonexistent nodereg render --config /run/fields.yaml --kubelet-version {version}"
        ))
        .succeeds()
    };

    render("{noSuchField: 1}").says(UNKNOWN);
    render(&settings.to_string()).never_mentions(UNKNOWN);
}
