# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: One server is enough
    interval: 1m
    input_series:
      - {series: 'up{job="berth", instance="a"}', values: 0x20}
      - {series: 'up{job="berth", instance="b"}', values: 1x10 0x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: BerthDown, exp_alerts: []}
      - eval_time: 15m
        alertname: BerthDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Berth server answers, or the database is down. Look at /readyz.

  - name: A cluster is first polled and then unreachable
    interval: 1m
    input_series:
      - {series: 'berth_inventory_age_seconds{cluster="main"}', values: 10x40 70+60x20}
      - {series: 'berth_inventory_watched{cluster="main"}', values: 0x60}
    alert_rule_test:
      - {eval_time: 35m, alertname: BerthInventoryStale, exp_alerts: []}
      - eval_time: 35m
        alertname: BerthClusterPolled
        exp_alerts:
          - exp_labels: {severity: warning, cluster: main}
            exp_annotations:
              summary: Berth polls main. Its collector is down, or lacks the right to watch.
      - eval_time: 45m
        alertname: BerthInventoryStale
        exp_alerts:
          - exp_labels: {severity: critical, cluster: main}
            exp_annotations:
              summary: Berth cannot read main, so no job starts there. Run berth-admin doctor.
      - {eval_time: 45m, alertname: BerthClusterPolled, exp_alerts: []}

  - name: Two servers report one stalled task
    interval: 1m
    input_series:
      - {series: 'berth_duty_age_seconds{cluster="main", duty="admit", instance="a"}', values: 0+60x20}
      - {series: 'berth_duty_age_seconds{cluster="main", duty="admit", instance="b"}', values: 0+60x20}
      - {series: 'berth_duty_age_seconds{cluster="main", duty="sample", instance="a"}', values: 59x20}
    alert_rule_test:
      - {eval_time: 8m, alertname: BerthDutyStalled, exp_alerts: []}
      - eval_time: 12m
        alertname: BerthDutyStalled
        exp_alerts:
          - exp_labels: {severity: critical, cluster: main, duty: admit}
            exp_annotations:
              summary: The task admit does not run for main. Look at the workers, beat and Redis.

  - name: A job waits
    interval: 1m
    input_series:
      - {series: 'berth_queue_oldest_wait_seconds{cluster="main", device_type="T4"}', values: 85000+60x60}
    alert_rule_test:
      - {eval_time: 20m, alertname: BerthJobWaitsLong, exp_alerts: []}
      - eval_time: 45m
        alertname: BerthJobWaitsLong
        exp_alerts:
          - exp_labels: {severity: warning, cluster: main, device_type: T4}
            exp_annotations:
              summary: A job has waited over a day for T4 in main. The queue page says why.

  - name: Wrong forecasts must be both many and a large part
    interval: 1m
    input_series:
      - {series: 'berth_starts_now_forecasts_total{cluster="main", outcome="right", instance="a"}', values: 0+4x70}
      - {series: 'berth_starts_now_forecasts_total{cluster="main", outcome="waited", instance="a"}', values: 0+1x70}
      - {series: 'berth_starts_now_forecasts_total{cluster="busy", outcome="right", instance="a"}', values: 0+50x70}
      - {series: 'berth_starts_now_forecasts_total{cluster="busy", outcome="not_placed", instance="a"}', values: 0+1x70}
      - {series: 'berth_starts_now_forecasts_total{cluster="quiet", outcome="waited", instance="a"}', values: 0x30 3x40}
      - {series: 'berth_starts_now_forecasts_total{cluster="quiet", outcome="waited", instance="b"}', values: 0x30 3x40}
    alert_rule_test:
      - eval_time: 65m
        alertname: BerthForecastsWrong
        exp_alerts:
          - exp_labels: {severity: warning, cluster: main}
            exp_annotations:
              summary: Over a tenth of the jobs that were told they start now in main did not.

  - name: Only faults that keep breaking promises count
    interval: 1m
    input_series:
      - {series: 'berth_promises_total{cluster="main", outcome="kept"}', values: 0+4x70}
      - {series: 'berth_promises_total{cluster="main", outcome="reservation"}', values: 0+1x70}
      - {series: 'berth_promises_total{cluster="main", outcome="overrun"}', values: 0x30 2x40}
      - {series: 'berth_promises_total{cluster="main", outcome="slow_start"}', values: 0x30 5x40}
    alert_rule_test:
      - eval_time: 65m
        alertname: BerthPromisesBroken
        exp_alerts:
          - exp_labels: {severity: warning, cluster: main, outcome: slow_start}
            exp_annotations:
              summary: Promised starts keep breaking in main, with the cause slow_start.

  - name: After a restore
    interval: 1m
    input_series:
      - {series: 'berth_unknown_volcano_jobs{cluster="main"}', values: 0x20 2x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: BerthUnknownVolcanoJobs, exp_alerts: []}
      - eval_time: 40m
        alertname: BerthUnknownVolcanoJobs
        exp_alerts:
          - exp_labels: {severity: warning, cluster: main}
            exp_annotations:
              summary: The database lacks some of Berth's Volcano Jobs in main, as after a restore.
