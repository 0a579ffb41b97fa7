rules: ../rules/combined.yaml
tests:
  - name: five logins in ten minutes, and fifty in a day in Berlin
    steps:
      - {call: &login "path=/login,remote_address=198.51.100.1", times: 5, expect: allowed}
      - {call: *login, expect: refused}
      - {call: *login, after: 10m, times: 45, every: 2m, expect: allowed}
      - {call: *login, at: "2024-01-01T23:59:59+01:00", expect: refused}
      - {call: *login, after: 1s, expect: allowed}

  - name: the pro plan replaces the ordinary allowance
    steps:
      - {call: user=ann, times: 100, expect: allowed}
      - {call: user=ann, expect: refused, by: ordinary}
      - {call: [user=ann, "plan=pro,user=ann"], expect: allowed, remaining: 1999}
      - {call: "plan=free,user=ann", expect: unmatched}

  - name: a refused call does not spend the site's ceiling
    steps:
      - {call: [user=ann, generic_key=site], times: 100, expect: allowed}
      - {call: [user=ann, generic_key=site], times: 50, expect: refused}
      - {call: generic_key=site, cost: 0, expect: allowed, remaining: 19900}
