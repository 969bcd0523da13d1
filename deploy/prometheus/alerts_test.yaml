# promtool test rules deploy/prometheus/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: One instance stops being ready, and later the other vanishes
    interval: 1m
    input_series:
      - series: 'leased_ready{job="leased", instance="a"}'
        values: 1x4 0x15
      - series: 'leased_ready{job="leased", instance="b"}'
        values: 1x9 stale
      - series: 'up{job="leased", instance="b"}'
        values: 1x9 0x10
    alert_rule_test:
      - {alertname: LeasedInstanceDown, eval_time: 6m, exp_alerts: []}
      - alertname: LeasedInstanceDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: leased, instance: a, severity: warning}
            exp_annotations: {summary: "a is not answering, or cannot use MongoDB."}
          - exp_labels: {job: leased, instance: b, severity: warning}
            exp_annotations: {summary: "b is not answering, or cannot use MongoDB."}
      - {alertname: LeasedUnavailable, eval_time: 9m, exp_alerts: []}
      - alertname: LeasedUnavailable
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No instance is ready, so no lease can be granted or renewed."}

  - name: An election passes quietly, and lasting failures do not
    interval: 1m
    input_series:
      - series: 'leased_calls_total{job="leased", instance="a", method="Renew", outcome="ok"}'
        values: 0+90x60
      - series: 'leased_calls_total{job="leased", instance="a", method="Renew", outcome="store_unavailable"}'
        values: 0 50x19 60+10x40
    alert_rule_test:
      - {alertname: LeasedCallsFailing, eval_time: 12m, exp_alerts: []}
      - alertname: LeasedCallsFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: leased, instance: a, severity: critical}
            exp_annotations: {summary: "10% of the calls to a fail."}

  - name: A burst of overload passes quietly, and lasting overload does not
    interval: 1m
    input_series:
      - series: 'leased_calls_total{job="leased", instance="a", method="FencedWrite", outcome="overloaded"}'
        values: 0 500x9 600+100x20
    alert_rule_test:
      - {alertname: LeasedOverloaded, eval_time: 7m, exp_alerts: []}
      - alertname: LeasedOverloaded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: leased, instance: a, severity: warning}
            exp_annotations: {summary: "a is turning calls away."}

  - name: Transactions slow down
    interval: 1m
    input_series:
      - series: 'leased_store_duration_seconds_bucket{job="leased", instance="a", le="0.1"}'
        values: 0+60x10 600x30
      - series: 'leased_store_duration_seconds_bucket{job="leased", instance="a", le="2.5"}'
        values: 0+60x40
      - series: 'leased_store_duration_seconds_bucket{job="leased", instance="a", le="+Inf"}'
        values: 0+60x40
    alert_rule_test:
      - {alertname: LeasedStoreSlow, eval_time: 15m, exp_alerts: []}
      - alertname: LeasedStoreSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: leased, instance: a, severity: warning}
            exp_annotations: {summary: "A tenth of the transactions of a take over 500 ms."}

  - name: The change stream falls behind
    interval: 1m
    input_series:
      - series: 'leased_stream_lag_seconds_bucket{job="leased", instance="a", le="0.1"}'
        values: 0+60x10 600x30
      - series: 'leased_stream_lag_seconds_bucket{job="leased", instance="a", le="5"}'
        values: 0+60x40
      - series: 'leased_stream_lag_seconds_bucket{job="leased", instance="a", le="+Inf"}'
        values: 0+60x40
    alert_rule_test:
      - {alertname: LeasedStreamLagging, eval_time: 15m, exp_alerts: []}
      - alertname: LeasedStreamLagging
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: leased, instance: a, severity: warning}
            exp_annotations: {summary: "a learns of changes over 1 s late."}

  - name: One failover is normal, and one a minute is not
    interval: 1m
    input_series:
      - series: 'leased_failovers_total{job="leased", instance="a"}'
        values: 0 1x19 2+1x20
    alert_rule_test:
      - {alertname: LeasedFrequentFailovers, eval_time: 10m, exp_alerts: []}
      - alertname: LeasedFrequentFailovers
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: leased, severity: warning}
            exp_annotations: {summary: "Holders keep losing their leases by expiry."}

  - name: A single stale write is reported for a while
    interval: 1m
    input_series:
      - series: 'leased_calls_total{job="leased", instance="a", method="FencedWrite", outcome="stale_generation"}'
        values: 0x4 1x20
    alert_rule_test:
      - {alertname: LeasedStaleWrites, eval_time: 4m, exp_alerts: []}
      - alertname: LeasedStaleWrites
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: leased, severity: info}
            exp_annotations: {summary: "A process tried to write outside its tenure, and was refused."}
      - {alertname: LeasedStaleWrites, eval_time: 20m, exp_alerts: []}

  - name: One mistyped command passes quietly, and a locked-out worker does not
    interval: 1m
    input_series:
      - series: 'leased_calls_total{job="leased", instance="a", method="Acquire", outcome="not_allowed"}'
        values: 0 1x19 2+6x20
    alert_rule_test:
      - {alertname: LeasedAccessDenied, eval_time: 12m, exp_alerts: []}
      - alertname: LeasedAccessDenied
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: leased, severity: warning}
            exp_annotations: {summary: "Callers keep being refused access."}

  - name: An auth file stays broken
    interval: 1m
    input_series:
      - series: 'leased_stale_files{job="leased", instance="a"}'
        values: 0 1 0 1x5
    alert_rule_test:
      - {alertname: LeasedReloadFailed, eval_time: 4m, exp_alerts: []}
      - alertname: LeasedReloadFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: leased, instance: a, severity: warning}
            exp_annotations: {summary: "a cannot use its new auth file or certificates."}

  - name: A certificate enters its last week after five minutes
    interval: 1m
    input_series:
      - series: 'leased_certificate_expiry_seconds{job="leased", instance="a"}'
        values: 605100x10
    alert_rule_test:
      - {alertname: LeasedCertificateExpiring, eval_time: 4m, exp_alerts: []}
      - alertname: LeasedCertificateExpiring
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: leased, instance: a, severity: warning}
            exp_annotations: {summary: "The TLS certificate of a runs out within a week."}

  - name: A job misses a run and recovers, and later the jobs cannot be read
    interval: 1m
    input_series:
      - series: 'leased_ready{job="leased", instance="a"}'
        values: 1x40
      - series: 'leased_jobs_overdue{job="leased", instance="a"}'
        values: 0x4 1x4 0x4 stale
      - series: 'leased_jobs_overdue{job="leased", instance="b"}'
        values: 0x4 1x4 0x14 stale
    alert_rule_test:
      - {alertname: LeasedJobOverdue, eval_time: 4m, exp_alerts: []}
      - alertname: LeasedJobOverdue
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: leased, severity: warning}
            exp_annotations: {summary: "Scheduled jobs that have missed a run: 1. `leasectl jobs` names them."}
      - {alertname: LeasedJobOverdue, eval_time: 10m, exp_alerts: []}
      - {alertname: LeasedJobsUnknown, eval_time: 30m, exp_alerts: []}
      - alertname: LeasedJobsUnknown
        eval_time: 36m
        exp_alerts:
          - exp_labels: {job: leased, severity: warning}
            exp_annotations: {summary: "No instance can count the overdue jobs, so a missed run would go unnoticed."}
