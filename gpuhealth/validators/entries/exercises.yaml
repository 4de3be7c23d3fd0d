# Findings of the load tests. gpu.yaml explains the keys.
# The status and `rma` are the most that a finding can come to: attribution.py decides.

gpu.busy:
  status: unknown
  stops_tests: true
  seen: In use, above level 1
  clears: test
  meaning: A test would disturb that work and be disturbed by it, so none was run on this GPU.
  remedy: Wait for the work to end or drain the node, or use `-r 1`, which is safe beside jobs.
gpu.no-instance:
  status: unknown
  stops_tests: true
  seen: MIG is on with no instance
  clears: test
  meaning: No program can run on it, so no load test was run.
  remedy: Create a MIG instance, or turn MIG off.
memory.errors:
  status: fail
  action: rma
  stops_tests: true
  seen: Wrong reads, with their addresses and bits
  clears: serial
  meaning: The GPU's memory returns wrong data that ECC does not catch.
  remedy: Keep jobs off this GPU and return it, with this report.
memory.widespread:
  status: fail
  action: rma
  needs_witness: true
  stops_tests: true
  seen: More wrong reads than 1% of the words
  clears: serial
  meaning: A whole part of the memory, or the path to it, returns wrong data.
  remedy: Keep jobs off this GPU and return it, with this report.
memory.coverage:
  status: unknown
  seen: Under 95% of the memory asked for could be allocated
  clears: test
  meaning: Too little of the memory was tested to call it good.
  remedy: Stop whatever else holds the GPU's memory, then run this again.

sdc.unit-mismatch: &corrupts
  status: fail
  action: rma
  seen: A unit was outvoted
  clears: serial
  meaning: >-
    Every unit did the same work, and this one got another result with no error reported. Jobs on this GPU
    are silently corrupted.
  remedy: >-
    Keep jobs off this GPU and return it, with this report. To replay the failure, run
    `gpuhealth diag -r sdc -i {gpu} -p sdc.seed={seed}`.
sdc.unplaced-mismatch:
  <<: *corrupts
  seen: A wave was outvoted, but it moved between units
  meaning: >-
    Work that moved from one unit to another got another result than the rest, so no unit can be named. Jobs
    on this GPU are silently corrupted.
sdc.units-disagree: &corrupts-throughout
  status: fail
  action: rma
  needs_witness: true
  seen: No majority, or over a quarter of the units outvoted
  clears: serial
  meaning: Many units get different results for the same work, so the fault is in something that they share.
  remedy: >-
    Keep jobs off this GPU and return it, with this report. To replay the failure, run
    `gpuhealth diag -r sdc -p sdc.seed={seed}`.
sdc.wrong-answer:
  <<: *corrupts-throughout
  seen: The units agree, but not with the known answer
  meaning: The units agree with one another, but not with the exact answer.
sdc.wrong-product:
  <<: *corrupts-throughout
  seen: An exact product was wrong
  meaning: The matrix path that training uses gets exact arithmetic wrong, with no error reported.
sdc.unrepeatable:
  <<: *corrupts-throughout
  seen: Repeats of a product differ on this GPU alone
  meaning: The same product gives different bits on this GPU, and always the same on its siblings.
sdc.gpu-mismatch:
  <<: *corrupts-throughout
  seen: Its results differ from most siblings'
  meaning: This GPU repeats its own result, but its siblings agree on another.
sdc.inconclusive:
  status: unknown
  seen: Results differ, and the library may be the cause
  clears: test
  meaning: The results differ, but a library that adds in no fixed order would do the same on a healthy GPU.
  remedy: >-
    Run `gpuhealth diag -r sdc` on a node that is known to be good. If it says the same, use another BLAS
    version or pass `-p sdc.compare=false`.
sdc.coverage:
  status: unknown
  seen: Some units never ran the check
  clears: test
  meaning: The units that ran no work were not checked.
  remedy: Remove any compute-unit mask or MPS limit, then run this again.

replay.differs:
  status: fail
  action: rma
  seen: Your program's output differs on this GPU
  clears: serial
  meaning: The program is deterministic on the other GPUs, so this one corrupts it silently.
  remedy: >-
    Keep jobs off this GPU and return it, with this report. To look for the faulty unit, run
    `gpuhealth diag -r sdc -i {gpu}`.
