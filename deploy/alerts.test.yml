# Cases for `promtool test rules alerts.test.yml`. A series has one value a minute.
rule_files: [alerts.yml]

tests:
  - name: a busy, healthy cluster raises nothing, though one API is down and two report the same figures
    interval: 1m
    input_series:
      - {series: 'up{job="pomelo", instance="a"}', values: 1x90}
      - {series: 'up{job="pomelo", instance="c"}', values: 0x90}
      - {series: 'pomelo_node_up{node="build-1"}', values: 1x88 0 0}
      - {series: 'pomelo_queue_depth{queue="pomelo"}', values: 3x79 0 3x9}
      - {series: pomelo_approval_wait_seconds, values: 0x70 0+60x19}
      - {series: pomelo_tickets_blocked, values: 0x70 2x19}
      - {series: pomelo_sessions_stale, values: 0x80 1x9}
      - {series: 'pomelo_deaths_total{cause="auth_failed"}', values: 0 1x89}
      - {series: 'pomelo_deaths_total{cause="crashed", instance="a"}', values: 0x85 2x4}
      - {series: 'pomelo_deaths_total{cause="crashed", instance="b"}', values: 0x85 2x4}
      - {series: 'pomelo_turns_total{stop_reason="error"}', values: 0+1x90}
      - {series: 'pomelo_turns_total{stop_reason="end_turn"}', values: 0+9x90}
      - {series: 'pomelo_tickets_total{outcome="failed"}', values: 0+1x90}
      - {series: 'pomelo_tickets_total{outcome="done"}', values: 0+2x90}
      - {series: 'pomelo_hook_seconds_bucket{le="1"}', values: 0+999x90}
      - {series: 'pomelo_hook_seconds_bucket{le="2.5"}', values: 0+1000x90}
      - {series: 'pomelo_hook_seconds_bucket{le="+Inf"}', values: 0+1000x90}
      - {series: 'pomelo_tokens_total{kind="output", instance="a"}', values: 0+50000x90}
      - {series: 'pomelo_tokens_total{kind="output", instance="b"}', values: 0+50000x90}
      - {series: 'pomelo_tokens_total{kind="cache_read", instance="a"}', values: 0+900000x90}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 90m, exp_samples: []}

  - name: what is down
    interval: 1m
    input_series:
      - {series: 'up{job="pomelo", instance="a"}', values: 1x9 0x9}
      - {series: 'up{job="pomelo", instance="b"}', values: 1 0x18}
      - {series: 'pomelo_node_up{node="build-1", instance="a"}', values: 1 0x8}
      - {series: 'pomelo_node_up{node="build-2", instance="a"}', values: 1x9}
    alert_rule_test:
      - {alertname: PomeloUnreachable, eval_time: 11m}
      - alertname: PomeloUnreachable
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No API gives metrics. Either every API or Redis is down; see `pom status`.
      - {alertname: PomeloNodeDown, eval_time: 2m}
      - alertname: PomeloNodeDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, node: build-1}
            exp_annotations:
              summary: The node build-1 sends no heartbeats. If it is gone for good, `pom node forget` it.

  - name: what waits
    interval: 1m
    input_series:
      - {series: 'pomelo_queue_depth{queue="pomelo"}', values: 4x40}
      - {series: pomelo_approval_wait_seconds, values: 0+60x40}
      - {series: 'pomelo_tickets_blocked{instance="a"}', values: 2x40}
      - {series: 'pomelo_tickets_blocked{instance="b"}', values: 2x40}
      - {series: pomelo_sessions_stale, values: 3x40}
    alert_rule_test:
      - {alertname: PomeloQueueStuck, eval_time: 14m}
      - alertname: PomeloQueueStuck
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, queue: pomelo}
            exp_annotations:
              summary: The queue pomelo has not been empty for a quarter of an hour; see `pom logs worker`.
      - {alertname: PomeloApprovalWaiting, eval_time: 30m}
      - alertname: PomeloApprovalWaiting
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An agent has waited 31m 0s for a person; `pom app` shows what for.
      - {alertname: PomeloTicketsBlocked, eval_time: 29m}
      - alertname: PomeloTicketsBlocked
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 2 tickets are blocked; `pom app` shows why.
      - {alertname: PomeloSessionsStale, eval_time: 14m}
      - alertname: PomeloSessionsStale
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 3 working sessions have had no event for half an hour.

  - name: what fails
    interval: 1m
    input_series:
      - {series: 'pomelo_deaths_total{cause="auth_failed"}', values: 0x19 1x40}
      - {series: 'pomelo_deaths_total{cause="crashed"}', values: 0x19 3 4x39}
      - {series: 'pomelo_turns_total{stop_reason="error", instance="a"}', values: 0+3x60}
      - {series: 'pomelo_turns_total{stop_reason="error", instance="b"}', values: 0+3x60}
      - {series: 'pomelo_turns_total{stop_reason="end_turn", instance="a"}', values: 0+7x60}
      - {series: 'pomelo_turns_total{stop_reason="end_turn", instance="b"}', values: 0+7x60}
      - {series: 'pomelo_tickets_total{outcome="failed"}', values: 0x58 5 6}
      - {series: 'pomelo_tickets_total{outcome="done"}', values: 0x58 2 2}
    alert_rule_test:
      - {alertname: PomeloLoginFailed, eval_time: 19m}
      - alertname: PomeloLoginFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Claude Code's login has failed. The app names the session and its node.
      - {alertname: PomeloSessionsCrashing, eval_time: 20m}
      - alertname: PomeloSessionsCrashing
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Agents keep crashing; look at the nodes' memory, and at `pom logs host`.
      - {alertname: PomeloTurnsFailing, eval_time: 10m}
      - alertname: PomeloTurnsFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 30% of turns end in an error of the model's API.
      - {alertname: PomeloTicketsFailing, eval_time: 59m}
      - alertname: PomeloTicketsFailing
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: More tickets failed in the last hour than were done; see `pom fleet status`.

  - name: what is slow or dear
    interval: 1m
    input_series:
      - {series: 'pomelo_hook_seconds_bucket{le="1"}', values: 0+90x60}
      - {series: 'pomelo_hook_seconds_bucket{le="2.5"}', values: 0+100x60}
      - {series: 'pomelo_hook_seconds_bucket{le="+Inf"}', values: 0+100x60}
      - {series: 'pomelo_tokens_total{kind="output"}', values: 0+100000x60}
    alert_rule_test:
      - {alertname: PomeloHooksSlow, eval_time: 10m}
      - alertname: PomeloHooksSlow
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Hooks hold agents up for over a second. The policy is slow, or a node is overloaded.
      - {alertname: PomeloTokensHigh, eval_time: 45m}
      - alertname: PomeloTokensHigh
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Agents wrote 6M tokens in the last hour.
