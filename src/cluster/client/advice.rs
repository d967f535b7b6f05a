//! Turns the failure of a call into an error that names the cause and the fix.

use std::time::Duration;

use http::StatusCode;

use super::{Api, UNREACHABLE_FIX};
use crate::cluster::transport::{DEADLINE, Failure};
use crate::error::{Cause, Error, root_cause};

impl Api {
    pub(super) fn silence(&self, limit: Duration) -> Error {
        Error::cluster(format!("no answer from {} within {limit:?}", self.route))
            .fix(UNREACHABLE_FIX)
            .transient()
    }

    pub(in crate::cluster) fn describe(&self, error: &kube::Error) -> Error {
        match (failure_of(error), error) {
            (Some(Failure::Silent), _) => self.silence(DEADLINE),
            (
                Some(Failure::Refused {
                    status,
                    message,
                    retry_after,
                    ..
                }),
                _,
            ) => Error {
                retry_after: *retry_after,
                ..self.refusal(*status, message.as_deref())
            },
            (_, kube::Error::Api(status)) => {
                let code =
                    StatusCode::from_u16(status.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
                self.refusal(code, Some(&status.message))
            }
            (_, kube::Error::SerdeError(error)) => {
                let problem = format!("cannot read the answer of {}: {error}", self.route);
                let fix = "see what answers there: \
                    it may be a proxy or another server, and not the API server";
                Error::cluster(problem).fix(fix).transient()
            }
            _ => self.unreachable(&root_cause(error)),
        }
    }

    pub(super) fn refusal(&self, status: StatusCode, message: Option<&str>) -> Error {
        let detail = message.map_or(String::new(), |message| format!(": {message}"));
        let mut error = Error::cluster(format!("{} answered {status}{detail}", self.route));
        error.status = Some(status.as_u16());
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            let fix = "the API server is overloaded or unwell; check the control plane";
            return error.fix(fix).transient();
        }
        error
    }

    fn unreachable(&self, cause: &str) -> Error {
        let mentions =
            |words: &[&str]| words.iter().any(|word| cause.to_lowercase().contains(word));
        let because = |cause: &str| Error::cluster(format!("cannot reach {}: {cause}", self.route));
        let error = because(cause);
        let untrusted = error.clone().caused_by(Cause::UntrustedServer);
        let transient = error.transient();
        if mentions(&["causedasendentity"]) {
            because("its certificate is marked CA:TRUE, which Go accepts from a server and nodereg does not")
                .fix("issue the server a certificate with CA:FALSE")
        } else if mentions(&["invalid peer certificate"]) && mentions(&["unsupported"]) {
            untrusted.fix("the server's certificate has a version, key or signature that nodereg does not support; issue it an X.509 v3 one with RSA or ECDSA, and SHA-2")
        } else if mentions(&["not valid yet", "expired"]) {
            transient
                .fix("check this host's clock (timedatectl), then the server certificate's dates")
        } else if mentions(&["not valid for name"]) {
            untrusted.fix("use an address that the server's certificate names, or add this one to apiServer.certSANs")
        } else if mentions(&["invalid peer certificate"]) {
            untrusted.fix("the server's certificate is not from the trusted CA: check the address, and any proxy that opens TLS")
        } else if self.has_proxy {
            transient.fix("check the proxy, or add the server to NO_PROXY")
        } else if mentions(&["lookup address"]) {
            transient.fix("check the name, and this host's DNS")
        } else {
            transient.fix(UNREACHABLE_FIX)
        }
    }
}

pub(super) fn failure_of(error: &kube::Error) -> Option<&Failure> {
    match error {
        kube::Error::Service(error) => error.downcast_ref(),
        _ => None,
    }
}
