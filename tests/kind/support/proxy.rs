//! A CONNECT proxy that notes where it is asked to go.

use super::Host;

pub const LOG: &str = "/run/proxy.log";

/// Starts a CONNECT proxy on the host's loopback, and returns the variable that selects it.
pub fn start(host: &Host) -> &'static str {
    host.write("/run/proxy.sh", include_str!("proxy.sh"));
    host.write(LOG, "");
    host.serve(
        3128,
        &format!("systemd-socket-activate --inetd -a -l 127.0.0.1:3128 bash /run/proxy.sh {LOG}"),
    );
    "HTTPS_PROXY=http://127.0.0.1:3128"
}
