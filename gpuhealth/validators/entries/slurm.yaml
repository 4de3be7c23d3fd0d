# Findings of the Slurm hooks. gpu.yaml explains the keys.

slurm.leftover-process:
  status: fail
  action: reset
  seen: A process of the job that has just ended is still on a GPU after slurm.leftover_grace
  clears: reboot, test
  test_suffices: true
  meaning: The next job would find the GPU's memory taken.
  remedy: Kill the process, or reboot the node if it will not die. Then run `gpuhealth diag -r 2`.
slurm.leftover-memory:
  status: fail
  action: reset
  seen: After a job, over 2 GiB and 4% of its GPU's memory stays taken, by no process
  clears: reboot, test
  test_suffices: true
  meaning: The driver has not given the memory back, and the next job would run out.
  remedy: >-
    Reboot, or reset the GPU with `gpuhealth agent release --` before `nvidia-smi --gpu-reset` or
    `amd-smi reset -G`. Then run `gpuhealth diag -r 2`.
slurm.over-budget:
  status: warn
  blame: none
  action: inspect
  seen: The node has a fault and was not drained, since too many nodes are, in all or in the last hour
  meaning: Many nodes have failed, which points to a shared cause or a wrong rule. Jobs still start here, and are told.
  remedy: Compare the reasons in `sinfo -R`. Drain this node by hand, mend the cause, or raise the budget.
slurm.untested:
  status: warn
  blame: none
  action: inspect
  seen: The regular test of an idle GPU could not run, or could not decide
  clears: test, time
  quiet: 2d
  meaning: Silent corruption may go unnoticed on this GPU. No node is drained for this.
  remedy: >-
    Run `gpuhealth diag -r sdc` as root, which says what is missing. To do without the test, set
    slurm.idle_test.every to 0.
slurm.hook-failed:
  status: unknown
  seen: A hook crashed, could not start or ran out of time, within the last hour
  meaning: Jobs start unchecked. No node is drained for this.
  remedy: Read the log that is named above, and run `gpuhealth slurm doctor`.
slurm.no-agent:
  status: unknown
  seen: A hook found that the agent has stopped
  meaning: Faults are noticed only when a hook runs, and each prolog is slower.
  remedy: Start the agent.
slurm.no-controller:
  status: unknown
  seen: The controller did not answer, or refused
  meaning: The node could not be drained or resumed. It is tried again.
  remedy: Run `scontrol ping` and `gpuhealth slurm doctor` on this node.
