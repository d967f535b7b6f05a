//! A `CertificateSigningRequest`, with only what the controller reads.

use std::net::IpAddr;

use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::Resource;
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::prelude::FromDer;
use x509_parser::x509::AttributeTypeAndValue;

use super::Object;
use super::node_summary::slim_metadata;
use super::pki::{self, NODE_USER_PREFIX};
use crate::model::sha256;

pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
pub const SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";
pub const NODES_GROUP: &str = "system:nodes";

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = CertificateSigningRequest)]
#[serde(default)]
pub struct SigningRequest {
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    pub spec: Spec,
    status: Status,
}

/// The API server stamps the user and the groups, so nobody can forge them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    request: ByteString,
    pub signer_name: String,
    pub username: String,
    pub groups: Vec<String>,
    pub usages: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    certificate: Option<IgnoredAny>,
    conditions: Vec<IgnoredAny>,
}

/// What a node asks to have certified.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claims {
    pub node: String,
    pub names: Vec<String>,
    pub addresses: Vec<IpAddr>,
    /// Whether it has an alternative name of any other kind.
    pub has_other_names: bool,
    /// The digest of its public key.
    pub key: String,
}

impl Object for SigningRequest {
    const NOUN: &str = "request";
}

impl SigningRequest {
    pub fn is_pending(&self) -> bool {
        self.status.conditions.is_empty()
    }

    /// Whether it asks for `purpose`, and for nothing else but what any key is used for.
    pub fn is_only_for(&self, purpose: &str) -> bool {
        let usages = &self.spec.usages;
        let allowed = ["digital signature", "key encipherment", purpose];
        usages.iter().all(|it| allowed.contains(&it.as_str()))
            && usages.iter().any(|it| it == purpose)
    }

    pub fn is_issued(&self) -> bool {
        self.status.certificate.is_some()
    }

    /// `None` unless it is one well-formed request whose subject is exactly a node's.
    pub fn claims(&self) -> Option<Claims> {
        let [block] =
            <[pem::Pem; 1]>::try_from(pem::parse_many(&self.spec.request.0).ok()?).ok()?;
        let (_, request) = X509CertificationRequest::from_der(block.contents()).ok()?;
        let subject = &request.certification_request_info.subject;
        let organization = the_only(subject.iter_organization())?;
        let node = the_only(subject.iter_common_name())?.strip_prefix(NODE_USER_PREFIX)?;
        let mut claims = Claims {
            node: node.to_owned(),
            key: sha256(request.certification_request_info.subject_pki.raw),
            ..Claims::default()
        };
        // The signer reads every extension request, so a second one must not go unseen here.
        if organization != NODES_GROUP || request.certification_request_info.attributes().len() > 1
        {
            return None;
        }
        for extension in request.requested_extensions().into_iter().flatten() {
            match extension {
                ParsedExtension::SubjectAlternativeName(names) => {
                    names.general_names.iter().for_each(|name| claims.add(name))
                }
                ParsedExtension::ParseError { .. } => return None,
                _ => {}
            }
        }
        let has_attribute = !request.certification_request_info.attributes().is_empty();
        Some(claims).filter(|_| !has_attribute || request.requested_extensions().is_some())
    }
}

impl Claims {
    fn add(&mut self, name: &GeneralName<'_>) {
        match (name, pki::address_of(name)) {
            (GeneralName::DNSName(name), _) => self.names.push((*name).to_owned()),
            (_, Some(address)) => self.addresses.push(address.to_canonical()),
            _ => self.has_other_names = true,
        }
    }
}

fn the_only<'a>(
    mut values: impl Iterator<Item = &'a AttributeTypeAndValue<'a>>,
) -> Option<&'a str> {
    let only = values.next().filter(|_| values.next().is_none())?;
    only.as_str().ok()
}
