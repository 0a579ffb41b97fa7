{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sluicegate.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "sluicegate.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson .Values.networkPolicy.clients }}
      ports: [{port: 8081}, {port: 8080}]
    - from: {{ toJson .Values.networkPolicy.scrapers }}
      ports: [{port: 9090}]
{{- end }}
