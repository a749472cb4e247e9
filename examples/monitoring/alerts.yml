# Alert rules for Prometheus. Every server reports the whole store, so `max` keeps two servers from counting twice.
groups:
  - name: treadle
    rules:
      - alert: TreadleUnreachable
        expr: absent(treadle_workers)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Treadle's metrics are missing, so its server or its store is down.

      - alert: TreadleJobsUnserved
        expr: max by (queue, task) (treadle_unserved_jobs) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No live worker takes {{ $labels.task }} from the queue {{ $labels.queue }}.

      - alert: TreadleQueueSlow
        expr: max by (queue) (treadle_oldest_wait_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Jobs in the queue {{ $labels.queue }} wait over five minutes for a free slot.

      - alert: TreadleJobsFailing
        expr: |
          max by (queue, task) (increase(treadle_attempts_total{outcome="failed"}[15m]))
            > 0.05 * max by (queue, task) (increase(treadle_attempts_total{outcome="completed"}[15m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Jobs of {{ $labels.task }} are failing for good. `treadle failures` groups them by cause.

      - alert: TreadleJobsTimingOut
        expr: max by (queue, task) (increase(treadle_timeouts_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Jobs of {{ $labels.task }} time out. Each attempt's traceback shows where.

      - alert: TreadleWorkersCrashing
        expr: max(increase(treadle_lost_workers_total[15m])) > 2
        labels: {severity: critical}
        annotations:
          summary: Worker processes keep dying.

      - alert: TreadleJobStuck
        expr: max by (queue, task) (treadle_oldest_running_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: A job of {{ $labels.task }} has run for over an hour. `treadle jobs stack` shows where it is.

      - alert: TreadleQueueLeftPaused
        expr: max by (queue) (treadle_queue_paused) == 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: The queue {{ $labels.queue }} has been paused for six hours.
