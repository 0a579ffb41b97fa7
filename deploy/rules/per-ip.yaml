# Limits per client address. Envoy's remote_address action sends the "remote_address" entry.
domain: per-ip
descriptors:
  # One IPv6 customer usually holds a whole /64, so count that as one caller.
  - key: remote_address
    ipv6_prefix: 64
    rate_limit:
      algorithm: sliding_window
      requests_per_unit: 300
      unit: minute
      # Answers without waiting for Redis, and admits 330 at most.
      tolerance: 10%

  # Calls from inside skip every limit of the call, those of its other descriptors too.
  - key: remote_address
    cidr: [10.0.0.0/8, "fd00::/8"]
    exempt: true

  # A partner's network, counted as a whole. Where networks overlap, the longest prefix wins.
  - key: remote_address
    cidr: 203.0.113.0/24
    share_threshold: true
    rate_limit:
      requests_per_unit: 6000
      unit: minute
