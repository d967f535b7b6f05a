//! Which of the node's certificates and keys are nodereg's, kubeadm's or the kubelet's to remove.

use std::path::{Path, PathBuf};

use crate::bootstrap::serving;
use crate::cluster::kubeconfig::Access;
use crate::cluster::pki::{CaBundle, holds_a_private_key};
use crate::disk::{self, Root};
use crate::model::effective::{Effective, TLS_CERT_FILE};
use crate::model::paths;
use crate::state::State;

/// The CA file, unless it was there before the join or holds more than this cluster's CAs.
pub fn own_ca(root: &Root, state: Option<&State>) -> Option<PathBuf> {
    let cluster = state.map(|state| &state.cluster);
    let path = cluster.map_or(Path::new(paths::CA_CERT), |it| &it.ca_cert_path);
    let text = disk::read(root.of(path)).ok()??;
    let access = Access::load(root.of(paths::KUBECONFIG)).ok().flatten();
    let trusted = access.iter().flat_map(Access::ca).flat_map(|ca| &ca.pins);
    let remembered = cluster.iter().flat_map(|it| &it.ca_pins);
    let own: Vec<_> = trusted.chain(remembered).collect();
    // A `kubeadm join` that failed early has left nothing to compare it with.
    let is_the_clusters = CaBundle::parse(&text).is_ok_and(|ca| match own[..] {
        [] => ca.pins.len() == 1,
        _ => ca.pins.iter().all(|pin| own.contains(&pin)),
    });
    let was_put_there = cluster.is_some_and(|it| it.found_ca_file) || root.of(path).is_symlink();
    (is_the_clusters && !was_put_there && !holds_a_private_key(&text)).then(|| path.to_owned())
}

/// What the kubelet and `join` have made in the kubelet's directory of certificates.
pub fn own_certificates(root: &Root, effective: &Effective) -> Vec<PathBuf> {
    let directory = effective.cert_dir();
    let pair = [serving::CERTIFICATE, serving::KEY];
    let certificate = directory.join(serving::CERTIFICATE);
    let served = root.read(&certificate).ok().flatten();
    let pair_is_an_admins = served.is_some_and(|it| serving::is_from_a_real_ca(&it))
        || Path::new(&effective.text(TLS_CERT_FILE)) == certificate;
    let is_own = |name: &String| {
        is_rotated(name)
            || disk::is_temporary(name)
            || (pair.contains(&name.as_str()) && !pair_is_an_admins)
    };
    let entries = std::fs::read_dir(root.of(&directory)).into_iter().flatten();
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let own = names.filter(is_own);
    own.map(|name| directory.join(name)).collect()
}

/// The kubelet names each certificate that it requests by its date, and links to the latest.
fn is_rotated(name: &str) -> bool {
    let mut middles = ["kubelet-client-", "kubelet-server-"]
        .into_iter()
        .filter_map(|prefix| name.strip_prefix(prefix)?.strip_suffix(".pem"));
    middles.any(|middle| {
        ["current", "updated"].contains(&middle)
            || middle.chars().all(|c| c.is_ascii_digit() || c == '-')
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::mock::new_ca;
    use crate::model::flag::Flag;
    use crate::state::{Cluster, Phase};

    #[test]
    fn the_ca_goes_only_if_the_join_wrote_all_that_it_holds() {
        let directory = tempfile::tempdir().unwrap();
        let own = new_ca();
        let root = Root(directory.path().into());
        let goes = |text: &str, found_ca_file: bool| {
            let cluster = Cluster {
                server: String::new(),
                ca_pins: own.pins.clone(),
                ca_cert_path: "/ca.pem".into(),
                found_ca_file,
            };
            disk::write(root.of("/ca.pem"), text, disk::PUBLIC).unwrap();
            let phase = Phase::Joining {
                unattended: false,
                pool: None,
                proved: None,
            };
            let state = State::new(phase, Default::default(), cluster, Default::default());
            own_ca(&root, Some(&state)).is_some()
        };
        assert!(goes(&own.pem, false));
        assert!(!goes(&own.pem, true));
        assert!(!goes(&format!("{}{}", own.pem, new_ca().pem), false));
    }

    #[test]
    fn an_admins_certificates_stay() {
        let directory = tempfile::tempdir().unwrap();
        let root = Root(directory.path().into());
        let rotated = [
            "kubelet-client-2026-01-02-03-04-05.pem",
            "kubelet-server-current.pem",
        ];
        let others = [
            "kubelet.crt",
            "kubelet.key",
            "kubelet-server.crt",
            "kubelet-client-old.pem",
        ];
        for name in rotated.iter().chain(&others) {
            disk::write(root.of(paths::CERT_DIR).join(name), "", disk::PUBLIC).unwrap();
        }
        let mut effective = Effective::default();
        assert_eq!(own_certificates(&root, &effective).len(), 4);
        let served = "/var/lib/kubelet/pki/kubelet.crt";
        effective.flags = vec![Flag::new("tls-cert-file", served)];
        let mut own = own_certificates(&root, &effective);
        own.sort();
        let wanted = rotated.map(|name| Path::new(paths::CERT_DIR).join(name));
        assert_eq!(own, wanted);
    }
}
