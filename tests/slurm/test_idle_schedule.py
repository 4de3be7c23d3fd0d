"""When the regular test of idle GPUs is due, by the hooks' notes alone."""

import os
import time
from collections import Counter
from dataclasses import replace

import pytest

from gpuhealth.core.config import Config
from gpuhealth.core.slurm_settings import IdleTest, Slurm
from gpuhealth.slurm import calls, idle_schedule, notes, quick, scripts
from gpuhealth.slurm.site import Site
from gpuhealth.store import allocations

GPUS = [{"pci": "a"}, {"pci": "b", "readings": {"processes": []}}]
SETTINGS = Slurm(node="node1")


def age(name, seconds):
    os.utime(notes.path(name), (time.time() - seconds,) * 2)


def due(settings=SETTINGS, gpus=GPUS):
    return idle_schedule.due(gpus, settings)


@pytest.fixture(autouse=True)
def conf(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUHEALTH_RUN_DIR", str(tmp_path / "run"))
    (tmp_path / "prolog").write_text(scripts.script("prolog", Config(), {}, Site("", "node1", "")))
    (conf := tmp_path / "slurm.conf").write_text(f"Prolog={tmp_path}/prolog\n")
    calls.look_for_prolog(str(conf))
    assert due() == []  # it waits for its turn in the first hour
    age("idle-armed", 3600)
    assert due() == ["a", "b"]
    return conf


def test_by_default_only_a_prolog_that_works_allows_it(conf):
    notes.report("prolog", "It could not start its interpreter.")
    assert due() == []
    notes.withdraw("prolog")
    notes.write("gres", quick.gres_signature(str(conf)))
    conf.write_text("Prolog=/bin/true\n")
    calls.look_for_prolog(str(conf))
    assert due() == []
    assert due(replace(SETTINGS, idle_test=IdleTest(every=3600))) == ["a", "b"]


def test_a_site_turns_it_off():
    assert due(replace(SETTINGS, idle_test=IdleTest(every=0))) == []


def test_a_gpu_in_use_outside_slurm_is_left_alone():
    assert due(gpus=[GPUS[0], {"pci": "b", "readings": {"processes": [{"pid": 9}]}}]) == ["a"]


def test_a_gpu_gets_one_try_a_day_and_a_busy_node_seldom_asks_the_controller():
    notes.write(idle_schedule.note_of("a"))
    assert due() == ["b"]
    age(idle_schedule.note_of("a"), 86400)
    allocations.add("7", gpus="b")
    notes.write(idle_schedule.LOOKED)
    for seconds, expected in ((0, []), (600, ["a"]), (3600, ["a", "b"])):
        age(idle_schedule.LOOKED, seconds)
        assert due() == expected


def test_a_clusters_tests_are_spread_over_the_day():
    began = [idle_schedule.period_began(Slurm(node=f"gpu{number:03}")) for number in range(480)]
    by_hour = Counter(each % 86400 // 3600 for each in began)
    assert len(by_hour) == 24 and max(by_hour.values()) <= 40


@pytest.mark.parametrize(("test", "waits"), [("sdc", False), ("p2p", True), ("allreduce", True)])
def test_a_test_of_links_waits_for_every_gpu(test, waits):
    """A job's traffic would slow it, and the job may hold the far end of the link in question."""
    call = {"pci": "a", "action": "test", "clears": ["test"], "retest": test, "record": "1"}
    assert calls.due([call], SETTINGS) == [call]
    allocations.add("7", gpus="b")
    assert calls.due([call], SETTINGS) == [call] * (not waits)
