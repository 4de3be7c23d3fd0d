"""The hooks with no Slurm: the prolog's quick path, which admits only when it is sure, and the epilog."""

import os
import signal
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhealth.agent import users
from gpuhealth.core.config import Config
from gpuhealth.core.readings import known
from gpuhealth.core.slurm_settings import PrologTest, Slurm
from gpuhealth.devices.host import tenants
from gpuhealth.simulator import tree
from gpuhealth.slurm import bulletin, calls, commands, epilog, gpu_tests, notes, packaged, quick, scripts
from gpuhealth.slurm.assessment import describe
from gpuhealth.slurm.site import Site
from gpuhealth.store import allocations

GPUS = [{"pci": "0000:11:00.0", "partitions": 1}, {"pci": "0000:22:00.0", "partitions": 1}]
JOB = {"SLURM_JOB_ID": "7", "SLURM_JOB_UID": "1000", "SLURM_JOB_USER": "a\nended 1", "SLURM_JOB_GPUS": "0"}


def publish(verdict="pass", boot="this", settings=None):
    bulletin.publish({"verdict": verdict, "gpus": GPUS}, boot, settings or Slurm(), "none")


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUHEALTH_RUN_DIR", str(tmp_path / "run"))
    monkeypatch.setenv("GPUHEALTH_ROOT", str(tmp_path))
    tree.write(tmp_path / "proc/sys/kernel/random/boot_id", "this\n")
    for gpu in GPUS:
        (tmp_path / "sys/bus/pci/devices" / gpu["pci"]).mkdir(parents=True)
    allocations.directory().mkdir(parents=True)
    notes.write("gres", f"none,none {bulletin.outline(GPUS)}\n0000:22:00.0 0000:11:00.0")
    publish()
    return tmp_path


def admits(**more):
    return quick.admits({**os.environ, **JOB, **more})


def test_it_translates_slurms_numbers_and_leaves_word_of_the_job():
    assert admits()
    job = allocations.read("7")
    assert (job.uid, job.gpus, job.ended) == (1000, ("0000:22:00.0",), None)
    assert (admits(SLURM_JOB_GPUS="5"), allocations.read("7").gpus) == (True, None)
    assert (admits(SLURM_JOB_GPUS=""), allocations.read("7").gpus) == (True, ())


def too_old(root):
    path = root / "run/verdict"
    lines = [
        f"written {(time.monotonic() - 11) * 1000:.0f}" if x.startswith("written") else x
        for x in path.read_text().split("\n")
    ]
    path.write_text("\n".join(lines))


