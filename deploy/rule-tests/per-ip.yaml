rules: ../rules/per-ip.yaml
tests:
  - name: an IPv6 /64 is one caller
    steps:
      - {call: "remote_address=2001:db8::1", times: 300, expect: allowed}
      - {call: "remote_address=2001:db8::2", expect: refused}
      - {call: "remote_address=2001:db8:0:1::1", expect: allowed}

  - name: half of the last minute still counts halfway through the next
    steps:
      - {call: remote_address=198.51.100.1, times: 300, expect: allowed}
      - {call: remote_address=198.51.100.1, after: 90s, times: 150, expect: allowed}
      - {call: remote_address=198.51.100.1, expect: refused}

  - name: calls from inside are exempt
    steps:
      - {call: remote_address=10.1.2.3, times: 301, expect: allowed}

  - name: the partner's network is counted as a whole
    steps:
      - {call: remote_address=203.0.113.1, hits: 5999, expect: allowed}
      - {call: remote_address=203.0.113.2, expect: allowed, remaining: 0}
