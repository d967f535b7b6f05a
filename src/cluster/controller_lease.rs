//! The Lease that the leading controller holds.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;

use super::{Api, Server};
use crate::error::Result;

pub const NAMESPACE: &str = "kube-system";
pub const NAME: &str = "nodereg-controller";
pub const DURATION_SECONDS: u8 = 15;

/// Whether a controller holds the Lease, and has renewed it lately by the server's clock.
pub async fn is_held(api: &Api, server: &Server) -> Result<bool> {
    let leases = api.within::<Lease>(NAMESPACE);
    let lease = api.read_if_present(leases.get(NAME)).await?;
    let spec = lease.and_then(|it| it.spec).unwrap_or_default();
    let skew = server.clock_skew.unwrap_or_default();
    let age = spec
        .renew_time
        .map(|time| Timestamp::now().duration_since(time.0).saturating_sub(skew));
    Ok(spec.holder_identity.is_some_and(|it| !it.is_empty())
        && age.is_some_and(|age| age.as_secs() <= DURATION_SECONDS.into()))
}
