"""What the agent adds up for a job, and how that lasts."""

import json
import os
import time
from dataclasses import replace

import pytest

from gpuhealth.agent.jobs import LINGER_SECONDS, QUIET_SECONDS
from gpuhealth.core.readings import unsupported
from gpuhealth.devices.host.jobs import Owner
from gpuhealth.devices.model import ThrottleTime
from gpuhealth.exporters.identity import UNRESTRICTED
from gpuhealth.exporters.pages import Pages
from gpuhealth.exporters.state import NodeState
from gpuhealth.reports.job import render
from gpuhealth.store import allocations, files, job_files
from tests.support.jobs import GIB, TRAINING, Node, mi300x, use, use_directories


@pytest.fixture
def node(monkeypatch, tmp_path):
    use_directories(monkeypatch, tmp_path)
    return Node()


def values(of, *names):
    return [of[name]["value"] for name in names]


def test_a_job_is_added_up_with_the_gpu_that_it_never_used(node):
    node.prolog(7, 0, 1)
    node.run(10, use(7, 0, gib=40))
    node.run(10, use(7, 0))
    node.epilog(7)
    node.run(3)
    assert allocations.read_all() == []
    summary = node.summary(7, model_flops=326.85e12)
    assert (summary["state"], summary["seconds"], summary["exit"]) == ("ended", 20, "1:0")
    marks = {"shared": False, "sampled": False}
    assert summary["energy_joules"] == {"value": 24000, "reason": None, "coverage": 1, **marks}
    assert values(summary, "peak_memory_bytes", "busy_ratio") == [40 * GIB, 0.5]
    first = values(summary["gpus"][0], "matrix_active_ratio", "tflops", "peak_ratio", "mfu")
    assert first == pytest.approx([0.55, 653.7, 0.5, 0.25])
    assert node.summary(7, precision="fp32")["gpus"][0]["peak_ratio"]["value"] == pytest.approx(1 / 163.4)
    assert "does not count fp8" in node.summary(7, precision="fp8")["tflops"]["reason"]
    assert "Allocated and never used: GPU 1." in render(summary)


def test_an_absent_counter_is_null_with_its_reason(node):
    absent = unsupported("no profiler")
    node.gpus[0] = mi300x(0, replace(TRAINING, matrix_ratio=absent, matrix_flops=absent))
    node.run(5, use(7, 0))
    summary = node.summary(7)
    for name in ("matrix_active_ratio", "tflops", "peak_ratio"):
        assert (summary[name]["value"], summary[name]["reason"]) == (None, "no profiler")
    assert "Matrix-active, TFLOP/s, Of peak: not known: no profiler." in render(summary)


def test_samples_stand_for_the_busy_time_that_had_none_and_idle_zeros_do_not(node):
    waiting = unsupported("not sampled yet")
    node.prolog(7, 0)
    node.gpus[0] = replace(
        mi300x(0, replace(TRAINING, matrix_ratio=0.0, matrix_flops={"bf16": 0})), busy_ratio=0
    )
    node.run(10, use(7, 0))
    node.gpus[0] = mi300x(0, replace(TRAINING, matrix_ratio=waiting, matrix_flops=waiting))
    node.run(20, use(7, 0))
    assert node.summary(7)["matrix_active_ratio"]["reason"] == "not sampled yet"
    node.gpus[0] = mi300x(0, replace(TRAINING, matrix_coverage=0.004))
    node.run(10, use(7, 0))
    summary = node.summary(7)
    busy, matrix, tflops = values(summary, "busy_ratio", "matrix_active_ratio", "tflops")
    assert 0.7 < busy < 0.8 and (matrix, tflops) == pytest.approx((0.55 * busy, 653.7 * busy))
    figure, watched = summary["matrix_active_ratio"], summary["busy_ratio"]["coverage"]
    assert figure["sampled"] and figure["coverage"] == pytest.approx(watched * (1 - busy) + 0.001, abs=0.0003)
    said = f"Of peak: estimated from samples, and measured for {figure['coverage']:.1%} of the time."
    assert said in " ".join(render(summary).split())


def test_counters_that_step_and_are_reset(node):
    node.prolog(7, 0)
    for second in range(1, 61):
        since_reset = (second if second < 35 else second - 35) // 5 * 5
        throttled = ThrottleTime(since_reset * 10, {"thermal": since_reset * 5})
        counters = {"energy_joules": 1000 + 660.0 * since_reset, "throttle_time": throttled}
        node.gpus[0] = mi300x(0, throttled_by=unsupported("none"), **counters)
        node.run(1, use(7, 0))
    summary = node.summary(7)
    # Power stands in until the counter's first step, and for the step that held the reset.
    assert summary["energy_joules"]["value"] == 50 * 660 + 10 * 600
    assert summary["throttled_by"] == {"thermal": pytest.approx(0.43, abs=0.03)}
    assert "of the time by heat" in render(summary)
    assert summary["answer"] == "no evidence"


