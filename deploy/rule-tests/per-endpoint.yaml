rules: ../rules/per-endpoint.yaml
tests:
  - name: all searches share a limit, whatever their query
    steps:
      - {call: "path=/search?q=a", times: 200, expect: allowed}
      - {call: "path=/search?q=b", expect: refused}

  - name: exports share a limit, and other report pages do not
    steps:
      - {call: path=/reports/1/export, times: 30, expect: allowed}
      - {call: "path=/reports/2/export?format=csv", expect: refused}
      - {call: path=/reports/2, expect: allowed}

  - name: the limit on other paths refuses nothing yet
    steps:
      - {call: path=/, hits: 5000, expect: allowed}
      - {call: path=/about, expect: shadowed}
