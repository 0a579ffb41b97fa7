{{- $redis := .Values.redis }}
{{- $own := list }}
{{- range .Values.env }}
{{- $own = append $own .name }}
{{- end }}
{{- $hasRedis := or $redis.url (has "REDIS_URL" $own) }}
{{- $most := .Values.autoscaling.enabled | ternary .Values.autoscaling.maxReplicas .Values.replicas | int }}
{{- if and (gt $most 1) (not $hasRedis) }}
{{- fail "several replicas need redis.url: without Redis each counts alone, and every limit is multiplied" }}
{{- end }}
{{- if and (not $hasRedis) (or $redis.existingSecret $redis.username $redis.tls) }}
{{- fail "redis has settings, but no redis.url" }}
{{- end }}
{{- if regexMatch ":[^/]*@" ($redis.url | default "") }}
{{- fail "redis.url has a password, which anyone who can list pods would see: put it in redis.existingSecret" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sluicegate.metadata" . | nindent 2 }}
spec:
  {{- with include "sluicegate.replicas" . }}
  replicas: {{ . }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "sluicegate.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "sluicegate.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sluicegate
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/bin/sluicegate]
          env:
            {{- range $name, $value := include "sluicegate.env" (dict "Values" .Values "hasRedis" $hasRedis "most" $most) | fromYaml }}
            {{- if and $value (not (has $name $own)) }}
            - {name: {{ $name }}, value: {{ quote $value }}}
            {{- end }}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 8081}
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
            periodSeconds: 2
          {{- /* Not /healthcheck, which can wait for Redis: a restart would not bring that back. */}}
          startupProbe:
            tcpSocket: {port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            tcpSocket: {port: http}
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: rules, mountPath: /etc/sluicegate/rules, readOnly: true}
            {{- if $redis.existingSecret }}
            - {name: redis, mountPath: /etc/sluicegate/redis, readOnly: true}
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: rules
          configMap:
            name: {{ .Values.existingRulesConfigMap | default (include "sluicegate.name" .) | quote }}
        {{- with $redis.existingSecret }}
        - name: redis
          secret:
            secretName: {{ quote . }}
            items: [{key: {{ quote $redis.passwordKey }}, path: password}]
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "sluicegate.selector" . | nindent 14 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
