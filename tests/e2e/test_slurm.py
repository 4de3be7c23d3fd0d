"""The hooks and the agent on a real Slurm. Each test has many steps, as a cluster takes a while to start."""

import os
import signal
import time
from pathlib import Path

import pytest

from tests.support.cluster import BOTH, ENFORCE, Cluster, until

pytestmark = [pytest.mark.slow, pytest.mark.vendor]


@pytest.mark.parametrize("release", BOTH)
def test_the_prolog_sends_a_job_elsewhere_and_the_node_returns_by_itself(release):
    with Cluster(["mi300x", "h100", "mi300x"], release=release) as cluster:
        bad, _, kept = cluster.simulated
        cluster.slurm("scontrol", "update", "nodename=node3", "state=drain", "reason=new fans on Monday")
        cluster.slurm("scontrol", "update", "nodename=node1", 'comment=rack 4, "top"\nshelf')
        for node in (bad, kept):
            node.set("ecc:gpu=1")
        until(lambda: bad.command("status").status == 2)

        refused = cluster.run("srun", "-w", "node1", "--gres=gpu:1", "echo", "ran")
        assert (refused.status != 0, refused.out) == (True, "")
        assert "node1 has a fault and was drained: repair.pending on GPU 1" in refused.err
        until(lambda: not cluster.slurm("squeue", "--noheader"))
        cluster.slurm("scontrol", "update", "nodename=node1", "state=resume")
        until(lambda: cluster.nodes()["node1"].states == {"IDLE"})

        job = cluster.submit("hostname")
        until(lambda: "JobState=COMPLETED" in cluster.job(job))
        assert (cluster.directory / f"node2/local/{job}.out").read_text() == "node2\n"
        assert "Restarts=1" in cluster.job(job)
        assert "AdminComment=gpuhealth: node1 has a fault and was drained: repair.pending" in cluster.job(job)
        reason = bad.reason
        assert reason.startswith("gpuhealth: repair.pending on GPU 1 0000:") and reason.endswith(
            "action reset"
        )
        assert cluster.drained() == {"node1": reason, "node3": "new fans on Monday"}

        cluster.set_conf("HealthCheckInterval=4")
        until(lambda: "evidence" in bad.log and kept.command("findings").status == 2)
        assert cluster.drained() == {"node1": reason, "node3": "new fans on Monday"}
        for node in (bad, kept):
            node.set()
        until(lambda: bad.reason is None and kept.command("findings").status == 0)
        until(lambda: bad.events() == ["drained", "drained", "evidence", "resumed"])
        assert (cluster.drained(), kept.events()) == ({"node3": "new fans on Monday"}, [])
        assert cluster.nodes()["node1"].comment == 'rack 4, "top"\nshelf'
        [bundle] = (bad.home / "state/evidence").iterdir()
        assert "repair.pending" in cluster.run("tar", "-xzOf", bundle).out


def test_the_agent_observes_drains_repairs_resumes_and_holds():
    with Cluster(["h100"], {}, "HealthCheckInterval=3600") as cluster:
        [node] = cluster.simulated
        (node.root / ".simulated").unlink()  # a simulated node is never repaired
        node.start_agent()

        node.set("xid:gpu=1,code=119")
        until(lambda: "would-drain: xid.119" in node.log)
        assert cluster.slurm("srun", "--gres=gpu:2", "echo", "ran") == "ran"
        assert (node.reason, node.events()) == (None, ["would-drain"])
        assert node.command("findings", "clear", "--all").status == 0
        node.wait_for_verdict("pass")

        repair = node.home / "repair"
        repair.write_text(f'#!/bin/sh\necho "$GPUHEALTH_ACTION $GPUHEALTH_FINDINGS" >> {repair}.log\n')
        repair.chmod(0o777)
        node.configure(**ENFORCE | {"allow_simulated": False, "repair": str(repair)})
        node.reload()

        # The running job may finish, and nothing is done to the node until it has.
        job = cluster.submit(f"while [ ! -e {node.home}/go ]; do sleep 0.2; done")
        until(lambda: "JobState=RUNNING" in cluster.job(job) and (node.home / f"{job}.out").exists())
        node.set("xid:gpu=0,code=95")
        assert until(lambda: node.reason).startswith("gpuhealth: xid.95 on GPU 0")
        time.sleep(2)
        assert node.events() == ["would-drain", "drained"]
        (node.home / "go").touch()
        until(lambda: "so root will not run" in node.log)
        repair.chmod(0o755)
        until(lambda: "resumed" in node.log)
        assert (node.reason, node.events()[2:]) == (None, ["evidence", "repair", "resumed"])
        assert (node.home / "repair.log").read_text() == "reset xid.95\n"
        assert "xid.95" in until(lambda: node.command("job", job).out)

        # An administrator takes over one of our drains.
        node.set("link-down:gpu=0")
        until(lambda: node.reason)
        cluster.slurm("scontrol", "update", "nodename=node1", "state=drain", "reason=mine now")
        node.set()
        until(lambda: not (node.home / "run/slurm/holding").exists())
        assert node.reason == "mine now"
        cluster.slurm("scontrol", "update", "nodename=node1", "state=resume")

        node.set("link-down:gpu=1")
        assert until(lambda: "held" in (node.reason or "") and node.reason).startswith(
            "gpuhealth: held (3 drains in 7"
        )
        node.set()
        until(lambda: node.events()[-1] == "evidence" and node.bulletin()["verdict"] != "fail")
        time.sleep(2)
        assert node.reason.startswith("gpuhealth: held")

        cluster.slurm("scontrol", "update", "nodename=node1", "state=resume")
        node.set("xid:gpu=1,code=64")
        until(lambda: (node.reason or "").startswith("gpuhealth: held (a part must be replaced): xid.64"))


