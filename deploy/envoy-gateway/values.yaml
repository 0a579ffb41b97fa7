# Values for Envoy Gateway's own Helm chart, which turn its global rate limiting on.
# If that is on already, follow the steps in docs/deployment.md instead: they keep your Redis settings.
config:
  envoyGateway:
    provider:
      type: Kubernetes
      kubernetes:
        rateLimitDeployment:
          container:
            image: sluicegate:0.1.0
    rateLimit:
      backend:
        type: Redis
        redis:
          url: redis.redis.svc.cluster.local:6379
