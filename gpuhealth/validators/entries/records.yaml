# Findings about what is remembered, and about our own means of remembering. gpu.yaml explains the keys.

history.repeat-offender:
  status: warn
  action: inspect
  seen: A GPU, port or other part has had three separate failures in 30 days
  clears: time
  quiet: 30d
  meaning: It passes between failures, and is far more likely than its peers to kill another job.
  remedy: See `gpuhealth findings --all`, and send `gpuhealth bundle` to the vendor.
log.unreadable:
  status: unknown
  seen: The agent, or root's diag, cannot read /dev/kmsg
  meaning: Faults that only the kernel reports will be missed.
  remedy: >-
    Run as root, and in a container pass /dev/kmsg and CAP_SYSLOG. To do without the log, set
    `tests.kernel_log.enabled` to false.
log.events-only:
  status: warn
  blame: none
  seen: The agent, or root's diag, cannot read /dev/kmsg, and takes Xids from NVML's events
  meaning: >-
    Xids from before its start are missed, and so are the kernel's reports on NVSwitches, PCIe, NICs, disks and
    host memory.
  remedy: >-
    Run as root, and in a container pass /dev/kmsg and CAP_SYSLOG. To do without the log, set the rule
    `log.events-only` to off.
store.unavailable:
  status: unknown
  seen: The store cannot be read or written
  meaning: An earlier failure may be missing here. Unless the disk is only full, a new one may not outlast a reboot.
  remedy: Free or mend the disk, or point GPUHEALTH_STATE_DIR at one that root can write. What could not be written is kept in the run directory, and stored later.
store.restored:
  status: warn
  blame: none
  action: inspect
  seen: The database was damaged, and was rebuilt from its copy
  clears: time
  quiet: 7d
  meaning: No finding was lost.
  remedy: Check the disk, then delete the damaged file and run `gpuhealth findings clear store.restored`.
store.damaged:
  status: unknown
  seen: The database and its copy were damaged, or a failure could not be saved before a reboot
  clears: person
  meaning: Failures that were on record may be lost.
  remedy: Check the disk and run `gpuhealth diag -r 3`, then `gpuhealth findings clear store.damaged`.
