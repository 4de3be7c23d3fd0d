# For `promtool test rules`. Each near miss differs from the stuck job in one respect.
rule_files: [../alerts.yaml]
tests:
  - name: a job that is stuck on two nodes is one alert
    interval: 1m
    input_series:
      - {series: 'gpuhealth_job_info{instance="a", gpu="0", job_id="77", user="ada"}', values: 1x25}
      - {series: 'gpuhealth_job_info{instance="a", gpu="0", user="root"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="a", gpu="0"}', values: 1x25}
      - {series: 'gpuhealth_gpu_matrix_active_ratio{instance="a", gpu="0"}', values: 0x24 0.5}
      - {series: 'gpuhealth_gpu_power_watts{instance="a", gpu="0"}', values: 130x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="a", gpu="0"}', values: 700x25}
      - {series: 'gpuhealth_gpu_cu_active_ratio{instance="a", gpu="0"}', values: 0.24x25}
      - {series: 'gpuhealth_gpu_memory_active_ratio{instance="a", gpu="0"}', values: 0.01x25}
      - {series: 'gpuhealth_job_info{instance="divided", gpu="0", job_id="77", user="ada", partition="0"}', values: 1x25}
      - {series: 'gpuhealth_job_info{instance="divided", gpu="0", job_id="77", user="ada", partition="1"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="divided", gpu="0"}', values: 1x25}
      - {series: 'gpuhealth_gpu_matrix_active_ratio{instance="divided", gpu="0"}', values: 0x25}
      - {series: 'gpuhealth_gpu_power_watts{instance="divided", gpu="0"}', values: 130x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="divided", gpu="0"}', values: 700x25}
      - {series: 'gpuhealth_job_info{instance="idle-rank", gpu="0", job_id="77", user="ada"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="idle-rank", gpu="0"}', values: 0x25}
      - {series: 'gpuhealth_gpu_matrix_active_ratio{instance="idle-rank", gpu="0"}', values: 0x25}
      - {series: 'gpuhealth_gpu_power_watts{instance="idle-rank", gpu="0"}', values: 130x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="idle-rank", gpu="0"}', values: 700x25}
    alert_rule_test:
      - {eval_time: 19m, alertname: GpuHealthJobDoesNoMatrixWork}
      - eval_time: 20m
        alertname: GpuHealthJobDoesNoMatrixWork
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "77", user: ada}
            exp_annotations:
              summary: Job 77 of ada keeps 2 of its GPUs busy with no matrix work
              description: It may be stuck in a collective. Look for the odd GPU on the job dashboard, and tell its owner.
      - {eval_time: 25m, alertname: GpuHealthJobDoesNoMatrixWork}

  - name: a sampled figure counts, and the alert gives its coverage
    interval: 1m
    input_series:
      - {series: 'gpuhealth_job_info{instance="stuck", gpu="0", job_id="1"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="stuck", gpu="0"}', values: 1x25}
      - {series: 'gpuhealth_gpu_matrix_active_ratio{instance="stuck", gpu="0"}', values: _ 0x24}
      - {series: 'gpuhealth_gpu_matrix_coverage_ratio{instance="stuck", gpu="0"}', values: _ 0.003x24}
      - {series: 'gpuhealth_gpu_power_watts{instance="stuck", gpu="0"}', values: 130x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="stuck", gpu="0"}', values: 700x25}

      - {series: 'gpuhealth_job_info{instance="one-window-finds-work", gpu="0", job_id="2"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="one-window-finds-work", gpu="0"}', values: 1x25}
      - {series: 'gpuhealth_gpu_matrix_active_ratio{instance="one-window-finds-work", gpu="0"}', values: 0x11 0.2 0x12}
      - {series: 'gpuhealth_gpu_matrix_coverage_ratio{instance="one-window-finds-work", gpu="0"}', values: 0.001x25}
      - {series: 'gpuhealth_gpu_power_watts{instance="one-window-finds-work", gpu="0"}', values: 130x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="one-window-finds-work", gpu="0"}', values: 700x25}

      - {series: 'gpuhealth_job_info{instance="waits", gpu="0", job_id="3"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="waits", gpu="0"}', values: 1x25}
      - {series: 'gpuhealth_gpu_matrix_active_ratio{instance="waits", gpu="0"}', values: 0x25}
      - {series: 'gpuhealth_gpu_power_watts{instance="waits", gpu="0"}', values: 130x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="waits", gpu="0"}', values: 700x25}
      - {series: 'gpuhealth_job_info{instance="works-with-sampling-off", gpu="0", job_id="3"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="works-with-sampling-off", gpu="0"}', values: 1x25}
      - {series: 'gpuhealth_gpu_power_watts{instance="works-with-sampling-off", gpu="0"}', values: 600x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="works-with-sampling-off", gpu="0"}', values: 700x25}
    alert_rule_test:
      - eval_time: 23m
        alertname: GpuHealthJobDoesNoMatrixWork
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1"}
            exp_annotations:
              summary: Job 1 keeps 1 of its GPUs busy with no matrix work
              description: >-
                It may be stuck in a collective. Look for the odd GPU on the job dashboard, and tell its owner.
                Its matrix activity is sampled, with a coverage of 0.3%.

  - name: near misses
    interval: 1m
    input_series:
      - {series: 'gpuhealth_job_info{instance="idle", gpu="0", job_id="1"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="idle", gpu="0"}', values: 0x25}
      - {series: 'gpuhealth_gpu_matrix_active_ratio{instance="idle", gpu="0"}', values: 0x25}
      - {series: 'gpuhealth_gpu_power_watts{instance="idle", gpu="0"}', values: 130x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="idle", gpu="0"}', values: 700x25}

      - {series: 'gpuhealth_job_info{instance="no-matrix-reading", gpu="0", job_id="2"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="no-matrix-reading", gpu="0"}', values: 1x25}
      - {series: 'gpuhealth_gpu_power_watts{instance="no-matrix-reading", gpu="0"}', values: 130x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="no-matrix-reading", gpu="0"}', values: 700x25}

      - {series: 'gpuhealth_job_info{instance="light-inference", gpu="0", job_id="3"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="light-inference", gpu="0"}', values: 1x25}
      - {series: 'gpuhealth_gpu_matrix_active_ratio{instance="light-inference", gpu="0"}', values: 0.005x25}
      - {series: 'gpuhealth_gpu_power_watts{instance="light-inference", gpu="0"}', values: 130x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="light-inference", gpu="0"}', values: 700x25}

      - {series: 'gpuhealth_job_info{instance="high-power", gpu="0", job_id="4"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="high-power", gpu="0"}', values: 1x25}
      - {series: 'gpuhealth_gpu_matrix_active_ratio{instance="high-power", gpu="0"}', values: 0x25}
      - {series: 'gpuhealth_gpu_power_watts{instance="high-power", gpu="0"}', values: 450x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="high-power", gpu="0"}', values: 700x25}

      - {series: 'gpuhealth_job_info{instance="all-units-work", gpu="0", job_id="5"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="all-units-work", gpu="0"}', values: 1x25}
      - {series: 'gpuhealth_gpu_matrix_active_ratio{instance="all-units-work", gpu="0"}', values: 0x25}
      - {series: 'gpuhealth_gpu_power_watts{instance="all-units-work", gpu="0"}', values: 130x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="all-units-work", gpu="0"}', values: 700x25}
      - {series: 'gpuhealth_gpu_cu_active_ratio{instance="all-units-work", gpu="0"}', values: 0.9x25}

      - {series: 'gpuhealth_job_info{instance="memory-bound", gpu="0", job_id="6"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="memory-bound", gpu="0"}', values: 1x25}
      - {series: 'gpuhealth_gpu_matrix_active_ratio{instance="memory-bound", gpu="0"}', values: 0x25}
      - {series: 'gpuhealth_gpu_power_watts{instance="memory-bound", gpu="0"}', values: 130x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="memory-bound", gpu="0"}', values: 700x25}
      - {series: 'gpuhealth_gpu_memory_active_ratio{instance="memory-bound", gpu="0"}', values: 0.3x25}

      - {series: 'gpuhealth_job_info{instance="memory-busy", gpu="0", job_id="7"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="memory-busy", gpu="0"}', values: 1x25}
      - {series: 'gpuhealth_gpu_matrix_active_ratio{instance="memory-busy", gpu="0"}', values: 0x25}
      - {series: 'gpuhealth_gpu_power_watts{instance="memory-busy", gpu="0"}', values: 130x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="memory-busy", gpu="0"}', values: 700x25}
      - {series: 'gpuhealth_gpu_memory_busy_ratio{instance="memory-busy", gpu="0"}', values: 0.3x25}

      - {series: 'gpuhealth_job_info{instance="collective-moves-data", gpu="0", job_id="8"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="collective-moves-data", gpu="0"}', values: 1x25}
      - {series: 'gpuhealth_gpu_matrix_active_ratio{instance="collective-moves-data", gpu="0"}', values: 0x25}
      - {series: 'gpuhealth_gpu_power_watts{instance="collective-moves-data", gpu="0"}', values: 130x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="collective-moves-data", gpu="0"}', values: 700x25}
      - {series: 'gpuhealth_gpu_links_bytes_per_second{instance="collective-moves-data", gpu="0", direction="sent"}', values: 1000000000x25}

      - {series: 'gpuhealth_job_info{instance="long-checkpoint", gpu="0", job_id="9"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="long-checkpoint", gpu="0"}', values: 1x25}
      - {series: 'gpuhealth_gpu_matrix_active_ratio{instance="long-checkpoint", gpu="0"}', values: 0.5x4 0x18 0.5 0.5}
      - {series: 'gpuhealth_gpu_power_watts{instance="long-checkpoint", gpu="0"}', values: 130x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="long-checkpoint", gpu="0"}', values: 700x25}

      - {series: 'gpuhealth_job_info{instance="shared", gpu="0", job_id="10"}', values: 1x25}
      - {series: 'gpuhealth_job_info{instance="shared", gpu="0", job_id="11"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="shared", gpu="0"}', values: 1x25}
      - {series: 'gpuhealth_gpu_matrix_active_ratio{instance="shared", gpu="0"}', values: 0x25}
      - {series: 'gpuhealth_gpu_power_watts{instance="shared", gpu="0"}', values: 130x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="shared", gpu="0"}', values: 700x25}

      - {series: 'gpuhealth_job_info{instance="waits", gpu="0", job_id="12"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="waits", gpu="0"}', values: 1x25}
      - {series: 'gpuhealth_gpu_matrix_active_ratio{instance="waits", gpu="0"}', values: 0x25}
      - {series: 'gpuhealth_gpu_power_watts{instance="waits", gpu="0"}', values: 130x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="waits", gpu="0"}', values: 700x25}
      - {series: 'gpuhealth_job_info{instance="evaluates", gpu="0", job_id="12"}', values: 1x25}
      - {series: 'gpuhealth_gpu_busy_ratio{instance="evaluates", gpu="0"}', values: 1x25}
      - {series: 'gpuhealth_gpu_matrix_active_ratio{instance="evaluates", gpu="0"}', values: 0.3x25}
      - {series: 'gpuhealth_gpu_power_watts{instance="evaluates", gpu="0"}', values: 130x25}
      - {series: 'gpuhealth_gpu_power_limit_watts{instance="evaluates", gpu="0"}', values: 700x25}
    alert_rule_test:
      - {eval_time: 23m, alertname: GpuHealthJobDoesNoMatrixWork}
