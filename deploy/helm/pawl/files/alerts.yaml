groups:
  - name: pawl
    rules:
      - alert: PawlIncidentOpen
        expr: pawl_incident_open > 0
        labels: {severity: critical}
        annotations:
          summary: Storage has lost committed state
          description: >-
            The domain {{ $labels.domain }} went back in time, and {{ $labels.instance }} fences it unless it only observes.
            Restart no apiserver yet. "pawl incidents list" has the ID, and "pawl incidents show ID" says what to do.

      # The counter has no series before its first incident, so increase() would miss that one.
      - alert: PawlRollbackResynced
        expr: >-
          (pawl_incidents_total unless pawl_incidents_total == pawl_incidents_total offset 15m)
          unless max_over_time(pawl_incident_open[16m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Storage lost committed state, and controllers went on
          description: >-
            {{ $labels.instance }} acknowledged a rollback of {{ $labels.domain }} at once. "pawl incidents list" says what was lost.

      - alert: PawlUpstreamPoisoned
        expr: pawl_poisoned_upstreams > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: An apiserver still serves lost history
          description: >-
            Its watch cache for {{ $labels.domain }} will not heal, and may be the last copy of what was lost. Restart it
            only once "pawl incidents show ID" says that the rescue is over.

      - alert: PawlRescueDelayed
        expr: pawl_rescue_running > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: pawl has not finished saving lost objects
          description: >-
            Leave the apiservers running. "pawl status" on {{ $labels.instance }} says what holds up the rescue of {{ $labels.domain }}.

      - alert: PawlRestoredDeleteRefused
        expr: increase(pawl_refused_writes_total{reason="restored",mode="enforce"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A controller tried to delete what a restore brought back
          description: '{{ $labels.instance }} refused it. "pawl status" names the process and the object; restart that process.'

      - alert: PawlOldProcesses
        expr: max without (refused) (pawl_old_processes) > 0 unless on (job, instance) pawl_incident_open > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Processes still remember a lost history
          description: '{{ $labels.instance }} refuses some of their writes. "pawl incidents show ID" says how to restart each.'

      - alert: PawlDown
        expr: up{job="pawl"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A pawl does not answer
          description: Prometheus cannot scrape {{ $labels.instance }}. Read that pod's events and log.

      - alert: PawlNoHealthyUpstream
        expr: max without (upstream) (pawl_upstream_healthy) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: pawl reaches no healthy apiserver
          description: The clients of {{ $labels.instance }} get errors. "pawl status" gives the reason for each upstream.

      - alert: PawlUpstreamLagging
        expr: pawl_upstream_lag_seconds > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An apiserver's watch cache is behind storage
          description: pawl routes round {{ $labels.upstream }}, but clients that connect directly see the past. Restart it, unless it is poisoned.

      # A fence answers with 503 too, and has its own alert.
      - alert: PawlErrors
        expr: >-
          sum by (job, instance) (rate(pawl_requests_total{code=~"5.."}[5m]))
          / sum by (job, instance) (rate(pawl_requests_total[5m])) > 0.05
          unless on (job, instance) pawl_incident_open > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests fail
          description: Run "pawl status" on {{ $labels.instance }}.

      - alert: PawlStaleReads
        expr: increase(pawl_stale_reads_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A client saw the cluster go back in time
          description: '{{ $labels.instance }} only observes that client. "pawl sessions" names it; enforce for it.'

      - alert: PawlDeposedLeaderWrote
        expr: increase(pawl_deposed_writes_total{outcome="observed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A process wrote after its term as a leader had ended
          description: >-
            {{ $labels.instance }} only observes it, so two leaders may have written at once. "pawl sessions" names the process
            and the Lease; give that to --leader-lease, and enforce for its user.

      - alert: PawlDeposedLeaderRefused
        expr: increase(pawl_deposed_writes_total{outcome="prevented"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A process tried to write after its term as a leader had ended
          description: '{{ $labels.instance }} stopped the write. "pawl sessions" names the process; restart it if it still runs.'

      - alert: PawlStaleLeader
        expr: increase(pawl_stale_acquisitions_total{outcome="missed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A process became the leader though its watches were behind
          description: >-
            {{ $labels.instance }} held it back for a whole duration of the Lease. Its log names the process and the watch.

      # On a healthy cluster many answers are a moment ahead of their events, so the other outcomes are no fault.
      - alert: PawlEventsLate
        expr: increase(pawl_early_answers_total{outcome="missed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A write was answered before its event, despite --events-first
          description: >-
            {{ $labels.instance }} gave up waiting, so a controller may have repeated the write. "pawl sessions" names the user,
            and "pawl status" any apiserver that lags.

      - alert: PawlLedgerFailing
        expr: pawl_ledger_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: pawl cannot write its ledger
          description: A restart of {{ $labels.instance }} would lose recent records and incidents. "pawl status" gives the reason.

      - alert: PawlHeartbeatFailing
        expr: pawl_heartbeat_healthy == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: pawl cannot write its heartbeat
          description: '{{ $labels.instance }} may miss a short rollback. "pawl status" gives the reason.'