DOUBTS = {
    "a failure": lambda root: publish("fail"),
    "an unknown": lambda root: publish("unknown"),
    "another boot": lambda root: publish(boot="last"),
    "an old verdict": too_old,
    "a stopped agent": lambda root: bulletin.withdraw(),
    "another user's verdict": lambda root: os.chown(root / "run/verdict", 1234, 0),
    "the job's GPU is gone": lambda root: (root / "sys/bus/pci/devices/0000:22:00.0").rmdir(),
    "no translation yet": lambda root: notes.remove("gres"),
    "a test is running": lambda root: notes.write("testing"),
    "a held node that is not tested yet": lambda root: notes.write(notes.OWES_TEST),
    "a test is wanted": lambda root: publish(
        settings=Slurm(prolog_tests=(PrologTest(min_gpus=2), PrologTest()))
    ),
    "another configuration": lambda root: (root / "config").write_text("x"),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_any_doubt_goes_to_the_full_prolog(root, doubt):
    assert admits(GPUHEALTH_CONFIG=str(root / "config"))
    DOUBTS[doubt](root)
    assert not admits(GPUHEALTH_CONFIG=str(root / "config"))


def test_roots_step_with_no_allocation_may_test_a_failed_node():
    publish("fail")
    assert admits(SLURM_JOB_ID=str(0xFFFF0000), SLURM_JOB_UID="0") and not allocations.read_all()
    assert not admits(SLURM_JOB_ID=str(0xFFFF0000)) and not admits(SLURM_JOB_UID="0")


def test_a_test_for_other_jobs_does_not_slow_this_one():
    publish(settings=Slurm(prolog_tests=(PrologTest(min_nodes=4), PrologTest(partitions=("big", "huge")))))
    assert admits(SLURM_JOB_NUM_NODES="3", SLURM_JOB_PARTITION="small")
    assert not admits(SLURM_JOB_NUM_NODES="4")
    assert not admits(SLURM_JOB_PARTITION="huge")


@given(st.text("0123,-x²", max_size=12))
def test_slurms_numbers_give_addresses_or_nothing(given):
    found = quick.job_gpus(["a", "b"], given)
    assert found is None or (
        set(found) <= {"a", "b"} and len(found) == len([*filter(None, given.split(","))])
    )


def test_a_call_for_a_test_is_due_once_its_own_gpu_is_free():
    first, second, unplaced = found = [
        {"record": str(number), "action": "test", "clears": ["test"], "pci": pci, "retest": "sdc"}
        for number, pci in enumerate((GPUS[0]["pci"], GPUS[1]["pci"], None))
    ]
    assert calls.due([*found, first | {"action": "watch"}], Slurm()) == found
    assert admits() and calls.due(found, Slurm()) == [first]
    assert admits(SLURM_JOB_GPUS="5") and calls.due(found, Slurm()) == []  # its GPUs are not known
    allocations.add("7", ended=time.time())
    notes.write(calls.note_of(first))
    assert calls.due(found, Slurm()) == [second, unplaced]
    assert calls.due(found, Slurm(retest_interval=0)) == found
    notes.remove("gres")  # no prolog has run, so none would stop the test for a job
    assert calls.due(found, Slurm()) == []


def test_a_name_from_a_log_cannot_break_a_drains_reason():
    fault = {"id": "x.y", "gpu": None, "involves": [], "pci": None, "evidence": {}, "action": "inspect"}
    assert (
        describe([fault | {"device": 'a" state=resume\n\x1b'}] * 2)
        == "x.y on a_ state_resume__, action inspect (+1 more)"
    )


def test_the_epilog_kills_only_a_process_of_its_own_job(root):
    processes = {job: subprocess.Popen(["sleep", "60"]) for job in ("7", "8")}
    for job, process in processes.items():
        tree.write(
            root / f"proc/{process.pid}/cgroup", f"0::/system.slice/slurmstepd.scope/job_{job}/step_0\n"
        )
        tree.write(root / f"proc/{process.pid}/status", "Uid:\t0\n")
        epilog._kill("7", process.pid)
        process.terminate()
    assert [process.wait() for process in processes.values()] == [-signal.SIGKILL, -signal.SIGTERM]


def test_a_cgroup_that_slurm_names_by_sluid_is_still_the_jobs(root, monkeypatch):
    for pid, sluid in ((11, "sEKNKTV3WPV500"), (12, "sEKNKTV3WPV600")):
        tree.write(root / f"proc/{pid}/cgroup", f"0::/system.slice/slurmstepd.scope/{sluid}/step_0/user\n")
        tree.write(root / f"proc/{pid}/status", "Uid:\t0\n")
    monkeypatch.setenv("SLURM_JOB_SLUID", "sEKNKTV3WPV500")
    gpu = GPUS[0] | {"readings": {"processes": [{"pid": 11}, {"pid": 12}]}}
    assert [each.evidence["pids"] for each in epilog._leftovers("7", [], [gpu])] == [[11]]
    assert admits()
    assert [each.job for each in users._owners([11, 12]).values()] == ["7", "sEKNKTV3WPV600"]


def test_slurms_scope_is_found_in_any_slice(root):
    (root / "sys/fs/cgroup/slurm.slice/slurmstepd.scope").mkdir(parents=True)
    assert known(tenants.read_tenants([])) is not None


@pytest.mark.parametrize(
    ("own", "neighbour", "processes", "expected"),
    [
        (True, False, [], 1),
        (False, False, [], 0),
        (True, True, [], 0),
        (True, False, None, 0),
        (True, False, [{"pid": 1}], 0),
    ],
)
def test_memory_is_left_over_only_on_the_jobs_own_gpu_with_nobody_on_it(own, neighbour, processes, expected):
    if neighbour:
        allocations.add("8", gpus=GPUS[0]["pci"])
    gpu = GPUS[0] | {
        "readings": {"processes": processes, "memory_used_bytes": 2**35, "memory_total_bytes": 2**37}
    }
    assert [each.id for each in epilog._leftovers("7", [gpu["pci"]] * own, [gpu])] == [
        "slurm.leftover-memory"
    ] * expected


def test_memory_that_linux_manages_is_not_left_over():
    readings = {"processes": [], "memory_used_bytes": 2**35, "memory_total_bytes": 2**37}
    gpu = GPUS[0] | {"readings": readings | {"memory_is_numa_node": True}}
    assert list(epilog._leftovers("7", [gpu["pci"]], [gpu])) == []


@pytest.mark.parametrize("is_upgrading", [True, False])
def test_an_epilog_without_its_python_still_ends_the_job(root, monkeypatch, is_upgrading):
    monkeypatch.setattr(packaged, "IS_RUNNING", is_upgrading)
    monkeypatch.setattr(packaged, "READY", root / "ready")
    monkeypatch.setattr(commands, "GPUHEALTH", ["/bin/false"])
    text = scripts.script("epilog", Config(), {}, Site("", "gpu07", ""))
    assert admits() and admits(SLURM_JOB_ID="8")
    allocations.add("8", ended=5)
    for job in ("7", "8", "9", ""):
        subprocess.run(["sh", "-c", text], env={**os.environ, "SLURM_JOB_ID": job}, check=True)
    ends = {each.job: each.ended for each in allocations.read_all()}
    assert ends == {"7": pytest.approx(time.time(), abs=60), "8": 5}
    assert bool(notes.problems()) != is_upgrading


def test_a_test_between_jobs_makes_way_for_an_upgrade(root, monkeypatch):
    monkeypatch.setattr(packaged, "IS_RUNNING", True)
    monkeypatch.setattr(packaged, "READY", root / "ready")
    packaged.READY.touch()
    watch = gpu_tests.Watch()
    assert not watch.job_has_come()
    packaged.READY.unlink()
    assert watch.job_has_come()
