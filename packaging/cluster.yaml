# Latency profiles and node pools for a whole cluster: kubectl apply -f cluster.yaml
# It runs nothing. Pools also need the controller: see controller.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodereg:read-node-config
rules:
  - apiGroups: [nodereg.io]
    resources: [nodeconfigs]
    resourceNames: [cluster]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodereg:read-node-config
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodereg:read-node-config"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
---
# A join with a pool's token reads the pool, so that the Node registers with its taints.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodereg:read-node-pools
rules:
  - {apiGroups: [nodereg.io], resources: [nodepools, nodepoolmembers], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodereg:read-node-pools
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodereg:read-node-pools"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers"}
  # A join that is resumed has only the node's certificate.
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
---
# The tokens of `nodereg token create` have the rights of kubeadm's, all but the automatic approval.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "nodereg:node-bootstrapper"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-bootstrapper"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:nodereg"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "nodereg:get-nodes"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kubeadm:get-nodes"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:nodereg"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "nodereg:kubelet-config", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kubeadm:kubelet-config"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:nodereg"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "nodereg:kubeadm-config", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kubeadm:nodes-kubeadm-config"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:nodereg"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodereg:controller
rules:
  - {apiGroups: [nodereg.io], resources: [nodepools], verbs: [list, watch]}
  - {apiGroups: [nodereg.io], resources: [nodepools/status], verbs: [patch]}
  - {apiGroups: [nodereg.io], resources: [nodepoolmembers], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [nodereg.io], resources: [nodeconfigs], resourceNames: [cluster], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  # Pods show what a label or a taint would cost. A pool that drains evicts those first.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # A pool's `startup` waits for these.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get]}
  # No serving certificate may name a Service.
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list, watch, patch]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [patch]}
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kubelet-serving, kubernetes.io/kube-apiserver-client-kubelet]
    verbs: [approve]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodereg:controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodereg:controller"}
subjects:
  - {kind: ServiceAccount, name: nodereg-controller, namespace: kube-system}
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: nodereg-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "nodereg:controller", namespace: kube-system}
rules:
  # A Lease also records the one use of a node's token.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodereg-controller], verbs: [update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kubeadm-config], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "nodereg:controller", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodereg:controller"}
