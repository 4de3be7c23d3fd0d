"""The fleet commands on a real Slurm. A cluster is slow to start, so each test tells a whole story."""

import json
import signal
import sys
from pathlib import Path

import pytest

from tests.support import ras_service, readme
from tests.support.cluster import until
from tests.support.command import GPUHEALTH
from tests.support.fleet import Fleet, named

pytestmark = [pytest.mark.slow, pytest.mark.vendor]

CAN_READ_PYTHON = "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"  # it may be in root's home


def test_five_faults_among_eight_nodes_are_named_and_nothing_else():
    with Fleet(["mi300x"] * 4 + ["h100"] * 4, hooks=False) as fleet:
        fleet.node["node1"].set("slow:gpu=1,factor=0.85")
        fleet.node["node2"].set("nic-firmware:port=0", "nic-firmware:port=1")
        fleet.node["node5"].set("port-slow:port=1")
        fleet.node["node6"].set("sdc:gpu=0,unit=5,rate=0.01")
        fleet.kill("node8")
        run = fleet.gpuhealth(*readme.command("gpuhealth", "fleet", "diag")[1:], "--parallel=4", "--json")
        slow = {id: {("node1", 1)} for id in ("speed.gemm", "speed.memory", "speed.stress")}
        standing = slow | {
            "network.slow": {("node5", None)},
            "fleet.differs": {("node2", None)},
            "port.slow": {("node5", None)},
            "sdc.unit-mismatch": {("node6", 0)},
        }
        compared = {"fleet.slow": {("node1", 1)}, "network.slow": {("node5", 1)}}
        assert (run.status, named(run)) == (2, standing | compared | {"fleet.untested": {("node8", None)}})
        assert run.finding("network.slow")["device"] == "mlx5_1"
        assert run.finding("network.slow")["evidence"]["bus_gbps"] == pytest.approx([24, 24], rel=0.02)
        assert {x["name"] for x in run.json["nodes"] if x["verdict"] == "pass"} == {"node3", "node4", "node7"}
        assert all(each["tests"]["digests"] == "pass" for each in run.json["nodes"][:7])
        assert "28.39.1002" in (fleet.directory / "report.html").read_text()

        fleet.start_agents(*(f"node{number}" for number in range(1, 8)))
        fleet.slurm("scontrol", "update", "nodename=node8", "state=DOWN", "reason=Not responding")
        status = fleet.gpuhealth(*readme.command("gpuhealth", "fleet", "status")[1:], "--json")
        dead = {"fleet.no-answer": {("node8", None)}, "fleet.down": {("node8", None)}}
        assert (status.status, named(status)) == (2, standing | dead)
        would = "fleet", "status", "--would-drain", "--json"
        until(lambda: fleet.gpuhealth(*would).json["would_drain"] == ["node5", "node6"])
        nobody = "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *CAN_READ_PYTHON, GPUHEALTH
        assert (
            fleet.run(*nobody, "fleet", "status", "-w", "node[3-4]", "-p", "lab", env=fleet.login).status == 0
        )

        reasons = {
            "node3": "gpuhealth: xid.79 on GPU 0, action reboot",
            "node4": "new cables, as gpuhealth: says",
            "node6": "gpuhealth: sdc.unit-mismatch on GPU 0, action rma",
            "node7": "gpuhealth: held (3 drains in 7 days): xid.79 on GPU 1, action reboot",
            "node8": "gpuhealth: xid.79 on GPU 1 0000:3b:00.0, action reboot",
        }
        for name, reason in reasons.items():
            fleet.slurm("scontrol", "update", f"nodename={name}", "state=DRAIN", f"reason={reason}")
        text = " ".join(fleet.gpuhealth("fleet", "status").out.split())
        assert "WARN fleet.drained on 3 nodes: node[3-4,7]" in text
        assert "FAIL xid.79 on 1 node: node8 - node8 (down, for " in text
        assert "node6 (drained, for " in text
        assert fleet.gpuhealth("fleet", "resume", "--dry-run").status == 3
        assert fleet.drained() == reasons
        resumed = fleet.gpuhealth("fleet", "resume", "--json").json["nodes"]
        assert [each["outcome"] for each in resumed] == ["resumed", "not ours", "kept", "kept", "kept"]
        waited = fleet.gpuhealth("fleet", "resume", "-w", "node7", "--wait=0.1")
        assert (waited.status, fleet.drained()["node7"].startswith("gpuhealth: returning: xid.79")) == (
            3,
            True,
        )
        assert fleet.gpuhealth("fleet", "resume", "--force", "-w", "node[4,6-7]").status == 0
        assert fleet.drained() == {name: reasons[name] for name in ("node4", "node8")}


