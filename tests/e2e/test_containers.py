"""Jobs in containers and the plugin's health flags, on two nodes of a real Slurm, as an unprivileged user."""

import os
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import readme
from tests.support.cluster import BOTH
from tests.support.command import wait_for
from tests.support.container_cluster import USER, ContainerCluster
from tests.support.images import Image, base_layer, file, host_layer, layer
from tests.support.shared import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.vendor]

PMIX = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "pmix2")
ALL_REDUCE = """
import socket, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
print(socket.gethostname(), dist.get_rank(), total.item(), open("/version").read())
dist.destroy_process_group()
"""


SHELL_AS_PYTHON = file(b'#!/bin/sh\nexec sh "$@"\n', 0o755)


def version(text, *more):
    return Image([base_layer(), layer({"version": text, "bin/python": SHELL_AS_PYTHON}), *more])


@pytest.fixture(scope="module", params=BOTH)
def two_nodes(request):
    with ContainerCluster(["mi300x", "mi300x"], release=request.param) as cluster:
        push = cluster.registry.push
        by_vendor = {vendor: push(version(vendor), f"torch:{vendor}") for vendor in ("amd", "nvidia")}
        cluster.configure({"pytorch": by_vendor, "tools": by_vendor["amd"]})
        yield cluster


@pytest.fixture
def cluster(two_nodes):
    yield two_nodes
    two_nodes.assert_left_clean()


def test_the_one_liner_runs_a_script_from_the_submit_directory_on_two_nodes(cluster):
    cluster.own(cluster.home / "token", "home")
    cluster.own(cluster.data / "set", "data")
    shown = f"$(hostname) $(whoami) $(cat /version) $(cat ~/token) $(cat {cluster.data}/set) $(pwd)"
    cluster.own(cluster.work / "train.py", f"echo {shown}")
    srun, *rest = readme.command("srun")
    done = cluster.as_user(srun, "-N2", *rest)
    expected = [f"node{number} {USER} amd home data {cluster.work}" for number in (1, 2)]
    assert (done.status, sorted(done.out.splitlines())) == (0, expected), done.err


def test_a_tag_that_moves_during_the_launch_or_a_stopped_registry_changes_nothing(cluster):
    image = f"--container-image={cluster.registry.push(version('old'), 'moving')}"
    seen = [node.home / "seen" for node in cluster.simulated]
    hold = cluster.simulated[1].home / "hold"
    hold.touch()
    try:
        step = cluster.in_background("srun", "-N2", image, "sh", "-c", f"cp /version {cluster.local}/seen")
        wait_for(seen[0].exists, 30)
        cluster.registry.push(version("new"), "moving")
    finally:
        hold.unlink()
    assert (step.wait(), [path.read_text() for path in seen]) == (0, ["old", "old"])
    assert cluster.lines("-N2", image, script="echo $(cat /version)") == ["new"] * 2
    cluster.registry.stop()
    try:
        assert cluster.lines("-N2", image, script="echo $(cat /version)") == ["new"] * 2
    finally:
        cluster.registry.start()


def test_ranks_on_two_nodes_meet_through_pmix(cluster):
    client, source = cluster.shared / "pmix-client", REPOSITORY / "tests/support/pmix_client.c"
    subprocess.run(["cc", f"-I{PMIX}/include", source, "-lpmix", "-o", client], check=True)
    components = map(str, PMIX.glob("lib/pmix/*.so"))
    image = cluster.registry.push(version("mpi", host_layer(str(client), *components)), "mpi")
    options = "-N2", "--ntasks-per-node=2", "--mpi=pmix", f"--container-image={image}"
    assert sorted(cluster.lines(*options, script=f"test -e /version && {client}")) == [
        f"{rank} on node{1 + rank // 2} sees node{1 + (rank + 1) % 4 // 2}" for rank in range(4)
    ]


