//! The self-signed certificate that a kubelet serves when it asks the cluster for none.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256, SanType,
};

use crate::cluster::pki::Certificate;
use crate::disk::{self, Root};
use crate::error::{ErrorContext, Result, Warnings};
use crate::model::effective::{Effective, SERVER_TLS_BOOTSTRAP, TLS_CERT_FILE, TLS_CIPHER_SUITES};
use crate::model::name::NodeName;

pub const CERTIFICATE: &str = "kubelet.crt";
pub const KEY: &str = "kubelet.key";
const LIFETIME: Duration = Duration::from_hours(365 * 24);
/// The kubelet allows as much for clocks that differ.
const BACKDATING: Duration = Duration::from_hours(1);
/// The one suite for an ECDSA key that every client of TLS 1.2 has.
const COMMON_ECDSA_SUITE: &str = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256";

/// What the kubelet's directory of certificates holds.
#[derive(Debug, Default)]
pub struct Pair {
    certificate: Option<String>,
    /// `Key::Kept` stands for a key of an unknown kind.
    key: Option<Key>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Kept,
    Ecdsa,
    Rsa,
}

/// A new certificate. The kubelet exits on half a pair, and two files cannot change at once, so
/// the key is kept where it can be.
#[derive(Clone, Debug, PartialEq)]
pub struct Renewal {
    pub directory: PathBuf,
    pub key: Key,
    pub addresses: Vec<IpAddr>,
}

impl Pair {
    pub fn read(root: &Root, settings: &Effective) -> Result<Self> {
        if !is_self_signed(settings) {
            return Ok(Self::default());
        }
        let kind_of = |pem: String| match KeyPair::from_pem(&pem) {
            Ok(key) if is_rsa(&key) => Key::Rsa,
            Ok(_) => Key::Ecdsa,
            Err(_) => Key::Kept,
        };
        Ok(Self {
            certificate: root.read(settings.cert_dir().join(CERTIFICATE))?,
            key: root.read(settings.cert_dir().join(KEY))?.map(kind_of),
        })
    }

    /// The first pair, on which the kubelet would spend a fifth of a second: its key is always RSA.
    pub fn first(&self, settings: &Effective) -> Option<Renewal> {
        let needs_rsa = needs_rsa(settings);
        (is_self_signed(settings) && self.certificate.is_none()).then(|| Renewal {
            directory: settings.cert_dir(),
            key: if needs_rsa { Key::Rsa } else { Key::Ecdsa },
            addresses: Vec::new(),
        })
    }

    /// What the pair needs to suit the cipher suites, and to name the addresses that the node moves to.
    pub fn renewal(
        &self,
        settings: &Effective,
        moves_to: &[IpAddr],
        warnings: &mut Warnings,
    ) -> Option<Renewal> {
        // Where there is no pair at all, the kubelet makes its own.
        if self.certificate.is_none() && self.key.is_none() {
            return None;
        }
        let text = self.certificate.as_deref().filter(|_| self.key.is_some());
        let old = text.and_then(|text| Certificate::parse(text).ok());
        let named = old.as_ref().map_or(&[][..], |old| &old.addresses);
        let lacks_address = moves_to.iter().any(|address| !named.contains(address));
        if text.is_some_and(is_from_a_real_ca) {
            if lacks_address {
                let file = settings.cert_dir().join(CERTIFICATE);
                let advice = "is from a CA, so it is kept; issue one for the new address";
                warnings.add(format!("{} {advice}", file.display()));
            }
            return None;
        }
        let is_ecdsa = old.as_ref().is_some_and(|old| !old.has_rsa_key);
        let key = match self.key {
            Some(Key::Ecdsa) if is_ecdsa && needs_rsa(settings) => Key::Rsa,
            // A crash has come between the new key and its certificate.
            Some(Key::Rsa) if is_ecdsa => Key::Kept,
            Some(_) if lacks_address => Key::Kept,
            None if lacks_address => Key::Rsa,
            _ => return None,
        };
        Some(Renewal {
            directory: settings.cert_dir(),
            key,
            addresses: if lacks_address { moves_to } else { named }.to_vec(),
        })
    }
}

impl Renewal {
    /// The certificate comes last, so that the next plan finds a renewal that was cut short.
    pub fn write(&self, root: &Root, name: &NodeName) -> Result<()> {
        let key_file = self.directory.join(KEY);
        let key = match self.key {
            Key::Kept => KeyPair::from_pem(&root.read(&key_file)?.unwrap_or_default()),
            Key::Ecdsa => KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256),
            Key::Rsa => KeyPair::generate_for(&PKCS_RSA_SHA256),
        };
        let key = key.context(format!("cannot use {}", key_file.display()))?;
        if self.key != Key::Kept {
            root.write(key_file, &key.serialize_pem(), disk::PRIVATE)?;
        }
        let signed =
            sign(name, &self.addresses, &key).context("cannot sign the serving certificate")?;
        let file = self.directory.join(CERTIFICATE);
        root.write(file, &signed.pem(), disk::PUBLIC)
    }
}

