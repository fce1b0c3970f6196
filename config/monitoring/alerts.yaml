# Prometheus alert rules for towline. See docs/monitoring.md.
groups:
  - name: towline-hub
    rules:
      - alert: TowlineNoLeader
        # Only the leading hub has this series.
        expr: absent(towline_switch_state)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No towline hub is leading, or none is scraped
          description: Nothing is delivered, and status goes stale. Check the hub's pods and log.
      - alert: TowlineSwitchInDoubt
        expr: >-
          (towline_switch_state{state="doubt"} == 1
            unless ignoring (state) (towline_agent_mode_in_use == 1 and towline_labelled_applications == 0))
          or (towline_agent_switch_state{state="doubt"} == 1 and ignoring (state) towline_agent_mode_in_use == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The switch cannot be read, so nothing is delivered
          description: "`towline pull-model status` says why."
      - alert: TowlineSwitchedOff
        expr: >-
          (towline_switch_state{state="disabled"} == 1
            unless ignoring (state) (towline_agent_mode_in_use == 1 and towline_labelled_applications == 0))
          or (towline_agent_switch_state{state="disabled"} == 1 and ignoring (state) towline_agent_mode_in_use == 1)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The pull model has been off for an hour
          description: "`towline pull-model enable` turns it on."
      - alert: TowlineClustersSilent
        expr: towline_clusters{state="silent"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Clusters without a heartbeat: {{ $value }}"
          description: "`towline cluster list` shows which, and when they were last seen."
      - alert: TowlineApplicationsFailing
        expr: towline_applications{verdict="Failing"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Failing Applications: {{ $value }}"
          description: "`towline status -A` lists them, and `towline explain NAME` says why."
      - alert: TowlineDeletionsHeld
        expr: sum without (reason) (towline_held_deletions) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Deletions that wait for a person: {{ $value }}"
          description: "`towline deletions list -A` shows what each would remove."
      - alert: TowlineRolloutFailed
        expr: sum without (state) (towline_rollouts{state=~"Halted|RollingBack|RolledBack"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Sets whose newest change was halted or rolled back: {{ $value }}"
          description: "The dashboard's /rollouts lists them, and `towline rollout status NAME` says why."
      - alert: TowlineRolloutBlocked
        expr: towline_rollouts{state="Blocked"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Rollouts that cannot go on: {{ $value }}"
          description: "The dashboard's /rollouts says what each waits for."
      - alert: TowlineRolloutAwaitsPerson
        expr: sum without (state) (towline_rollouts{state=~"NeedsApproval|Paused"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Rollouts that are paused or need approval: {{ $value }}"
          description: "The dashboard's /rollouts has the command that moves each."
      - alert: TowlineNotificationsDropped
        expr: increase(towline_notifications_total{result="dropped"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Notifications have not reached their webhook
          description: The hub's log says why. Delivery is not affected.
      - alert: TowlineWorkStoreFailing
        expr: towline_work_store_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The hub cannot use its PostgreSQL database
          description: Its clusters get no changes, and report none. The hub's log says why.
      - alert: TowlineHistoryFailing
        expr: towline_history_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The history is not being recorded
          description: Check the volume of the hub's --state-dir, or its --work-store.

  - name: towline-agent
    rules:
      - alert: TowlineAgentDisconnected
        expr: towline_agent_hub_connected == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent cannot reach its hub
          description: It gets no updates. Its log says why.
      - alert: TowlineEvictionsHeld
        expr: towline_agent_evictions_held > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Evictions that wait for a person: {{ $value }}"
          description: The hub no longer has these works. The agent's log names them.
      - alert: TowlineAgentStoreFailing
        expr: towline_agent_store_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent cannot save its last known works
          description: Check the volume of its --state-dir.
      - alert: TowlineConstantDrift
        expr: increase(towline_agent_drift_repairs_total[10m]) > 10
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Something on the cluster keeps changing delivered objects
          description: The agent's log names the objects that it repairs.

  - name: towline
    rules:
      - alert: TowlineApiRequestsFailing
        expr: |
          sum without (method, code) (rate(towline_api_requests_total{code=~"5..|401|429|none"}[5m]))
            / sum without (method, code) (rate(towline_api_requests_total[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests to the {{ $labels.server }} API server are failing"
          description: Check that server, and this process's credentials.
      - alert: TowlineQueueBacklog
        expr: towline_queue_depth > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The queue {{ $labels.queue }} is not draining"
          description: Check the API server's latency, and --kube-api-qps.
