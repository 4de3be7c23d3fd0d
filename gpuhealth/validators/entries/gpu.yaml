# Findings from the GPUs' readings. Each has its usual status, the action, when it is seen, what it means
# and what to do. The blame is the hardware's unless stated, and nobody's for an unknown.
# clears: what closes it, beside a person and a new serial. With `recovery`, the default, it is a state:
#   three bad samples open it and three good ones close it. Anything else is an event, which counts at once.
# quiet: how long `time` takes to close it, if not agent.hold.
# latched: a state that counts at once.
# needs_siblings: only a test beside other GPUs can clear it.
# test_suffices: a test clears it with no reset, although its action is one.
# needs_witness: our own kernels could cause it, so it fails a GPU only if a sibling ran the same
#   test with no finding, or the driver reports a fault in that part.
# stops_tests: more load on this GPU could do harm or would prove nothing.

gpu.recovery-needed:
  status: fail
  action: reset
  stops_tests: true
  seen: The driver asks for a reset or a reboot
  latched: true
  meaning: The driver has seen a fault that it cannot clear by itself.
  remedy: Do as the driver asks, then run this test again. Run a reset through `gpuhealth agent release`.
gpu.drain-p2p:
  status: warn
  blame: none
  action: watch
  seen: The driver's recovery action is Drain P2P
  meaning: A change to the NVLink fabric waits for peer traffic to end. The driver then withdraws this by itself.
  remedy: Let the running jobs end. No reset is needed.
gpu.unlike-siblings:
  status: warn
  action: inspect
  seen: Less memory, a hundred times the PCIe replays or corrected errors, or another NVLink clique than its siblings
  meaning: GPUs of one model on one node are alike in this when they are sound and set up alike.
  remedy: Run `gpuhealth diag -r 3`. Reset the GPU, and have it serviced if the difference comes back.
gpu.inforom:
  status: fail
  action: inspect
  seen: Its InfoROM is corrupt
  latched: true
  meaning: The GPU's record of its bad memory and its settings cannot be trusted.
  remedy: Reset the GPU through `gpuhealth agent release`. If the record stays corrupt, ask the vendor to reflash or replace it.
repair.pending:
  status: fail
  action: reset
  stops_tests: true
  seen: A row, page, channel or TPC awaits a reset
  latched: true
  meaning: Bad memory stays in use until the GPU is reset, and a job that touches it will die.
  remedy: Reset the GPU through `gpuhealth agent release` or reboot the node, then run `gpuhealth diag -r 2`.
repair.failed:
  status: fail
  action: rma
  stops_tests: true
  seen: A repair failed, the page limit or SRAM threshold was passed, or 512 rows were remapped
  clears: recovery
  latched: true
  meaning: The GPU has bad memory that it can no longer take out of use.
  remedy: Return the GPU.
repair.near-limit:
  status: warn
  action: watch
  seen: 90% of the retired-page limit
  latched: true
  meaning: The driver will refuse this GPU when it reaches the limit.
  remedy: Plan to replace it.
repair.many-rows:
  status: warn
  action: watch
  seen: 8 rows or more were remapped after uncorrectable errors
  latched: true
  meaning: Its memory keeps failing. A bank has eight spare rows, and NVIDIA takes the GPU back once a remap fails.
  remedy: Run `gpuhealth diag -r memtest`, and plan to replace the GPU if the count rises.
ecc.disabled:
  status: warn
  blame: none
  action: inspect
  seen: ECC is off on a model in the table
  latched: true
  meaning: Memory errors will be neither corrected nor reported.
  remedy: Turn ECC on, and reset the GPU through `gpuhealth agent release`.
ecc.past-errors:
  status: warn
  action: watch
  seen: Uncorrectable errors on record, with no repair outstanding
  latched: true
  meaning: A job was probably killed. No repair is outstanding, so the GPU can be used.
  remedy: Run `gpuhealth diag -r 2`, and return the GPU if the count keeps rising.
ecc.sram:
  status: fail
  action: inspect
  seen: Over 4 uncorrectable SRAM errors, one of them recent, under a driver with no threshold flag. Otherwise only warns, above 2
  latched: true
  meaning: A cache or register file keeps losing data. Each error kills a job, and SRAM cannot be remapped.
  remedy: Reset the GPU through `gpuhealth agent release`, and ask the vendor for its field diagnostic, which decides a return.
ecc.uncorrectable:
  status: fail
  action: reset
  stops_tests: true
  seen: The uncorrectable count rose
  clears: reset, reboot, test
  meaning: The GPU is losing data now.
  remedy: Reset the GPU through `gpuhealth agent release` and test it again. If the errors return, return the GPU.
ecc.storm:
  status: warn
  action: watch
  seen: At least 100 corrected errors between two checks, and one a second
  clears: time
  meaning: The data was intact, but errors at this rate often come before uncorrectable ones.
  remedy: Run `gpuhealth diag -r memtest`, and plan to replace the GPU if the rate holds.

pcie.narrow:
  status: fail
  action: inspect
  seen: Narrower than its siblings' or than the model allows. Only warns where the host may be wired so
  meaning: Lanes have failed to train, so data moves to and from this GPU at a fraction of the speed.
  remedy: Reboot the node. If the link stays narrow, reseat the GPU or its riser.
pcie.slow:
  status: fail
  action: inspect
  seen: At a slower generation than both ends can do. Only warns unless a sibling is faster
  meaning: The link has trained below its speed, so data moves to and from this GPU at a half or less.
  remedy: >-
    Power-cycle the node. If one link stays slow, reseat the GPU or its riser. If all are, look at the link
    speed in the firmware's settings.
