"""A run's date, what is saved of it as a baseline, and which old runs are removed."""

import json
import shutil
import time

import pytest

from gpuhealth.fleet import run_files
from gpuhealth.fleet.run_files import Request, RunFiles
from gpuhealth.reports.wording import moment
from tests.support import made_up_fleet
from tests.support.command import run
from tests.support.made_up_fleet import names, write_run

THEN = 1_700_000_000


def reports(last_speeds=None):
    speeds = {}, {}, last_speeds
    return [made_up_fleet.report(x, gpus=2, speeds=y) for x, y in zip(names(3), speeds, strict=True)]


def test_a_run_that_is_judged_again_keeps_the_date_of_its_tests(tmp_path, monkeypatch):
    documents = reports()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: THEN)
        write_run(tmp_path / "first", documents)
    copied = shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copyfile)
    page, saved = tmp_path / "page.html", tmp_path / "saved.json"
    done = run("fleet", "diag", "--continue", "--dir", copied, "--html", page, "--save-baseline", saved, "-j")
    assert (done.json["time"], json.loads(saved.read_text())["time"]) == (THEN, THEN)
    assert f"{moment(THEN)}, gpuhealth" in page.read_text()


def test_a_failed_run_replaces_no_baseline_and_a_new_one_leaves_out_the_failed_node(tmp_path):
    arguments, old, new = write_run(tmp_path / "run", reports({0: 0.5})), tmp_path / "old", tmp_path / "new"
    old.write_text("a good one")
    done = run(*arguments, f"--save-baseline={old}")
    assert (done.status, old.read_text(), "the run failed" in done.err) == (2, "a good one", True)
    assert "without the nodes that failed: gpu0003" in run(*arguments, f"--save-baseline={new}").err
    assert [each["name"] for each in json.loads(new.read_text())["nodes"]] == names(2)


@pytest.fixture
def begin(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def begun(name, level="1", finished=True):
        files = RunFiles(tmp_path / "gpuhealth/fleet" / name)
        files.begin(Request(level, ["a"], 0, 1))
        files.keep_report("a", "{}")
        if finished:
            files.finish()
        return files

    return begun


def test_old_runs_go_but_for_those_that_a_user_named_or_needs(begin):
    plain, busy, named, with_baseline = (begin(f"20200101T000000Z-{n}") for n in range(4))
    others = [begin("20200101T000000Z-4", finished=False), begin("20200101T000000Z-5", "3"), begin("1")]
    latest = [begin(f"20260101T0000{n:02}Z-1") for n in range(20)]
    run("fleet", "diag", "--continue", "--dir", named.directory, env={"SLURM_CONF": "/dev/null"})
    (with_baseline.directory / "before.json").touch()
    with busy.locked():
        home = run_files.new_directory().parent
    assert {*home.iterdir()} == {x.directory for x in (busy, named, with_baseline, *others, *latest)}
    assert not plain.directory.exists()


def test_unfinished_runs_have_a_bound_too(begin):
    runs = [begin(f"20260101T0000{n:02}Z-1", finished=False) for n in range(22)]
    assert {*run_files.new_directory().parent.iterdir()} == {each.directory for each in runs[2:]}
