# Prometheus alerts for one cluster, whose brokers are scraped in the job "ottla".
# docs/alerts.md says what to do about each.
groups:
  - name: ottla
    rules:
      - alert: OttlaBrokerDown
        expr: up{job="ottla"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot read the metrics of {{ $labels.instance }}."
      - alert: OttlaNoBrokerIsScraped
        expr: absent(up{job="ottla"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus has no target in the job ottla."
      - alert: OttlaStoreLost
        expr: ottla_store_connected == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The metadata store does not answer {{ $labels.instance }}."
      - alert: OttlaNoSingleController
        expr: sum by (job) (ottla_controller) != 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The cluster has {{ $value }} controllers."
      - alert: OttlaControllerKeepsChanging
        expr: max by (job) (changes(ottla_controller_epoch[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "The controller changed {{ $value }} times in 15 minutes."
      - alert: OttlaPartitionsOffline
        expr: sum by (job, topic) (ottla_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.topic }} have no leader."
      - alert: OttlaWritesRefused
        expr: sum by (job, topic) (ottla_under_min_isr_partitions) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.topic }} refuse writes with acks=all."
      - alert: OttlaUnderReplicated
        expr: sum by (job, topic) (ottla_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.topic }} have a replica out of sync."
      - alert: OttlaReplicaDamaged
        expr: ottla_damaged_replicas > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has damage in {{ $labels.topic }} that has not healed."
      - alert: OttlaDiskFull
        expr: ottla_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses producers, because its disk is full."
      - alert: OttlaDiskNearlyFull
        expr: ottla_disk_free_bytes / ottla_disk_bytes < 0.1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk left."
      - alert: OttlaDiskFillingUp
        expr: predict_linear(ottla_disk_free_bytes[6h], 24 * 3600) < 0 and ottla_disk_free_bytes / ottla_disk_bytes < 0.4
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "At this rate the disk of {{ $labels.instance }} is full within a day."
      - alert: OttlaCertificateExpiring
        expr: ottla_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of listener {{ $labels.listener }} on {{ $labels.instance }} ends within 14 days."
      - alert: OttlaCertificateRefused
        expr: ottla_certificate_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Listener {{ $labels.listener }} on {{ $labels.instance }} cannot use its new stores."
      - alert: OttlaGroupBehind
        expr: max by (job, group, topic) (ottla_group_lag_seconds) > 600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The group {{ $labels.group }} is over ten minutes behind in {{ $labels.topic }}."
      - alert: OttlaGroupLagUnknown
        expr: max by (job, group, topic) (ottla_group_lag_unknown_partitions) > 0 or ottla_group_lag_known == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The lag of {{ or $labels.group $labels.instance }} is unknown."
      - alert: OttlaStreamsGroupNotReady
        expr: max by (job, group) (ottla_group_info{state="NotReady"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The Streams group {{ $labels.group }} gets no tasks."
      - alert: OttlaDeadLetters
        expr: sum by (job, topic) (increase(ottla_records_in_total{topic=~"dlq[.].*"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A share group has given up on records, and put them in {{ $labels.topic }}."
      - alert: OttlaOpenFilesRunningOut
        expr: process_open_fds{job="ottla"} / process_max_fds > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its open files."
