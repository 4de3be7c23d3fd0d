# What a rule's `kind` stands for. docs/kernel-log.md explains the files of this folder. Times are in seconds.
harmless: {status: pass, blame: none, action: none, clears: [time]}
job:
  status: warn
  blame: application
  action: none
  clears: [time]
  quiet: 3600
  meaning: A job's own fault, as a rule. The node is unharmed.
  remedy: Tell the job's owner. Suspect the hardware only if unrelated jobs keep failing on the same device.
watch:
  status: warn
  action: watch
  clears: [time]
  quiet: 86400
  meaning: The device reported an error and carries on. Jobs can use it.
  remedy: Nothing now. Have it inspected if this keeps coming back.
unknown-code:
  status: warn
  action: watch
  clears: [time]
  quiet: 86400
  meaning: The catalogue that gpuhealth was built from does not describe this code, so it drains nothing.
  remedy: Look it up in NVIDIA's catalogue. To act on it, give its id a `kind` under `kernel_log`.
test:
  status: warn
  action: test
  clears: [test, reset, reboot, time]
  quiet: 604800
  meaning: A job can cause this on a healthy GPU, and so can a faulty GPU. A test of the GPU decides.
  remedy: >-
    Once this GPU and another are free, run `gpuhealth diag -r sdc` as root. The Slurm hooks do that by
    themselves. A pass clears this warning.
reset:
  status: fail
  action: reset
  clears: [reset, reboot]
  meaning: The GPU cannot be trusted with work until it is reset.
  remedy: >-
    Reboot, or reset the idle GPU with `gpuhealth agent release --` before `nvidia-smi --gpu-reset` or
    `amd-smi reset -G`. Then run `gpuhealth diag -r 2`. Return it if this recurs.
reboot:
  status: fail
  action: reboot
  clears: [reboot]
  meaning: The device is out of use until the node restarts.
  remedy: Reboot the node. If it happens again, have the device reseated or replaced.
rma:
  status: fail
  action: rma
  clears: [person]
  meaning: The part is faulty, and no reset or reboot repairs it.
  remedy: Run `gpuhealth bundle` and ask the vendor to replace the part.