def test_partitions_have_their_own_activity_and_share_the_gpus_energy(node):
    node.gpus[0] = mi300x(0, partitions=4)
    node.prolog(7, 0, 0, 0)
    node.run(10, use(7, 0, partition=0), use(7, 0, partition=1), use(8, 0, partition=3))
    summary = node.summary(7)
    assert [each["partition"] for each in summary["gpus"]] == [0, 1]
    assert (summary["unused_partitions"], summary["peak_tflops"]) == (1, 1307.4 / 4)
    assert (summary["energy_joules"]["value"], summary["energy_joules"]["shared"]) == (6000, True)
    assert not summary["busy_ratio"]["shared"]
    node.run(1, use(7, 0, partition=0), use(8, 0, partition=0))
    assert node.summary(7)["busy_ratio"]["shared"]


@pytest.mark.parametrize("owner", [Owner("", "ada"), Owner("s5K1KKYAYG5D00", "ada", "slurm")])
def test_the_users_process_on_an_allocated_gpu_is_the_jobs_where_cgroups_do_not_say(node, owner):
    node.prolog(7, 0)
    node.run(3, replace(use(7, 0), owner=owner))
    summary = node.summary(7)
    assert (summary["peak_memory_bytes"]["value"], summary["busy_ratio"]["shared"]) == (16 * GIB, False)


@pytest.mark.parametrize("hooks", [True, False])
def test_a_restart_continues_the_job_and_leaves_a_gap(node, hooks):
    if hooks:
        node.prolog(7, 0)
    node.run(30, use(7, 0))
    node.jobs.store()
    node.now += 19
    node.start()
    node.run(30, use(7, 0))
    summary = node.summary(7)
    assert summary["energy_joules"]["value"] == pytest.approx(36000, abs=600)
    assert summary["energy_joules"]["coverage"] == pytest.approx(0.75, abs=0.02)
    assert (summary["state"], summary["earlier_runs"]) == ("running", [])


def test_with_no_hooks_a_job_ends_after_its_last_process_and_may_return(node):
    node.run(10, use(7, 0))
    last_seen = node.now
    node.run(QUIET_SECONDS + LINGER_SECONDS + 10)
    assert node.jobs.runs == {}
    assert (node.summary(7)["ended"], node.summary(7)["answer"]) == (last_seen, "no evidence")
    node.run(10, use(7, 0))
    summary = node.summary(7)
    assert (summary["state"], summary["energy_joules"]["value"]) == ("running", 18 * 600)


def test_a_requeued_job_has_a_run_for_each_start_and_a_leftover_starts_none(node):
    for seconds in (5, 8):
        node.prolog(7, 0)
        node.run(seconds, use(7, 0))
        node.epilog(7)
        node.run(3)
    node.run(LINGER_SECONDS + 20, use(7, 0))
    summary = node.summary(7)
    assert (summary["state"], summary["energy_joules"]["value"]) == ("ended", 8 * 600)
    assert [each["seconds"] for each in summary["earlier_runs"]] == [5]
    assert "latest run" in render(summary)


def test_a_job_cut_off_by_a_reboot_is_closed_and_its_return_is_a_new_run(node):
    node.prolog(7, 0)
    node.run(70, use(7, 0))
    (allocations.directory() / "7").unlink()
    node.boot, node.now = "second", node.now + 600
    node.start()
    node.run(2)
    assert (node.summary(7)["ended_by"], node.summary(7)["answer"]) == ("reboot", "unknown")
    node.run(3, use(7, 0))
    assert [each["ended_by"] for each in node.summary(7)["earlier_runs"]] == ["reboot"]


def test_the_allocation_stays_until_the_disk_takes_the_summary(node):
    node.prolog(7, 0)
    node.run(5, use(7, 0))
    job_files.path("7").unlink()
    job_files.path("7").mkdir()
    node.epilog(7)
    node.run(3)
    assert (node.jobs.keeper.errand.state().problem, len(allocations.read_all())) == ("failed", 1)
    job_files.path("7").rmdir()
    node.run(20)
    assert allocations.read_all() == []
    assert node.summary(7)["energy_joules"]["value"] == 3000


def test_the_api_serves_an_ended_job_and_outlives_a_hung_disk(node):
    node.run(5, use(7, 0))
    node.jobs.store()
    pages = Pages(NodeState("node"))
    assert (
        json.loads(pages.answer("/v1/jobs/7", UNRESTRICTED).body)["summary"]["energy_joules"]["value"] == 2400
    )
    assert [pages.answer(f"/v1/jobs/{id}", UNRESTRICTED).status for id in ("8", "../findings", "")] == [
        404
    ] * 3
    os.mkfifo(stuck := files.directory() / "jobs/9.json")
    assert pages.answer("/v1/jobs/9", UNRESTRICTED).status == 503
    began = time.monotonic()
    assert [pages.answer("/v1/jobs/9", UNRESTRICTED).status for _ in range(10)] == [503] * 10
    assert time.monotonic() - began < 2
    stuck.write_text("")
