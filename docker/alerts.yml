# Prometheus' alert rules for `trainit --metrics`. Those about the whole job listen only to the
# node whose page covers it, so each fires once.
groups:
  - name: trainit
    rules:
      - alert: TrainingStalled
        expr: trainit_stalled == 1 and trainit_covers_job == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} stands still, and is halfway to its limit for a hang."

      - alert: TrainingHung
        expr: increase(trainit_hangs_total[10m]) > 0 and trainit_covers_job == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} hung. trainit's log names the suspect."

      - alert: TrainingKeepsRestarting
        expr: increase(trainit_restarts_total[30m]) >= 3 and trainit_covers_job == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has restarted at least three times in half an hour."

      - alert: TrainingWaitsForNodes
        expr: trainit_nodes{state=~"lost|missing"} > 0 and ignoring (state) trainit_covers_job == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} of the nodes of {{ $labels.job }} are {{ $labels.state }}."

      - alert: TrainingLostNodeZero
        expr: count by (job) (trainit_link_up == 0) unless on (job) trainit_covers_job == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The nodes of {{ $labels.job }} cannot reach node 0."

      - alert: TrainingHasStraggler
        expr: trainit_straggler_seconds and ignoring (rank) trainit_covers_job == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The ranks of {{ $labels.job }} keep waiting for rank {{ $labels.rank }}."

      - alert: TrainingGoodputLow
        expr: >-
          trainit_goodput_ratio < 0.8 and trainit_covers_job == 1
          and sum without (part) (trainit_time_seconds) > 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has kept {{ $value | humanizePercentage }} of its time as training."

      - alert: TrainingMemoryNearLimit
        expr: trainit_memory_bytes / trainit_memory_limit_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory limit."
