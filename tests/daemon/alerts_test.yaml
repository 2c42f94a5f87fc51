rule_files: [../../examples/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a fleet that is well, with one short fault, raises nothing
    interval: 1m
    input_series:
      - {series: 'capyard_leader{duty="controllers"}', values: 1x120}
      - {series: 'capyard_cluster_health{namespace="n",cluster="c",health="Updating"}', values: 1x120}
      - {series: 'capyard_cluster_health{namespace="n",cluster="d",health="Degraded"}', values: 1x8 stale}
      - {series: 'capyard_cluster_held{namespace="n",cluster="c"}', values: 0x120}
      - {series: 'capyard_certificate_expiry_timestamp_seconds{namespace="n",cluster="c"}', values: 9000000x120}
      - {series: 'capyard_cluster_last_backup_timestamp_seconds{namespace="n",cluster="c"}', values: 60x120}
      - {series: 'capyard_reconciles_total{controller="x",result="error"}', values: 3x120}
    promql_expr_test:
      - {expr: 'count(count_over_time(ALERTS{alertstate="firing"}[2h])) or vector(0)', eval_time: 2h, exp_samples: [{labels: '{}', value: 0}]}
  - name: each trouble raises its alert
    interval: 1m
    input_series:
      - {series: 'capyard_cluster_health{namespace="n",cluster="down",health="Unavailable"}', values: 1x1700}
      # A change from one bad state to another does not start the wait again.
      - {series: 'capyard_cluster_health{namespace="n",cluster="c",health="Stuck"}', values: 1x9 stale}
      - {series: 'capyard_cluster_health{namespace="n",cluster="c",health="Failed"}', values: _x10 1x1700}
      - {series: 'capyard_machine_stuck{namespace="n",cluster="c",machine="m"}', values: 1x1700}
      - {series: 'capyard_cluster_held{namespace="n",cluster="held"}', values: 1x1700}
      - {series: 'capyard_cluster_paused{namespace="n",cluster="paused"}', values: 1x1700}
      - {series: 'capyard_certificate_expiry_timestamp_seconds{namespace="n",cluster="soon"}', values: 2000000x1700}
      - {series: 'capyard_certificate_expiry_timestamp_seconds{namespace="n",cluster="now"}', values: 200000x1700}
      - {series: 'capyard_cluster_last_backup_timestamp_seconds{namespace="n",cluster="old"}', values: 60x1700}
      - {series: 'capyard_cluster_last_backup_timestamp_seconds{namespace="n",cluster="never"}', values: 0x1700}
      - {series: 'capyard_reconciles_total{controller="x",result="error"}', values: 0+1x1700}
      - {series: 'capyard_leader{duty="controllers"}', values: 0x1700}
    alert_rule_test:
      - eval_time: 16m
        alertname: CapyardClusterUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", cluster: c}
            exp_annotations:
              summary: Cluster n/c has a failure, or a change to it is stuck.
              description: Run `capyard describe cluster c -n n`.
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 27h
        exp_samples:
          - {labels: '{alertname="CapyardClusterUnavailable",cluster="down"}', value: 1}
          - {labels: '{alertname="CapyardClusterUnhealthy",cluster="c"}', value: 1}
          - {labels: '{alertname="CapyardMachineStuck",cluster="c"}', value: 1}
          - {labels: '{alertname="CapyardClusterHeld",cluster="held"}', value: 1}
          - {labels: '{alertname="CapyardClusterPaused",cluster="paused"}', value: 1}
          - {labels: '{alertname="CapyardCertificateExpiring",cluster="soon"}', value: 1}
          - {labels: '{alertname="CapyardCertificateExpiring",cluster="now"}', value: 1}
          - {labels: '{alertname="CapyardCertificateAboutToExpire",cluster="now"}', value: 1}
          - {labels: '{alertname="CapyardBackupOld",cluster="old"}', value: 1}
          - {labels: '{alertname="CapyardBackupMissing",cluster="never"}', value: 1}
          - {labels: '{alertname="CapyardHasNoLeader"}', value: 1}
          - {labels: '{alertname="CapyardReconcilesFailing"}', value: 1}
