//! The faults of docs/faults.md, under its numbers. nodereg carries on or names the cause promptly, leaves no
//! token, and succeeds once the cause is gone.

mod discovery;
mod host;
mod joined;

use crate::support::{Host, Output, PROMPTLY, Token, undisturbed};

/// A join that must end promptly with this code, having written nothing.
#[track_caller]
fn refused(host: &Host, token: &Token, args: &str, code: i32) -> Output {
    let output = host.assert_writes_nothing(|| undisturbed(|| host.join_with(token, args)));
    host.assert_no_trace_of(token);
    output.exits(code).within(PROMPTLY)
}

#[track_caller]
fn joins(host: &Host, args: &str) -> Output {
    let output = host.join(&format!("--wait-ready {args}")).succeeds();
    host.assert_no_trace_of(&host.cluster.token);
    output
}