def test_each_task_keeps_its_own_pmi2_socket_and_rank(cluster):
    hello = 'echo "cmd=init pmi_version=2 pmi_subversion=0" >&$PMI_FD; read -r answer <&$PMI_FD'
    script = f"{hello}; echo $PMI_RANK $SLURM_PROCID $RANK $LOCAL_RANK $WORLD_SIZE ${{answer%% pmi*}}"
    seen = cluster.lines(
        "-N2", "--ntasks-per-node=2", "--mpi=pmi2", "--container-name=pytorch", script=script
    )
    assert sorted(seen) == [f"{n} {n} {n} {n % 2} 4 cmd=response_to_init rc=0" for n in range(4)]
    own = cluster.lines("-n2", "--container-name=pytorch", script="echo $RANK", env={"RANK": "7"})
    assert own == ["7", "7"]


@pytest.mark.pytorch
def test_two_ranks_of_torch_distributed_need_no_setting_up(cluster):
    cluster.own(cluster.work / "all_reduce.py", ALL_REDUCE)
    # The host's Python and libraries stand in for an image of several gigabytes.
    mounts = "--container-mounts=/usr:/usr:ro,/lib:/lib:ro,/lib64:/lib64:ro"
    script = f"PYTHONPATH={cluster.venv}/torch GLOO_SOCKET_IFNAME=lo {cluster.python} all_reduce.py"
    seen = cluster.lines("-N2", "--container-name=pytorch", mounts, script=script)
    assert sorted(seen) == ["node1 0 3 amd", "node2 1 3 amd"]


def test_a_job_sees_only_its_own_gpus(cluster):
    # The lab's GPUs have no driver, so one that the cgroup allows gives "No such device".
    may_open = f"for gpu in {cluster.directory}/dev/*; do cat $gpu 2>&1 | grep -c 'No such device'; done"
    script = f"echo $({may_open}) $ROCR_VISIBLE_DEVICES/$HIP_VISIBLE_DEVICES/$CUDA_VISIBLE_DEVICES"
    named = "--container-name=pytorch"
    assert cluster.lines("--gres=gpu:2", named, script=script) == ["1 1 0,1//0,1"]
    if "task/cgroup" in cluster.conf.read_text():
        assert cluster.lines("--gres=gpu:1", named, script=script) == ["1 0 0//0"]
        each = cluster.lines("-n2", "--gpus-per-task=1", named, script=script)
        assert sorted(each) == ["0 1 0//0", "1 0 0//0"]
        uneven = cluster.lines("-n2", "--gres=gpu:2", "--gpu-bind=mask_gpu:0x2,0x3", named, script=script)
        assert sorted(uneven) == ["0 1 0//0", "1 1 0,1//0,1"]


def test_a_change_that_is_saved_on_one_node_is_there_on_the_other(cluster):
    named = "--container-name=tools"
    cluster.lines(named, "--container-writable", script="echo installed > /opt/package")
    assert cluster.srun("-wnode2", named, script="cat /opt/package").status == 1
    variables = {"GPUHEALTH_CONFIG": cluster.config}
    saved = cluster.as_user(
        "srun", "-wnode1", *cluster.gpuhealth("container", "save", "tools"), env=variables
    )
    assert saved.status == 0, saved.err
    assert cluster.lines("-N2", named, script="cat /opt/package") == ["installed"] * 2


def test_roots_warnings_are_shown_once_for_a_node_and_step(cluster):
    warnings = cluster.simulated[0].home / "run/slurm/warnings"
    warnings.parent.mkdir(parents=True, exist_ok=True)
    warnings.write_text("GPU 1 is 100%s slow\nGPU 0 is hot\n")
    try:
        plain = cluster.srun("-N2", "-n4", script="true")
        shown = "gpuhealth: node1: GPU 1 is 100%s slow\ngpuhealth: node1: GPU 0 is hot\n"
        assert (plain.status, plain.out, plain.err) == (0, "", shown)
        status, output = cluster.sbatch("-wnode1", "--container-name=pytorch", script="true")
        assert (status, output.count("GPU 0 is hot")) == (0, 1)
        os.chown(warnings, 1, 1)
        assert cluster.srun(script="true").err == ""
    finally:
        warnings.unlink()


