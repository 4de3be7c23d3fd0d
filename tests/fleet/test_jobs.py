"""Finding a job, and joining it, with scripts in place of Slurm's commands."""

import contextlib
import os
import subprocess
from datetime import datetime
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuhealth.core.config import Config
from gpuhealth.core.errors import UsageError
from gpuhealth.fleet import cluster, job_history, jobs
from gpuhealth.fleet.agents import Silence
from gpuhealth.fleet.srun import Srun
from gpuhealth.reports.fleet.job import with_slurm_state
from gpuhealth.slurm.controller import ControllerError, Node
from gpuhealth.store.job_summary import Run
from tests.support.command import run

ARRAY = "21_0|24|RUNNING|node1\n21_1|21|RUNNING|node2\n"
HETEROGENEOUS = "22+0|22|RUNNING|node1\n22+1|23|RUNNING|node2\n"


def saying(rows):
    return SimpleNamespace(run=lambda *_: rows)


@pytest.mark.parametrize(
    ("rows", "job", "example"),
    [
        (ARRAY, "21", "21_1"),
        ("21_[1-9%1]|21|PENDING|\n21_0|24|RUNNING|node1\n", "21", "21_0"),
        (HETEROGENEOUS, "22", r"22\+0"),
    ],
)
def test_one_part_does_not_pass_for_the_whole_job(monkeypatch, rows, job, example):
    monkeypatch.setenv("SLURM_JOB_ID", "22")
    with pytest.raises(UsageError, match=f"such as {example}"):
        cluster.find_job(saying(rows), job)


def test_a_part_is_found_by_its_name_or_from_inside(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "21")
    found = [cluster.find_job(saying(ARRAY + HETEROGENEOUS), job) for job in ("21", "21_0", "24", "22+1")]
    assert [each.id for each in found] == ["21", "24", "24", "23"]
    done = run("job", "22+1", env={"SLURM_CONF": "/dev/null"})
    assert (done.status, "No node has a record of job 22+1" in done.err) == (3, True), done.err


def test_a_requeued_job_may_have_run_anywhere():
    assert not cluster.find_job(saying("7|7|PENDING|\n"), "7").lists_every_node


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_root_joins_a_job_as_its_owner_and_keeps_its_secrets(monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    shell = "/bin/sh", "-c", 'echo $(id -u) $(id -G) "${TOKEN-none}"'
    popen = subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda _, **options: popen(shell, **options))
    controller = SimpleNamespace(path=str, site=SimpleNamespace(conf=None))
    options, owner = cluster.way_into(saying("22|1|1|22+0\n23|65534|65533|22+1\n"), "23")
    assert options == ["--jobid=22", "--het-group=1"]
    with contextlib.closing(Srun(controller, Config(), [], [], owner)) as srun:
        assert (srun.wait(30), srun.lines) == (True, ["65534 65533 none"])


def slurm(monkeypatch, queue="", accounting=None, **records):
    """Gathers job 7. `queue` is its state, nodes and restarts; a node with no record answers 404."""

    def answer(program, *arguments):
        state, nodes, restarts = queue.split("|") if queue else ("", "", "")
        if program == "squeue" and queue:
            is_long = arguments[-1].startswith("--Format")
            return f"7 {restarts} {day(5)}\n" if is_long else f"7|7|{state}|{nodes}\n"
        if program == "squeue" or accounting is None:
            raise ControllerError("Invalid job id" if program == "squeue" else "accounting is disabled")
        if "--duplicates" in arguments:
            return "".join(f"7|{day(a)}|{day(b)}|{node}|{user}|a|b\n" for a, b, node, user in accounting)
        return f"7|7|COMPLETED|{accounting[-1][2]}\n"

    listed = [Node(f"node{number}", frozenset(), gpus=1) for number in range(1, 5)]
    controller = SimpleNamespace(run=answer, nodes=lambda: listed, site=SimpleNamespace(conf="x", node="x"))
    monkeypatch.setattr(cluster, "connect", lambda _: controller)
    none = Silence("none", 404)
    monkeypatch.setattr(jobs, "ask_for_runs", lambda _, x, __: {y.name: records.get(y.name, none) for y in x})
    found = jobs.gather(Config(), "7", [])
    return [" ".join(each) for each in (found.runs, found.missing, found.earlier, found.earlier_missing)]


def at(days):
    return 1_800_000_000 + days * 86400


def day(days):
    return datetime.fromtimestamp(at(days)).isoformat(timespec="seconds")


def ran(start, end, ended_by="epilog"):
    return [Run("7", "", "", False, at(start), at(end), "", "prolog", at(end), ended_by)]


@pytest.mark.parametrize("older", [(0, 1, "node1", 1000), (3, 4, "node1", 1001)])
def test_an_older_job_with_the_same_id_is_no_earlier_run(monkeypatch, older):
    accounting = [older, (4, 5, "node2", 1000), (5, 6, "node3", 1000)]
    records = {"node1": ran(*older[:2]), "node2": ran(4, 5), "node3": ran(5.1, 6)}
    assert slurm(monkeypatch, "", accounting, **records) == ["node3", "", "node2", ""]
    assert slurm(monkeypatch, "RUNNING|node[1,3]|0", **records) == ["node3", "node1", "", ""]


def test_a_dead_node_of_an_earlier_run_is_named_and_decides_nothing(monkeypatch):
    accounting, records = (
        [(4, 5, "node1", 0), (5, 6, "node2", 0)],
        {"node1": Silence("down"), "node2": ran(5, 6)},
    )
    for known in (accounting, accounting[:1], None):  # accounting may lag, or be absent
        assert slurm(monkeypatch, "RUNNING|node2|1", known, **records) == ["node2", "", "", "node1"]


def test_the_runs_of_a_job_that_slurm_has_forgotten_are_told_apart_by_time(monkeypatch):
    records = {"node1": ran(4, 5, "reboot"), "node2": ran(5.1, 6), "node3": ran(5.5, 6)}
    assert slurm(monkeypatch, **records) == ["node2 node3", "", "node1", ""]


def test_a_job_that_waits_to_run_again_shows_its_last_run(monkeypatch):
    accounting = [(3, 4, "node1", 0), (4, 5, "node2", 0), (5, 5, "None assigned", 0)]
    records = {"node1": ran(3, 4), "node2": ran(4.1, 5)}
    assert slurm(monkeypatch, "PENDING||2", accounting, **records) == ["node2", "", "node1", ""]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.lists(st.sampled_from(["7", day(1), "0001-01-01", "n[1-", "n1", "", "\n"]) | st.text())))
def test_any_answer_of_slurms_gives_a_history(rows):
    for separator in "| ":
        said = saying("\n".join(map(separator.join, rows)))
        assert job_history.find(said, cluster.Job("7", "RUNNING", ["n1"])).latest == {"n1"}


def test_a_job_that_slurm_ended_for_a_nodes_failure_is_unknown_at_best():
    answers = [
        with_slurm_state({"answer": answer}, state)["answer"]
        for answer, state in (
            ("no evidence", "NODE_FAIL"),
            ("hardware", "NODE_FAIL"),
            ("no evidence", "FAILED"),
        )
    ]
    assert answers == ["unknown", "hardware", "no evidence"]
