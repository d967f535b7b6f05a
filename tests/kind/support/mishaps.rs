//! Things that happen to a host during its life.

use super::{ENV_FILE, Host, KUBELET_CONFIG, STATE, eventually, lab};

pub const CURRENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

impl Host {
    /// Replaces the certificate, in place, with one for the same key that is valid between these times, as `date -d` reads them.
    pub fn redate_certificate(&self, start: &str, end: &str) {
        let request = self.sh(&format!(
            "openssl x509 -x509toreq -in {CURRENT} -signkey {CURRENT}"
        ));
        let (signer, directory) = (&self.cluster.control_plane, format!("/tmp/{}", self.name));
        signer.write(&format!("{directory}/request"), request);
        signer.write(
            &format!("{directory}/ca.conf"),
            "[ca]\ndatabase=index\nserial=serial\npolicy=names\nx509_extensions=client\n\
         [names]\norganizationName=supplied\ncommonName=supplied\n\
         [client]\nextendedKeyUsage=clientAuth\n",
        );
        let certificate = signer.sh(&format!(
            "cd {directory}; : >index
        at() {{ date -u -d \"$1\" +%Y%m%d%H%M%SZ; }}
        openssl ca -batch -notext -config ca.conf -name ca -md sha256 -create_serial -outdir . -in request \
            -cert /etc/kubernetes/pki/ca.crt -keyfile /etc/kubernetes/pki/ca.key \
            -startdate $(at '{start}') -enddate $(at '{end}')"
        ));
        let key = self.sh(&format!("openssl ec -in {CURRENT}"));
        self.write(CURRENT, format!("{certificate}\n{key}\n"));
    }

    /// The files of nodereg's that exist under `root` and lack their last line.
    #[track_caller]
    pub fn torn_files(&self, root: &str) -> Vec<&'static str> {
        let endings = [
            (STATE, "\n}"),
            (ENV_FILE, "\""),
            (KUBELET_CONFIG, "volumeStatsAggPeriod: 0s"),
            ("/var/lib/kubelet/instance-config.yaml", ".sock\""),
            (CURRENT, "END PRIVATE KEY-----"),
            ("/var/lib/kubelet/pki/kubelet.crt", "END CERTIFICATE-----"),
            ("/var/lib/kubelet/pki/kubelet.key", "PRIVATE KEY-----"),
            ("/etc/kubernetes/pki/ca.crt", "END CERTIFICATE-----"),
            (
                "/etc/kubernetes/kubelet.conf",
                &format!("client-key: {CURRENT}"),
            ),
            (
                "/etc/nodereg/conf.d/zz-join.yaml",
                "kind: JoinConfiguration",
            ),
        ];
        let paths: Vec<&str> = endings.iter().map(|(path, _)| *path).collect();
        let texts = self.sh(&format!(
            r"cd {root}/; for path in {}; do
                if [[ -L .$path ]]; then path=$(readlink .$path); fi
                if [[ -e .$path ]]; then cat .$path; else echo absent; fi; printf '\0'
            done",
            paths.join(" ")
        ));
        let texts = texts.split('\0').map(str::trim_end);
        let is_torn = |((_, ending), text): &(&(&str, &str), &str)| {
            *text != "absent" && !text.ends_with(ending)
        };
        endings
            .iter()
            .zip(texts)
            .filter(is_torn)
            .map(|((path, _), _)| *path)
            .collect()
    }

    /// Forgets the join, without the help of the program under test.
    pub fn wipe(&self) {
        self.sh("systemctl stop kubelet
            rm -rf /etc/kubernetes/{pki,kubelet.conf} /etc/nodereg/conf.d/zz-join.yaml /var/lib/nodereg/* \
                /var/lib/kubelet/{pki,*.yaml,*.env,nodereg-managed}");
        self.cluster
            .kubectl(&format!("delete node {} --ignore-not-found", self.name));
    }

    /// Makes the API server seem to hang during `action`: this host's packets to it vanish.
    pub fn black_hole<T>(&self, action: impl FnOnce() -> T) -> T {
        self.filter("DROP", action)
    }

    pub fn reboot(&self) {
        lab::run("reboot-host", &[&self.name]);
    }

    /// Installs another kubelet binary, as a package upgrade would, without restarting it.
    pub fn swap_kubelet(&self, version: &str) {
        self.swap_program("kubelet", version);
    }

    pub fn swap_program(&self, name: &str, version: &str) {
        let path = format!("/usr/bin/{name}");
        self.write(&format!("{path}.new"), lab::read_image(version, &path));
        self.sh(&format!("chmod 755 {path}.new; mv {path}.new {path}"));
    }

    /// Makes the API server refuse this host's connections, old and new, during `action`.
    pub fn cut_off<T>(&self, action: impl FnOnce() -> T) -> T {
        self.filter("REJECT --reject-with tcp-reset", action)
    }

    fn filter<T>(&self, verdict: &str, action: impl FnOnce() -> T) -> T {
        let rule = format!("OUTPUT -p tcp --dport 6443 -j {verdict}");
        self.sh(&format!("iptables -I {rule}; ip6tables -I {rule}"));
        let result = action();
        self.sh(&format!("iptables -D {rule}; ip6tables -D {rule}"));
        result
    }

    /// Restarts the kubelet as an admin would, and waits until it is healthy.
    pub fn restart_kubelet(&self) {
        self.sh("systemctl restart kubelet");
        self.wait_healthy();
    }

    #[track_caller]
    pub fn wait_healthy(&self) {
        eventually("the kubelet is healthy", || {
            self.run("curl -sf 127.0.0.1:10248/healthz").code == Some(0)
        });
    }
}
