"""On cgroup v2, a test with no allocation gets the GPUs that Slurm's device filter would deny it."""

import json

from tests.support.command import GPUHEALTH, wait_for


def test_a_drained_nodes_test_may_open_its_gpus(cluster):
    [node], opened, config = cluster.simulated, cluster.directory / "opened", cluster.directory / "probe.yaml"
    probe = ["/bin/sh", "-c", f"cat {cluster.directory}/dev/renderD128 2>&1 | tee {opened}"]
    config.write_text(json.dumps({"host": {"scripts": {"open": {"command": probe, "timeout": 120}}}}))
    step, env = ("srun", "--no-allocate", "-w", node.name), node.env | {"GPUHEALTH_CONFIG": str(config)}
    wait_for(lambda: not cluster.slurm("squeue", "--noheader"))
    cluster.slurm("scontrol", "update", f"nodename={node.name}", "state=DRAIN", "reason=new fans")
    try:
        plain = cluster.run(*step, *probe)
        assert "not permitted" in plain.out, plain
        done = cluster.run(*step, GPUHEALTH, "fleet", "unallocated", "--", "diag", "-r", "scripts", env=env)
        assert "No such device" in opened.read_text(), done
    finally:
        cluster.slurm("scontrol", "update", f"nodename={node.name}", "state=UNDRAIN")
