{{- /* As templates, so that upgrades update them, which Helm's own crds/ folder would not. */}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "generated-crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if $crd.Error }}{{ fail (printf "%s: %s" $path $crd.Error) }}{{ end }}
{{- $metadata := dict "annotations" (dict "helm.sh/resource-policy" "keep") "labels" (include "ticketpod.labels" $ | fromYaml) }}
---
{{ mergeOverwrite $crd (dict "metadata" $metadata) | toYaml }}
{{- end }}
{{- end }}
