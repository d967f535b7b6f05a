//! The self-signed certificate that a kubelet serves when it asks the cluster for none.

use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256, SanType,
};

use crate::cluster::pki::Certificate;
use crate::disk;
use crate::error::{ErrorContext, Result};
use crate::model::effective::{Effective, SERVER_TLS_BOOTSTRAP, TLS_CERT_FILE, TLS_CIPHER_SUITES};
use crate::model::name::NodeName;

pub const CERTIFICATE: &str = "kubelet.crt";
pub const KEY: &str = "kubelet.key";
const LIFETIME: Duration = Duration::from_hours(365 * 24);
/// The kubelet allows as much for clocks that differ.
const BACKDATING: Duration = Duration::from_hours(1);
/// The one suite for an ECDSA key that every client of TLS 1.2 has.
const COMMON_ECDSA_SUITE: &str = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256";

/// Whether a kubelet with these settings serves a certificate that it has signed itself.
pub fn is_self_signed(settings: &Effective) -> bool {
    settings.boolean(SERVER_TLS_BOOTSTRAP) != Some(true) && settings.text(TLS_CERT_FILE).is_empty()
}

/// Whether a client of TLS 1.2 could be shut out by an ECDSA key. TLS 1.3 takes any key.
fn needs_rsa(settings: &Effective) -> bool {
    let suites = settings.text(TLS_CIPHER_SUITES);
    suites.contains("_RSA_") && !suites.contains(COMMON_ECDSA_SUITE)
}

/// Makes the first pair, on which the kubelet would spend a fifth of a second: its key is always RSA.
pub fn create(directory: &Path, name: &NodeName, settings: &Effective) -> Result<()> {
    if !is_self_signed(settings) || disk::exists(directory.join(CERTIFICATE)) {
        return Ok(());
    }
    // The certificate comes last, so the next join replaces half a pair.
    let key = new_key(directory, needs_rsa(settings))?;
    certify(directory, name, &[], &key)
}

/// Replaces an ECDSA pair by an RSA one once the cipher suites need that.
///
/// Two files cannot change at once, so this also finishes a replacement that stopped after the key.
pub fn follow_cipher_suites(directory: &Path, name: &NodeName, settings: &Effective) -> Result<()> {
    if !is_self_signed(settings) {
        return Ok(());
    }
    let (Some(old), Some(key)) = (
        disk::read(directory.join(CERTIFICATE))?,
        disk::read(directory.join(KEY))?,
    ) else {
        return Ok(());
    };
    let (Ok(certificate), Ok(mut key)) = (Certificate::parse(&old), KeyPair::from_pem(&key)) else {
        return Ok(());
    };
    if certificate.has_rsa_key || is_from_a_real_ca(&old) {
        return Ok(());
    }
    if !is_rsa(&key) {
        if !needs_rsa(settings) {
            return Ok(());
        }
        key = new_key(directory, true)?;
    }
    tracing::info!("the kubelet's serving certificate gets an RSA key, for its cipher suites");
    certify(directory, name, &certificate.addresses, &key)
}

/// Makes the certificate in `directory` name `addresses`.
///
/// The kubelet exits on half a pair, and two files cannot change at once. So the key is kept, and
/// where there is no pair at all, the kubelet is left to make its own.
pub fn follow_addresses(directory: &Path, name: &NodeName, addresses: &[IpAddr]) -> Result<()> {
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
        None => new_key(directory, true)?,
    };
    certify(directory, name, addresses, &key)
}

fn is_rsa(key: &KeyPair) -> bool {
    key.is_compatible(&PKCS_RSA_SHA256)
}

fn new_key(directory: &Path, rsa: bool) -> Result<KeyPair> {
    let algorithm = if rsa {
        &PKCS_RSA_SHA256
    } else {
        &PKCS_ECDSA_P256_SHA256
    };
    let key = KeyPair::generate_for(algorithm).context("cannot generate a key")?;
    disk::write(directory.join(KEY), &key.serialize_pem(), disk::PRIVATE)?;
    Ok(key)
}

fn certify(directory: &Path, name: &NodeName, addresses: &[IpAddr], key: &KeyPair) -> Result<()> {
    let certificate = sign(name, addresses, key).context("cannot sign the serving certificate")?;
    disk::write(
        directory.join(CERTIFICATE),
        &certificate.pem(),
        disk::PUBLIC,
    )
}

/// The kubelet signs its own with a throwaway CA, which it names `HOST-ca@TIME`.
pub fn is_from_a_real_ca(pem: &str) -> bool {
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
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    if is_rsa(key) {
        params.key_usages.push(KeyUsagePurpose::KeyEncipherment);
    }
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
        let key = KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap();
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
                follow_addresses(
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

    const RSA_SUITE: &str = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256";

    fn with_suites(suites: &[&str]) -> Effective {
        Effective {
            flags: Vec::new(),
            config: serde_json::json!({"tlsCipherSuites": suites}),
        }
    }

    /// Whether the certificate and the key are RSA ones.
    fn kinds(directory: &Path) -> (bool, bool) {
        let read = |name| disk::read(directory.join(name)).unwrap().unwrap();
        (
            Certificate::parse(&read(CERTIFICATE)).unwrap().has_rsa_key,
            is_rsa(&KeyPair::from_pem(&read(KEY)).unwrap()),
        )
    }

    #[test]
    fn the_first_key_is_of_a_kind_that_the_cipher_suites_allow() {
        for (suites, rsa) in [
            (&[][..], false),
            (&[RSA_SUITE, COMMON_ECDSA_SUITE], false),
            (&["TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"], false),
            (&[RSA_SUITE, "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA"], true),
        ] {
            let directory = tempfile::tempdir().unwrap();
            create(
                directory.path(),
                &"a".parse().unwrap(),
                &with_suites(suites),
            )
            .unwrap();
            assert_eq!(kinds(directory.path()), (rsa, rsa), "{suites:?}");
        }
    }

    #[test]
    fn an_ecdsa_pair_gives_way_to_the_cipher_suites_even_across_a_crash() {
        let (name, any) = ("a".parse().unwrap(), with_suites(&[]));
        for is_cut_short in [false, true] {
            let directory = tempfile::tempdir().unwrap();
            let directory = directory.path();
            create(directory, &name, &any).unwrap();
            follow_cipher_suites(directory, &name, &any).unwrap();
            assert_eq!(kinds(directory), (false, false));
            if is_cut_short {
                // The change is undone after a crash, so the old suites are back.
                new_key(directory, true).unwrap();
                follow_cipher_suites(directory, &name, &any).unwrap();
            } else {
                follow_cipher_suites(directory, &name, &with_suites(&[RSA_SUITE])).unwrap();
            }
            assert_eq!(kinds(directory), (true, true));
        }
    }
}
