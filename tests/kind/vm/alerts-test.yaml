# For `promtool test rules`. Each alert is quiet at one minute and fires at another.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series: [{series: 'up{job="nodereg", instance="a"}', values: 1x9 0x30}]
    promql_expr_test:
      - {eval_time: 19m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 21m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegDown", severity="warning"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_last_pass_timestamp_seconds{instance="a"}', values: 0x40}]
    promql_expr_test:
      - {eval_time: 19m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 21m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegStalled", severity="warning"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_joined{instance="a"}', values: 0x30}]
    promql_expr_test:
      - {eval_time: 14m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 16m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegNotJoined", severity="warning"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_api_reachable{instance="a"}', values: 1x9 0x30}]
    promql_expr_test:
      - {eval_time: 19m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 21m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegAPIUnreachable", severity="critical"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_kubelet_healthy{instance="a"}', values: 1 0 0 1x6 0x30}]
    promql_expr_test:
      - {eval_time: 14m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 16m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegKubeletDown", severity="critical"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_node_registered{instance="a"}', values: 1x9 0x30}]
    promql_expr_test:
      - {eval_time: 14m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 16m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegNodeDeleted", severity="critical"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_certificate_expiry_timestamp_seconds{instance="a"}', values: 600x30}]
    promql_expr_test:
      - {eval_time: 14m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 17m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegCertificateNotRenewed", severity="critical"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_problems{instance="a", reason="CertificateExpiring"}', values: 1x30}]
    promql_expr_test:
      - {eval_time: 4m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 6m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegCertificateNotRenewed", severity="critical"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_version_skew_supported{instance="a"}', values: 0x40}]
    promql_expr_test:
      - {eval_time: 29m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 31m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegVersionSkew", severity="warning"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_last_rollback_timestamp_seconds{instance="a"}', values: 0x70}]
    promql_expr_test:
      - {eval_time: 61m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 59m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegRolledBack", severity="warning"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_drifted_files{instance="a"}', values: 0x4 1x30}]
    promql_expr_test:
      - {eval_time: 19m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 21m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegDrift", severity="warning"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_problems{instance="a", reason="ChangeRefused"}', values: 1x30}]
    promql_expr_test:
      - {eval_time: 14m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 16m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegCannotApply", severity="warning"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_restart_pending{instance="a"}', values: 1x1450}]
    promql_expr_test:
      - {eval_time: 1439m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 1441m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegRestartPending", severity="info"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'up{job="nodereg-controller"}', values: 1x30}, {series: 'nodereg_controller_leader', values: 1x9 0x20}]
    promql_expr_test:
      - {eval_time: 14m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 16m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegNoController", severity="warning"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_controller_errors_total', values: 0x9 1+1x30}]
    promql_expr_test:
      - {eval_time: 24m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 26m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegControllerFailing", severity="warning"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_pool_halted{pool="a"}', values: 1x30}]
    promql_expr_test:
      - {eval_time: 4m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 6m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegPoolHalted", severity="warning"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_pool_conflict{pool="a"}', values: 1x30}]
    promql_expr_test:
      - {eval_time: 14m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 16m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegPoolConflict", severity="warning"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_pool_updated{pool="a"}', values: 0x200}, {series: 'nodereg_pool_updated_nodes{pool="a"}', values: 0+1x50 50x150}]
    promql_expr_test:
      - {eval_time: 160m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 175m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegPoolStalled", severity="info"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_earliest_certificate_expiry_timestamp_seconds{instance="a", file="ca.crt"}', values: 2000000x30}, {series: 'nodereg_problems{instance="a", reason="CertificateEnding"}', values: 1x30}]
    promql_expr_test:
      - {eval_time: 14m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 16m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegCertificateEnding", severity="warning"}', value: 1}]
  - interval: 1m
    input_series: [{series: 'nodereg_earliest_certificate_expiry_timestamp_seconds{instance="a", file="ca.crt"}', values: 605400x30}]
    promql_expr_test:
      - {eval_time: 9m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 11m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NoderegCertificateEndsThisWeek", severity="critical"}', value: 1}]
