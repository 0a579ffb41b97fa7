rules: ../rules/per-user.yaml
tests:
  - name: twenty at once, and then ten a second
    steps:
      - {call: user=ann, times: 20, expect: allowed}
      - {call: user=ann, expect: refused}
      - {call: user=ann, after: 100ms, times: 100, every: 100ms, expect: allowed, remaining: 0}

  - name: the day's limit holds at a pace that the bucket allows
    steps:
      - {call: user=ann, hits: 20, times: 2500, every: 2s, expect: allowed}
      - {call: user=ann, at: 2024-01-01T23:59:59Z, expect: refused}
      - {call: user=ann, after: 1s, expect: allowed}

  - name: trial accounts share one counter
    steps:
      - {call: user=trial-1, times: 600, expect: allowed}
      - {call: user=trial-2, expect: refused, by: user=trial-*}

  - name: monitoring is never limited, and a suspended user always is
    steps:
      - {call: user=monitoring, times: 100, expect: allowed}
      - {call: user=suspended-7, expect: refused}
