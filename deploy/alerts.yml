# Every worker reports the fleet's gauges alike, so they are joined with max.
groups:
  - name: sluice
    rules:
      # With several fleets in one Prometheus, give each a rule that selects its own workers.
      - alert: SluiceNoWorker
        expr: absent(sluice_redis_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "no worker is up, so no task runs and no other alert of Sluice's can fire"
      - alert: SluiceRedisUnreachable
        expr: sluice_redis_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis"
      - alert: SluicePolicyHeld
        expr: max by (policy) (sluice_state{state="held"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.policy }} is held: its key is refused, or its credit is gone"
      - alert: SluiceApiDown
        expr: max by (policy) (sluice_state{state="down"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.policy }} is down, and its tasks wait: see worker status"
      - alert: SluiceMemberOut
        expr: max by (policy, member) (sluice_member_state{state=~"held|down"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "the member {{ $labels.member }} of {{ $labels.policy }} is out: see worker status {{ $labels.policy }}"
      - alert: SluiceReloadFailed
        expr: sluice_reload_ok == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not reload its config, and runs the old one: see its log"
      - alert: SluiceNeedsWorkers
        expr: max by (policy) (avg_over_time(sluice_state{state="needs_workers"}[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy }} leaves quota idle for lack of workers"
      - alert: SluiceApiRefusing
        expr: sum by (policy) (rate(sluice_refused_total[10m])) > 0.02 * sum by (policy) (rate(sluice_admitted_total[10m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy }} refuses over 2% of calls: its limits are set too high"
      - alert: SluiceLongWait
        expr: max by (policy) (sluice_oldest_wait_seconds) > 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "a task of {{ $labels.policy }} has waited for over an hour"
      - alert: SluiceLeftPaused
        expr: max by (policy) (sluice_state{state="paused"}) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy }} has been paused for an hour"
      - alert: SluiceTasksFailing
        expr: sum by (policy) (increase(sluice_tasks_failed_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "tasks of {{ $labels.policy }} are failing: see worker failed list"
