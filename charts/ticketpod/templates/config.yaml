apiVersion: v1
kind: ConfigMap
metadata: {{- include "ticketpod.metadata" (list . "config") | nindent 2 }}
data:
  settings.json: |
    {{- include "ticketpod.settings" . | nindent 4 }}
