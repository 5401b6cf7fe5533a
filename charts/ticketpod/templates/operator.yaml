apiVersion: v1
kind: ServiceAccount
metadata: {{- include "ticketpod.metadata" (list . "operator") | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "ticketpod.metadata" (list . "operator") | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  revisionHistoryLimit: 3
  selector:
    matchLabels: {{- include "ticketpod.selectorLabels" (list . "operator") | nindent 6 }}
  template: {{- include "ticketpod.podTemplate" (dict "root" . "component" "operator") | nindent 4 }}
