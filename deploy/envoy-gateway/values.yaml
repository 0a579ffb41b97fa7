# Values for Envoy Gateway's own Helm chart. If its global rate limiting is already on, only the image is needed.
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
