{{- /* packaging/controller.yaml has the reasons, and a test holds the two together. */ -}}
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodereg-controller, namespace: kube-system}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nodereg-controller, namespace: kube-system}
spec:
  replicas: {{ .Values.replicas }}
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: nodereg-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nodereg-controller}
    spec:
      serviceAccountName: nodereg-controller
      priorityClassName: system-cluster-critical
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      hostNetwork: true
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: controller
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [controller, "--metrics-address={{ .Values.metrics.host }}:{{ .Values.metrics.port }}"]
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }} }
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: metrics, path: /healthz}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: metrics, path: /metrics}
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
