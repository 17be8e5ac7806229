# Sample alert rules for Prometheus, to name under `rule_files`. They expect a scrape job that is
# called ringd. The thresholds are a start: set those on latency and queues to suit your kernels.
groups:
  - name: ringd
    rules:
      - alert: RingdDown
        expr: up{job="ringd"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is gone, or its main thread is stuck"
          description: Run `ringctl doctor`, and see `journalctl -u ringd`.

      - alert: RingdNotReady
        expr: ringd_troubles{reason!="quarantined"} > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not serve: {{ $labels.reason }}"
          description: Run `ringctl doctor`.

      - alert: RingdEngineRestarts
        expr: increase(ringd_engine_restarts_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps replacing its engine"
          description: Every caller waits each time. The log names the kernel and the caller.

      - alert: RingdKernelQuarantined
        expr: ringd_kernel_state{state="quarantined"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.kernel }} kept faulting, and refuses every request"
          description: Mend it and `ringctl load` it, or `ringctl resume` it.

      - alert: RingdCallerQuarantined
        expr: ringd_quarantined_callers > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kernel }} refuses callers whose requests kept faulting"
          description: "`ringctl status` names them."

      - alert: RingdInterruptedWrite
        expr: ringd_kernel_interrupted_write == 1
        labels: {severity: warning}
        annotations:
          summary: "The state of {{ $labels.kernel }} may hold a part of a write"
          description: Check it, or go back to a snapshot with `ringctl restore`.

      - alert: RingdSnapshotFailed
        expr: ringd_snapshot_failed == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The state of {{ $labels.kernel }} is not being saved"
          description: "`ringctl status` says why."

      - alert: RingdWritesRefused
        expr: ringd_troubles{reason="disk"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes, as its disk is full or failing"
          description: "`ringctl status` says why. Writes are taken again once there is room."

      - alert: RingdReloadFailed
        expr: ringd_reload_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new configuration"
          description: It serves on, but might not start again. `ringd --check` says why.

      - alert: RingdCertificateExpiring
        expr: ringd_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The TLS certificate of {{ $labels.instance }} has less than 14 days left"
          description: Renew it and `ringctl reload`. Once expired, it stops callers and the next start.

      - alert: RingdNatsDisconnected
        expr: ringd_nats_disconnected == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reaches no NATS server"
          description: It serves only its own listeners. `ringctl status` says why.

      - alert: RingdErrors
        expr: |
          sum without (status) (rate(ringd_requests_total{status!~"ok|handler"}[5m]))
            / sum without (status) (rate(ringd_requests_total{kernel!=""}[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.kernel }} fail"
          description: "`ringctl top` shows whose they are."

      - alert: RingdSlow
        expr: histogram_quantile(0.99, rate(ringd_run_duration_seconds_bucket[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of {{ $labels.kernel }} is {{ $value | humanizeDuration }}"
          description: "`ringctl doctor` says whether another process shares the GPU."

      - alert: RingdBacklog
        expr: min_over_time(ringd_queue_depth[5m]) > 512
        labels: {severity: warning}
        annotations:
          summary: "Requests to {{ $labels.kernel }} pile up"
          description: It is paused or saturated. `ringctl top` shows which, and who sends them.

      - alert: RingdLanesRefused
        expr: increase(ringd_lane_refusals_total{status=~"limit|unsupported"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Local callers of {{ $labels.instance }} fall back to the slower socket"
          description: "`ringctl top` says who and why. Raise limits.lanes, or update libringd."

      - alert: RingdDeviceMemoryLow
        expr: ringd_device_memory_free_bytes / ringd_device_memory_size_bytes < 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has under 5% of its device's memory free"
          description: Loading a kernel or putting state may fail.

      - alert: RingdFilesLow
        expr: process_open_fds{job="ringd"} / process_max_fds > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running out of file descriptors"
          description: Raise LimitNOFILE=, or find the caller that leaks connections.

      - alert: RingdDeadLetters
        expr: increase(ringd_dead_letters_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not deliver some messages"
          description: The dead-letter topic gives the reasons.
