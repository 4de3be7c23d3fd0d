# Findings of the commands that span nodes. Root's `fleet diag` stores on a node the failures that are
# the hardware's, and the rest are only reported. gpu.yaml explains the keys.

fleet.no-answer:
  status: unknown
  seen: The node's agent gave no usable answer in time
  meaning: Nothing is known about this node's GPUs.
  remedy: Check that the node is up, that its agent runs, and that agent.listen is not loopback alone.
fleet.no-verdict:
  status: unknown
  seen: The node answers, but has no verdict
  meaning: Its agent is starting, has let go of the GPUs, or finds none.
  remedy: Ask again soon, or run `gpuhealth status` on the node.
fleet.no-controller:
  status: unknown
  seen: Slurm could not be asked
  meaning: Drained and dead nodes may be missing from this report.
  remedy: Run `scontrol ping`.
fleet.down:
  status: unknown
  seen: Slurm has the node as down or not responding
  meaning: It takes no jobs.
  remedy: Check its power, its network and its slurmd.
fleet.drained:
  status: warn
  blame: none
  action: inspect
  seen: The node is drained, and its agent reports no failure
  meaning: It takes no jobs. A drain of ours is lifted once the node passes its test, unless it is held.
  remedy: Run `gpuhealth fleet resume` if the drain is ours and the work is done. Else ask whoever drained it.
fleet.differs:
  status: warn
  blame: none
  action: inspect
  seen: A version or a setting differs from that of most nodes with the same GPU model
  meaning: An update did not reach every node, or a part was swapped.
  remedy: Bring the node into line with its pool.
fleet.nvlink-domain:
  status: warn
  action: inspect
  seen: A node is outside the NVLink domain or the clique of the others in its rack
  meaning: Jobs that span this node cannot use NVLink to reach it, and run at the pace of the network.
  remedy: Unless the rack was partitioned so, check its partitions in the fabric manager, and reboot the node.
fleet.untested:
  status: unknown
  seen: The node, or some of its GPUs, gave no result
  meaning: A test that did not run is not a pass.
  remedy: Mend the cause, then run `gpuhealth fleet diag --continue`.
fleet.slow:
  status: fail
  action: inspect
  seen: A GPU is slower than the others of its model on all nodes
  clears: fleet
  meaning: A job runs at the pace of its slowest GPU.
  remedy: Compare its clocks, power limit and temperature with the others' in `gpuhealth status`, then reset it through `gpuhealth agent release`.
fleet.digest-mismatch:
  status: fail
  action: inspect
  seen: With one seed and the same software, a GPU's results differ from most others'
  clears: person
  meaning: Jobs on this GPU may be silently corrupted.
  remedy: Keep jobs off it, and repeat the run with `-r sdc -p sdc.seed={seed}`. If it differs again, return it.
fleet.digest-undecided:
  status: unknown
  seen: Results differ between nodes, with no majority, or only in the BLAS library's products on a whole node
  clears: test
  meaning: Another version of a library gives other bits, and so does a faulty GPU.
  remedy: Compare the nodes' BLAS libraries, and repeat the run with more nodes of this model.

baseline.slower:
  status: fail
  action: inspect
  seen: A GPU, or a whole model, is slower than in the baseline
  clears: fleet
  meaning: Something has changed since the baseline was saved. The fall of a whole model drains nothing.
  remedy: Look at the versions and settings that changed, which this report lists.

criteria.inventory:
  status: fail
  blame: none
  action: inspect
  seen: A count, a model, a version or a setting is not what the criteria demand
  clears: test
  meaning: The cluster is not as the contract has it.
  remedy: Have it put right, or correct the criteria.
criteria.floor:
  status: fail
  action: inspect
  seen: A figure is under the criteria's floor
  clears: fleet
  meaning: Where more than a third of its like miss it too, settings, software or the floor are the usual cause, and nothing is drained.
  remedy: Check power limits, clocks and library versions.
criteria.unmeasured:
  status: unknown
  seen: The criteria name something that this run did not measure
  clears: test
  meaning: That part of the contract is not proven.
  remedy: Run `gpuhealth fleet diag -r 3,network`, on every node that the criteria cover.

network.slow:
  status: fail
  action: inspect
  seen: An all-reduce is slow with two partners that are fast with others
  clears: fleet
  meaning: Every job that spans this node runs at its pace.
  remedy: Check the port's rate, errors and PCIe link, then its cable and the switch's port.
network.wrong:
  status: fail
  action: inspect
  seen: An all-reduce is wrong with two partners that are right with others
  clears: fleet
  meaning: Gradients summed over this node will be silently wrong on every rank.
  remedy: Keep jobs off it. Run `gpuhealth diag -r 3` there, and if that passes, replace the network card.
network.broken:
  status: fail
  action: inspect
  seen: An all-reduce hangs or fails with two partners that work with others
  clears: fleet
  meaning: Jobs that span this node will hang or crash.
  remedy: Run `gpuhealth diag` there, and repeat this test with NCCL_DEBUG=WARN set.
network.nvlink:
  status: fail
  action: inspect
  seen: An all-reduce over a rack's NVLink is slow, wrong or broken with two partners that pass with others
  clears: fleet
  meaning: Jobs that span this node within its rack will be slow, wrong or unable to start.
  remedy: Run `gpuhealth diag -r 3` there, and check its IMEX daemon and channel and the rack's NVLink switches.
network.under-rate:
  status: warn
  blame: none
  action: inspect
  seen: In most pairs, an all-reduce runs at under half the rate of one RDMA port
  meaning: The library may have fallen back to TCP, GPUDirect may be off, or a rail's switch is slow. A small allreduce.size is slow too.
  remedy: Repeat the test with NCCL_DEBUG=INFO set, to see the transport, and check ACS, the IOMMU and the switches.
network.unexplained:
  status: unknown
  seen: A pair was wrong or failed, and no one node explains it. A slow pair only warns
  clears: test
  meaning: The cause may be a switch between them, other traffic, a rare fault, or the library's settings.
  remedy: Repeat the test with these nodes and at least two others, with NCCL_DEBUG=WARN set.
