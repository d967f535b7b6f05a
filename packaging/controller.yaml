# The pool controller as a Deployment. Apply cluster.yaml first, and load the release's image or name your copy of it.
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodereg-controller, namespace: kube-system}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nodereg-controller, namespace: kube-system}
spec:
  replicas: 1
  # Two pods on one host would want the same port.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: nodereg-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nodereg-controller}
    spec:
      serviceAccountName: nodereg-controller
      priorityClassName: system-cluster-critical
      # On a worker, that worker's root could take its credential.
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      # It must resolve the cluster's endpoint as the nodes do, and work before the pod network does.
      hostNetwork: true
      containers:
        - name: controller
          image: localhost/nodereg:0.2.0
          imagePullPolicy: IfNotPresent
          args: [controller, "--metrics-address=127.0.0.1:10291"]
          ports:
            - {name: metrics, containerPort: 10291}
          # /healthz fails while the API server is away, too, and no restart mends that.
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: metrics, path: /healthz}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: metrics, path: /metrics}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 10m, memory: 50Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