def test_a_run_waits_for_no_one_and_can_be_continued_and_pairs_find_a_corrupting_port(tmp_path):
    with Fleet(["mi300x"] * 4, hooks=False) as fleet:
        fleet.node["node2"].set("port-corrupt:port=0")
        busy = fleet.submit("sleep 600", "--nodelist=node1")
        until(lambda: "JobState=RUNNING" in fleet.job(busy))
        fleet.slurm("scontrol", "update", "nodename=node4", "state=DRAIN", "reason=new fans")
        directory, log = tmp_path / "run", tmp_path / "log"
        first = fleet.begin("fleet", "diag", "-r", "network", "--parallel=1", f"--dir={directory}", log=log)

        def kept():
            assert len(fleet.slurm("squeue", "--noheader", "--states=PENDING,RUNNING").splitlines()) <= 2
            return {path.name: path.stat().st_mtime_ns for path in directory.glob("nodes/*.gz")}

        until(lambda: len(kept()) == 2 and fleet.slurm("squeue", "--noheader", "--states=PENDING"))
        assert "Another gpuhealth" in fleet.gpuhealth("fleet", "diag", "--continue", f"--dir={directory}").err
        first.send_signal(signal.SIGINT)
        assert first.wait(60) == 3
        assert "node1: Not tested: the run was stopped by SIGINT" in log.read_text()
        assert "node4: Not tested: Slurm has it as drained: new fans" in log.read_text()
        assert fleet.slurm("squeue", "--noheader", "--states=PENDING,RUNNING", "-o%A") == busy

        late = fleet.gpuhealth("fleet", "diag", "-w", "node1", "--wait=1")
        assert (late.status, "did not start its job within 1 s" in late.out) == (3, True)
        refused = fleet.gpuhealth("fleet", "diag", "-w", "node[2-3]", "--srun=--reservation=none", "--json")
        assert ["reservation" in each["summary"] for each in refused.findings] == [True, True]

        count_cpus = ["sh", "-c", "echo $SLURM_CPUS_ON_NODE CPUs >&2"]
        other = tmp_path / "other.yaml"
        other.write_text(json.dumps({"fleet": {"command": count_cpus}}))
        assert (
            "Not tested: 8 CPUs" in fleet.gpuhealth("fleet", "diag", "-w", "node2", f"--config={other}").out
        )

        before = kept()
        fleet.slurm("scancel", busy)
        fleet.slurm("scontrol", "update", "nodename=node4", "state=RESUME")
        rest = fleet.gpuhealth("fleet", "diag", "--continue", f"--dir={directory}", "--json")
        assert (rest.status, named(rest)) == (2, {"network.wrong": {("node2", 0)}})
        assert (len(rest.json["pairs"]), before.items() < kept().items()) == (4, True)


