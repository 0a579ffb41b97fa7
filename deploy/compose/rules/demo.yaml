# Changes to this file apply as it is saved.
domain: demo
descriptors:
  - key: remote_address
    rate_limit: {algorithm: token_bucket, requests_per_unit: 5, unit: minute}
