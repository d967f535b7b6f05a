//! Certificates: a cluster's CA bundle, and a node's own certificates.

use k8s_openapi::jiff::Timestamp;
use std::net::IpAddr;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::public_key::PublicKey;

use crate::error::{Error, Result};
use crate::model::name::NodeName;
use crate::model::secret::CaPin;

pub const NODE_USER_PREFIX: &str = "system:node:";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CaBundle {
    pub pem: String,
    pub pins: Vec<CaPin>,
    certificates: Vec<Vec<u8>>,
}

impl CaBundle {
    pub fn parse(pem: &str) -> Result<Self> {
        let certificates = certificates_in(pem)?;
        let pin = |der: &Vec<u8>| Ok(CaPin::of_public_key(decode(der)?.public_key().raw));
        Ok(Self {
            pem: pem.to_owned(),
            pins: certificates.iter().map(pin).collect::<Result<_>>()?,
            certificates,
        })
    }

    /// The certificates that `pins` name, without any that someone has appended to them.
    pub fn only(&self, pins: &[CaPin]) -> Result<Self> {
        let named = self.entries().filter(|(pin, _)| pins.contains(pin));
        Self::of_certificates(named.map(|(_, der)| der))
    }

    /// This bundle, followed by the certificates of `other` that it lacks.
    pub fn extended_by(&self, other: &Self) -> Result<Self> {
        let new = other.entries().filter(|(pin, _)| !self.pins.contains(pin));
        Self::of_certificates(self.entries().chain(new).map(|(_, der)| der))
    }

    pub fn of_certificates<'a>(certificates: impl Iterator<Item = &'a Vec<u8>>) -> Result<Self> {
        let blocks: Vec<pem::Pem> = certificates
            .map(|der| pem::Pem::new("CERTIFICATE", der.clone()))
            .collect();
        let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        Self::parse(&pem::encode_many_config(&blocks, style))
    }

    fn entries(&self) -> impl Iterator<Item = (&CaPin, &Vec<u8>)> {
        self.pins.iter().zip(&self.certificates)
    }

    pub fn certificates(&self) -> &[Vec<u8>] {
        &self.certificates
    }

    /// The CA that has issued `own`, or else the one that lasts longest. A bundle may keep retired ones.
    pub fn in_use(&self, own: Option<&Certificate>) -> Option<Certificate> {
        let issuer = own.and_then(|it| it.issuer_key_id.as_ref());
        let all = self
            .certificates
            .iter()
            .filter_map(|der| Certificate::of_der(der).ok());
        all.max_by_key(|ca| {
            (
                issuer.is_some() && ca.key_id.as_ref() == issuer,
                ca.not_after,
            )
        })
    }

    /// One match is enough: during a CA rotation the bundle holds the old and the new.
    pub fn matches_any(&self, pins: &[CaPin]) -> bool {
        self.pins.iter().any(|pin| pins.contains(pin))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    /// `None` unless the subject is a node.
    pub node: Option<NodeName>,
    pub addresses: Vec<IpAddr>,
    pub has_rsa_key: bool,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// The IDs of its own key and of its issuer's, where it has them.
    key_id: Option<Vec<u8>>,
    issuer_key_id: Option<Vec<u8>>,
}

impl Certificate {
    pub fn parse(pem: &str) -> Result<Self> {
        let certificates = certificates_in(pem)?;
        Self::of_der(certificates.first().map_or(&[], Vec::as_slice))
    }

    fn of_der(der: &[u8]) -> Result<Self> {
        let certificate = decode(der)?;
        let extensions = || {
            certificate
                .extensions()
                .iter()
                .map(|it| it.parsed_extension())
        };
        let mut names = certificate.subject().iter_common_name();
        let user = names.find_map(|name| name.as_str().ok());
        let time = |time: x509_parser::time::ASN1Time| {
            Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX)
        };
        Ok(Self {
            node: user.and_then(|user| user.strip_prefix(NODE_USER_PREFIX)?.parse().ok()),
            addresses: addresses_of(&certificate),
            has_rsa_key: matches!(certificate.public_key().parsed(), Ok(PublicKey::RSA(_))),
            not_before: time(certificate.validity().not_before),
            not_after: time(certificate.validity().not_after),
            key_id: extensions().find_map(|extension| match extension {
                ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
                _ => None,
            }),
            issuer_key_id: extensions().find_map(|extension| match extension {
                ParsedExtension::AuthorityKeyIdentifier(id) => {
                    Some(id.key_identifier.as_ref()?.0.to_vec())
                }
                _ => None,
            }),
        })
    }

    /// The kubelet renews between 70 and 90 % of the lifetime.
    pub fn due_from(&self) -> Timestamp {
        self.tenths_before_the_end(3)
    }

    pub fn overdue_from(&self) -> Timestamp {
        self.tenths_before_the_end(1)
    }

    fn tenths_before_the_end(&self, tenths: i32) -> Timestamp {
        let left = self.not_after.duration_since(self.not_before) / 10 * tenths;
        self.not_after.checked_sub(left).unwrap_or(self.not_after)
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        now >= self.not_after
    }
}

fn addresses_of(certificate: &X509Certificate<'_>) -> Vec<IpAddr> {
    let Ok(Some(names)) = certificate.subject_alternative_name() else {
        return Vec::new();
    };
    let names = &names.value.general_names;
    names.iter().filter_map(address_of).collect()
}

pub(super) fn address_of(name: &GeneralName<'_>) -> Option<IpAddr> {
    let GeneralName::IPAddress(bytes) = *name else {
        return None;
    };
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// Such a file is never copied into the state, or shown in a diff.
pub fn holds_a_private_key(text: &str) -> bool {
    text.contains("PRIVATE KEY")
}

fn certificates_in(text: &str) -> Result<Vec<Vec<u8>>> {
    let blocks = pem::parse_many(text).unwrap_or_default().into_iter();
    let certificates: Vec<_> = blocks
        .filter(|block| block.tag() == "CERTIFICATE")
        .map(pem::Pem::into_contents)
        .collect();
    if certificates.is_empty() {
        return Err(Error::other("holds no PEM certificate"));
    }
    Ok(certificates)
}

fn decode(der: &[u8]) -> Result<X509Certificate<'_>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der)
        .map_err(|_| Error::other("holds a damaged certificate"))?;
    Ok(certificate)
}
