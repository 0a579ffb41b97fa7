# One rule of each kind that `train` calls.
domain: shop
descriptors:
  - {key: account, rate_limit: {requests_per_unit: 600, unit: minute}}
  - {key: shop, value: main, rate_limit: {requests_per_unit: 90000000, unit: day}}
  - {key: token, rate_limit: {algorithm: token_bucket, requests_per_unit: 5, unit: second, burst: 50}}
  - {key: sliding, rate_limit: {algorithm: sliding_window, requests_per_unit: 500, unit: hour}}
  - {key: queue, rate_limit: {algorithm: leaky_bucket, requests_per_unit: 5000, unit: second}}
  - {key: guess, rate_limit: {requests_per_unit: 3, unit: hour}}
  - {key: leased, rate_limit: {requests_per_unit: 90000000, unit: hour, lease: true}}
  - {key: tolerant, rate_limit: {requests_per_unit: 1000, unit: hour, tolerance: 10%}}
  - {key: free, rate_limit: {unlimited: true}}
  - {key: remote_address, cidr: 10.0.0.0/9, ipv4_prefix: 24, rate_limit: {requests_per_unit: 900, unit: second}}
  - {key: agent, regex: "bot-[0-9]+", shadow_mode: true, rate_limit: {requests_per_unit: 9, unit: minute}}
  - key: route
    value: /cart/*
    descriptors:
      - {key: method, value: POST, rate_limit: {requests_per_unit: 900000, unit: minute}}
  - key: plan
    value: gold
    descriptors:
      - key: account
        rate_limits:
          - {requests_per_unit: 100, unit: second}
          - {requests_per_unit: 900000, unit: month, name: monthly}
