"""What a user's failing test leads to, on a real Slurm with the hooks, the plugin and an agent."""

import pytest
import yaml

from tests.support.cluster import ENFORCE, until
from tests.support.container_cluster import ContainerCluster

pytestmark = [pytest.mark.slow, pytest.mark.vendor]

CORRUPTS = "sdc:gpu=1,unit=3,rate=1"


class Story:
    def __init__(self, cluster):
        self.cluster, [self.node] = cluster, cluster.simulated
        slurm = ENFORCE | {"idle_test": {"every": 0, "parameters": "sdc.duration=0.1"}}
        self.node.configure(**slurm)
        cluster.config.write_text(cluster.config.read_text() + yaml.safe_dump({"slurm": slurm}))
        simulation = ("GPUHEALTH_", "LD_LIBRARY_PATH", "SLURMD_NODENAME")
        self.env = {name: value for name, value in self.node.env.items() if name.startswith(simulation)}

    def user(self, *arguments):
        return self.cluster.as_user(*self.cluster.gpuhealth(*arguments), env=self.env)

    def run_job(self):
        [job] = self.cluster.lines("--gres=gpu:2", script="echo $SLURM_JOB_ID")
        return job

    def outcome(self, job):
        summary = self.user("job", job, "--json").json["summary"]
        tests = [(x["index"], x["outcome"]) for x in summary["later_tests"] if x["outcome"] != "passed"]
        return summary["answer"], tests


@pytest.fixture
def story():
    with ContainerCluster(["mi300x"]) as cluster:
        cluster.hooks_switch.touch()
        yield Story(cluster)


def test_a_users_verify_makes_root_test_the_gpu_and_the_job_shows_it(story):
    cluster, node = story.cluster, story.node
    node.start_agent()
    job = story.run_job()
    until(lambda: story.outcome(job) == ("no evidence", []))
    assert "add --verify" in story.user("job", job).out

    # A fault that root's test does not see is as good as a forged report. A job holds the GPUs meanwhile.
    holder = cluster.submit("sleep 600", "--gres=gpu:2")
    until((node.home / f"{holder}.out").exists)
    node.set(CORRUPTS)
    assert story.user("diag", "-r", "sdc", "--json").finding("test.requested")["gpu"] == 1
    assert story.outcome(job) == ("unknown", [(1, "pending")])
    assert "gpuhealth: node1: WARN GPU 1: a user's run" in cluster.srun(script="true").err
    node.set()
    cluster.slurm("scancel", holder)
    until(lambda: story.outcome(job) == ("no evidence", [(1, "not reproduced")]))
    assert (node.reason, node.events(), node.log.count("The test for test.requested")) == (None, [], 1)

    node.set(CORRUPTS)
    verified = story.user("job", job, "--verify")
    assert verified.status == 2, verified.err
    assert "The agent will run it when the GPU is free" in " ".join(verified.out.split())
    assert "sdc.unit-mismatch on GPU 1" in until(lambda: node.reason)
    until(lambda: story.outcome(job) == ("hardware", [(1, "confirmed")]))
    assert "Root's sdc test of GPU 1: confirmed" in story.user("job", job).out
    node.stop_agent()
    assert node.command("job", job, "--local").status == 2


@pytest.mark.platforms
def test_a_failed_gpu_check_is_repeated_in_the_jobs_own_epilog(story):
    cluster, node = story.cluster, story.node
    node.set(CORRUPTS)
    alone = cluster.srun("--gres=gpu:2", "--gpu-check=2", script="true")
    assert (alone.status, "no agent answers on this node" in " ".join(alone.err.split())) == (1, True)

    node.start_agent()
    checked = cluster.as_user("sbatch", "--parsable", "-H", "--gres=gpu:2", "--gpu-check=2", "--wrap=true")
    job, waiting = checked.out.strip(), cluster.submit("true", "--gres=gpu:2", "--hold")
    cluster.slurm("scontrol", "release", f"{job},{waiting}")
    assert "sdc.unit-mismatch on GPU 1" in until(lambda: node.reason)
    until(lambda: story.outcome(job) == ("hardware", [(1, "confirmed")]))
    assert "The agent will run it" in " ".join((cluster.work / f"slurm-{job}.out").read_text().split())
    assert "JobState=PENDING" in cluster.job(waiting)


@pytest.mark.platforms
def test_roots_verify_shows_in_the_job_whatever_it_finds(story):
    node = story.node
    node.start_agent()
    job = story.run_job()
    until(lambda: story.outcome(job) == ("no evidence", []))
    node.env["XDG_STATE_HOME"] = str(node.home / "home")
    assert node.command("job", job, "--verify").status == 0
    until(lambda: "2 of its GPUs passed" in story.user("job", job).out)
    node.set(CORRUPTS)
    assert node.command("job", job, "--verify").status == 2
    until(lambda: story.outcome(job) == ("hardware", [(1, "confirmed")]))
    assert "test.requested" not in node.log
