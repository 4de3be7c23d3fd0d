"""What protects a cluster whose configuration says no more than `enforce`, on a real Slurm."""

import os
import time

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


def test_a_held_node_returns_only_through_a_test():
    with Cluster(["h100"], DEFAULTS, "HealthCheckInterval=3600") as cluster:
        [node] = cluster.simulated
        node.start_agent()

        def held_for(why):
            until(lambda: (node.reason or "").startswith(f"gpuhealth: held ({why}"))

        def last_test():
            return max(each["finished"] for each in node.stored()["results"])

        # An administrator resumes it by hand, and a job comes before anything has looked.
        node.set("xid:gpu=1,code=64")
        held_for("a part must be replaced")
        drain(cluster, "node1", "ticket 17")
        node.configure(**DEFAULTS | {"interval": 3600})
        node.reload()
        assert node.command("findings", "clear", "--all").status == 0
        until(lambda: not (node.home / "run/slurm/holding").exists())
        for note in ("owes-test", "looked"):  # as a reboot would
            (node.home / "run/slurm" / note).unlink()
        cluster.slurm("scontrol", "update", "nodename=node1", "state=resume")
        assert node.hook("prolog", SLURM_JOB_ID=70, SLURM_JOB_GPUS=0).status == 87
        assert node.reason.startswith("gpuhealth: returning") and not node.stored()["results"]
        node.configure(**DEFAULTS)
        node.reload()
        until(lambda: node.reason is None)
        assert last_test() and cluster.slurm("srun", "--gres=gpu:1", "echo", "ran") == "ran"
        until(lambda: not cluster.slurm("squeue", "--noheader"))

        # The order to return a GPU is withdrawn, since its sibling shows the same fault.
        brief = "diag", "-r", "sdc", "-p", "sdc.duration=0"
        node.set("sdc:gpu=1,unit=3,rate=1")
        assert node.command(*brief).status == 2
        held_for("a part must be replaced")
        node.set("sdc:gpu=0,unit=3,rate=1", "sdc:gpu=1,unit=3,rate=1")
        assert node.command(*brief).status == 3
        withdrawn = last_test()
        node.set()
        until(lambda: node.reason is None)
        assert last_test() > withdrawn

        # A silence ends no hold, and nor does a clearing at the third drain.
        node.set("xid:gpu=0,code=64")
        held_for("a part must be replaced")
        assert node.command("findings", "silence", "xid.64").status == 0
        node.wait_for_verdict("pass")
        assert (node.hook("healthcheck").status, "a part must be replaced" in node.reason) == (0, True)
        assert node.command("findings", "clear", "--all").status == 0
        held_for("3 drains")


@pytest.mark.platforms
def test_a_node_that_slurm_returns_after_a_reboot_is_tested_first():
    with Cluster(["h100"], DEFAULTS, "HealthCheckInterval=3600") as cluster:
        [node] = cluster.simulated
        boot_id = node.root / "proc/sys/kernel/random/boot_id"

        def reboot(*faults):
            before = boot_id.read_text()
            node.set(*faults)
            until(lambda: boot_id.read_text() != before)
            for note in ("holding", "looked", "owes-test", "gres"):
                (node.home / "run/slurm" / note).unlink(missing_ok=True)

        def prolog():
            return node.hook("prolog", SLURM_JOB_ID=70, SLURM_JOB_GPUS=0).status

        def resume():
            cluster.slurm("scontrol", "update", "nodename=node1", "state=resume")

        # As `scontrol reboot ASAP nextstate=RESUME` does.
        node.set("xid:gpu=1,code=119")
        until(lambda: prolog() == 87)
        reboot("reboot")
        resume()
        assert (prolog(), (node.reason or "").startswith("gpuhealth: returning")) == (87, True)
        until(lambda: node.hook("healthcheck").status == 0 and node.reason is None)
        assert node.stored()["results"]

        # A held node that a person has taken over, and whose fault is the first thing seen in the next boot.
        node.set("reboot", "xid:gpu=1,code=64")
        until(lambda: prolog() == 87)
        drain(cluster, "node1", "ticket 17")
        reboot("reboot:number=2")
        assert node.hook("healthcheck").status == 0
        assert node.command("findings", "clear", "--all").status == 0
        resume()
        assert (prolog(), (node.reason or "").startswith("gpuhealth: returning")) == (87, True)


@pytest.mark.platforms
def test_a_node_that_needs_a_reset_stays_drained_until_it_has_had_one():
    with Cluster(["mi300x"], DEFAULTS, "HealthCheckInterval=3600") as cluster:
        [node] = cluster.simulated
        (node.root / ".simulated").unlink()  # a simulated node is never repaired
        node.configure(**DEFAULTS, repair="/bin/true")
        node.start_agent()
        poison = "kernel-log:gpu=1,rule=amdgpu.poison-consumed"
        node.set(poison)
        until(lambda: "exited with status 0" in node.log)
        # amdgpu logs its resets, so the program's word is not enough. Nor is a pass.
        assert node.command("diag", "-r", "2").status == 2
        assert node.reason.startswith("gpuhealth: amdgpu.poison-consumed")
        node.set(poison, "kernel-log:gpu=1,rule=amdgpu.reset-done")
        until(lambda: node.reason is None)


@pytest.mark.platforms
def test_a_repairs_word_covers_only_the_gpus_that_it_was_given():
    with Cluster(["h100"], DEFAULTS, "HealthCheckInterval=3600") as cluster:
        [node] = cluster.simulated
        (node.root / ".simulated").unlink()
        node.configure(**DEFAULTS, repair="/bin/true")
        node.set("xid:gpu=0,code=109", "xid:gpu=1,code=119")
        node.start_agent()
        until(lambda: "resumed" in node.log)
        ways = {
            each["id"]: each["cleared_by"]
            for each in node.command("findings", "--all", "--json").json["findings"]
        }
        assert ways["xid.119"] == "reset" and ways["xid.109"] != "reset"


def test_idle_gpus_are_tested_daily_with_no_setting():
    # Only the test's length is set, for speed. No job has ever run here.
    slurm = {"interval": 1, "idle_test": {"parameters": "sdc.duration=0"}}
    with Cluster(["mi300x"], slurm, "HealthCheckInterval=3600") as cluster:
        [node] = cluster.simulated
        notes = node.home / "run/slurm"

        def a_day_passes():
            for path in [*notes.glob("idle-*"), *notes.glob("tried/*")]:
                os.utime(path, (time.time() - 86400,) * 2)

        def found():
            return {(each["id"], each["gpu"]) for each in node.bulletin()["findings"]}

        node.set("no-launch:gpu=0", "no-launch:gpu=1")
        node.start_agent()
        assert node.hook("healthcheck").status == 0
        until(lambda: list(notes.glob("idle-*")))
        a_day_passes()
        until(lambda: found() == {("slurm.untested", 0), ("slurm.untested", 1)})
        assert (node.bulletin()["verdict"], node.log.count("The test of idle GPUs")) == ("warn", 1)

        node.set("sdc:gpu=1,unit=3,rate=1")
        a_day_passes()
        until(lambda: "would-drain: sdc.unit-mismatch on GPU 1" in node.log)
        assert (node.reason, "action rma" in node.log) == (None, True)
        until(lambda: ("slurm.untested", 0) not in found())