def problems(node):
    report = node.command("slurm", "status", "--json", "-c", os.devnull)
    return report.json["verdict"], {each["id"] for each in report.findings}


def test_our_own_failures_drain_nothing_hang_nothing_and_show_as_unknown():
    slurm = ENFORCE | {"hook_timeout": 12, "controller_timeout": 2}
    with Cluster(["mi300x"], slurm) as cluster:
        [node] = cluster.simulated
        scripts = {
            path: path.read_text() for path in map(node.hooks.joinpath, ("prolog", "epilog", "healthcheck"))
        }
        python = scripts[node.hooks / "epilog"].partition("' epilog ")[2].split()[0]
        node.start_agent()

        def a_job_runs_and_it_is_noted(logged, id="slurm.hook-failed"):
            (node.home / "run/slurm/hooks.log").unlink(missing_ok=True)
            assert cluster.slurm("srun", "--gres=gpu:1", "echo", "ran") == "ran"
            assert node.hook("healthcheck").status == 0
            until(lambda: not cluster.slurm("squeue", "--noheader"))
            assert (cluster.drained(), problems(node)) == ({}, ("unknown", {id}))
            assert logged in node.log

        def mend():
            for path, text in scripts.items():
                path.write_text(text)
            node.configure(**slurm)
            for name in ("prolog", "epilog", "healthcheck"):
                assert node.hook(name, SLURM_JOB_ID=900).status == 0
            assert problems(node)[1] == set()

        def replace_in_scripts(old, new):
            for path, text in scripts.items():
                path.write_text(text.replace(old, new))

        node.config.write_text("slurm: {mode: [")
        a_job_runs_and_it_is_noted("not valid YAML")
        node.wait_for_verdict("unknown")
        mend()

        replace_in_scripts(python, "/gone/python")
        a_job_runs_and_it_is_noted("could not start its interpreter")

        # Even a crash that happens to give our private status.
        for ending, logged in (("exit 87", "status 87"), ("kill -SEGV $$", "status 139")):
            (node.home / "python").write_text(f"#!/bin/sh\n{ending}\n")
            (node.home / "python").chmod(0o755)
            replace_in_scripts(python, str(node.home / "python"))
            a_job_runs_and_it_is_noted(logged)
        mend()

        node.stop_agent()
        a_job_runs_and_it_is_noted("The agent has stopped", "slurm.no-agent")
        (node.home / "run/verdict").unlink()
        (node.home / "run/slurm/problems/agent").unlink()

        # A FUSE mount whose server never answers, with the configuration on it.
        (node.home / "hung").mkdir()
        options = "fd=3,rootmode=40000,user_id=0,group_id=0"
        mount = f"exec 3<> /dev/fuse; mount -i -t fuse -o {options} hung {node.home}/hung"
        replace_in_scripts(str(node.config), f"{node.home}/hung/config.yaml")
        for name in ("prolog", "epilog", "healthcheck"):
            (node.hooks / name).write_text(
                (node.hooks / name).read_text().replace("$limit /bin/sh", "1 /bin/sh")
            )
            hung = cluster.run(
                "unshare", "--mount", "sh", "-ec", f"{mount}; SLURM_JOB_ID=901 {node.hooks}/{name} 3<&-"
            )
            assert (hung.status, f"The {name} did not finish" in node.log) == (0, True), hung.err
        assert problems(node) == ("unknown", {"slurm.hook-failed"})
        mend()

        node.set("ecc:gpu=0")
        until(lambda: node.command("status").status == 2)
        controller = cluster.processes("slurmctld")[0]
        os.kill(controller, signal.SIGSTOP)
        try:
            assert [
                node.hook(name, SLURM_JOB_ID=902).status for name in ("prolog", "epilog", "healthcheck")
            ] == [0] * 3
        finally:
            os.kill(controller, signal.SIGCONT)
        assert (cluster.drained(), problems(node)[1]) == ({}, {"slurm.no-controller"})
        assert "gave no answer within 2 s" in node.log
        # The control: with all mended, the same fault does drain.
        assert node.hook("prolog", SLURM_JOB_ID=903).status == 87
        assert (list(cluster.drained()), problems(node)[1]) == (["node1"], set())


def test_a_graver_fault_a_stuck_repair_a_release_and_a_switch_to_observe():
    with Cluster(["h100"]) as cluster:
        [node] = cluster.simulated
        (node.root / ".simulated").unlink()
        repair = node.home / "repair"
        repair.write_text(f'#!/bin/sh\necho $GPUHEALTH_ACTION >> {repair}.log\ntrap "" TERM\nexec sleep 99\n')
        repair.chmod(0o755)
        node.start_agent()

        assert node.command("agent", "release").status == 0
        node.set("xid:gpu=0,code=95")
        until(lambda: "Xid" in (node.root / "dev/kmsg").read_text())
        assert cluster.run("srun", "--gres=gpu:1", "echo", "ran").out == ""
        assert node.reason.startswith("gpuhealth: xid.95")

        node.configure(**ENFORCE, repair=str(repair), repair_timeout=3)
        node.reload()
        assert node.command("agent", "resume").status == 0
        until((node.home / "repair.log").exists)
        node.set("xid:gpu=1,code=79")
        until(lambda: node.log.count("ran out of time") == 2)
        assert (node.home / "repair.log").read_text() == "reset\nreboot\n"
        commands = [Path(f"/proc/{pid}/cmdline").read_text() for pid in cluster.processes("sleep")]
        assert (node.reason.endswith("action reboot (+1 more)"), "sleep\x0099\x00" in commands) == (
            True,
            False,
        )

        node.configure(interval=1)
        node.reload()
        node.set("reboot")
        until(lambda: node.reason is None)
