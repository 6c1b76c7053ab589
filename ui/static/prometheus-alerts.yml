# Alert rules for a Squall cluster. Name this file under `rule_files` in prometheus.yml.
groups:
  - name: squall-cluster
    rules:
      - alert: SquallNotScraped
        expr: absent(squall_nimbus_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus gets no metrics from Squall's UI, so no other alert can fire.

      - alert: SquallNoLeader
        expr: squall_nimbus_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No Nimbus leads. Topologies run on, but none can move or change.

      # It resolves by itself after an hour. A host that was drained first does not count.
      - alert: SquallSupervisorLost
        expr: >
          (last_over_time(squall_supervisor_drained[1h]) == 0 unless squall_supervisor_drained)
          and on (job, instance) squall_nimbus_up == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The supervisor on {{ $labels.host }} has gone.

  - name: squall-topologies
    rules:
      - alert: SquallShortOfResources
        expr: squall_topology_shortage == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topology }} lacks slots, CPU or memory."

      - alert: SquallTasksDown
        expr: squall_tasks - squall_tasks_running > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} task(s) of {{ $labels.topology }}/{{ $labels.component }} are not running."

      - alert: SquallTasksRestarting
        expr: increase(squall_restarts_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: The tasks of {{ $labels.topology }}/{{ $labels.component }} keep restarting.

      - alert: SquallTuplesFailing
        expr: >
          sum without (source, stream) (rate(squall_tuples_failed_total[5m]))
          / sum without (source, stream) (rate(squall_tuples_failed_total[5m]) + rate(squall_tuples_acked_total[5m]))
          > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the tuples of {{ $labels.topology }}/{{ $labels.component }} fail."

      # A bolt that is held back is busy only because of one further on.
      - alert: SquallBottleneck
        expr: >
          avg_over_time(squall_busy_ratio[5m]) > 0.9
          unless rate(squall_blocked_seconds_total[5m]) / squall_tasks > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topology }}/{{ $labels.component }} is working at its limit."

      - alert: SquallCannotScale
        expr: squall_tasks_advised == ignoring (cause) group_left squall_tasks
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topology }}/{{ $labels.component }} is overloaded, and is to get no more tasks: {{ $labels.cause }}."

      # The least lag of the last ten minutes is above the greatest of a quarter of an hour before.
      - alert: SquallLagGrowing
        expr: >
          min_over_time(squall_source_lag[10m]) > max_over_time(squall_source_lag[10m] offset 15m)
          or on (job, instance, topology, component)
          min_over_time(squall_component_metric{name="kafka.lag"}[10m])
          > max_over_time(squall_component_metric{name="kafka.lag"}[10m] offset 15m)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topology }}/{{ $labels.component }} is falling behind its input."

  - name: squall-checkpoints
    rules:
      - alert: SquallCheckpointStuck
        expr: squall_checkpoint_running_seconds > 120
        labels: {severity: critical}
        annotations:
          summary: A checkpoint or recovery of {{ $labels.topology }} has taken {{ $value | humanizeDuration }}, and its sources wait.

      - alert: SquallStreamWaits
        expr: squall_checkpoint_problem == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.topology }} waits for its database, a task, a silent split or room for dead letters. Its page says which."

      - alert: SquallRollingBack
        expr: increase(squall_checkpoint_attempts_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topology }} keeps going back to its last checkpoint."

      - alert: SquallDeadLetters
        expr: squall_dead_letters > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topology }} has {{ $value }} dead letter(s) to replay or clear."
