import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from gpuhealth.core.config import Config
from gpuhealth.core.slurm_settings import PrologTest, Slurm
from gpuhealth.devices.host import slurm_conf
from gpuhealth.devices.model import Gpu, Partition
from gpuhealth.simulator.tree import write
from gpuhealth.slurm import conf_lines, gres
from gpuhealth.slurm.site import Site
from tests.slurm import gpu_tree
from tests.slurm.gpu_tree import A, B

PREFIX = Path("/opt/hooks")
SLURMD = shutil.which("slurmd", path=f"{os.defpath}:/usr/sbin")


def gpu(pci, vendor="amd", model="MI300X", parts=1, mode="SPX/NPS1", profile=""):
    partitions = tuple(Partition(index, "", profile=profile) for index in range(parts))
    return Gpu(pci, vendor, model=model, partition_mode=mode, partitions=partitions)


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUHEALTH_ROOT", str(tmp_path / "root"))
    return tmp_path / "root"


@pytest.fixture
def advise(tmp_path):
    def of(conf="ClusterName=x", gpus=(), prefix=PREFIX, **settings):
        return conf_lines.advice(prefix, Config(slurm=Slurm(**settings)), gpu_tree.site(tmp_path, conf), gpus)

    return of


def test_a_bare_site(advise, root):
    gpu_tree.nvidia(root, {A: 1, B: 0})
    assert advise(gpus=[gpu(pci, "nvidia", "H100 SXM") for pci in (A, B)]) == {
        "slurm.conf": [
            "Prolog=/opt/hooks/prolog",
            "Epilog=/opt/hooks/epilog",
            "HealthCheckProgram=/opt/hooks/healthcheck",
            "HealthCheckInterval=300",
            "HealthCheckNodeState=ANY,CYCLE",
            "PrologFlags=Alloc,DeferBatch",
            "SchedulerParameters=nohold_on_prolog_fail",
            "GresTypes=gpu",
            "# On the NodeName line of gpu07: Gres=gpu:h100_sxm:2",
        ],
        "gres.conf": [
            "NodeName=gpu07 AutoDetect=off",
            "NodeName=gpu07 Name=gpu Type=h100_sxm File=/dev/nvidia1 Flags=nvidia_gpu_env",
            "NodeName=gpu07 Name=gpu Type=h100_sxm File=/dev/nvidia0 Flags=nvidia_gpu_env",
        ],
    }


@pytest.mark.parametrize(
    ("present", "printed"),
    [
        ("ClusterName=x", ["PropagateResourceLimitsExcept=MEMLOCK"]),
        ("PropagateResourceLimitsExcept=NOFILE", ["PropagateResourceLimitsExcept=NOFILE,MEMLOCK"]),
        ("PropagateResourceLimits=CORE,MEMLOCK", ["PropagateResourceLimits=CORE"]),
        ("PropagateResourceLimits=MEMLOCK", ["PropagateResourceLimits=NONE"]),
        (
            "PropagateResourceLimits=ALL",
            ["PropagateResourceLimitsExcept=MEMLOCK", "# Take PropagateResourceLimits=ALL out."],
        ),
        ("PropagateResourceLimits=NONE", []),
        ("PropagateResourceLimitsExcept=memlock", []),
    ],
)
def test_a_node_with_rdma_gets_the_line_for_locked_memory(advise, root, present, printed):
    (root / "sys/class/infiniband/mlx5_0").mkdir(parents=True)
    assert [line for line in advise(present)["slurm.conf"] if "Propagate" in line] == printed


def test_the_sites_values_are_kept(advise, root):
    gpu_tree.amd(root, {A: [128]})
    conf = (
        "SchedulerParameters=bf_continue\nPrologFlags=alloc,X11\nGresTypes=nic\nHealthCheckInterval=60\n"
        "HealthCheckNodeState=NONDRAINED_IDLE\nProlog=/site/prolog\nEpilog=/opt/hooks/epi*\n"
        "NodeName=gpu07 Gres=nic:2,gpu:big:1"
    )
    lines = advise(conf, [gpu(A)])["slurm.conf"]
    assert {
        "SchedulerParameters=bf_continue,nohold_on_prolog_fail",
        "PrologFlags=alloc,X11,DeferBatch",
        "GresTypes=nic,gpu",
        "HealthCheckInterval=60",
        "HealthCheckNodeState=ANY,CYCLE",
        "Epilog=/opt/hooks/epi*",
        "# On the NodeName line of gpu07: Gres=gpu:big:1,nic:2",
    } <= set(lines)
    assert not any(line.startswith("Prolog=") for line in lines)
    assert "already /site/prolog" in lines[0]


