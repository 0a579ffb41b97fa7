# Limits per endpoint, shared by all callers. Envoy sends a "path" entry from the :path header, query string included.
domain: per-endpoint
descriptors:
  # Without share_threshold, each distinct query string would have a counter of its own.
  - key: path
    value: /search*
    share_threshold: true
    rate_limit:
      algorithm: token_bucket
      requests_per_unit: 200
      unit: second

  # A regex must match the whole value. Among wildcards and regexes, the first in the file wins.
  - key: path
    regex: /reports/[0-9]+/export(\?.*)?
    share_threshold: true
    rate_limit:
      requests_per_unit: 30
      unit: minute

  # Every other path. Shadow mode counts, and shows in the metrics what it would refuse, but refuses nothing.
  - key: path
    value: "*"
    share_threshold: true
    shadow_mode: true
    rate_limit:
      requests_per_unit: 5000
      unit: second
