"""`diag --replay` with the user's own program."""

import os
import shlex
import signal
import subprocess
import sys
import uuid

import pytest

from tests.support.command import (
    GPUHEALTH,
    ON_DEVICE,
    both_vendors,
    diag,
    on_node,
    processes_marked,
    run,
    wait_for,
)
from tests.support.shared import REPOSITORY

THREE = "--gpus 3 --units 8"
# In one interpreter, since importing PyTorch is nearly all of the cost.
WITH_TWO_SEEDS = """
import runpy, sys
command = sys.argv[1:]
for seed in "01":
    sys.argv = [*command, "--seed", seed]
    runpy.run_path(command[0], run_name="__main__")
"""


def replay(script, arguments="", shape=THREE, env=None):
    return diag("mi300x", "", f"{arguments} --replay -- sh -c {shlex.quote(script)}", shape, env)


@pytest.mark.slow
@both_vendors
def test_the_gpu_whose_output_differs_is_named(model):
    program = shlex.join([*ON_DEVICE, "product_checksum"])
    result = diag(model, "sdc:gpu=2,unit=3,rate=0.01", f"-p replay.runs=2 --replay -- {program}", THREE)
    assert (result.status, result.problems) == (2, {("replay.differs", "fail", 2)})
    assert result.finding("replay.differs")["evidence"]["line"] == 1
    assert result.finding("replay.differs")["action"] == "rma"
    result.assert_clean_except(2)


def test_a_deterministic_program_passes():
    result = replay("echo same; date +%N >&2")
    assert (result.status, result.test("replay", 1)["note"]) == (
        0,
        "the same output in 3 runs, as on 2 siblings",
    )


@pytest.mark.parametrize(
    ("odd_run", "problem"), [(2, ("replay.differs", "fail", 1)), (1, ("replay.first-run", "unknown", 1))]
)
def test_one_wrong_run_in_a_file_is_enough_unless_it_is_the_first(odd_run, problem, tmp_path):
    log = f"{tmp_path}/$ROCR_VISIBLE_DEVICES"
    odd = f'[ "$ROCR_VISIBLE_DEVICES $(wc -l < {log})" = "$SECOND_GPU {odd_run}" ]'
    second = run(*on_node("mi300x", "", THREE), GPUHEALTH, "status", "-j").json["gpus"][1]["partition_list"][
        0
    ]
    script = f'echo >> {log}; {odd}; echo $? > "$GPUHEALTH_REPLAY_OUTPUT/a b"'
    result = replay(script, env={"SECOND_GPU": second["runtime_id"]})
    [found] = result.findings
    assert (result.problems, found["evidence"]["runs"], found["evidence"]["wrong_runs"]) == ({problem}, 3, 1)
    assert found["action"] == ("inspect" if problem[1] == "fail" else "none")


@pytest.mark.parametrize(
    ("script", "shape"),
    [
        ("date +%N", THREE),
        ("date +%N", "--gpus 1"),
        ("echo $ROCR_VISIBLE_DEVICES", THREE),
        ("echo $ROCR_VISIBLE_DEVICES", "--gpus 2"),
    ],
)
def test_a_program_that_is_not_deterministic_blames_no_gpu(script, shape):
    result = replay(script, shape=shape)
    assert (result.status, result.problems) == (3, {("replay.inconclusive", "unknown", None)})


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("true", "printed nothing"),
        ("echo oops >&2; exit 5", "exited with status 5: oops"),
        ("sleep 600 & sleep 600", "did not end"),
    ],
)
def test_a_program_with_no_output_to_compare_is_no_pass_and_leaves_nothing_running(script, said):
    mark = f"mark-{uuid.uuid4()}"
    result = replay(script, "-p replay.timeout=2", "--gpus 1", {"TEST_MARK": mark})
    assert result.status == 3
    assert said in result.finding("replay.failed")["summary"]
    assert processes_marked(mark) == {}


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, "-t 3"])
def test_a_stopped_replay_leaves_no_process_and_no_directory(tmp_path, stop):
    """As torchrun does, the program starts one child in a session of its own."""
    mark, scratch = f"mark-{uuid.uuid4()}", tmp_path / "scratch"
    scratch.mkdir()
    script = "echo x > $GPUHEALTH_REPLAY_OUTPUT/x; sleep 60 & setsid sleep 60 & wait"
    options = stop.split() if isinstance(stop, str) else []
    command = ["env", f"TEST_MARK={mark}", f"TMPDIR={scratch}", GPUHEALTH, "diag", *options, "--replay"]
    with subprocess.Popen(
        [GPUHEALTH, *on_node("mi300x", "", "--gpus 2 --units 8"), *command, "--", "sh", "-c", script]
    ) as simulation:
        if not options:
            wait_for(lambda: list(processes_marked(mark).values()).count("sleep") == 4)
            with open(f"/proc/{simulation.pid}/task/{simulation.pid}/children") as file:
                os.kill(int(file.read()), stop)
    try:
        if stop == signal.SIGKILL:
            wait_for(lambda: not processes_marked(mark), 20)
        assert (processes_marked(mark), list(scratch.glob("gpuhealth-replay-*"))) == ({}, [])
    finally:
        for pid in processes_marked(mark):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.vendor
@pytest.mark.pytorch
def test_the_example_training_run_is_deterministic_on_the_cpu():
    torch = REPOSITORY / ".tools/torch"
    assert torch.is_dir(), "PyTorch is missing: run `make tools`"
    env = {"PYTHONPATH": str(torch), "OMP_NUM_THREADS": "1"}
    example = [
        str(REPOSITORY / "examples/training_step.py"),
        *["--device", "cpu", "--width", "64", "--tokens", "16", "--steps", "3"],
    ]
    result = diag(
        "h100", "", f"-p replay.runs=2 --replay -- {shlex.join([sys.executable, *example])}", "--gpus 2", env
    )
    assert (result.status, result.statuses("replay")) == (0, ["pass", "pass"])
    lines = run("-c", WITH_TWO_SEEDS, *example, program=sys.executable, env=env).out.splitlines()
    assert len(lines) == 2 * 4
    assert not set(lines[:4]) & set(lines[4:])
