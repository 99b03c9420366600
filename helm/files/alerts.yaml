# A Prometheus rule file for a scrape job named subgate. The chart restricts it to one release.
groups:
  - name: subgate
    rules:
      - alert: SubgateDown
        expr: absent(up{job="subgate"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway answers Prometheus.
          description: Look at the pod's events and the last line of its log.

      - alert: SubgateRestarting
        expr: changes(process_start_time_seconds{job="subgate"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: The gateway has restarted {{ $value }} times in 30 minutes.
          description: If it was killed for lack of memory, raise its limit.

      - alert: SubgateNatsAway
        expr: subgate_nats_connected{job="subgate"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A gateway has no connection to NATS.
          description: It rejects publishes and subscriptions. Its log names the cause.

      - alert: SubgateStoreUnwritable
        expr: subgate_store_writable{job="subgate"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store rejects writes.
          description: Publishes that a durable matches fail. The volume may be full.

      - alert: SubgateBacklogFull
        expr: increase(subgate_errors_total{job="subgate",reason="BACKLOG_FULL"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Publishes are rejected because a backlog is full.
          description: Find the durable with `subgate durable list`, then consume, seek or delete it.

      - alert: SubgateDurableBehind
        expr: subgate_durable_oldest_age_seconds{job="subgate",durable!="$callbacks"} > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The durable {{ $labels.durable }} is {{ $value | humanizeDuration }} behind.
          description: Its consumers are too slow, or gone.

      - alert: SubgateDeadLetters
        expr: increase(subgate_durable_dead_lettered_total{job="subgate"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages of the durable {{ $labels.durable }} became dead letters.
          description: See why with `subgate durable dead list`.

      - alert: SubgateDurableDropping
        expr: increase(subgate_durable_dropped_total{job="subgate"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The durable {{ $labels.durable }} gave up unacknowledged messages.
          description: Its backlog reached a limit, or a seek skipped them.

      - alert: SubgateSlowSubscribers
        expr: >-
          increase(subgate_subscription_closes_total{job="subgate",reason=~"SLOW_SUBSCRIBER|MEMORY_BUDGET"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Live subscribers were ended with {{ $labels.reason }}.
          description: They lost what was buffered for them. The log names them.

      - alert: SubgateMemoryBudgetNear
        expr: subgate_buffered_bytes{job="subgate"} / subgate_memory_budget_bytes{job="subgate"} > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Buffers hold {{ $value | humanizePercentage }} of the memory budget.
          description: At the budget, the subscriber with the oldest backlog is ended.

      - alert: SubgateRefusingConnections
        expr: increase(subgate_refused_connections_total{job="subgate"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The gateway is at its connection limit.
          description: Raise its memory limit or max_connections, or find the client that leaks them.

      - alert: SubgateFollowFailing
        expr: subgate_websub_follows{job="subgate",state=~"failing|denied"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} followed URLs are {{ $labels.state }}."
          description: See why with `subgate websub list`.

      - alert: SubgateBridgeDown
        expr: subgate_bridge_up{job="subgate"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The bridge {{ $labels.bridge }} is down.
          description: See why with `subgate status`.
