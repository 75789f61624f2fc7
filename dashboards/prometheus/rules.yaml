# Counters are summed over replicas before they are divided: an average of each replica's own ratio
# would give a quiet replica the weight of a busy one. No rule depends on a recording rule, so
# `layerwatch grafana push` can install each as it stands.
# A missed scrape ends a series at once, which would resolve an alert and fire it again. So gauges are
# read through last_over_time.
# The closing `unless` of a rule keeps a retired monitor quiet. It looks back further than LayerwatchDown,
# which forgets a monitor after a day.
groups:
  - name: layerwatch
    rules:
      - alert: LayerwatchDrift
        # One alert for each incident, so that silencing one hides no other. No `for`: the watcher has weighed
        # the evidence already. The second line holds the alert through a failover.
        expr: |
          (
            max by (monitor, incident, signal, summary, topic, link) (layerwatch_incident_open)
            or last_over_time(max by (monitor, incident, signal, summary, topic, link) (layerwatch_incident_open)[10m:5s])
          ) == 1
          unless on (monitor) (
            max by (monitor) (max_over_time(layerwatch_retired_timestamp_seconds[2d]))
              > max by (monitor) (max_over_time(layerwatch_working_timestamp_seconds[2d]))
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.summary }}"
          description: "Incident {{ $labels.incident }}{{ if $labels.topic }}, about {{ $labels.topic }}{{ end }}. See {{ $labels.link }}"
          runbook: docs/runbooks.md#layerwatchdrift

      - alert: LayerwatchNoticesStuck
        expr: |
          max by (monitor, receiver) (last_over_time(layerwatch_notices_waiting[3m])) > 0
          unless on (monitor) (
            max by (monitor) (max_over_time(layerwatch_retired_timestamp_seconds[2d]))
              > max by (monitor) (max_over_time(layerwatch_working_timestamp_seconds[2d]))
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} cannot deliver an alert to {{ $labels.receiver }}"
          description: The watcher's log says why. It keeps trying, and the alert is on the alerts topic.
          runbook: docs/runbooks.md#layerwatchnoticesstuck

      - alert: LayerwatchOodRateHigh
        # Over twice the expected number of flags, and over four standard deviations above it. Only the
        # watcher knows the usual rate, so its last word stands while it is away.
        expr: |
          sum by (monitor) (increase(layerwatch_messages_flagged_total[10m]))
            > 2 * sum by (monitor) (increase(layerwatch_messages_scored_total[10m]))
                * (
                  max by (monitor) (layerwatch_usual_flag_rate)
                  or max by (monitor) (last_over_time(layerwatch_usual_flag_rate[1d]))
                  or max by (monitor) (last_over_time(layerwatch_false_flag_rate[3m]))
                )
          and
          sum by (monitor) (increase(layerwatch_messages_flagged_total[10m]))
            > (2 + sqrt(
                sum by (monitor) (increase(layerwatch_messages_scored_total[10m]))
                * (
                  max by (monitor) (layerwatch_usual_flag_rate)
                  or max by (monitor) (last_over_time(layerwatch_usual_flag_rate[1d]))
                  or max by (monitor) (last_over_time(layerwatch_false_flag_rate[3m]))
                )
              )) ^ 2
          unless on (monitor) (
            max by (monitor) (max_over_time(layerwatch_retired_timestamp_seconds[2d]))
              > max by (monitor) (max_over_time(layerwatch_working_timestamp_seconds[2d]))
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} flags over twice as many messages as usual"
          description: Read the newest records of the review topic. If they are usual now, make recent traffic the baseline.
          runbook: docs/runbooks.md#layerwatchoodratehigh

      - alert: LayerwatchLagHigh
        # A partition that has just moved counts once.
        expr: |
          sum by (monitor) (max by (monitor, partition) (last_over_time(layerwatch_consumer_lag{role="scorer"}[3m])))
            > 100 + 300 * sum by (monitor) (rate(layerwatch_batch_messages_sum[5m]))
          unless on (monitor) (
            max by (monitor) (max_over_time(layerwatch_retired_timestamp_seconds[2d]))
              > max by (monitor) (max_over_time(layerwatch_working_timestamp_seconds[2d]))
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} is over five minutes of work behind its input"
          description: Check /readyz. If the scorers are busy, add replicas, up to one a partition.
          runbook: docs/runbooks.md#layerwatchlaghigh

      - alert: LayerwatchDeadLetters
        expr: |
          sum by (monitor) (increase(layerwatch_messages_dead_lettered_total[10m]))
            > 5 + 0.01 * sum by (monitor) (increase(layerwatch_batch_messages_sum[10m]))
          unless on (monitor) (
            max by (monitor) (max_over_time(layerwatch_retired_timestamp_seconds[2d]))
              > max by (monitor) (max_over_time(layerwatch_working_timestamp_seconds[2d]))
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} cannot decode over 1% of its messages"
          description: Read `reason` in the dead-letter topic, and check `message.text` in the config.
          runbook: docs/runbooks.md#layerwatchdeadletters

      - alert: LayerwatchNoTraffic
        expr: |
          sum by (monitor) (increase(layerwatch_messages_scored_total[10m])) == 0
          unless on (monitor) (
            max by (monitor) (max_over_time(layerwatch_retired_timestamp_seconds[2d]))
              > max by (monitor) (max_over_time(layerwatch_working_timestamp_seconds[2d]))
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} has scored nothing for 15 minutes"
          description: Check /readyz, and that the application still writes to the input topic.
          runbook: docs/runbooks.md#layerwatchnotraffic

      - alert: LayerwatchDown
        expr: |
          max by (monitor) (max_over_time(layerwatch_false_flag_rate[1d]))
            unless max by (monitor) (layerwatch_false_flag_rate)
          unless on (monitor) (
            max by (monitor) (max_over_time(layerwatch_retired_timestamp_seconds[2d]))
              > max by (monitor) (max_over_time(layerwatch_working_timestamp_seconds[2d]))
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.monitor }} has no running scorer"
          description: Read the last lines of its log. Messages wait in Kafka until retention deletes them.
          runbook: docs/runbooks.md#layerwatchdown

      - alert: LayerwatchWindowsIncomplete
        # A server that publishes nothing needs no watcher.
        expr: |
          (
            max by (monitor) (last_over_time(layerwatch_stalled_partitions[3m])) > 0
            or (
              max by (monitor) (
                last_over_time(layerwatch_false_flag_rate[3m])
                unless (
                  last_over_time(layerwatch_serve_waiting_texts[3m])
                  unless last_over_time(layerwatch_unconfirmed_seconds[3m])
                )
              )
              unless max by (monitor) (layerwatch_watcher_active) == 1
            )
          )
          unless on (monitor) (
            max by (monitor) (max_over_time(layerwatch_retired_timestamp_seconds[2d]))
              > max by (monitor) (max_over_time(layerwatch_working_timestamp_seconds[2d]))
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} has no watcher, or a partition that no scorer reports on"
          description: Check /readyz of each replica. Windows are revised once the missing verdicts arrive.
          runbook: docs/runbooks.md#layerwatchwindowsincomplete

      - alert: LayerwatchMessagesExpired
        # The second part catches a gap found before the counter's first scrape, or while scrapes failed.
        # The third is the watcher's word, for a scorer that stopped before it was scraped.
        # The console has the second metric too, if it is scraped.
        expr: |
          (
            sum by (monitor) (
              increase(layerwatch_offsets_expired_total[30m]) > 0
              or (
                max_over_time(layerwatch_offsets_expired_total[30m]) > 0
                unless max_over_time(layerwatch_offsets_expired_total[30m])
                  == last_over_time(layerwatch_offsets_expired_total[1d] offset 30m)
              )
            )
            or max by (monitor) (max_over_time(layerwatch_last_loss_timestamp_seconds{cause="retention"}[30m]) > 0)
              > time() - 1800
          )
          unless on (monitor) (
            max by (monitor) (max_over_time(layerwatch_retired_timestamp_seconds[2d]))
              > max by (monitor) (max_over_time(layerwatch_working_timestamp_seconds[2d]))
          )
        labels: {severity: critical}
        annotations:
          summary: "Kafka deleted messages before {{ $labels.monitor }} had read them"
          description: The log names the partitions. Lengthen the topic's retention, or add replicas.
          runbook: docs/runbooks.md#layerwatchmessagesexpired

      - alert: LayerwatchRecordsLost
        # The time is in the checkpoint, so it outlasts a restart, which a counter would not.
        expr: |
          max by (monitor, cause) (max_over_time(layerwatch_last_loss_timestamp_seconds{cause!="retention"}[30m]) > 0)
            > time() - 1800
          unless on (monitor) (
            max by (monitor) (max_over_time(layerwatch_retired_timestamp_seconds[2d]))
              > max by (monitor) (max_over_time(layerwatch_working_timestamp_seconds[2d]))
          )
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.monitor }} has lost {{ if eq $labels.cause "checkpoint" }}its checkpoint{{ else }}what was unread in a recreated topic{{ end }}'
          description: The log and the console name the topic. The monitor carries on by itself.
          runbook: docs/runbooks.md#layerwatchrecordslost

      - alert: LayerwatchOverloaded
        # `for` is longer than the range, so that one burst fires nothing.
        expr: |
          sum by (monitor) (increase(layerwatch_serve_requests_total{status="429"}[5m]))
            > 5 + 0.01 * sum by (monitor) (increase(layerwatch_serve_requests_total[5m]))
          unless on (monitor) (
            max by (monitor) (max_over_time(layerwatch_retired_timestamp_seconds[2d]))
              > max by (monitor) (max_over_time(layerwatch_working_timestamp_seconds[2d]))
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} refuses over 1% of its requests as overloaded"
          description: Those texts get no verdict, and are not monitored. Add servers.
          runbook: docs/runbooks.md#layerwatchoverloaded

      - alert: LayerwatchNotPublishing
        # Such a process stays in use while Kafka is away, and a watcher only sees less traffic.
        expr: |
          group by (monitor) (
            last_over_time(layerwatch_unconfirmed_seconds[3m]) > 60
            or increase(layerwatch_serve_losses_total[10m]) > 0
            or increase(layerwatch_attached_losses_total{cause!="unread"}[10m]) > 0
          )
          unless on (monitor) (
            max by (monitor) (max_over_time(layerwatch_retired_timestamp_seconds[2d]))
              > max by (monitor) (max_over_time(layerwatch_working_timestamp_seconds[2d]))
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Verdicts of {{ $labels.monitor }} do not reach Kafka"
          description: A server or an attached model scores on, but review and the drift tests miss its traffic. Read its log.
          runbook: docs/runbooks.md#layerwatchnotpublishing
