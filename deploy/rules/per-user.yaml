# Limits per user. Envoy sends a "user" entry from a request_headers action, or from a JWT claim in its metadata.
domain: per-user
descriptors:
  # Everyone: 20 calls at once, then 10 a second, and 50,000 a day. Both limits must pass.
  - key: user
    rate_limits:
      - algorithm: token_bucket
        requests_per_unit: 10
        unit: second
        burst: 20
      - requests_per_unit: 50000
        unit: day

  # An exact value wins over a wildcard, and a wildcard over the key alone, whatever their order.
  - key: user
    value: monitoring
    rate_limit:
      unlimited: true

  # All trial accounts draw on one counter. Without share_threshold each would have its own.
  - key: user
    value: trial-*
    share_threshold: true
    rate_limit:
      requests_per_unit: 600
      unit: minute

  # A limit of 0 blocks.
  - key: user
    value: suspended-*
    rate_limit:
      requests_per_unit: 0
      unit: second
