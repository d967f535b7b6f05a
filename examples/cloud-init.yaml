#cloud-config
# For a Debian or Ubuntu image that has the kubelet and a container runtime. The daemon does the join.
# Replace the endpoint, the hash and the token with those from
# `kubeadm token create --ttl 1h --print-join-command`, and the URL with that of your package.
write_files:
  - path: /etc/nodereg/config.yaml
    content: |
      apiVersion: kubeadm.k8s.io/v1beta4
      kind: JoinConfiguration
      discovery:
        bootstrapToken:
          apiServerEndpoint: 192.0.2.10:6443
          caCertHashes:
            - sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
      nodeRegistration:
        taints:
          - {key: example.com/pool, value: batch, effect: NoSchedule}
      ---
      apiVersion: nodereg.io/v1alpha1
      kind: AgentConfiguration
      labels:
        example.com/pool: batch
      tokenFile: /run/nodereg/token
  - path: /run/nodereg/token
    permissions: "0600"
    content: abcdef.0123456789abcdef
runcmd:
  - [curl, -fsSL, --retry, "5", -o, /run/nodereg.deb, "https://packages.example.com/nodereg_0.2.0_amd64.deb"]
  - [systemctl, enable, kubelet]
  # Installing the deb starts the daemon.
  - [dpkg, -i, /run/nodereg.deb]
