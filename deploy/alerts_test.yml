rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'sluice_state{policy="broke", state="held", instance="a"}', values: 1x30}
      - {series: 'sluice_state{policy="broke", state="held", instance="b"}', values: 1x30}
      - {series: 'sluice_state{policy="fine", state="held", instance="a"}', values: 0x30}
      - {series: 'sluice_admitted_total{policy="fast"}', values: 0+100x30}
      - {series: 'sluice_refused_total{policy="fast"}', values: 0+5x30}
      - {series: 'sluice_admitted_total{policy="fine"}', values: 0+100x30}
      - {series: 'sluice_refused_total{policy="fine"}', values: 0+1x30}
      - {series: 'sluice_state{policy="gone", state="down"}', values: 1x30}
      - {series: 'sluice_state{policy="slow", state="needs_workers"}', values: 1x30}
      - {series: 'sluice_tasks_failed_total{policy="bad"}', values: 20000+5x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: SluiceApiDown
        exp_alerts:
          - exp_labels: {policy: gone, severity: critical}
            exp_annotations: {summary: "gone is down, and its tasks wait: see worker status"}
      - eval_time: 20m
        alertname: SluiceNeedsWorkers
        exp_alerts:
          - exp_labels: {policy: slow, severity: warning}
            exp_annotations: {summary: "slow leaves quota idle for lack of workers"}
      - eval_time: 20m
        alertname: SluiceTasksFailing
        exp_alerts:
          - exp_labels: {policy: bad, severity: warning}
            exp_annotations: {summary: "tasks of bad are failing: see worker failed list"}
      - eval_time: 5m
        alertname: SluicePolicyHeld
        exp_alerts:
          - exp_labels: {policy: broke, severity: critical}
            exp_annotations: {summary: "broke is held: its key is refused, or its credit is gone"}
      - eval_time: 25m
        alertname: SluiceApiRefusing
        exp_alerts:
          - exp_labels: {policy: fast, severity: warning}
            exp_annotations: {summary: "fast refuses over 2% of calls: its limits are set too high"}
  - interval: 1m
    input_series:
      - {series: 'sluice_redis_up{instance="a"}', values: 1x10 stale}
      - {series: 'sluice_redis_up{instance="b"}', values: 1x20 stale}
      - {series: 'sluice_member_state{policy="p", member="east", state="held"}', values: 1x30}
      - {series: 'sluice_member_state{policy="p", member="west", state="held"}', values: 0x30}
      - {series: 'sluice_member_state{policy="p", member="west", state="standby"}', values: 1x30}
      - {series: 'sluice_reload_ok{instance="a"}', values: 0x30}
      - {series: 'sluice_reload_ok{instance="b"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 18m, alertname: SluiceNoWorker, exp_alerts: []}
      - eval_time: 25m
        alertname: SluiceNoWorker
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "no worker is up, so no task runs and no other alert of Sluice's can fire"}
      - eval_time: 10m
        alertname: SluiceMemberOut
        exp_alerts:
          - exp_labels: {policy: p, member: east, severity: warning}
            exp_annotations: {summary: "the member east of p is out: see worker status p"}
      - eval_time: 10m
        alertname: SluiceReloadFailed
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a could not reload its config, and runs the old one: see its log"}
