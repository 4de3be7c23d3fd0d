# gpuhealth's configuration. As shipped, it serves metrics and only observes: nothing is drained, reset or killed.
# After a change, run `systemctl reload gpuhealth-agent`. Every key is in /usr/share/doc/gpuhealth/manual.
# Users' commands read this file too, so keep it readable, and keep secrets in files of their own.

agent:
  # Every address, for Prometheus. Strangers get readings, verdicts and job ids, and no names.
  listen: ":9400"
  # Also serve dcgm-exporter's or AMD's metric names, for the dashboards that you have.
  #compat: [dcgm, amd]
  # TLS, client certificates and basic auth.
  #web_config_file: /etc/gpuhealth/web.yaml

slurm:
  # observe records what would have been drained: see `gpuhealth slurm status`. enforce drains.
  mode: observe
  # By default gpuhealth drains at most 5% of the cluster in an hour, and 25% in all. Give every node the same.
  #max_drained: 25%
  #max_drained_per_hour: 5%
  # Where Slurm runs our prolog, each idle GPU is tested for silent corruption once a day, in both modes.
  # A job that arrives stops the test. This turns it off.
  #idle_test: {every: 0}
  # Your program for a drained, idle node. It runs before the test that returns the node to service.
  #repair: /usr/local/sbin/reset-gpus

# Fail a node that has fewer GPUs.
#expected_gpus: 8

# Matrix-core activity on AMD is sampled where ROCm's rocprofiler-sdk is installed. This turns it off.
#amd: {profiler: false}

# Where image layers are kept. It must be a local disk.
#containers: {store: /local/containers}
