//! Requests the node's client certificate, as the kubelet would.

use std::path::Path;
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequest, CertificateSigningRequestSpec,
};
use kube::ResourceExt;
use kube::api::PostParams;
use kube::core::ObjectMeta;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use secrecy::SecretString;

use crate::api::grant::Grant;
use crate::cluster::pki::NODE_USER_PREFIX;
use crate::cluster::signing_request::{CLIENT_SIGNER, NODES_GROUP};
use crate::cluster::{Api, Decoded, Watch, retry};
use crate::disk::{self, Root};
use crate::error::{Cause, Error, ErrorContext, Result};
use crate::model::name::NodeName;

/// Approval and signing are automatic, and take milliseconds.
const PROMPT: Duration = Duration::from_secs(2);

pub fn new_key() -> Result<KeyPair> {
    KeyPair::generate().context("cannot generate a key")
}

/// A token for one node admits one key. So that is stored first, and an interrupted join asks with it again.
pub fn lasting_key(root: &Root, path: &Path) -> Result<KeyPair> {
    if let Some(key) = root
        .read(path)?
        .and_then(|pem| KeyPair::from_pem(&pem).ok())
    {
        return Ok(key);
    }
    let key = new_key()?;
    root.write(path, &key.serialize_pem(), disk::PRIVATE)?;
    Ok(key)
}

/// The certificate and then its key, in PEM.
pub async fn request(
    api: &Api,
    name: &NodeName,
    key: &KeyPair,
    grant: &Grant,
    patience: Duration,
) -> Result<SecretString> {
    let wanted = Decoded::from(signing_request(name, key)?);
    let mut filed: Option<(CertificateSigningRequest, Watch<CertificateSigningRequest>)> = None;
    let certificate = retry("requesting the client certificate", patience, async || {
        let (request, watch) = match &mut filed {
            Some(filed) => filed,
            vacant => {
                let request = api
                    .read(api.all().create(&PostParams::default(), &wanted))
                    .await?;
                let watch = Watch::new(api, &request.name_any());
                vacant.insert((request, watch))
            }
        };
        loop {
            let pending = match certificate_of(request, grant) {
                Err(pending) if pending.transient => pending,
                settled => return settled,
            };
            let next = watch.next_or(PROMPT, pending).await?;
            *request = next
                .ok_or_else(|| Error::cluster("the request was deleted").fix("run this again"))?;
        }
    })
    .await?;
    Ok(format!("{}\n{}", certificate.trim_end(), key.serialize_pem()).into())
}

/// Exactly this subject, signer and usages: any other request is not approved automatically.
fn signing_request(name: &NodeName, key: &KeyPair) -> Result<CertificateSigningRequest> {
    let mut params = CertificateParams::default();
    let mut subject = DistinguishedName::new();
    subject.push(DnType::OrganizationName, NODES_GROUP);
    subject.push(DnType::CommonName, format!("{NODE_USER_PREFIX}{name}"));
    params.distinguished_name = subject;
    let usages = ["digital signature", "client auth"];
    let pem = params
        .serialize_request(key)
        .and_then(|request| request.pem())
        .context("cannot sign the request")?;
    Ok(CertificateSigningRequest {
        metadata: ObjectMeta {
            generate_name: Some("csr-".to_owned()),
            ..ObjectMeta::default()
        },
        spec: CertificateSigningRequestSpec {
            request: ByteString(pem.into_bytes()),
            signer_name: CLIENT_SIGNER.to_owned(),
            usages: Some(usages.map(String::from).into()),
            ..Default::default()
        },
        status: None,
    })
}

/// The certificate, or why there is none: a transient error while it may yet come.
fn certificate_of(request: &CertificateSigningRequest, grant: &Grant) -> Result<String> {
    let name = request.metadata.name.as_deref().unwrap_or_default();
    let status = request.status.clone().unwrap_or_default();
    let conditions = status.conditions.unwrap_or_default();
    let mut all = conditions.iter();
    if let Some(refusal) = all.find(|it| it.type_ == "Denied" || it.type_ == "Failed") {
        let reason = refusal.message.as_deref().or(refusal.reason.as_deref());
        let reason = reason.unwrap_or("no reason given");
        let problem = format!("request {name} is {}: {reason}", refusal.type_);
        let fix = format!("see `kubectl describe csr {name}`, then run this again");
        return Err(Error {
            cause: (refusal.type_ == "Denied").then_some(Cause::Denial),
            ..Error::cluster(problem).fix(fix)
        });
    }
    if let Some(certificate) = status.certificate.filter(|it| !it.0.is_empty()) {
        return Ok(String::from_utf8_lossy(&certificate.0).into_owned());
    }
    let error = if conditions.is_empty() && grant.needs_admission {
        Error::cluster(format!("no nodereg controller has answered request {name}"))
            .fix("check that one leads, and read its log: kubectl -n kube-system get lease,deployment nodereg-controller")
    } else if conditions.is_empty() {
        let fix = format!(
            "run `kubectl certificate approve {name}`, or check that kube-controller-manager runs"
        );
        Error::cluster(format!("request {name} is not approved yet")).fix(fix)
    } else {
        Error::cluster(format!("request {name} is approved but not signed"))
            .fix("check that kube-controller-manager runs and has the CA's key")
    };
    Err(error.transient())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cluster::mock::{Mock, Reply};

    async fn answered(conditions: Value, then: Reply) -> Error {
        let filed =
            json!({"metadata": {"name": "csr-1"}, "spec": {"request": "", "signerName": ""}});
        let mut later = filed.clone();
        later["status"] = json!({"conditions": conditions});
        let list = json!({"metadata": {"resourceVersion": "1"}, "items": [later]});
        let mock = Mock::serve(vec![Reply::json(201, filed), Reply::json(200, list), then]);
        request(
            &mock.api(),
            &"a".parse().unwrap(),
            &new_key().unwrap(),
            &Grant::default(),
            Duration::ZERO,
        )
        .await
        .unwrap_err()
    }

    #[tokio::test]
    async fn a_denial_is_final_and_gives_its_reason() {
        let denied = json!([{"type": "Denied", "status": "True", "message": "not on the list"}]);
        let error = answered(denied, Reply::Hang).await;
        assert!(!error.transient && error.is_caused_by(Cause::Denial));
        assert!(error.message.contains("not on the list"), "{error}");
    }

    #[tokio::test]
    async fn a_request_that_nobody_approves_is_named() {
        let error = answered(json!([]), Reply::Quiet).await;
        assert!(error.transient && !error.is_caused_by(Cause::Denial));
        let text = error.to_string();
        assert!(text.contains("kubectl certificate approve csr-1"), "{text}");
    }
}