def test_a_stuck_job_is_traced_to_its_rank_and_its_gpus_are_verified():
    with Fleet(["mi300x"] * 2, hooks=True) as fleet:
        fleet.start_agents("node1", "node2")
        first, second = fleet.node["node1"], fleet.node["node2"]
        scene = fleet.directory / "scene.json"

        def stage(has_json, **last):
            ranks = [ras_service.rank(n, fleet.addresses[f"node{1 + n // 2}"], n % 2, 90) for n in range(4)]
            scene.write_text(
                json.dumps({"has_json": has_json, "communicators": [[*ranks[:3], ranks[3] | last]]})
            )

        def hang(*more):
            done = fleet.gpuhealth("fleet", "hang", job, "--polls=3", "--interval=0.2", "--json", *more)
            return done.status, [(x["node"], x["gpu"], x["rank"]) for x in done.json["suspects"]]

        service = f"{sys.executable} {Path(ras_service.__file__)} {scene} 127.0.0.1 28100"
        script = f"NCCL_RAS_ADDR=localhost:28100 exec {service}"
        job = fleet.submit(script, "--nodes=2", "--gres=gpu:2")
        until(scene.with_suffix(".ready").exists)
        fleet.slurm(
            "srun", f"--jobid={job}", "--nodes=2", "true"
        )  # the second node's prolog waits for a step
        first.set(f"spinning:job={job}")
        second.set(f"spinning:job={job}")
        until(lambda: fleet.gpuhealth("job", job, "--json").json["summary"]["busy_ratio"]["value"])
        stage(True)
        assert hang() == (3, [])
        stage(True, count=89)
        assert hang() == (2, [("node2", 1, 3)])
        stage(False, missing=True)
        second.set(f"spinning:gpu=0,job={job}")
        text = fleet.gpuhealth("fleet", "hang", job, "--polls=2", "--interval=0.2").out
        assert "SUSPECT node2, GPU 1 (0000:27:00.0), rank 3, pid 5003: does not answer" in text
        until(lambda: hang("--ras=localhost:28101") == (2, [("node2", 1, None)]))

        second.set("ecc:gpu=1")
        until(lambda: fleet.gpuhealth("job", job).status == 2)
        whole = fleet.gpuhealth("job", job, "--json").json
        assert [each["summary"]["answer"] for each in whole["nodes"]] == ["no evidence", "hardware"]
        assert [(x["node"], x["index"]) for x in whole["summary"]["gpus"]][1:3] == [
            ("node1", 1),
            ("node2", 0),
        ]
        assert whole["summary"]["reason"].startswith("node2: The hardware failed")
        week = until(lambda: fleet.gpuhealth("fleet", "status", "--would-drain", "--json").json["causes"])
        assert [(each["id"], each["nodes"]) for each in week] == [("repair.pending", "node2")]
        fleet.slurm("scancel", job)
        assert "For one that has ended" in fleet.gpuhealth("fleet", "hang", job).err

        first.set("sdc:gpu=0,unit=2,rate=0.01")
        small = fleet.submit("true", "--nodelist=node1")
        until(lambda: "JobState=COMPLETED" in fleet.job(small))
        verified = fleet.gpuhealth("job", small, "--verify", "--json")
        assert (verified.status, named(verified)) == (2, {"sdc.unit-mismatch": {("node1", 0)}})
        assert [len(each["gpus"]) for each in verified.json["nodes"]] == [1]
        second.stop_agent()
        assert "node2: No record: port 9400" in " ".join(fleet.gpuhealth("job", job).out.split())


@pytest.mark.platforms
def test_a_fabric_that_is_slow_throughout_does_not_pass():
    with Fleet(["mi300x"] * 2, hooks=False) as fleet:
        for node in fleet.simulated:
            node.set("port-degraded:port=0,factor=0.1", "port-degraded:port=1,factor=0.1")
        run = fleet.gpuhealth("fleet", "diag", "-r", "network", "--json")
        assert (run.json["verdict"], named(run)) == ("warn", {"network.under-rate": {(None, None)}})


def test_a_racks_network_and_its_nvlink_are_tested_apart():
    with Fleet(["gb200"] * 4, hooks=False) as fleet:
        fleet.node["node1"].set("port-degraded:port=1")
        fleet.node["node3"].set("slow-allreduce:gpu=0")
        run = fleet.gpuhealth("fleet", "diag", "-r", "network", "--json")
        assert (run.status, named(run)) == (
            2,
            {"network.slow": {("node1", 1)}, "network.nvlink": {("node3", 0)}},
        )
        figures = run.json["nodes"][1]["figures"]
        assert figures["nvlink_gbps"] > 5 * figures["network_gbps"]
