# Run with `promtool test rules`.
rule_files: [alerts.yaml]
tests:
  - name: a fleet that is well raises nothing
    interval: 1m
    input_series:
      - {series: 'towline_switch_state{state="enabled"}', values: 1x90}
      - {series: 'towline_switch_state{state="doubt"}', values: 0x90}
      - {series: 'towline_clusters{state="unheard"}', values: 3x90}
      - {series: 'towline_applications{verdict="Pending"}', values: 2x90}
      - {series: 'towline_held_deletions{reason="Brake"}', values: 0x90}
      - {series: 'towline_rollouts{state="Progressing"}', values: 2x90}
      - {series: 'towline_rollouts{state="Halted"}', values: 0x90}
      - {series: 'towline_rollouts{state="NeedsApproval"}', values: 1x30 0x60}
      - {series: 'towline_notifications_total{result="retried"}', values: 0+1x90}
      - {series: 'towline_notifications_total{result="dropped"}', values: 0x10 1x80}
      - {series: towline_agent_hub_connected, values: 1x90}
      - {series: towline_agent_drift_repairs_total, values: 0x10 40x80}
      - {series: 'towline_api_requests_total{server="hub",code="404"}', values: 0+9x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 90m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'towline_switch_state{state="doubt"}', values: 1x90}
      - {series: 'towline_switch_state{state="disabled"}', values: 1x90}
      - {series: 'towline_clusters{state="silent"}', values: 1x90}
      - {series: 'towline_applications{verdict="Failing"}', values: 1x90}
      - {series: 'towline_held_deletions{reason="Brake"}', values: 11x90}
      - {series: 'towline_held_deletions{reason="Frozen"}', values: 1x90}
      - {series: 'towline_rollouts{state="RollingBack"}', values: 1x2 0x88}
      - {series: 'towline_rollouts{state="RolledBack"}', values: 0x2 1x88}
      - {series: 'towline_rollouts{state="Blocked"}', values: 1x90}
      - {series: 'towline_rollouts{state="NeedsApproval"}', values: 1x90}
      - {series: 'towline_notifications_total{result="dropped"}', values: 0x60 1x30}
      - {series: towline_history_failing, values: 1x90}
      - {series: towline_work_store_failing, values: 1x90}
      - {series: towline_agent_hub_connected, values: 0x90}
      - {series: towline_agent_evictions_held, values: 1x90}
      - {series: towline_agent_store_failing, values: 1x90}
      - {series: towline_agent_drift_repairs_total, values: 0+2x90}
      - {series: 'towline_api_requests_total{server="hub",code="200"}', values: 0+2x90}
      - {series: 'towline_api_requests_total{server="hub",code="none"}', values: 0+1x90}
      - {series: 'towline_queue_depth{queue="reports"}', values: 500x90}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 90m
        exp_samples: [{labels: "{}", value: 17}]
    alert_rule_test:
      - alertname: TowlineClustersSilent
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, state: silent}
            exp_annotations:
              summary: "Clusters without a heartbeat: 1"
              description: "`towline cluster list` shows which, and when they were last seen."
      - alertname: TowlineRolloutFailed
        # It stays one alert when the rollback ends.
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Sets whose newest change was halted or rolled back: 1"
              description: "The dashboard's /rollouts lists them, and `towline rollout status NAME` says why."
      - alertname: TowlineDeletionsHeld
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Deletions that wait for a person: 12"
              description: "`towline deletions list -A` shows what each would remove."

  - name: agent mode's switch counts only while agent mode is in use
    interval: 1m
    input_series:
      - {series: 'towline_switch_state{state="enabled"}', values: 1x180}
      - {series: 'towline_agent_switch_state{state="doubt"}', values: 1x180}
      - {series: 'towline_agent_switch_state{state="disabled"}', values: 1x180}
      - {series: towline_agent_mode_in_use, values: 0x90 1x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 90m, exp_samples: []}
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 180m
        exp_samples: [{labels: "{}", value: 2}]

  - name: the basic model's switch does not count on a hub that uses only agent mode
    interval: 1m
    input_series:
      - {series: 'towline_switch_state{state="doubt"}', values: 1x180}
      - {series: 'towline_switch_state{state="disabled"}', values: 1x180}
      - {series: towline_agent_mode_in_use, values: 1x180}
      - {series: towline_labelled_applications, values: 0x90 1x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 90m, exp_samples: []}
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 180m
        exp_samples: [{labels: "{}", value: 2}]

  - name: a standby alone is no leader
    interval: 1m
    input_series:
      - {series: 'towline_api_requests_total{server="hub",code="200"}', values: 0+1x10}
    promql_expr_test:
      - expr: count(ALERTS{alertname="TowlineNoLeader",alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: "{}", value: 1}]
