# Use with `--workflow-profile profiles/slurm`. The checkout must be on a file system that the nodes share.
executor: slurm
jobs: 16
rerun-incomplete: true
nolock: true
quiet: [reason, host]
latency-wait: 30
default-resources:
  mem_mb: 8000
  runtime: 30
  # slurm_partition: one whose nodes are all alike
# The CPU threads that each system gets.
set-threads:
  compile: 2
  measure: 2
set-resources:
  compile:
    slurm_extra: "'--exclusive'"
  measure:
    slurm_extra: "'--exclusive'"
