{{- /* The gateway's own pages. The operator makes an Ingress like it for each preview. */}}
{{- with .Values.previews.domain }}
{{- $host := printf "ticketpod.%s" . }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "ticketpod.metadata" (list $ "gateway") | nindent 2 }}
  annotations: {{- $.Values.previews.annotations | default dict | toYaml | nindent 4 }}
spec:
  {{- with $.Values.previews.ingressClassName }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $.Values.previews.tlsSecretName }}
  tls: [{hosts: [{{ quote $host }}], secretName: {{ quote . }}}]
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "ticketpod.fullname" $ }}-gateway, port: {name: people}}
{{- end }}