subjects:
  - {kind: ServiceAccount, name: nodereg-controller, namespace: kube-system}
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: nodereg-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "nodereg:controller", namespace: default}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "nodereg:controller", namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodereg:controller"}
subjects:
  - {kind: ServiceAccount, name: nodereg-controller, namespace: kube-system}
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: nodereg-controller}
---
# kubeadm shows cluster-info to anonymous users alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "nodereg:controller", namespace: kube-public}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "nodereg:controller", namespace: kube-public}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodereg:controller"}
subjects:
  - {kind: ServiceAccount, name: nodereg-controller, namespace: kube-system}
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: nodereg-controller}
# The rest follows from the types in src/api. Write it with: NODEREG_BLESS=1 cargo test packaged
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeconfigs.nodereg.io
spec:
  group: nodereg.io
  names:
    kind: NodeConfig
    plural: nodeconfigs
    singular: nodeconfig
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: ".spec.workerLatencyProfile"
      name: Profile
      type: string
    - jsonPath: ".metadata.creationTimestamp"
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "Settings that nodereg applies on every worker. There is one, named cluster, and it has no status."
        properties:
          spec:
            properties:
              workerLatencyProfile:
                description: "Sets how often a worker's kubelet computes its status, to 10s, 20s or 1m."
                enum:
                - Default
                - MediumUpdateAverageReaction
                - LowUpdateSlowReaction
                type: string
            type: object
        title: NodeConfig
        type: object
        x-kubernetes-validations:
        - message: "the only NodeConfig is the one named cluster"
          rule: "self.metadata.name == 'cluster'"
        - message: "a jump between Default (or unset) and LowUpdateSlowReaction is prohibited: go through MediumUpdateAverageReaction"
          rule: "[self, oldSelf].exists(o, has(o.spec) && has(o.spec.workerLatencyProfile) && o.spec.workerLatencyProfile == 'MediumUpdateAverageReaction') || ![self, oldSelf].exists_one(o, has(o.spec) && has(o.spec.workerLatencyProfile) && o.spec.workerLatencyProfile == 'LowUpdateSlowReaction')"
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepools.nodereg.io
spec:
  group: nodereg.io
  names:
    kind: NodePool
    plural: nodepools
    shortNames:
    - nrpool
    singular: nodepool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: ".status.nodes"
      name: Nodes
      type: integer
    - jsonPath: ".status.updated"
      name: Updated
      type: integer
    - jsonPath: ".status.conditions[?(@.type==\"Progressing\")].reason"
      name: Status
      type: string
    - jsonPath: ".metadata.creationTimestamp"
      name: Age
      type: date
    - jsonPath: ".status.conditions[?(@.type==\"Progressing\")].message"
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "A group of nodes with the same labels, taints and kubelet settings."
        properties:
          spec:
            default: {}
            properties:
              kubelet:
                default: {}
                description: "Kubelet settings, which are rolled out node by node. A node's own configuration wins over them."
                properties:
                  containerLogMaxFiles:
                    minimum: 0.0
                    type: integer
                  containerLogMaxSize:
                    type: string
                  containerLogMaxWorkers:
                    minimum: 0.0
                    type: integer
                  containerLogMonitorInterval:
                    pattern: "^(0|([0-9.]+(ms|s|m|h))+)$"
                    type: string
                  eventBurst:
                    minimum: 0.0
                    type: integer
                  eventRecordQPS:
                    minimum: 0.0
                    type: integer
                  evictionHard:
                    additionalProperties:
                      type: string
                    type: object
                  evictionMaxPodGracePeriod:
                    minimum: 0.0
                    type: integer
                  evictionMinimumReclaim:
                    additionalProperties:
                      type: string
                    type: object
                  evictionPressureTransitionPeriod:
                    pattern: "^(0|([0-9.]+(ms|s|m|h))+)$"
                    type: string
                  evictionSoft:
                    additionalProperties:
                      type: string
                    type: object
                  evictionSoftGracePeriod:
                    additionalProperties:
                      type: string
                    type: object
                  imageGCHighThresholdPercent:
                    minimum: 0.0
                    type: integer
                  imageGCLowThresholdPercent:
                    minimum: 0.0
                    type: integer
                  imageMaximumGCAge:
                    pattern: "^(0|([0-9.]+(ms|s|m|h))+)$"
                    type: string
                  imageMinimumGCAge:
                    pattern: "^(0|([0-9.]+(ms|s|m|h))+)$"
                    type: string
                  kubeAPIBurst:
                    minimum: 0.0
                    type: integer
                  kubeAPIQPS:
                    minimum: 0.0
                    type: integer
                  kubeReserved:
                    additionalProperties:
                      type: string
                    type: object
                  maxParallelImagePulls:
                    minimum: 0.0
                    type: integer
                  maxPods:
                    minimum: 0.0
                    type: integer
                  mergeDefaultEvictionSettings:
                    type: boolean
                  podPidsLimit:
                    minimum: 0.0
                    type: integer
                  podsPerCore:
                    minimum: 0.0
                    type: integer
                  registryBurst:
                    minimum: 0.0
                    type: integer
                  registryPullQPS:
                    minimum: 0.0
                    type: integer
                  runtimeRequestTimeout:
                    pattern: "^(0|([0-9.]+(ms|s|m|h))+)$"
                    type: string
                  serializeImagePulls:
                    type: boolean
                  serverTLSBootstrap:
                    type: boolean
                  shutdownGracePeriod:
                    pattern: "^(0|([0-9.]+(ms|s|m|h))+)$"
                    type: string
                  shutdownGracePeriodCriticalPods:
                    pattern: "^(0|([0-9.]+(ms|s|m|h))+)$"
                    type: string
                  systemReserved:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              kubeletVersion:
                description: "The kubelet that members run, such as \"1.35\" or \"1.35.2\". Each starts it in its turn, once it is installed there."
                nullable: true
                pattern: "^v?1\\.[0-9]{1,3}(\\.[0-9]{1,3})?$"
                type: string
              labels:
                additionalProperties:
                  pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                  type: string
                default: {}
                description: "Labels for every member. They may be roles, or others that a node may not set itself."
                maxProperties: 64
                type: object
                x-kubernetes-validations:
                - message: "a key is not a valid label key"
                  rule: "self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))"
                - message: "labels that start with node-restriction.kubernetes.io/nodereg- are nodereg's own"
                  rule: "self.all(key, !key.startsWith('node-restriction.kubernetes.io/nodereg-'))"
              nodeNames:
                default: []
                description: "The names of Nodes that are members. Other nodes become members by joining with the pool's token."
                items:
                  maxLength: 253
                  pattern: "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"
                  type: string
                maxItems: 5000
                type: array
              rollout:
                default:
                  maxUnavailable: 1
                  paused: false
                properties:
                  drain:
                    nullable: true
                    properties:
                      deleteEmptyDirData:
                        default: false
                        description: "Also evict pods that have an emptyDir volume, whose data is then lost."
                        type: boolean
                      timeout:
                        description: "How long a disruption budget may hold a drain up. The default is 10m."
                        nullable: true
                        pattern: "^(0|([0-9.]+(ms|s|m|h))+)$"
                        type: string
                    type: object
                  maxUnavailable:
                    default: 1
                    description: "How many members may take a change at the same time: a number, or a percentage. The first goes alone."
                    maximum: 5000.0
                    minimum: 1.0
                    nullable: true
                    pattern: "^([1-9][0-9]?|100)%$"
                    x-kubernetes-int-or-string: true
                  paused:
                    default: false
                    description: "While this is true, no member begins a change. Each still reports whether it could take it."
                    type: boolean
                  soak:
                    description: "How long a member must stay healthy after a change before it stops counting against maxUnavailable. The default is 30s."
                    nullable: true
                    pattern: "^(0|([0-9.]+(ms|s|m|h))+)$"
                    type: string
                  strategy:
                    description: "Whether the pool restarts its members' kubelets, and drains them first where a change needs that. With Manual, the default, each node's restart.policy decides."
                    enum:
                    - Manual
                    - Restart
                    - Drain
                    - null
                    nullable: true
                    type: string
                type: object
              servingCertificates:
                default: Manual
                description: "Who approves the members' requests for serving certificates: an admin, or the controller."
                enum:
                - Manual
                - Approve
                type: string
              startup:
                description: "What must be ready on a member before it gets new pods, after it has joined and after each boot. Until then it has the taint nodereg.io/starting."
                nullable: true
                properties:
                  csiDrivers:
                    default: []
                    description: "The CSI drivers that must be registered there."
                    items:
                      maxLength: 63
                      pattern: "^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$"
                      type: string
                    maxItems: 16
                    type: array
                  daemonSets:
                    default: []
                    description: "Each is NAMESPACE/NAME, and must tolerate that taint."
                    items:
                      maxLength: 317
                      pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"
                      type: string
                    maxItems: 16
                    type: array
                  taints:
                    default: []
                    description: "More taints that a member by token registers with. Their owners lift them, and nothing puts them back."
                    items:
                      properties:
                        effect:
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          pattern: "^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"
                          type: string
                        value:
                          default: ""
                          pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                          type: string
                      required:
                      - effect
                      - key
                      type: object
                    maxItems: 16
                    type: array
                    x-kubernetes-list-map-keys:
                    - key
                    - effect
                    x-kubernetes-list-type: map
                type: object
              subnets:
                default: []
                description: "Where the members' addresses lie. A serving certificate is approved only for addresses in them."
                items:
                  pattern: "^[0-9a-fA-F:.]+/[0-9]{1,3}$"
                  type: string
                maxItems: 256
                type: array
              taints:
                default: []
                description: "Taints for every member."
                items:
                  properties:
                    effect:
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      pattern: "^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"
                      type: string
                    value:
                      default: ""
                      pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - key
                - effect
                x-kubernetes-list-type: map
            type: object
          status:
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              nodes:
                default: 0
                description: "The members that have a Node."
                format: int32
                type: integer
              notUpdated:
                default: []
                description: "The first 50 of the others, each with its reason."
                items:
                  properties:
                    message:
                      default: ""
                      type: string
                    node:
                      default: ""
                      type: string
                    reason:
                      default: ""
                      type: string
                  type: object
                type: array
              observedGeneration:
                default: 0
                format: int64
                type: integer
              provedKubelet:
                description: "The revision of spec.kubelet, once a member has run well on it. Only then does a joining node start on it."
                nullable: true
                type: string
              rollout:
                default:
                  failures: []
                  tried: []
                  turns: []
                description: "What must outlast a controller, and a Node."
                properties:
                  failures:
                    default: []
                    description: "The failures that halt the pool."
                    items:
                      properties:
                        message:
                          type: string
                        node:
                          type: string
                        reason:
                          type: string
                        revision:
                          type: string
                      required:
                      - message
                      - node
                      - reason
                      - revision
                      type: object
                    type: array
                  tried:
                    default: []
                    description: "The revisions that a first member has taken alone, and stayed well on."
                    items:
                      type: string
                    type: array
                  turns:
                    default: []
                    description: "The places that are taken."
                    items:
                      properties:
                        forLabels:
                          description: "The turn is for labels and taints, and not for the kubelet."
                          type: boolean
                        node:
                          type: string
                        revision:
                          type: string
                        since:
                          type: string
                        wellSince:
                          nullable: true
                          type: string
                      required:
                      - forLabels
                      - node
                      - revision
                      - since
                      type: object
                    type: array
                type: object
              updated:
                default: 0
                description: "Those that are seen to have all of the pool's labels, taints and settings, and to be well."
                format: int32
                type: integer
            type: object
        title: NodePool
        type: object
        x-kubernetes-validations:
        - message: "a pool's name has no dot and at most 63 characters, because a token's group and a label hold it"
          rule: "size(self.metadata.name) <= 63 && !self.metadata.name.contains('.')"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepoolmembers.nodereg.io
spec:
  group: nodereg.io
  names:
    kind: NodePoolMember
    plural: nodepoolmembers
    singular: nodepoolmember
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: ".spec.pool"
      name: Pool
      type: string
    - jsonPath: ".spec.tokenID"
      name: Token
      type: string
    - jsonPath: ".metadata.creationTimestamp"
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "Records that the node of this name joined with a pool's token. Delete it to take the node out of the pool."
        properties:
          spec:
            properties:
              named:
                description: "An admin made the token for this very name."
                nullable: true
                type: boolean
              pool:
                type: string
              requestedAt:
                description: "When the node asked for its first certificate."
                format: date-time
                type: string
              tokenID:
                description: "The public half of the token."
                type: string
            required:
            - pool
            - requestedAt
            - tokenID
            type: object
        required:
        - spec
        title: NodePoolMember
        type: object
    served: true
    storage: true
