{{- define "sluicegate.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{ $name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "sluicegate.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "sluicegate.metadata" -}}
name: {{ include "sluicegate.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "sluicegate.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The variables that the chart sets, unless they are empty or `env` has them. */}}
{{- define "sluicegate.env" -}}
{{- $redis := .Values.redis -}}
RULES: /etc/sluicegate/rules
USE_PROMETHEUS: "true"
{{- /* A Service balances connections, so a new replica gets calls only when clients reconnect. */}}
GRPC_MAX_CONNECTION_AGE: 5m
{{- if .hasRedis }}
REDIS_URL: {{ quote $redis.url }}
REDIS_TYPE: {{ quote $redis.type }}
REDIS_TLS: {{ quote $redis.tls }}
REDIS_USERNAME: {{ quote $redis.username }}
{{- if $redis.existingSecret }}
REDIS_AUTH_FILE: /etc/sluicegate/redis/password
{{- end }}
STORE_FAILURE: {{ quote .Values.storeFailure }}
EXPECTED_REPLICAS: {{ max .most 1 | quote }}
{{- end }}
{{- end }}

{{/*
The Deployment's `replicas`, or nothing to leave that to the autoscaler.

An upgrade that drops the field resets it to 1. So with autoscaling on, the chart repeats the running number, until
server-side apply has recorded that the field is no longer Helm's. To state it after that would make a rollback
conflict with the autoscaler.
*/}}
{{- define "sluicegate.replicas" -}}
{{- if not .Values.autoscaling.enabled }}
  {{- .Values.replicas }}
{{- else }}
  {{- with lookup "apps/v1" "Deployment" .Release.Namespace (include "sluicegate.name" .) }}
    {{- $replicas := .spec.replicas }}
    {{- range .metadata.managedFields }}
      {{- $fields := dig "fieldsV1" "f:spec" dict . }}
      {{- if and (eq .operation "Apply") (hasKey $fields "f:selector") (not (hasKey $fields "f:replicas")) }}
        {{- $replicas = "" }}
      {{- end }}
    {{- end }}
    {{- $replicas }}
  {{- end }}
{{- end }}
{{- end }}
