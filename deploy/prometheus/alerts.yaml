# Alerts for instances scraped as the job "leased". docs/telemetry.md says what to do about each.
groups:
  - name: leased
    rules:
      - alert: LeasedUnavailable
        expr: absent(leased_ready{job="leased"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No instance is ready, so no lease can be granted or renewed.

      - alert: LeasedInstanceDown
        expr: up{job="leased"} == 0 or leased_ready == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not answering, or cannot use MongoDB."

      - alert: LeasedCallsFailing
        expr: |
          sum by (job, instance) (rate(leased_calls_total{outcome=~"store_unavailable|internal"}[5m]))
            / sum by (job, instance) (rate(leased_calls_total[5m])) > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.instance }} fail."

      - alert: LeasedOverloaded
        expr: sum by (job, instance) (rate(leased_calls_total{outcome="overloaded"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is turning calls away."

      - alert: LeasedStoreSlow
        expr: histogram_quantile(0.9, sum by (job, instance, le) (rate(leased_store_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of the transactions of {{ $labels.instance }} take over 500 ms."

      - alert: LeasedStreamLagging
        expr: histogram_quantile(0.9, sum by (job, instance, le) (rate(leased_stream_lag_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} learns of changes over 1 s late."

      # Every instance counts every job, so take the largest and not the sum.
      - alert: LeasedJobOverdue
        expr: max by (job) (leased_jobs_overdue) > 0
        labels: {severity: warning}
        annotations:
          summary: "Scheduled jobs that have missed a run: {{ $value }}. `leasectl jobs` names them."

      - alert: LeasedJobsUnknown
        expr: max by (job) (leased_ready) == 1 unless max by (job) (leased_jobs_overdue)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No instance can count the overdue jobs, so a missed run would go unnoticed.

      - alert: LeasedFrequentFailovers
        expr: sum by (job) (increase(leased_failovers_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Holders keep losing their leases by expiry.

      - alert: LeasedStaleWrites
        expr: >-
          sum by (job) (increase(leased_calls_total{method=~"FencedWrite|JointWrite", outcome="stale_generation"}[10m])) > 0
          or sum by (job) (increase(leased_gateway_stale_writes_total[10m])) > 0
        labels: {severity: info}
        annotations:
          summary: A process tried to write outside its tenure, and was refused.

      - alert: LeasedAccessDenied
        expr: sum by (job) (rate(leased_calls_total{outcome=~"unauthenticated|not_allowed"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Callers keep being refused access.

      - alert: LeasedReloadFailed
        expr: leased_stale_files > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its new auth file or certificates."

      - alert: LeasedCertificateExpiring
        expr: leased_certificate_expiry_seconds - time() < 7 * 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: "The TLS certificate of {{ $labels.instance }} runs out within a week."
