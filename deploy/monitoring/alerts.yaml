# No rule names a job, so these work however Sluicegate is scraped.
groups:
  - name: sluicegate
    rules:
      - alert: SluicegateAbsent
        expr: absent(sluicegate_calls_total)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Sluicegate is being scraped. If none runs, Envoy limits nothing or refuses everything.

      - alert: SluicegateDown
        expr: up == 0 and on (job, instance) last_over_time(sluicegate_calls_total[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: SluicegateCallsFailing
        expr: |
          sum by (job) (rate(sluicegate_calls_total{result=~"store_error|invalid"}[5m]))
            / sum by (job) (rate(sluicegate_calls_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls get an error, so Envoy's failure_mode_deny decides them."

      - alert: SluicegateStoreFault
        expr: max by (job) (sluicegate_store_faults) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A Redis node is failing, and its limits follow their failure policy. The log names the cause.

      - alert: SluicegateDegraded
        expr: |
          sum by (job) (rate(sluicegate_degraded_calls_total[5m]))
            / sum by (job) (rate(sluicegate_calls_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A failure policy answers {{ $value | humanizePercentage }} of calls, because Redis is down or late."

      - alert: SluicegateSlow
        expr: |
          histogram_quantile(0.99, sum by (job, le) (rate(sluicegate_call_duration_seconds_bucket[5m]))) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One call in a hundred takes over 10 ms. By default, Envoy gives up at 20 ms.

      - alert: SluicegateOverloaded
        expr: |
          sum by (job) (rate(sluicegate_calls_shed_total{reason="full"}[5m])) > 0
            or sum by (job) (rate(sluicegate_connections_refused_total[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Calls or connections are turned away. Add replicas or CPU.

      - alert: SluicegateRulesRefused
        expr: sum by (job) (increase(ratelimit_service_config_load_error[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: New rules were refused. The old ones apply, but a replica that starts on bad rule files exits.

      - alert: SluicegateUnknownDomain
        expr: sum by (job, domain) (rate(ratelimit_service_rate_limit_domain_not_found[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The domain {{ $labels.domain }} has no rules, so its calls are not limited."

      - alert: SluicegateCountersEvicted
        expr: max by (job, store) (increase(sluicegate_store_evictions_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.store }} store is full and evicts keys. An evicted counter starts afresh."

      - alert: SluicegateUsageLost
        expr: sum by (job) (increase(sluicegate_usage_dropped_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Reported usage may not have reached Redis, so budgets can be undercharged.
