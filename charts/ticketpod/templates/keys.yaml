{{- if not .Values.existingSecret }}
{{- $current := lookup "v1" "Secret" .Release.Namespace (include "ticketpod.keysSecret" .) }}
apiVersion: v1
kind: Secret
metadata: {{- include "ticketpod.metadata" (list . "keys") | nindent 2 }}
data:
  {{- range list "signingKey" "accessToken" }}
  {{ . }}: {{ dig "data" . (randAlphaNum 48 | b64enc) $current | quote }}
  {{- end }}
{{- end }}
