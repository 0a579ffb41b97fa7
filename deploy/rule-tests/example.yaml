# Run these with: sluicegate test deploy/rule-tests/*.yaml
rules: ../rules/example.yaml
tests:
  - name: a user gets three calls a minute
    steps:
      - {call: user=ann, times: 3, expect: allowed, remaining: 0}
      - {call: user=ann, after: 59s, expect: refused}
      - {call: user=ann, after: 1s, expect: allowed}

  - name: each user has a counter of their own
    steps:
      - {call: user=ann, times: 3, expect: allowed}
      - {call: user=bob, expect: allowed, remaining: 2}
