"""Steps with --container-save that are cancelled, on a ContainerCluster's node1."""

import subprocess

from tests.support.command import wait_for

_CHECKPOINT = "trap 'trap \"\" TERM; kill 0; sleep 0.3; echo more >> /work; exit' TERM;"
# What the task does about SIGTERM, and the work that must then be in the save.
ENDINGS = {
    "dies": ("", "begun\n"),
    "checkpoints": (_CHECKPOINT, "begun\nmore\n"),
    "is-killed": ("trap '' TERM;", "begun\n"),
}


def saved_text(path, name="work"):
    return subprocess.run(["unsquashfs", "-cat", path, name], capture_output=True, text=True).stdout


def containers_left(cluster):
    return [path.name for path in cluster.simulated[0].home.glob("store/*/containers/unsaved-*")]


def cancel(cluster, image, ending, batch=False):
    """Returns all that the step printed, once the job has left the node."""
    script = f"{ENDINGS[ending][0]} echo begun > /work; echo up; while :; do sleep 0.05; done"
    flags = "-wnode1", "--job-name=saving", image, "--container-writable", f"--container-save={ending}.sqsh"
    output = cluster.work / f"{ending}.out"
    output.unlink(missing_ok=True)
    if batch:
        cluster.as_user("sbatch", f"--output={output}", *flags, f"--wrap={script}")
    else:
        cluster.in_background("srun", f"--output={output}", *flags, "sh", "-c", script)
    wait_for(lambda: output.exists() and "up\n" in output.read_text(), 120)
    cluster.slurm("scancel", "--name=saving")
    wait_for(lambda: not cluster.slurm("squeue", "--noheader"), 120, pause=0.2)
    return output.read_text()


def assert_saved_when_cancelled(cluster, image, ending, batch=False):
    said = cancel(cluster, image, ending, batch)
    assert saved_text(cluster.work / f"{ending}.sqsh") == ENDINGS[ending][1], said
    assert (containers_left(cluster), list(cluster.work.glob("*.partial"))) == ([], [])
