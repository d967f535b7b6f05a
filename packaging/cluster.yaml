# Worker latency profiles for a whole cluster: kubectl apply -f cluster.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeconfigs.nodereg.io
spec:
  group: nodereg.io
  scope: Cluster
  names: {kind: NodeConfig, plural: nodeconfigs, singular: nodeconfig}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Profile, type: string, jsonPath: .spec.workerLatencyProfile}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Settings that nodereg applies on every worker. There is one, named cluster, and it has no status.
          title: NodeConfig
          type: object
          properties:
            spec:
              type: object
              properties:
                workerLatencyProfile:
                  description: Sets how often a worker's kubelet computes its status, to 10s, 20s or 1m.
                  type: string
                  enum: [Default, MediumUpdateAverageReaction, LowUpdateSlowReaction]
          # At the root, because a rule on a field is skipped when the field is absent on either side.
          x-kubernetes-validations:
            - rule: self.metadata.name == 'cluster'
              message: the only NodeConfig is the one named cluster
            - rule: >-
                [self, oldSelf].exists(o, has(o.spec) && has(o.spec.workerLatencyProfile) &&
                o.spec.workerLatencyProfile == 'MediumUpdateAverageReaction') ||
                ![self, oldSelf].exists_one(o, has(o.spec) && has(o.spec.workerLatencyProfile) &&
                o.spec.workerLatencyProfile == 'LowUpdateSlowReaction')
              message: >-
                a jump between Default (or unset) and LowUpdateSlowReaction is prohibited:
                go through MediumUpdateAverageReaction
---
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
