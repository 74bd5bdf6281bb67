# In each test the instance "bad" has the fault, and the others come close to it.
rule_files: [../../../deploy/helm/pawl/files/alerts.yaml]
tests:
  - name: incidents
    interval: 1m
    input_series:
      - {series: 'pawl_incident_open{instance="bad"}', values: 0x4 1x4 0x30}
      - {series: 'pawl_incidents_total{instance="bad"}', values: _x5 1x35}
      - {series: 'pawl_incident_open{instance="resync"}', values: 0x40}
      - {series: 'pawl_incidents_total{instance="resync"}', values: _x5 1x24 2x10}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m}
      - expr: ALERTS
        eval_time: 5m
        exp_samples:
          - {labels: 'ALERTS{alertname="PawlIncidentOpen",alertstate="firing",instance="bad",severity="critical"}', value: 1}
          - &resynced {labels: 'ALERTS{alertname="PawlRollbackResynced",alertstate="firing",instance="resync",severity="warning"}', value: 1}
      - {expr: ALERTS, eval_time: 12m, exp_samples: [*resynced]}
      - {expr: ALERTS, eval_time: 25m}
      - {expr: ALERTS, eval_time: 31m, exp_samples: [*resynced]}

  - name: upstreams
    interval: 1m
    input_series:
      - {series: 'pawl_upstream_healthy{instance="bad",upstream="a"}', values: 0x10}
      - {series: 'pawl_upstream_healthy{instance="bad",upstream="b"}', values: 0x10}
      - {series: 'pawl_upstream_healthy{instance="one left",upstream="a"}', values: 0x10}
      - {series: 'pawl_upstream_healthy{instance="one left",upstream="b"}', values: 1x10}
      - {series: 'pawl_upstream_lag_seconds{instance="bad"}', values: 0+60x10}
      - {series: 'pawl_upstream_lag_seconds{instance="brief"}', values: 0x5 40 0 40 0 40}
      - {series: 'pawl_poisoned_upstreams{instance="bad"}', values: 1x10}
      - {series: 'pawl_poisoned_upstreams{instance="restarted"}', values: 1x3 0x7}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 10m
        exp_samples:
          - {labels: 'ALERTS{alertname="PawlNoHealthyUpstream",alertstate="firing",instance="bad",severity="critical"}', value: 1}
          - {labels: 'ALERTS{alertname="PawlUpstreamLagging",alertstate="firing",instance="bad",severity="warning"}', value: 1}
          - {labels: 'ALERTS{alertname="PawlUpstreamPoisoned",alertstate="firing",instance="bad",severity="critical"}', value: 1}

  - name: recovery
    interval: 1m
    input_series:
      - {series: 'pawl_rescue_running{instance="bad"}', values: 1x20}
      - {series: 'pawl_rescue_running{instance="slow"}', values: 0x15 1x3 0}
      - {series: 'pawl_refused_writes_total{instance="bad",reason="restored",mode="enforce"}', values: 0x15 1x5}
      - {series: 'pawl_refused_writes_total{instance="relisting",reason="stale",mode="enforce"}', values: 0x15 9x5}
      - {series: 'pawl_old_processes{instance="bad",refused="deletes"}', values: 2x20}
      - {series: 'pawl_old_processes{instance="bad",refused="writes"}', values: 2 0x19}
      - {series: 'pawl_old_processes{instance="just acknowledged",refused="deletes"}', values: 2x20}
      - {series: 'pawl_incident_open{instance="just acknowledged"}', values: 1x15 0x4}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="PawlRescueDelayed",alertstate="firing",instance="bad",severity="critical"}', value: 1}
          - {labels: 'ALERTS{alertname="PawlOldProcesses",alertstate="firing",instance="bad",severity="warning"}', value: 1}
          - labels: 'ALERTS{alertname="PawlRestoredDeleteRefused",alertstate="firing",instance="bad",mode="enforce",reason="restored",severity="warning"}'
            value: 1

  - name: requests
    interval: 1m
    input_series:
      - {series: 'pawl_requests_total{instance="bad",code="200"}', values: 0+90x20}
      - {series: 'pawl_requests_total{instance="bad",code="503"}', values: 0+10x20}
      - {series: 'pawl_requests_total{instance="few",code="404"}', values: 0+99x20}
      - {series: 'pawl_requests_total{instance="few",code="503"}', values: 0+1x20}
      - {series: 'pawl_requests_total{instance="fenced",code="503"}', values: 0+100x20}
      - {series: 'pawl_incident_open{instance="fenced"}', values: 1x20}
      - {series: 'pawl_stale_reads_total{instance="bad"}', values: 0x15 1x5}
      - {series: 'pawl_stale_reads_total{instance="long ago"}', values: 0 3x20}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing",severity="warning"}
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="PawlErrors",alertstate="firing",instance="bad",severity="warning"}', value: 1}
          - {labels: 'ALERTS{alertname="PawlStaleReads",alertstate="firing",instance="bad",severity="warning"}', value: 1}

  - name: writes
    interval: 1m
    input_series:
      - {series: 'pawl_deposed_writes_total{instance="bad",outcome="observed"}', values: 0x15 1x5}
      - {series: 'pawl_deposed_writes_total{instance="bad",outcome="prevented"}', values: 0x15 1x5}
      - {series: 'pawl_deposed_writes_total{instance="long ago",outcome="observed"}', values: 0 3x20}
      - {series: 'pawl_deposed_writes_total{instance="long ago",outcome="prevented"}', values: 0 3x20}
      - {series: 'pawl_stale_acquisitions_total{instance="bad",outcome="missed"}', values: 0x15 1x5}
      - {series: 'pawl_stale_acquisitions_total{instance="held back",outcome="prevented"}', values: 0x15 4x5}
      - {series: 'pawl_stale_acquisitions_total{instance="not asked",outcome="observed"}', values: 0x15 1x5}
      - {series: 'pawl_early_answers_total{instance="bad",outcome="missed"}', values: 0x15 1x5}
      - {series: 'pawl_early_answers_total{instance="held back",outcome="prevented"}', values: 0+100x20}
      - {series: 'pawl_early_answers_total{instance="not asked",outcome="observed"}', values: 0+100x20}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="PawlDeposedLeaderWrote",alertstate="firing",instance="bad",outcome="observed",severity="warning"}', value: 1}
          - {labels: 'ALERTS{alertname="PawlDeposedLeaderRefused",alertstate="firing",instance="bad",outcome="prevented",severity="warning"}', value: 1}
          - {labels: 'ALERTS{alertname="PawlStaleLeader",alertstate="firing",instance="bad",outcome="missed",severity="warning"}', value: 1}
          - {labels: 'ALERTS{alertname="PawlEventsLate",alertstate="firing",instance="bad",outcome="missed",severity="warning"}', value: 1}

  - name: pawl itself
    interval: 1m
    input_series:
      - {series: 'up{job="pawl",instance="bad"}', values: 0x12}
      - {series: 'up{job="pawl",instance="rolling"}', values: 1x10 0 0}
      - {series: 'up{job="other",instance="bad"}', values: 0x12}
      - {series: 'pawl_ledger_healthy{instance="bad"}', values: 0x12}
      - {series: 'pawl_ledger_healthy{instance="well"}', values: 1x12}
      - {series: 'pawl_heartbeat_healthy{instance="bad"}', values: 0x12}
      - {series: 'pawl_heartbeat_healthy{instance="brief"}', values: 1x8 0x3}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 12m
        exp_samples:
          - {labels: 'ALERTS{alertname="PawlDown",alertstate="firing",instance="bad",job="pawl",severity="warning"}', value: 1}
          - {labels: 'ALERTS{alertname="PawlLedgerFailing",alertstate="firing",instance="bad",severity="warning"}', value: 1}
          - {labels: 'ALERTS{alertname="PawlHeartbeatFailing",alertstate="firing",instance="bad",severity="warning"}', value: 1}
