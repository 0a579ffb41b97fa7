# For `promtool test rules`. Each case lists all the alerts that fire after 20 minutes.
rule_files: [../../../deploy/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy server with refusals and a rare error, beside a stranger that is down
    interval: 1m
    input_series:
      - &calls {series: 'sluicegate_calls_total{job="sg", instance="a", result="allowed"}', values: 0+6000x30}
      - {series: 'sluicegate_calls_total{job="sg", instance="a", result="refused"}', values: 0+6000x30}
      - {series: 'sluicegate_calls_total{job="sg", instance="a", result="store_error"}', values: 0+1x30}
      - {series: 'sluicegate_degraded_calls_total{job="sg", instance="a"}', values: 0+1x30}
      - {series: 'sluicegate_store_faults{job="sg", instance="a"}', values: 0x18 1x11}
      - {series: 'sluicegate_call_duration_seconds_bucket{job="sg", instance="a", le="0.001"}', values: 0+5990x30}
      - {series: 'sluicegate_call_duration_seconds_bucket{job="sg", instance="a", le="+Inf"}', values: 0+6000x30}
      - {series: 'ratelimit_service_config_load_error{job="sg", instance="a"}', values: 3x30}
      - {series: 'sluicegate_store_evictions_total{job="sg", instance="a", store="redis"}', values: 70x30}
      - {series: 'up{job="sg", instance="a"}', values: 1x30}
      - {series: 'up{job="other", instance="b"}', values: 0x30}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: nothing is scraped
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SluicegateAbsent"}', value: 1}

  - name: one replica of two stops answering
    interval: 1m
    input_series:
      - *calls
      - {series: 'sluicegate_calls_total{job="sg", instance="b"}', values: 0+60x5 stale}
      - {series: 'up{job="sg", instance="b"}', values: 1x5 0x24}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SluicegateDown"}', value: 1}

  - name: Redis is down under the policy error
    interval: 1m
    input_series:
      - *calls
      - {series: 'sluicegate_calls_total{job="sg", instance="a", result="store_error"}', values: 0+600x30}
      - {series: 'sluicegate_store_faults{job="sg", instance="a"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SluicegateCallsFailing"}', value: 1}
          - {labels: '{alertname="SluicegateStoreFault"}', value: 1}

  - name: Redis is late under another policy
    interval: 1m
    input_series:
      - *calls
      - {series: 'sluicegate_degraded_calls_total{job="sg", instance="a"}', values: 0+600x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SluicegateDegraded"}', value: 1}

  - name: one call in twenty is slow
    interval: 1m
    input_series:
      - *calls
      - {series: 'sluicegate_call_duration_seconds_bucket{job="sg", instance="a", le="0.01"}', values: 0+5700x30}
      - {series: 'sluicegate_call_duration_seconds_bucket{job="sg", instance="a", le="0.05"}', values: 0+6000x30}
      - {series: 'sluicegate_call_duration_seconds_bucket{job="sg", instance="a", le="+Inf"}', values: 0+6000x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SluicegateSlow"}', value: 1}

  - name: calls are shed
    interval: 1m
    input_series:
      - *calls
      - {series: 'sluicegate_calls_shed_total{job="sg", instance="a", reason="full"}', values: 0+60x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SluicegateOverloaded"}', value: 1}

  - name: connections are refused
    interval: 1m
    input_series:
      - *calls
      - {series: 'sluicegate_calls_shed_total{job="sg", instance="a", reason="full"}', values: 0x30}
      - {series: 'sluicegate_connections_refused_total{job="sg", instance="a", listener="grpc"}', values: 0+1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SluicegateOverloaded"}', value: 1}

  - name: one reload fails
    interval: 1m
    input_series:
      - *calls
      - {series: 'ratelimit_service_config_load_error{job="sg", instance="a"}', values: 0x10 1x19}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SluicegateRulesRefused"}', value: 1}

  - name: Envoy names a domain with no rules
    interval: 1m
    input_series:
      - *calls
      - {series: 'ratelimit_service_rate_limit_domain_not_found{job="sg", instance="a", domain="typo"}', values: 0+60x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SluicegateUnknownDomain"}', value: 1}

  - name: Redis evicts
    interval: 1m
    input_series:
      - *calls
      - {series: 'sluicegate_store_evictions_total{job="sg", instance="a", store="redis"}', values: 0x10 9x19}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SluicegateCountersEvicted"}', value: 1}

  - name: usage expires unwritten
    interval: 1m
    input_series:
      - *calls
      - {series: 'sluicegate_usage_dropped_total{job="sg", instance="a", cause="expired"}', values: 0x10 9x19}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SluicegateUsageLost"}', value: 1}
