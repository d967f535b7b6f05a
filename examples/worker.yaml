# One file for a whole pool of workers: nodereg join --config worker.yaml --token TOKEN
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken:
    # Both come from `kubeadm token create --print-join-command`.
    apiServerEndpoint: 192.0.2.10:6443
    caCertHashes:
      - sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
nodeRegistration:
  taints:
    - key: example.com/pool
      value: batch
      effect: NoSchedule
  kubeletExtraArgs:
    - name: v
      value: "2"
---
apiVersion: nodereg.io/v1alpha1
kind: AgentConfiguration
labels:
  example.com/pool: batch
annotations:
  example.com/rack: r12
kubelet:
  maxPods: 200
  featureGates:
    DisableNodeKubeProxyVersion: true
