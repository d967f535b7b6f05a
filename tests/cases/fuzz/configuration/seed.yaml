apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
caCertPath: /etc/kubernetes/pki/ca.crt
discovery: {file: {kubeConfigPath: "https://example.com/a.conf"}, tlsBootstrapToken: abcdef.0123456789abcdef}
timeouts: {discovery: 1m30s, tlsBootstrap: 1.5s}
patches: {directory: /patches}
controlPlane: {localAPIEndpoint: {advertiseAddress: 192.0.2.5, bindPort: 6443}}
nodeRegistration:
  kubeletExtraArgs: [{name: feature-gates, value: "A=true,NodeSwap=false"}, {name: provider-id, value: 'a "b" $c'}]
---
apiVersion: nodereg.io/v1alpha1
kind: AgentConfiguration
labels: {example.com/pool: batch}
annotations: {example.com/rack: r 12}
nodeIP: {subnets: [192.0.2.0/24, "2001:db8::/64"]}
kubelet: {maxPods: 200, memoryThrottlingFactor: 0.9, evictionHard: {memory.available: 5%}, clusterDNS: [10.0.0.10], port: null}
latencyProfile: Default
restart: {policy: Automatic, spread: 5m}
drift: Repair
tokenFile: /run/token
metricsAddress: ":10290"
