# Alert rules for Prometheus. Name this file under `rule_files` in prometheus.yml.
# Every replica reports the problems of the whole catalog, so the rules take the highest count and not the sum.
groups:
  - name: sandur
    rules:
      # Without `for`, since a rewritten commit is reported only until the table's next one.
      - alert: SandurTableUnreadable
        expr: max(sandur_health_problems{kind="unreadable-table"}) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} tables are damaged or can't be reached. GET /admin/v1/warehouses/NAME/health names them."

      - alert: SandurStorageUnreachable
        expr: >-
          max by (kind) (sandur_health_problems{kind="unreachable-connection"}
          or sandur_health_problems{kind="unreadable-folder"}) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} connections or followed folders can't be read."

      - alert: SandurReadersRefused
        expr: >-
          max by (kind) (sandur_health_problems{kind="failed-conversion"}
          or sandur_health_problems{kind="stopped-mirror"}) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} tables aren't current in their other format ({{ $labels.kind }})."

      - alert: SandurRunFailed
        expr: >-
          max by (kind) (sandur_health_problems{kind="failed-schedule"}
          or sandur_health_problems{kind="failed-import"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The last run of {{ $value }} schedules or imports failed ({{ $labels.kind }})."

      - alert: SandurJobGivenUp
        expr: max(sandur_health_problems{kind="interrupted-job"}) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} jobs were given up, since the server kept stopping while they ran."

      - alert: SandurCertificateExpiring
        expr: sandur_health_problems{kind="expiring-certificate"} > 0
        labels:
          severity: warning
        annotations:
          summary: "The TLS certificate of {{ $labels.instance }} is about to expire, or has expired."

      - alert: SandurTablesNeedOptimize
        expr: max(sandur_health_problems{kind="needs-optimize"}) > 0
        for: 1d
        labels:
          severity: info
        annotations:
          summary: "{{ $value }} tables have many small files."

      # There is always a connection to check. Lengthen the range if --health-interval-seconds is over ten minutes.
      - alert: SandurNotChecking
        expr: sum(increase(sandur_health_checks_total[15m])) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "No replica has checked anything for 15 minutes, so new damage goes unseen."

      - alert: SandurCommitsFailing
        expr: sum(increase(sandur_commits_total{outcome="failed"}[10m])) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "Commits keep failing for a fault of the store, the database or the server."
