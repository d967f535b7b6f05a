image:
  # The name in the image's file. Change it if you push the image to a registry.
  repository: localhost/nodereg
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
# At most one for each control plane, because each takes a port of its host.
replicas: 1
metrics:
  # Or 0.0.0.0, so that Prometheus can scrape it from another host. The probes need one of the two.
  host: 127.0.0.1
  port: 10291
resources:
  requests: {cpu: 10m, memory: 50Mi}
  limits: {memory: 256Mi}
