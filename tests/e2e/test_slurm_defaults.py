"""What protects a cluster whose configuration says no more than `enforce`, on a real Slurm."""

import pytest

from tests.support.cluster import ENFORCE, Cluster, until

pytestmark = [pytest.mark.slow, pytest.mark.vendor]

DEFAULTS = {key: value for key, value in ENFORCE.items() if key != "max_drained"}


def drain(cluster, nodes, reason):
    cluster.slurm("scontrol", "update", f"nodename={nodes}", "state=drain", f"reason={reason}")


def test_nodes_that_wait_for_parts_do_not_block_a_new_drain():
    with Cluster(["mi300x", *[None] * 6], DEFAULTS, "HealthCheckInterval=3600") as cluster:
        [node] = cluster.simulated
        # Slurm dates these reasons now, as it does whenever one is rewritten.
        held = (
            "gpuhealth: held (a part must be replaced): xid.64 on GPU 0 since 2020-01-02T03:04Z, action rma"
        )
        drain(cluster, "node[2-5]", held)
        node.start_agent()
        node.set("pcie-width:gpu=1,width=2")

        # Over half of the cluster is the ceiling. The job is let in, and is told.
        until(lambda: "slurm.over-budget" in {each["id"] for each in node.bulletin()["findings"]})
        admitted = cluster.run("srun", "-w", "node1", "--gres=gpu:2", "echo", "ran")
        assert (admitted.out, node.reason) == ("ran\n", None)
        assert "AdminComment=gpuhealth: node1 has a fault and stays in service" in cluster.job("1")

        cluster.slurm("scontrol", "update", "nodename=node5", "state=resume")
        assert until(lambda: node.reason).startswith("gpuhealth: pcie.narrow on GPU 1")