pcie.replays:
  status: warn
  action: watch
  seen: More than 80 replays between two checks
  clears: time
  meaning: The link's signal is poor. No data was lost.
  remedy: Reseat the GPU or its riser if this persists.
link.down:
  status: fail
  action: reset
  seen: A link is down or missing. Only warns if a PCIe card may have fewer bridges than its siblings
  latched: true
  meaning: Collectives over this GPU will be slow or will fail.
  remedy: Reset all the GPUs through `gpuhealth agent release`, or reboot. If the link stays down, have the baseboard serviced.
link.uncorrectable:
  status: fail
  action: reset
  seen: A link's uncorrectable count rose
  clears: reset, reboot, test
  meaning: A link between GPUs is losing data now.
  remedy: Reset all the GPUs through `gpuhealth agent release`, or reboot. If the errors return, have the baseboard serviced.
link.unstable:
  status: fail
  action: reset
  seen: An NVLink failed to recover, or had to train again for the third time or more
  clears: reset, reboot
  meaning: The link keeps dropping, which stalls or kills collectives.
  remedy: Reset all the GPUs through `gpuhealth agent release`, or reboot. If it returns, have the baseboard or the rack's cables serviced.
link.error-rate:
  status: fail
  action: reset
  seen: An NVLink's bit error ratio is above 1e-12 after correction
  meaning: The link's signal is too poor for its error correction.
  remedy: Reset all the GPUs through `gpuhealth agent release`, or reboot. If it returns, have the baseboard or the rack's cables serviced.
link.all-down:
  status: warn
  blame: none
  action: inspect
  seen: No link is up on any GPU
  meaning: The links are probably switched off. Collectives will go through PCIe.
  remedy: If that is not intended, check the driver's options and the fabric manager.
link.errors:
  status: warn
  action: watch
  seen: 100 new link errors between two checks, a new symbol error, or a link that had to train again
  clears: time
  meaning: The link's signal is poor, and it may go down.
  remedy: Have the baseboard serviced if this persists.
link.past-errors:
  status: warn
  action: watch
  seen: Uncorrectable link errors or three recoveries of a link on record, and no new one
  latched: true
  meaning: A link between GPUs has lost data or dropped since the driver was loaded.
  remedy: Run `gpuhealth diag -r p2p`, and have the baseboard serviced if the count rises again.
link.fabric:
  status: fail
  action: inspect
  seen: The NVLink fabric is unhealthy or not joined. Only warns if it is degraded, or while the node boots
  meaning: Jobs cannot start, or run slowly, until the GPU has joined the NVLink fabric.
  remedy: Restart nvidia-fabricmanager and read its log. In an NVLink rack it runs on a switch tray. If that does not help, reboot the node.
c2c.down:
  status: fail
  action: reboot
  seen: A link to the Grace CPU is down or missing. Only warns if every sibling has as few
  latched: true
  meaning: Data moves between this GPU and the host at a fraction of the speed.
  remedy: Reboot the node. If the link stays down, have the module serviced.
c2c.errors:
  status: warn
  action: watch
  seen: A link to the Grace CPU counted a new error
  clears: time
  meaning: The link's signal is poor.
  remedy: Have the module serviced if this persists.
imex.recovery-needed:
  status: fail
  action: inspect
  seen: The driver asks for the IMEX domain to be recovered
  meaning: The IMEX daemon ended while memory was shared. Jobs cannot use NVLink between nodes until it is back.
  remedy: End the jobs that span the rack, and restart nvidia-imex.
imex.not-ready:
  status: warn
  action: inspect
  seen: The IMEX daemon is not ready, or is enabled and configured but stopped
  meaning: Jobs that use NVLink between nodes cannot start here. A site that starts IMEX for each job can ignore this.
  remedy: Read /var/log/nvidia-imex.log, and restart nvidia-imex.
imex.domain:
  status: warn
  blame: none
  action: inspect
  seen: This node's IMEX daemon is ready, and its domain is degraded or down
  meaning: Jobs cannot use NVLink to the nodes that are missing. The fault is theirs or the network's.
  remedy: Run `nvidia-imex-ctl -N`, and look at the nodes that it does not call ready.
thermal.limit:
  status: fail
  action: inspect
  stops_tests: true
  seen: A sensor stayed at its slowdown point for three samples, or for all of them, or passed it (by 4 C on AMD)
  meaning: The GPU is not being cooled, and slows down to protect itself.
  remedy: Check the fans or coolant flow, the inlet temperature and the heat sink.
thermal.touched:
  status: warn
  action: inspect
  seen: A sensor reached its slowdown point briefly, or an NVIDIA GPU's thermal margin fell to 0
  meaning: The cooling has nothing in reserve.
  remedy: Check the fans or coolant flow, and the inlet temperature.
thermal.throttled:
  status: warn
  action: inspect
  seen: Heat held the clock down for a tenth of the time
  meaning: The GPU runs slower than it could, and holds back any job that it is part of.
  remedy: Check the fans or coolant flow, and the inlet temperature.
throttle.power-limit:
  status: warn
  blame: none
  action: inspect
  seen: Its power limit is under 80% of a sibling's
  meaning: Under load it runs slower than they do, and holds back any job that it is part of.
  remedy: If that is not intended, set the limit again with nvidia-smi or amd-smi, and check the power cables.
throttle.hardware:
  status: fail
  action: inspect
  seen: A hardware slowdown or power brake for a tenth of the time
  meaning: An emergency slowdown cuts the clock to half or less.
  remedy: Check the power supplies and their cables for a power brake, and the cooling otherwise.
