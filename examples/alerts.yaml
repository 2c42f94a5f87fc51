# Prometheus alert rules for capyard. Add this file to `rule_files`, or put `groups` under a PrometheusRule's `spec`.
# Scrape with `honor_labels: true`, or Prometheus renames the label `namespace`.
groups:
  - name: capyard-clusters
    rules:
      - alert: CapyardClusterUnavailable
        expr: max by (namespace, cluster) (capyard_cluster_health{health="Unavailable"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The control plane of {{ $labels.namespace }}/{{ $labels.cluster }} is down, or cannot be reached.
          description: &describe Run `capyard describe cluster {{ $labels.cluster }} -n {{ $labels.namespace }}`.
      - alert: CapyardClusterUnhealthy
        expr: max by (namespace, cluster) (capyard_cluster_health{health=~"Failed|Degraded|Stuck"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.namespace }}/{{ $labels.cluster }} has a failure, or a change to it is stuck.
          description: *describe
      - alert: CapyardMachineStuck
        expr: max by (namespace, cluster, machine) (capyard_machine_stuck) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Machine {{ $labels.namespace }}/{{ $labels.machine }} has failed, or has waited too long.
          description: Run `capyard logs machine {{ $labels.machine }} -n {{ $labels.namespace }}`.
      - alert: CapyardClusterHeld
        expr: max by (namespace, cluster) (capyard_cluster_held) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.namespace }}/{{ $labels.cluster }} is held, so it is not scaled, upgraded or healed.
          description: *describe
      - alert: CapyardClusterPaused
        expr: max by (namespace, cluster) (capyard_cluster_paused) == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: Cluster {{ $labels.namespace }}/{{ $labels.cluster }} has been paused for a day.
          description: *describe
      - alert: CapyardCertificateExpiring
        expr: min by (namespace, cluster) (capyard_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A certificate of {{ $labels.namespace }}/{{ $labels.cluster }} expires within 30 days.
          description: &certificates Run `capyard get certificates -n {{ $labels.namespace }}`.
      - alert: CapyardCertificateAboutToExpire
        expr: min by (namespace, cluster) (capyard_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A certificate of {{ $labels.namespace }}/{{ $labels.cluster }} expires within 7 days, or has expired.
          description: *certificates
      - alert: CapyardBackupOld
        expr: time() - max by (namespace, cluster) (capyard_cluster_last_backup_timestamp_seconds > 0) > 26 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The last backup of {{ $labels.namespace }}/{{ $labels.cluster }} is over 26 hours old.
          description: &backup Check whatever runs `capyard backup`.
      - alert: CapyardBackupMissing
        expr: max by (namespace, cluster) (capyard_cluster_last_backup_timestamp_seconds) == 0
        for: 26h
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.namespace }}/{{ $labels.cluster }} has never been backed up.
          description: *backup
  - name: capyard-controllers
    rules:
      - alert: CapyardHasNoLeader
        expr: absent(capyard_leader{duty="controllers"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No process runs capyard's controllers, so no cluster is managed, and no other alert can fire.
          description: Run `capyard status`, or look at the Pods in capyard-system.
      - alert: CapyardReconcilesFailing
        expr: sum by (controller) (rate(capyard_reconciles_total{result="error"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The steps of the {{ $labels.controller }} keep failing.
          description: Run `capyard get clusters -A`, and `capyard logs --since 10m`.
