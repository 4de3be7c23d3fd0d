"""The fleet's budget, with 16 nodes of a real Slurm failing at the same instant."""

import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuhealth.core.slurm_settings import Slurm
from gpuhealth.slurm import budget
from gpuhealth.slurm.controller import Controller
from gpuhealth.slurm.site import Site
from tests.support.cluster import ENFORCE, Cluster, until

pytestmark = [pytest.mark.slow, pytest.mark.vendor]

NAMES = [f"node{number}" for number in range(1, 17)]


def at_once(work):
    start = threading.Barrier(len(NAMES))
    with ThreadPoolExecutor(len(NAMES)) as pool:
        return dict(zip(NAMES, pool.map(lambda name: (start.wait(), work(name))[1], NAMES), strict=True))


def ever_drained(cluster):
    """By the controller's own log, since the last call: no drain can come and go unseen."""
    log = cluster.directory / "log/slurmctld.log"
    text = log.read_text()
    log.write_text("")
    return set(re.findall(r"node (node[0-9]+) state set to DRAIN", text))


def resume(cluster, names):
    cluster.slurm("scontrol", "update", f"nodename={','.join(names)}", "state=undrain")


def test_sixteen_nodes_that_fail_together_never_pass_the_budget():
    slurm = ENFORCE | {"max_drained": "20%", "controller_timeout": 30, "hook_timeout": 120, "interval": 0.1}
    with Cluster(["mi300x", *[None] * 15], slurm) as cluster:
        [first] = cluster.simulated

        def drain(name, most):
            cluster.enter_with_this_thread()
            controller = Controller(Site(str(cluster.conf), name, shutil.which("scontrol")), 30)
            return budget.drain(controller, Slurm(max_drained=most), "gpuhealth: the same fault")

        for run in range(20):
            most, expected = [("5%", 1), (None, 2), ("20%", 3), ("5", 5)][run % 4]
            winners = {
                name
                for name, outcome in at_once(lambda name, most=most: drain(name, most)).items()
                if outcome == "drained"
            }
            assert (ever_drained(cluster), len(winners)) == (winners, expected)
            resume(cluster, winners)
        assert {node.comment for node in cluster.nodes().values()} == {""}

        # Now through the prolog, whose exit status would drain too. One agent speaks for all the nodes.
        first.configure(**slurm | {"mode": "observe"})
        first.start_agent()
        first.set("pcie-width:gpu=1,width=2")
        first.wait_for_verdict("fail")
        enforcing = cluster.directory / "enforcing.yaml"
        enforcing.write_text(first.config.read_text().replace("observe", "enforce"))
        script = (first.hooks / "prolog").read_text().replace(str(first.config), str(enforcing))
        for name in NAMES:
            own = cluster.directory / name / "own"
            (own / "run").mkdir(parents=True)
            (own / "run/verdict").symlink_to(first.home / "run/verdict")
            text = script.replace(f"{first.home}/run", f"{own}/run").replace(
                f"{first.home}/state", f"{own}/state"
            )
            (own / "prolog").write_text(text)

        def prolog(name):
            told = f"SLURMD_NODENAME={name}", "SLURM_JOB_ID=77", "SLURM_JOB_GPUS=0"
            return cluster.run("env", "-i", *told, "sh", cluster.directory / name / "own/prolog").status

        statuses = at_once(prolog)
        refusing = {name for name, status in statuses.items() if status}
        assert (ever_drained(cluster), sorted(statuses.values())) == (refusing, [0] * 13 + [87] * 3)
        spared = [name for name in NAMES if name not in refusing]
        assert all((cluster.directory / name / "own/run/slurm/problems/budget").exists() for name in spared)

        # Past the budget a wrong count drains nothing, and a GPU that has left the bus still does.
        resume(cluster, refusing)
        cluster.slurm("scontrol", "update", "nodename=node[2-4]", "state=drain", "reason=gpuhealth: others")
        first.stop_agent()
        first.set()
        first.config.write_text(enforcing.read_text() + "expected_gpus: 8\n")
        assert first.hook("prolog", SLURM_JOB_ID=78).status == 0
        assert "slurm.max_drained is used up" in first.log and "node.gpu-count" in first.log
        first.set("removed:gpu=1")
        until(lambda: "gpu.gone" in first.command("status").out)
        assert (first.hook("prolog", SLURM_JOB_ID=79).status, len(cluster.drained())) == (87, 4)
