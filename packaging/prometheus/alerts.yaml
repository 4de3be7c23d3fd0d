# Alert rules for gpuhealth. docs/monitoring.md says what to do about each.
# Each `for` outlasts the start of an agent. A released agent serves no readings and no findings.
groups:
  - name: gpuhealth-verdicts
    rules:
      # A verdict is fail exactly when a finding is, and the finding has the labels that say why.
      - alert: GpuHealthGpuFailed
        expr: gpuhealth_finding{status="fail", gpu!=""} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} fails: {{ $labels.id }}"
          description: "Action for {{ $labels.pci }}: {{ $labels.action }}. `gpuhealth status` there has the evidence."

      - alert: GpuHealthNodeFailed
        expr: gpuhealth_finding{status="fail", gpu=""} == 1
        for: 10m # a driver may be loaded minutes after the agent has started
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails: {{ $labels.id }}"
          description: "Action: {{ $labels.action }}. `gpuhealth status` there has the evidence."

      # One alert for the cluster, since many nodes have one cause.
      - alert: GpuHealthOverBudget
        expr: count by (job) (gpuhealth_finding{id="slurm.over-budget"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Faulty nodes that still take jobs, since the drain budget is used up: {{ $value }}"
          description: "`sinfo -R` has the reasons. Look for a shared cause or a wrong rule."

      - alert: GpuHealthUnknown
        expr: |
          gpuhealth_node_verdict{verdict="unknown"} == 1
          unless on (job, instance) gpuhealth_released == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The health of {{ $labels.instance }} is not known"
          description: "This says nothing against its GPUs. `gpuhealth status` there says what cannot be read."

      # One alert for each kind of finding, however many GPUs have it.
      - alert: GpuHealthWarning
        expr: count without (gpu, pci, device) (gpuhealth_finding{status="warn", blame!="application"})
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has a lasting warning: {{ $labels.id }}"
          description: "The node can take work. Action: {{ $labels.action }}."

  - name: gpuhealth-agent
    rules:
      - alert: GpuHealthAgentDown
        expr: up{job="gpuhealth"} == 0
        for: 20m # a GPU node can take a quarter of an hour to reboot
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer"
          description: "Nothing is known of its GPUs. See `systemctl status gpuhealth-agent` there."

      # A killed agent cannot remove its textfile, and node_exporter goes on serving the last verdict.
      - alert: GpuHealthTextfileStale
        expr: time() - node_textfile_mtime_seconds{file=~".*gpuhealth.*"} > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} has stopped writing its textfile"
          description: "Its metrics and verdict are old. See `systemctl status gpuhealth-agent` there."

      # The reason is not a label, since one that changes at each retry would restart the wait.
      - alert: GpuHealthSourceDown
        expr: |
          count without (gpu, pci) (
            gpuhealth_source_up == 0
            unless ignoring (reason) gpuhealth_source_problem{reason=~"off|paused|idle"}
          )
          unless on (job, instance) gpuhealth_node_verdict{verdict="fail"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The source {{ $labels.source }} on {{ $labels.instance }} gives no readings"
          description: "gpuhealth_source_problem has the reason, and the agent's log has the remedy."

      - alert: GpuHealthReleasedTooLong
        expr: gpuhealth_released == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} is still released"
          description: "Nothing watches its GPUs. Run `gpuhealth agent resume` there when the work is done."

  - name: gpuhealth-links
    rules:
      # The range is short because a GPU has up to 18 links. The finding link.down outlasts it.
      - alert: GpuHealthLinkWentDown
        expr: |
          count without (link) (
            gpuhealth_gpu_link_up == 0 and max_over_time(gpuhealth_gpu_link_up[1h]) == 1
          )
          # MIG turns the links off.
          unless on (job, instance, gpu) gpuhealth_gpu_info{partition_mode="MIG"}
        for: 10m # links train again after a reset or a reboot
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} has lost {{ $value }} of its links"
          description: "Reset all the GPUs or reboot. If a link stays down, have the baseboard serviced."

      - alert: GpuHealthRdmaPortWentDown
        expr: gpuhealth_rdma_port_up == 0 and max_over_time(gpuhealth_rdma_port_up[1d]) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Port {{ $labels.port }} of {{ $labels.device }} on {{ $labels.instance }} went down"
          description: "Check the cable and the switch port. If many went down together, check the switch."

  - name: gpuhealth-jobs
    rules:
      # One alert for a job, however many nodes it has. A GPU with no matrix or power reading never counts.
      # A sampled figure keeps its value between windows, so every window of the wait must find no work.
      - alert: GpuHealthJobDoesNoMatrixWork
        expr: |
          count by (job, job_id, user) (
            group by (job, instance, gpu, job_id, user) (gpuhealth_job_info{job_id!~"|other"})
            and on (job, instance, gpu) gpuhealth_gpu_busy_ratio > 0.95
            and on (job, instance, gpu) gpuhealth_gpu_matrix_active_ratio < 0.001
            and on (job, instance, gpu) gpuhealth_gpu_power_watts / gpuhealth_gpu_power_limit_watts < 0.4
            # A kernel that waits fills few units and moves no data.
            unless on (job, instance, gpu) gpuhealth_gpu_cu_active_ratio > 0.5
            unless on (job, instance, gpu) gpuhealth_gpu_memory_active_ratio > 0.05
            unless on (job, instance, gpu) gpuhealth_gpu_memory_busy_ratio > 0.05
            unless on (job, instance, gpu) gpuhealth_gpu_links_bytes_per_second > 1e8
            # On a shared GPU there is no telling whose kernel it is.
            unless on (job, instance, gpu) count by (job, instance, gpu) (
              group by (job, instance, gpu, job_id) (gpuhealth_job_info{job_id!=""})
            ) > 1
          )
          # Ranks may wait for one that works, as during an evaluation.
          unless on (job, job_id) (
            gpuhealth_job_info and on (job, instance, gpu) (
              gpuhealth_gpu_matrix_active_ratio >= 0.001
              # Sampling can be off on some of a job's GPUs, and then their power must tell.
              or (
                gpuhealth_gpu_power_watts / gpuhealth_gpu_power_limit_watts >= 0.4
                unless on (job, instance, gpu) gpuhealth_gpu_matrix_active_ratio
              )
            )
          )
        for: 20m # ranks also wait while one writes a checkpoint
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }}{{ with $labels.user }} of {{ . }}{{ end }} keeps {{ $value }} of its GPUs busy with no matrix work"
          description: >-
            It may be stuck in a collective. Look for the odd GPU on the job dashboard, and tell its owner.
            {{- with printf "min(gpuhealth_gpu_matrix_coverage_ratio < 1 and on (job, instance, gpu) gpuhealth_job_info{job=%q, job_id=%q})" $labels.job $labels.job_id | query }}
            Its matrix activity is sampled, with a coverage of {{ . | first | value | humanizePercentage }}.
            {{- end }}
