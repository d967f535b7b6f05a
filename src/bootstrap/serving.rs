//! The self-signed certificate that a kubelet serves when it asks the cluster for none.

use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, KeyPair,
    KeyUsagePurpose, SanType,
};
use tokio::task::JoinHandle;

use crate::cluster::pki::Certificate;
use crate::disk;
use crate::error::{Context, Result};
use crate::model::effective::{Effective, SERVER_TLS_BOOTSTRAP, TLS_CERT_FILE};
use crate::model::name::NodeName;

const CERTIFICATE: &str = "kubelet.crt";
const KEY: &str = "kubelet.key";
const LIFETIME: Duration = Duration::from_hours(365 * 24);
/// The kubelet allows as much for clocks that differ.
const BACKDATING: Duration = Duration::from_hours(1);

/// Whether a kubelet with these settings serves a certificate that it has signed itself.
pub fn is_self_signed(settings: &Effective) -> bool {
    settings.boolean(SERVER_TLS_BOOTSTRAP) != Some(true) && settings.text(TLS_CERT_FILE).is_empty()
}

/// A first serving key, made while the join waits for the API server. The kubelet would spend a
/// fifth of a second on it. It is an RSA key as the kubelet's is, so it suits the same cipher suites.
pub struct FirstKey(JoinHandle<Result<KeyPair, rcgen::Error>>);

impl FirstKey {
    /// `None` if the kubelet needs none.
    pub fn begin(settings: &Effective) -> Option<Self> {
        if !is_self_signed(settings) || disk::exists(settings.cert_dir().join(CERTIFICATE)) {
            return None;
        }
        Some(Self(tokio::task::spawn_blocking(|| {
            KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)
        })))
    }

    /// The certificate comes last, so the next join replaces half a pair.
    pub async fn store(self, directory: &Path, name: &NodeName) -> Result<()> {
        let doing = "cannot make the serving certificate";
        let key = self.0.await.context(doing)?.context(doing)?;
        let certificate = sign(name, &[], &key).context(doing)?;
        disk::write(directory.join(KEY), &key.serialize_pem(), disk::PRIVATE)?;
        disk::write(
            directory.join(CERTIFICATE),
            &certificate.pem(),
            disk::PUBLIC,
        )
    }
}

/// Makes the certificate in `directory` name `addresses`.
///
/// The kubelet exits on half a pair, and two files cannot change at once. So the key is kept, and
/// where there is no pair at all, the kubelet is left to make its own.
pub fn provide(directory: &Path, name: &NodeName, addresses: &[IpAddr]) -> Result<()> {
    let (file, key_file) = (directory.join(CERTIFICATE), directory.join(KEY));
    let (old, key) = (disk::read(&file)?, disk::read(&key_file)?);
    if let (Some(old), Some(_)) = (&old, &key)
        && let Ok(certificate) = Certificate::parse(old)
    {
        if addresses
            .iter()
            .all(|address| certificate.addresses.contains(address))
        {
            return Ok(());
        } else if is_from_a_real_ca(old) {
            tracing::warn!(
                "{} is from a CA, so it is kept; issue one for the new address",
                file.display()
            );
            return Ok(());
        }
    }
    let key = match key {
        Some(key) => {
            KeyPair::from_pem(&key).context(format!("cannot use {}", key_file.display()))?
        }
        None if old.is_none() => return Ok(()),
        // This pair is broken already, so a crash between the two writes loses nothing.
        None => {
            let key = KeyPair::generate().context("cannot generate a key")?;
            disk::write(&key_file, &key.serialize_pem(), disk::PRIVATE)?;
            key
        }
    };
    let certificate = sign(name, addresses, &key).context("cannot sign the serving certificate")?;
    disk::write(&file, &certificate.pem(), disk::PUBLIC)
}

/// The kubelet signs its own with a throwaway CA, which it names `HOST-ca@TIME`.
fn is_from_a_real_ca(pem: &str) -> bool {
    let Ok(block) = pem::parse(pem) else {
        return false;
    };
    x509_parser::parse_x509_certificate(block.contents()).is_ok_and(|(_, certificate)| {
        certificate.issuer() != certificate.subject()
            && !certificate.issuer().to_string().contains("-ca@")
    })
}

fn sign(
    name: &NodeName,
    addresses: &[IpAddr],
    key: &KeyPair,
) -> Result<rcgen::Certificate, rcgen::Error> {
    let mut params = CertificateParams::new([name.to_string()])?;
    params
        .subject_alt_names
        .extend(addresses.iter().copied().map(SanType::IpAddress));
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, name.to_string());
    // By default it would follow from the key, and so repeat.
    params.serial_number = Some(fastrand::u64(1..).into());
    params.not_before = (SystemTime::now() - BACKDATING).into();
    params.not_after = params.not_before + LIFETIME;
    params.key_usages = vec![
        KeyUsagePurpose::DigitalSignature,
        KeyUsagePurpose::KeyEncipherment,
    ];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.self_signed(key)
}

#[cfg(test)]
mod tests {
    use rcgen::CertifiedIssuer;

    use super::*;

    /// Writes a pair that `issuer` has signed, and returns the certificate after each of two moves.
    fn moved(issuer: &str) -> [Certificate; 2] {
        let directory = tempfile::tempdir().unwrap();
        let path = |name| directory.path().join(name);
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, issuer);
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
        let leaf = CertificateParams::default().signed_by(&key, &ca).unwrap();
        // The kubelet writes PKCS #1, which is what follows the header of PKCS #8.
        let key = pem::encode(&pem::Pem::new(
            "RSA PRIVATE KEY",
            &key.serialize_der()[26..],
        ));
        std::fs::write(path(KEY), &key).unwrap();
        std::fs::write(path(CERTIFICATE), leaf.pem() + &ca.pem()).unwrap();
        ["192.0.2.20", "2001:db8::1"].map(|address| {
            let [first, again] = [(); 2].map(|()| {
                provide(
                    directory.path(),
                    &"a".parse().unwrap(),
                    &[address.parse().unwrap()],
                )
                .unwrap();
                disk::read(path(CERTIFICATE)).unwrap().unwrap()
            });
            assert!(first == again && disk::read(path(KEY)).unwrap().unwrap() == key);
            Certificate::parse(&first).unwrap()
        })
    }

    #[test]
    fn the_kubelets_own_certificate_follows_the_address_and_keeps_its_key() {
        let [first, second] = moved("a-ca@1700000000");
        assert_eq!(first.addresses, [IpAddr::from([192, 0, 2, 20])]);
        assert_eq!(second.addresses[0].to_string(), "2001:db8::1");
        assert_eq!(
            first
                .not_after
                .duration_since(first.not_before)
                .unsigned_abs(),
            LIFETIME
        );
    }

    #[test]
    fn a_certificate_from_a_real_ca_is_kept() {
        assert!(
            moved("kubernetes")
                .iter()
                .all(|certificate| certificate.addresses.is_empty())
        );
    }
}
