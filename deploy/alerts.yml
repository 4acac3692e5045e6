# Example Prometheus alerts. docs/app.md has the scrape job, whose name these rules expect, and lists the metrics.
# `promtool test rules alerts.test.yml` tests them.
# Every node reports the figures of all, so the rules take `max`, never `sum`, across instances.
groups:
  - name: pomelo
    rules:
      - alert: PomeloUnreachable
        expr: absent(up{job="pomelo"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No API gives metrics. Either every API or Redis is down; see `pom status`.

      - alert: PomeloNodeDown
        expr: max by (node) (pomelo_node_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The node {{ $labels.node }} sends no heartbeats. If it is gone for good, `pom node forget` it.

      - alert: PomeloLoginFailed
        expr: max(increase(pomelo_deaths_total{cause="auth_failed"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Claude Code's login has failed. The app names the session and its node.

      - alert: PomeloQueueStuck
        expr: max by (queue) (pomelo_queue_depth) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The queue {{ $labels.queue }} has not been empty for a quarter of an hour; see `pom logs worker`.

      - alert: PomeloApprovalWaiting
        expr: max(pomelo_approval_wait_seconds) > 1800
        labels: {severity: warning}
        annotations:
          summary: An agent has waited {{ $value | humanizeDuration }} for a person; `pom app` shows what for.

      - alert: PomeloTicketsBlocked
        expr: max(pomelo_tickets_blocked) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} tickets are blocked; `pom app` shows why."

      - alert: PomeloSessionsStale
        expr: max(pomelo_sessions_stale) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} working sessions have had no event for half an hour."

      - alert: PomeloSessionsCrashing
        expr: max(increase(pomelo_deaths_total{cause="crashed"}[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Agents keep crashing; look at the nodes' memory, and at `pom logs host`.

      - alert: PomeloTurnsFailing
        expr: |
          max(rate(pomelo_turns_total{stop_reason="error"}[15m]))
            / max(sum by (instance) (rate(pomelo_turns_total[15m]))) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of turns end in an error of the model's API."

      - alert: PomeloTicketsFailing
        expr: |
          max(increase(pomelo_tickets_total{outcome="failed"}[1h])) > 5
            and max(increase(pomelo_tickets_total{outcome="failed"}[1h]))
              > max(increase(pomelo_tickets_total{outcome="done"}[1h]))
        labels: {severity: warning}
        annotations:
          summary: More tickets failed in the last hour than were done; see `pom fleet status`.

      - alert: PomeloHooksSlow
        expr: histogram_quantile(0.99, max by (le) (rate(pomelo_hook_seconds_bucket[10m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Hooks hold agents up for over a second. The policy is slow, or a node is overloaded.

      - alert: PomeloTokensHigh
        expr: max(increase(pomelo_tokens_total{kind="output"}[1h])) > 5e6  # set this to your own limit
        labels: {severity: warning}
        annotations:
          summary: Agents wrote {{ $value | humanize }} tokens in the last hour.
