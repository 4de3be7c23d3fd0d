"""Containers under Slurm on cgroup v2, as an unprivileged user."""

from pathlib import Path

from gpuhealth.devices.host.jobs import Owner, owner_of
from tests.support.command import wait_for
from tests.support.container_cluster import UID, USER


def job_cgroups():
    return list(Path("/sys/fs/cgroup").glob("slurm-lab-*/system.slice/*slurmstepd.scope/job_*"))


def test_a_container_starts_and_may_open_only_its_tasks_gpu(cluster):
    # The lab's GPUs have no driver, so one that the filter allows gives "No such device".
    may_open = f"for gpu in {cluster.directory}/dev/*; do cat $gpu 2>&1 | grep -c 'No such device'; done"
    script = f"echo $(whoami) $(ls /etc/debian_version 2> /dev/null) $({may_open}) $ROCR_VISIBLE_DEVICES"
    each = cluster.lines("-n2", "--gpus-per-task=1", cluster.image, script=script)
    assert sorted(each) == [f"{USER} 0 1 0", f"{USER} 1 0 0"]


def test_a_name_keeps_a_change_and_a_save_carries_it(cluster):
    named, saved = "--container-name=kept", cluster.work / "kept.sqsh"
    cluster.lines(cluster.image, named, "--container-writable", script="echo one > /note")
    options = named, "--container-writable", f"--container-save={saved}"
    assert cluster.lines(*options, script="cat /note; echo two > /note") == ["one"]
    assert cluster.lines(f"--container-image={saved}", script="cat /note") == ["two"]


def test_a_containers_processes_belong_to_the_job_and_end_with_it(cluster):
    wait_for(lambda: not job_cgroups())
    # The second sleep leaves the task's session, as a daemon does.
    script = "setsid sleep 3600 > /dev/null 2>&1 & echo $SLURM_JOB_ID; exec sleep 3600"
    step = cluster.in_background("srun", "--quiet", "--gres=gpu:1", cluster.image, "sh", "-c", script)
    job = next(line for line in step.stdout if line.strip().isdigit()).strip()
    [cgroup] = job_cgroups()
    inside = [int(pid) for each in cgroup.rglob("task_*/cgroup.procs") for pid in each.read_text().split()]
    assert len(inside) >= 2
    assert {owner_of(pid) for pid in inside} == {Owner(job, str(UID), "slurm")}
    assert {owner_of(pid) for pid in cluster.processes("slurmd")} == {Owner("", "root")}

    cluster.slurm("scancel", job)
    assert step.wait() != 0
    wait_for(lambda: not job_cgroups())
    assert [pid for pid in inside if Path(f"/proc/{pid}").exists()] == []
    [slurmd] = cluster.processes("slurmd")
    assert f"{cluster.local}/store" not in Path(f"/proc/{slurmd}/mountinfo").read_text()
