# Prometheus rules for nodereg. Set metricsAddress on each node, and scrape it as the job "nodereg".
groups:
  - name: nodereg
    rules:
      - alert: NoderegDown
        expr: up{job="nodereg"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "nodereg on {{ $labels.instance }} does not answer; see systemctl status nodereg"
      - alert: NoderegStalled
        expr: time() - nodereg_last_pass_timestamp_seconds > 20 * 60
        labels: {severity: warning}
        annotations:
          summary: "nodereg on {{ $labels.instance }} has finished no pass for 20 minutes"
      - alert: NoderegNotJoined
        expr: nodereg_joined == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is in no cluster; see systemctl status nodereg"
      - alert: NoderegAPIUnreachable
        expr: nodereg_api_reachable == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The API server does not answer the credential of {{ $labels.instance }}"
      - alert: NoderegKubeletDown
        expr: nodereg_kubelet_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The kubelet on {{ $labels.instance }} is stopped or keeps exiting; see nodereg status"
      - alert: NoderegNodeDeleted
        expr: nodereg_node_registered == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The Node of {{ $labels.instance }} was deleted; run nodereg join or nodereg reset"
      # The second half covers an expired certificate. The first suits certificates of any lifetime.
      - alert: NoderegCertificateNotRenewed
        expr: nodereg_problems{reason="CertificateExpiring"} > 0 or nodereg_certificate_expiry_timestamp_seconds < time()
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The kubelet on {{ $labels.instance }} has not renewed its client certificate"
      - alert: NoderegCertificateEnding
        expr: nodereg_earliest_certificate_expiry_timestamp_seconds and on (instance) nodereg_problems{reason=~"CertificateEnding|RenewalPending"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A certificate on {{ $labels.instance }} needs renewing; the first to end is {{ $labels.file }}; see nodereg status"
      # The kubelet's own may be short-lived, and the rules above cover those.
      - alert: NoderegCertificateEndsThisWeek
        expr: nodereg_earliest_certificate_expiry_timestamp_seconds{file!~".*-current.pem"} < time() + 7 * 86400
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.file }} on {{ $labels.instance }} ends within a week; nodereg status names the command that renews it"
      - alert: NoderegVersionSkew
        expr: nodereg_version_skew_supported == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The kubelet on {{ $labels.instance }} is outside the version skew policy"
      - alert: NoderegRolledBack
        expr: time() - nodereg_last_rollback_timestamp_seconds < 60 * 60
        labels: {severity: warning}
        annotations:
          summary: "A change on {{ $labels.instance }} was rolled back; see nodereg status"
      - alert: NoderegDrift
        expr: nodereg_drifted_files > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Kubelet files on {{ $labels.instance }} are edited or missing"
      - alert: NoderegCannotApply
        expr: nodereg_problems{reason=~"InvalidConfiguration|ChangeRefused|PassFailed"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.reason }} on {{ $labels.instance }}; see systemctl status nodereg"
      - alert: NoderegRestartPending
        expr: nodereg_restart_pending == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "A change on {{ $labels.instance }} has waited a day; run nodereg apply"
      # Scrape each controller's --metrics-address as the job "nodereg-controller" for the rest.
      - alert: NoderegNoController
        expr: count(up{job="nodereg-controller"}) unless count(nodereg_controller_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No nodereg controller leads, so no pool changes and their status is out of date"
      - alert: NoderegControllerFailing
        expr: rate(nodereg_controller_errors_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The nodereg controller on {{ $labels.instance }} keeps failing; see its log"
      - alert: NoderegPoolHalted
        expr: nodereg_pool_halted == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The rollout of {{ $labels.pool }} is halted; see kubectl describe nrpool {{ $labels.pool }}"
      - alert: NoderegPoolConflict
        expr: nodereg_pool_conflict == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A member of {{ $labels.pool }} is in another pool too"
      - alert: NoderegPoolStalled
        expr: nodereg_pool_updated == 0 and changes(nodereg_pool_updated_nodes[1h]) == 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.pool }} is not updated, and makes no progress; see its status.notUpdated"
