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
      # In Istio's ambient mode, calls to any port arrive through a tunnel on 15008.
      ports: [{port: 8081}, {port: 8080}, {port: 15008}]
    # In that mode, the kubelet's probes come from these addresses.
    - from: [{ipBlock: {cidr: 169.254.7.127/32}}, {ipBlock: {cidr: "fd16:9254:7127:1337:ffff:ffff:ffff:ffff/128"}}]
      ports: [{port: 8080}]
    - from: {{ toJson .Values.networkPolicy.scrapers }}
      ports: [{port: 9090}]
{{- end }}
