image:
  # No image is published: build deploy/Dockerfile, push it, and name it here.
  repository: sluicegate
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one needs redis.url.
replicas: 1
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # A percentage of resources.requests.cpu.
  targetCPUUtilization: 60
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# The text of a rule file, with `---` between domains: --set-file rules=rules.yaml. A change restarts nothing.
rules: |
  domain: ratelimit
  descriptors:
    - key: remote_address
      ipv6_prefix: 64
      rate_limit: {algorithm: token_bucket, requests_per_unit: 600, unit: minute, burst: 100}
    - key: user
      rate_limit: {algorithm: token_bucket, requests_per_unit: 60, unit: minute, burst: 20}
# A ConfigMap of your own with rule files, used in the place of `rules`.
existingRulesConfigMap: ""

redis:
  # REDIS_URL, without a password. Empty counts in the pod's memory.
  url: ""
  # single, sentinel or cluster.
  type: single
  tls: false
  username: ""
  # A Secret with the password. A new password is used at the next connect, with no restart.
  existingSecret: ""
  passwordKey: password
# What limits answer while Redis fails: error, allow, deny or local.
storeFailure: error

# Any setting, as a container's `env` list, and volumes for the files that it names. It wins over the chart's own.
env: []
volumes: []
volumeMounts: []

networkPolicy:
  enabled: true
  # Who may call, and so spend and refund counters. The default is every pod of the cluster: narrow it to your proxies.
  clients:
    - namespaceSelector: {}
  # Who may read the metrics. In Istio's ambient mode, a scraper inside the mesh must be among the clients too.
  scrapers:
    - namespaceSelector: {}

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# No CPU limit: one throttled period outlasts Envoy's timeout.
resources:
  requests: {cpu: 250m, memory: 64Mi}
  # Room for the million counters that may be kept in memory.
  limits: {memory: 512Mi}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
