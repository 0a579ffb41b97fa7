# Running pods apply a change once the kubelet has delivered it, with no restart.
apiVersion: v1
kind: ConfigMap
metadata:
  name: app-rules
data:
  rules.yaml: |
    domain: app
    descriptors:
      - key: remote_address
        ipv6_prefix: 64
        # With a tolerance, calls do not wait for Redis. This one gives up to 10 pods an allowance.
        rate_limit: {algorithm: token_bucket, requests_per_unit: 60, unit: minute, burst: 100, tolerance: 10%}
