"""The plugin's own cgroups, under cgroup v2."""

import contextlib
from pathlib import Path

from tests.support.command import wait_for
from tests.support.images import Image, base_layer, file, layer
from tests.support.saving import assert_saved_when_cancelled

SCOPE = "slurm-lab-*/system.slice/*slurmstepd.scope"


def cgroups(pattern):
    return list(Path("/sys/fs/cgroup").glob(f"{SCOPE}/{pattern}"))


def test_a_tasks_cgroup_holds_only_its_own_processes(cluster):
    """From Slurm 25.05, `srun --wait-for-children` waits until it is empty."""
    entrypoint = layer({"entry": file('#!/bin/sh\nsleep 3600 &\nexec "$@"\n', 0o755)})
    image = cluster.registry.push(Image([base_layer(), entrypoint], {}, ["/entry"]), "entrypoint")
    flags = f"--container-image={image}", "--container-entrypoint", f"--container-mounts={cluster.work}"
    script = f"echo up; until [ -e {cluster.work}/over ]; do sleep 0.2; done"
    step = cluster.in_background("srun", "--quiet", "-n2", *flags, "sh", "-c", script)
    assert all("up\n" in step.stdout for _ in range(2))

    def commands():
        lists = cgroups("job_*/step_0/user/task_*/cgroup.procs")
        with contextlib.suppress(OSError):  # a sleep has just ended
            return [Path(f"/proc/{pid}/cmdline").read_bytes() for x in lists for pid in x.read_text().split()]

    wait_for(lambda: (seen := commands()) and all(b"/over" in x or b"0.2" in x for x in seen), 20, pause=0.2)
    assert "python" in cluster.users_processes()
    (cluster.work / "over").touch()
    assert step.wait() == 0
    wait_for(lambda: not cgroups("job_*"))


def test_a_save_outlasts_the_sigkill_that_slurm_repeats(cluster):
    assert_saved_when_cancelled(cluster, cluster.image, "is-killed")
    wait_for(lambda: not cgroups("job_*"))
