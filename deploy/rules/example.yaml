# The smallest useful rule file. Each file here has a domain of its own, so the folder loads whole.
domain: example
descriptors:
  # A key with no value: each user has a counter of their own.
  - key: user
    rate_limit:
      requests_per_unit: 3
      unit: minute