fn is_self_signed(settings: &Effective) -> bool {
    settings.boolean(SERVER_TLS_BOOTSTRAP) != Some(true) && settings.text(TLS_CERT_FILE).is_empty()
}

/// Whether a client of TLS 1.2 could be shut out by an ECDSA key. TLS 1.3 takes any key.
fn needs_rsa(settings: &Effective) -> bool {
    let suites = settings.text(TLS_CIPHER_SUITES);
    suites.contains("_RSA_") && !suites.contains(COMMON_ECDSA_SUITE)
}

fn is_rsa(key: &KeyPair) -> bool {
    key.is_compatible(&PKCS_RSA_SHA256)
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
    let addresses = addresses.iter().copied().map(SanType::IpAddress);
    params.subject_alt_names.extend(addresses);
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, name.to_string());
    params.distinguished_name = subject;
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

    struct Directory(tempfile::TempDir);

    impl Directory {
        fn new() -> Self {
            Self(tempfile::tempdir().unwrap())
        }

        fn root(&self) -> Root {
            Root(self.0.path().into())
        }

        fn write(&self, name: &str, text: &str) {
            let path = Effective::default().cert_dir().join(name);
            self.root().write(path, text, disk::PRIVATE).unwrap();
        }

        fn read(&self, name: &str) -> String {
            let path = Effective::default().cert_dir().join(name);
            self.root().read(path).unwrap().unwrap()
        }

        fn follow(&self, suites: &[&str], moves_to: &[IpAddr]) {
            let settings = Effective {
                flags: Vec::new(),
                config: serde_json::json!({"tlsCipherSuites": suites}),
            };
            let pair = Pair::read(&self.root(), &settings).unwrap();
            let renewal = pair.renewal(&settings, moves_to, &mut Warnings::default());
            if let Some(renewal) = pair.first(&settings).or(renewal) {
                renewal.write(&self.root(), &"a".parse().unwrap()).unwrap();
            }
        }

        /// Whether the certificate and the key are RSA ones.
        fn kinds(&self) -> (bool, bool) {
            let certificate = Certificate::parse(&self.read(CERTIFICATE)).unwrap();
            let key = KeyPair::from_pem(&self.read(KEY)).unwrap();
            (certificate.has_rsa_key, is_rsa(&key))
        }
    }

    /// Writes a pair that `issuer` has signed, and returns the certificate after each of two moves.
    fn moved(issuer: &str) -> [Certificate; 2] {
        let directory = Directory::new();
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, issuer);
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap();
        let leaf = CertificateParams::default().signed_by(&key, &ca).unwrap();
        // The kubelet writes PKCS #1, which is what follows the header of PKCS #8.
        let pkcs1 = &key.serialize_der()[26..];
        let key = pem::encode(&pem::Pem::new("RSA PRIVATE KEY", pkcs1));
        directory.write(KEY, &key);
        directory.write(CERTIFICATE, &(leaf.pem() + &ca.pem()));
        ["192.0.2.20", "2001:db8::1"].map(|address| {
            let [first, again] = [(); 2].map(|()| {
                directory.follow(&[], &[address.parse().unwrap()]);
                directory.read(CERTIFICATE)
            });
            assert!(first == again && directory.read(KEY) == key);
            Certificate::parse(&first).unwrap()
        })
    }

    #[test]
    fn the_kubelets_own_certificate_follows_the_address_and_keeps_its_key() {
        let [first, second] = moved("a-ca@1700000000");
        assert_eq!(first.addresses, [IpAddr::from([192, 0, 2, 20])]);
        assert_eq!(second.addresses[0].to_string(), "2001:db8::1");
        let lifetime = first.not_after.duration_since(first.not_before);
        assert_eq!(lifetime.unsigned_abs(), LIFETIME);
    }

    #[test]
    fn a_certificate_from_a_real_ca_is_kept() {
        let [first, second] = moved("kubernetes");
        assert!(first.addresses.is_empty() && second.addresses.is_empty());
    }

    const RSA_SUITE: &str = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256";

    #[test]
    fn the_first_key_is_of_a_kind_that_the_cipher_suites_allow() {
        for (suites, rsa) in [
            (&[][..], false),
            (&[RSA_SUITE, COMMON_ECDSA_SUITE], false),
            (&["TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"], false),
            (&[RSA_SUITE, "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA"], true),
        ] {
            let directory = Directory::new();
            directory.follow(suites, &[]);
            assert_eq!(directory.kinds(), (rsa, rsa), "{suites:?}");
        }
    }

    #[test]
    fn an_ecdsa_pair_gives_way_to_the_cipher_suites_even_across_a_crash() {
        for is_cut_short in [false, true] {
            let directory = Directory::new();
            directory.follow(&[], &[]);
            directory.follow(&[], &[]);
            assert_eq!(directory.kinds(), (false, false));
            if is_cut_short {
                // The change is undone after a crash, so the old suites are back.
                let key = KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap();
                directory.write(KEY, &key.serialize_pem());
                directory.follow(&[], &[]);
            } else {
                directory.follow(&[RSA_SUITE], &[]);
            }
            assert_eq!(directory.kinds(), (true, true));
        }
    }
}
