{{/*
Grants rules to a component's ServiceAccount. Takes a dict of root, component, name, rules (YAML) and namespaces.
With no namespaces the grant is cluster-wide.
*/}}
{{- define "ticketpod.grant" -}}
{{- $fullname := include "ticketpod.fullname" .root }}
{{- range $namespace := .namespaces | default (list "") }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $name := printf "%s-%s" $fullname $.name }}
{{- $metadata := dict "name" $name "labels" (include "ticketpod.labels" $.root | fromYaml) }}
{{- $_ := set $metadata.labels "app.kubernetes.io/component" $.component }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- $.rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $fullname }}-{{ $.component }}, namespace: {{ quote $.root.Release.Namespace }}}
{{- end }}
{{- end }}
