{{- if not .Values.existingRulesConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sluicegate.metadata" . | nindent 2 }}
data:
  {{- dict "rules.yaml" (required "give rules or existingRulesConfigMap" .Values.rules) | toYaml | nindent 2 }}
{{- end }}
