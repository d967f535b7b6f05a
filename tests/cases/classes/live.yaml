# Changes every setting that src/model/class.rs calls live or predicted. Each batch is applied under
# running pods and then taken back, so each setting changes in both directions. `flip` turns a gate
# away from its default, where the kubelet has it and has not locked it. The test makes the files.
batches:
  - kubelet:
      allowedUnsafeSysctls: [net.core.*]
      authentication: {webhook: {cacheTTL: 1m}}
      authorization: {webhook: {cacheAuthorizedTTL: 1m}}
      clusterDNS: [192.0.2.53]
      clusterDomain: other.local
      configMapAndSecretChangeDetectionStrategy: Cache
      containerLogMaxFiles: 3
      containerLogMaxSize: 2Mi
      containerLogMaxWorkers: 2
      containerLogMonitorInterval: 5s
      contentType: application/json
      cpuManagerReconcilePeriod: 5s
      crashLoopBackOff: {maxContainerRestartPeriod: 30s}
      enableContentionProfiling: true
      enableDebugFlagsHandler: false
      enableProfilingHandler: false
      enableSystemLogQuery: true
      eventBurst: 20
      eventRecordQPS: 10
      evictionHard: {memory.available: 50Mi, nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
      evictionMaxPodGracePeriod: 30
      evictionMinimumReclaim: {memory.available: 10Mi}
      evictionPressureTransitionPeriod: 1m
      evictionSoft: {memory.available: 80Mi}
      evictionSoftGracePeriod: {memory.available: 1m}
      featureGates: {KubeletCrashLoopBackOffMax: true, NodeLogQuery: true}
      fileCheckFrequency: 5s
      hairpinMode: none
      healthzBindAddress: 127.0.0.2
      healthzPort: 10348
      httpCheckFrequency: 5s
      imageGCHighThresholdPercent: 99
      imageGCLowThresholdPercent: 98
      imageMaximumGCAge: 48h
      imageMinimumGCAge: 1h
      iptablesDropBit: 13
      iptablesMasqueradeBit: 12
      kubeAPIBurst: 40
      kubeAPIQPS: 20
      kubeReserved: {cpu: 100m, memory: 100Mi}
      logging: {verbosity: 2}
      makeIPTablesUtilChains: false
      maxOpenFiles: 1000
      maxParallelImagePulls: 2
      maxPods: 30
      mergeDefaultEvictionSettings: true
      nodeLeaseDurationSeconds: 30
      nodeStatusMaxImages: 5
      nodeStatusReportFrequency: 1m
      nodeStatusUpdateFrequency: 5s
      oomScoreAdj: 100
      podPidsLimit: 500
      podsPerCore: 25
      port: 10350
      readOnlyPort: 10355
      registerWithTaints: [{key: a, effect: NoExecute}]
      registryBurst: 4
      registryPullQPS: 2
      resolvConf: /etc/other-resolv.conf
      rotateCertificates: false
      runtimeRequestTimeout: 1m
      serializeImagePulls: false
      shutdownGracePeriod: 20s
      shutdownGracePeriodCriticalPods: 5s
      streamingConnectionIdleTimeout: 1h
      syncFrequency: 5s
      systemReserved: {cpu: 100m, memory: 100Mi}
      tlsCipherSuites: [TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256]
      tlsCurvePreferences: [29]
      tracing: {samplingRatePerMillion: 0}
      volumeStatsAggPeriod: 30s
    flags:
      config-dir: /etc/other-kubelet.d
      housekeeping-interval: 5s
      image-credential-provider-bin-dir: /etc/providers
      image-credential-provider-config: /etc/providers.yaml
      node-labels: a=b
      pod-infra-container-image: example.com/pause:1
      vmodule: kubelet=1
    flip: [ComponentFlagz, ComponentStatusz, ContainerCheckpoint, DisableNodeKubeProxyVersion, KubeletPSI, LoggingAlphaOptions]
  - kubelet:
      address: NODE_ADDRESS
      enableSystemLogHandler: false
      failCgroupV1: false
      failSwapOn: true
      protectKernelDefaults: true
      providerID: lab://table
      registerNode: false
      reservedSystemCPUs: "0"
      shutdownGracePeriodByPodPriority: [{priority: 0, shutdownGracePeriodSeconds: 10}]
      staticPodPath: /etc/kubernetes/manifests/
      tlsMinVersion: VersionTLS13
    flags:
      node-ip: NODE_ADDRESS
      register-with-taints: a=b:NoExecute
  - kubelet:
      serverTLSBootstrap: true
    flip:
      - ContextualLogging
      - GracefulNodeShutdown
      - GracefulNodeShutdownBasedOnPodPriority
      - ImageMaximumGCAge
      - KubeletCrashLoopBackOffMax
      - KubeletFineGrainedAuthz
      - KubeletServiceAccountTokenForCredentialProviders
      - LoggingBetaOptions
      - MatchLabelKeysInPodTopologySpread
      - MatchLabelKeysInPodTopologySpreadSelectorMerge
      - NodeLogQuery
      - ReloadKubeletServerCertificateFile
      - WindowsGracefulNodeShutdown
  # These cut the API server off, which the test waives.
  - kubelet:
      enableDebuggingHandlers: false
      enableServer: false
      tlsCertFile: /var/lib/kubelet/pki/kubelet.crt
      tlsPrivateKeyFile: /var/lib/kubelet/pki/kubelet.key
    flags:
      config: /var/lib/kubelet/../kubelet/config.yaml
    flip: [RotateKubeletServerCertificate]
