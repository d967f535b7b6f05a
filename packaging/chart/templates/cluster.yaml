{{- /* As templates, the definitions follow an upgrade. They outlast an uninstall, which would delete every pool with them. */ -}}
{{- $definition := "kind: CustomResourceDefinition\nmetadata:\n" -}}
{{ .Files.Get "cluster.yaml" | replace $definition (print $definition "  annotations: {helm.sh/resource-policy: keep}\n") }}