def test_gpu_check_runs_once_on_each_node_and_keeps_a_job_off_a_bad_gpu(cluster):
    checked = "-N2", "--gres=gpu:2", "--gpu-check=1"
    status, output = cluster.sbatch(*checked, script="srun -n4 --overcommit true; srun echo ran")
    assert [output.count(each) for each in ("on node1", "on node2", "ran\n")] == [1, 1, 2], output
    assert status == 0
    each = cluster.srun("-n2", "--gpus-per-task=1", "--gpu-check=1", script="echo ran")
    assert (each.status, each.out, each.err.count("PASS")) == (0, "ran\nran\n", 2)

    cluster.simulated[0].set("stuck-bit:gpu=0,address=0x1000,bit=5")
    try:
        options = "-n2", "--gres=gpu:1", "--gpu-check=2", "--container-name=pytorch"
        refused = cluster.srun(*options, script="echo ran")
    finally:
        cluster.simulated[0].set()
    assert (refused.status, refused.out, refused.err.count("FAIL on GPU 0")) == (1, "", 1), refused.err
    assert "--gpu-check=2 did not pass" in refused.err


def test_gpu_profiling_marks_the_job_and_only_warns_where_it_cannot(cluster):
    unseen = cluster.srun("--gpu-profiling", script="echo ran")
    assert (unseen.status, unseen.out, "could not pause" in unseen.err) == (0, "ran\n", True)
    cluster.hooks_switch.touch()
    try:
        jobs, seen = cluster.simulated[0].home / "run/slurm/jobs", cluster.directory / "mark-seen"
        script = f"until [ -e {seen} ]; do sleep 0.1; done; echo ran"
        # Root would fail on these, if it took them from the job.
        hostile = {"GPUHEALTH_RUN_DIR": "/nonexistent", "GPUHEALTH_CONFIG": "/nonexistent"}
        options = "-n2", "--gres=gpu:1", "--gpu-profiling", "--container-name=pytorch"
        with ThreadPoolExecutor() as pool:  # only root can read the mark, and it goes with the job
            step = pool.submit(cluster.lines, *options, script=script, env=hostile)
            try:
                marks = wait_for(lambda: sum(x.read_text().count("profiling") for x in jobs.glob("[0-9]*")))
            finally:
                seen.touch()
        assert (marks, step.result()) == (1, ["ran", "ran"])
    finally:
        cluster.hooks_switch.unlink()


def test_the_doctor_starts_a_container_as_an_ordinary_user(cluster):
    report = cluster.on_host(cluster.simulated[0], *cluster.gpuhealth("slurm", "doctor", "--json")).json
    checks = {each["name"]: each for each in report["checks"]}
    for name in ("plugin", "plugstack", "pyxis", "container-store", "container-start"):
        assert checks[name]["status"] == "pass", checks[name]
    assert checks["container-start"]["seen"] != "A container starts for root."


def test_the_doctor_explains_what_blocks_a_container(cluster):
    # The limit is set in a namespace that has the machine's ids, so the machine's own stays as it is.
    hardened = Path(f"/proc/{cluster.start('unshare', '--user', 'sleep', 'infinity').pid}")
    wait_for(lambda: not (hardened / "uid_map").read_text(), 30)
    for name in ("uid_map", "gid_map"):
        (hardened / name).write_text("0 0 65536")
    script = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    doctor = cluster.gpuhealth("slurm", "doctor", "--json")
    done = cluster.on_host(None, "nsenter", f"--user={hardened}/ns/user", "sh", "-c", script, "sh", *doctor)
    [found] = [each for each in done.json["checks"] if each["name"] == "container-start"]
    assert (found["status"], "max_user_namespaces" in found["seen"]) == ("fail", True), found