def test_limits_are_raised_for_a_prolog_test(advise):
    lines = advise("PrologEpilogTimeout=60", prolog_tests=(PrologTest(timeout=100),))["slurm.conf"]
    assert {"PrologEpilogTimeout=175", "BatchStartTimeout=170"} <= set(lines)


def test_an_unreadable_file_is_mentioned():
    found = conf_lines.advice(PREFIX, Config(), Site("/none/slurm.conf", "n", ""), [gpu(A)])
    assert "could not be read" in found["slurm.conf"][0]
    assert found["gres.conf"] == [f"# The GPU at {A} has no device file, and is left out."]


def test_an_odd_prefix_reads_back(advise, tmp_path):
    write(tmp_path / "new.conf", "\n".join(advise(prefix=Path("/my hooks/#1"))["slurm.conf"]))
    assert slurm_conf.value(slurm_conf.read(str(tmp_path / "new.conf")), "Prolog") == "/my hooks/#1/prolog"


def test_mig_is_left_to_detection(advise):
    found = advise(gpus=[gpu(A, "nvidia", "H100", 7, "MIG", "1g.10gb"), gpu(B, "nvidia", "H100")])
    assert found["slurm.conf"][-1].endswith("Gres=gpu:1g.10gb:7,gpu:h100:1")
    assert found["gres.conf"][-1] == "NodeName=gpu07 AutoDetect=nvml"


@pytest.mark.parametrize(
    ("shape", "cores"),
    [("Sockets=2 CoresPerSocket=2", ["2-3", "0-1"]), ("Sockets=4 CoresPerSocket=1", []), ("", [])],
)
def test_cores_are_whole_sockets_in_slurms_numbering(advise, root, shape, cores):
    gpu_tree.amd(root, {A: [128], B: [136]})
    for cpu in range(8):  # the sockets take turns, and the second threads come last
        write(root / f"sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id", f"{cpu % 2}\n")
        write(root / f"sys/devices/system/cpu/cpu{cpu}/topology/core_id", f"{cpu // 2 % 2}\n")
    for pci, near in ((A, "1,5"), (B, "0,2,4,6")):
        write(root / f"sys/bus/pci/devices/{pci}/local_cpulist", near)
    lines = advise(f"NodeName=gpu07 {shape}", [gpu(A), gpu(B)])["gres.conf"]
    assert re.findall(r"Cores=(\S+)", " ".join(lines)) == cores


@pytest.mark.skipif(not SLURMD or os.geteuid() != 0, reason="needs slurmd, and root")
def test_slurmd_takes_the_lines_and_numbers_them_as_we_do(advise, root, tmp_path):
    counts = gpu_tree.amd(root, {B: [128, 129], A: [136]})
    found = advise(gpus=[gpu(A), gpu(B, parts=2, mode="DPX/NPS1")])
    entries = found["slurm.conf"][-1].partition("Gres=")[2].split(",")
    assert entries == ["gpu:mi300x_dpx:2", "gpu:mi300x:1"]
    for minor, device in ((128, "null"), (129, "zero"), (136, "full")):
        (tmp_path / f"renderD{minor}").symlink_to(f"/dev/{device}")
    base = f"ClusterName=x\nSlurmctldHost=localhost\nSlurmdSpoolDir={tmp_path}"
    base += "\nProctrackType=proctrack/linuxproc"
    node = f"NodeName=gpu07 NodeAddr=127.0.0.1 Gres={','.join(reversed(entries))}"
    main = "\n".join([base, "SelectType=select/cons_tres", *found["slurm.conf"], node, ""])
    site = gpu_tree.site(tmp_path, main, "\n".join(found["gres.conf"]).replace("/dev/dri", str(tmp_path)))
    write(tmp_path / "etc/cgroup.conf", "CgroupPlugin=cgroup/v1\n")
    done = subprocess.run(
        [SLURMD, "-G", "-N", "gpu07", "-f", site.conf], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    assert re.findall(r"Gres Name=gpu .*renderD(\d+)", done.stderr + done.stdout) == ["136", "128", "129"]
    assert gres.addresses(site, counts) == [A, B, B]