replay.first-run:
  status: unknown
  seen: Its output differs on this GPU, in the first run only
  clears: test
  meaning: Only its first run differed, which filling a cache or tuning a kernel could also cause.
  remedy: Run it again, now that the caches are full, with `-p replay.runs=10`.
replay.inconclusive:
  status: unknown
  seen: Your program is not deterministic, or no output has a majority
  clears: test
  meaning: No GPU can be blamed unless the program gives one and the same output on most of them.
  remedy: Fix the program's seeds, keep times, paths and device names out of its output, and use three GPUs or more.
replay.failed:
  status: unknown
  seen: Your program failed, timed out or put out nothing
  clears: test
  meaning: There is no output to compare.
  remedy: Run the program by hand on that GPU. If it only needs more time, raise `-p replay.timeout`.

test.hang:
  status: fail
  action: reset
  needs_witness: true
  stops_tests: true
  seen: Queued work, or a library call, never ended
  clears: test
  meaning: The GPU accepts work and never finishes it.
  remedy: Reset the GPU through `gpuhealth agent release` and test it again. If it hangs again, return it.
test.crash:
  status: fail
  action: reset
  needs_witness: true
  stops_tests: true
  seen: The runtime reported a fault, or aborted the worker
  clears: test
  meaning: Work that runs on other GPUs faults on this one.
  remedy: >-
    Look for this GPU in the kernel log, reset it through `gpuhealth agent release` and test it again. If it
    faults again, return it.
test.no-fabric:
  status: fail
  action: inspect
  stops_tests: true
  seen: CUDA gives error 802, and the GPUs have not joined their fabric
  clears: test
  meaning: No CUDA program can start on this node. The fault is in the NVLink fabric or its services, not in a GPU.
  remedy: >-
    Start nvidia-fabricmanager, of the driver's version, and read its log. A B200 also needs NVLSM. In a virtual
    machine or an NVLink rack, the fabric is managed from outside the node.
test.missing-library:
  status: unknown
  seen: A library that the test needs is missing
  clears: test
  meaning: The test could not run in full. This says nothing against the GPU.
  remedy: Install what is named above, or leave the test out with `-p {test}.enabled=false`.
test.missing-blas:
  status: unknown
  seen: The BLAS library is missing
  clears: test
  meaning: Neither gemm nor two of sdc's four oracles can run without it. This says nothing against the GPU.
  remedy: Install it, or run the rest with `-p 'sdc.blas=false;gemm.enabled=false'`.
test.no-image:
  status: unknown
  seen: The image that compute.image names cannot be pulled, or has no ROCm
  clears: test
  meaning: No load test could run. This says nothing against the GPUs.
  remedy: Put right what is named above, or run `gpuhealth container pull` for it.
test.nothing-ran:
  status: unknown
  seen: Every test that `-r` named was skipped
  clears: test
  meaning: Level 1 alone is not what was asked for.
  remedy: See why they were skipped, and choose other tests or parameters.
test.error:
  status: unknown
  seen: The test could not run for another reason
  clears: test
  meaning: The test could not run in full. This says nothing against the GPU.
  remedy: Put right what is named above, or leave the test out with `-p {test}.enabled=false`.
test.checker:
  status: unknown
  seen: A checker missed its planted error, or skipped work
  clears: test
  meaning: The test failed its own check, so a clean result from it would prove nothing.
  remedy: >-
    Reset the GPU through `gpuhealth agent release` and test it again. If this happens on every GPU, report it
    to gpuhealth.
test.stopped:
  status: unknown
  seen: A signal or `-t` ended the run
  clears: test
  meaning: The tests that had not finished say nothing about the GPUs.
  remedy: Run them again and let them finish.
test.requested:
  status: warn
  action: test
  seen: A load test that a user ran did not pass on this GPU
  clears: test, time
  quiet: 7d
  meaning: Only root's own test can fail a GPU, so this drains nothing. That test ends this warning, whatever it finds.
  remedy: >-
    Wait for the Slurm hooks to run the test, after which `gpuhealth job ID` shows the outcome. Where there are
    no hooks, run it as root.
test.unconfirmed:
  status: warn
  blame: none
  seen: A load test that a user ran did not pass, and nothing will repeat it as root
  clears: test
  meaning: Only root's own test can fail a GPU, so other jobs will still be given this one.
  remedy: Send this report to the node's administrator, who can run the same test as root.
