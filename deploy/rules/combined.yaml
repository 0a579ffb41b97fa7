# Limits on combinations. Each level matches one entry of a descriptor, in the order of Envoy's actions.
# A call may carry several descriptors; it is refused if any of them is over its limit.
domain: combined
descriptors:
  # path=/login,remote_address=...: 5 attempts in 10 minutes and 50 a day from each address.
  - key: path
    value: /login*
    share_threshold: true
    descriptors:
      - key: remote_address
        ipv6_prefix: 64
        rate_limits:
          - {requests_per_unit: 5, unit: minute, unit_multiplier: 10, on_store_failure: local}
          - {requests_per_unit: 50, unit: day, time_zone: Europe/Berlin}

  # user=...: the ordinary allowance.
  - key: user
    rate_limit:
      name: ordinary
      requests_per_unit: 100
      unit: minute

  # plan=pro,user=...: a larger one, which switches the ordinary one off in the same call.
  - key: plan
    value: pro
    descriptors:
      - key: user
        rate_limit:
          requests_per_unit: 2000
          unit: minute
          replaces:
            - name: ordinary

  # generic_key=site: a ceiling for everyone together. A call that another limit refuses does not spend it.
  - key: generic_key
    value: site
    rate_limit:
      requests_per_unit: 20000
      unit: second
      lease: true
