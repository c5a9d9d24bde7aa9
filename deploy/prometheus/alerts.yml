# Every web server reports the whole site's figures, so the rules take `max` over them before any `sum`.
groups:
  - name: berth
    rules:
      - alert: BerthDown
        expr: absent(up{job="berth"} == 1)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No Berth server answers, or the database is down. Look at /readyz.

      - alert: BerthPaused
        expr: max(berth_paused) == 1
        labels: {severity: critical}
        annotations:
          summary: Berth's database was restored, copied or moved, so no job starts. Run berth-admin doctor.

      - alert: BerthInventoryStale
        expr: max by (cluster) (berth_inventory_age_seconds) > 60
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Berth cannot read {{ $labels.cluster }}, so no job starts there. Run berth-admin doctor.

      - alert: BerthClusterPolled
        expr: max by (cluster) (berth_inventory_watched) == 0 and max by (cluster) (berth_inventory_age_seconds) <= 60
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Berth polls {{ $labels.cluster }}. Its collector is down, or lacks the right to watch.

      - alert: BerthDutyStalled
        expr: max by (cluster, duty) (berth_duty_age_seconds) > 300 unless on (cluster) berth_paused == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The task {{ $labels.duty }} does not run for {{ $labels.cluster }}. Look at the workers, beat and Redis.

      - alert: BerthJobWaitsLong
        expr: max by (cluster, device_type) (berth_queue_oldest_wait_seconds) > 24 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A job has waited over a day for {{ $labels.device_type }} in {{ $labels.cluster }}. The queue page says why.

      - alert: BerthForecastsWrong
        expr: |
          sum by (cluster) (max by (cluster, outcome) (increase(berth_starts_now_forecasts_total{outcome!="right"}[1h]))) > 5
          and
          sum by (cluster) (max by (cluster, outcome) (increase(berth_starts_now_forecasts_total{outcome!="right"}[1h])))
            / sum by (cluster) (max by (cluster, outcome) (increase(berth_starts_now_forecasts_total[1h]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the jobs that were told they start now in {{ $labels.cluster }} did not.

      # Reservations, lowered quotas and priorities are people's decisions, and need no alert.
      - alert: BerthPromisesBroken
        expr: |
          max by (cluster, outcome) (
            increase(berth_promises_total{outcome!~"kept|reservation|quota_lowered|higher_priority"}[1h])
          ) > 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Promised starts keep breaking in {{ $labels.cluster }}, with the cause {{ $labels.outcome }}.

      - alert: BerthUnknownVolcanoJobs
        expr: max by (cluster) (berth_unknown_volcano_jobs) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The database lacks some of Berth's Volcano Jobs in {{ $labels.cluster }}, as after a restore.
