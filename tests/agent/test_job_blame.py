"""Was it the node or my code?"""

import pytest

from gpuhealth.core.findings import Finding
from gpuhealth.reports.job import render
from gpuhealth.store import allocations
from gpuhealth.validators.catalogue import finding
from tests.support.jobs import Node, use, use_directories

FATAL = {"status": "fail", "blame": "hardware"}


@pytest.fixture
def node(monkeypatch, tmp_path):
    use_directories(monkeypatch, tmp_path)
    return Node()


def answers(node, *jobs):
    return [node.summary(job)["answer"] for job in jobs]


def side_by_side(node):
    node.prolog(7, 0)
    node.prolog(8, 1)
    node.run(5, use(7, 0), use(8, 1))


@pytest.mark.parametrize(
    ("gpu", "kind", "expected"),
    [
        (0, FATAL, ["hardware", "no evidence"]),
        (None, FATAL, ["hardware", "hardware"]),
        (0, {"blame": "hardware"}, ["no evidence", "no evidence"]),
        (1, {}, ["no evidence", "application"]),
        (None, {"pid": 1007}, ["application", "no evidence"]),
        (None, {"pid": 555}, ["no evidence", "no evidence"]),
        (None, {"status": "unknown", "blame": "none"}, ["unknown", "unknown"]),
    ],
)
def test_a_fault_is_charged_only_where_it_belongs(node, gpu, kind, expected):
    side_by_side(node)
    node.log("xid.1", gpu, **kind)
    node.run(1, *node.uses)
    assert answers(node, 7, 8) == expected


@pytest.mark.parametrize(
    ("pid", "expected"), [(1008, ["no evidence", "application"]), (None, ["unknown", "unknown"])]
)
def test_on_a_shared_gpu_only_the_process_tells(node, pid, expected):
    node.run(3, use(7, 0), use(8, 0))
    node.log("xid.31", 0, pid=pid)
    node.run(1, *node.uses)
    assert answers(node, 7, 8) == expected


@pytest.mark.parametrize("hooks", [True, False])
def test_jobs_in_turn_each_get_their_own_repeats_of_one_record(node, hooks):
    for job, count in ((7, 100), (8, 0), (9, 3)):
        if hooks:
            node.prolog(job, 0)
        node.run(8, use(job, 0))
        if count:
            node.log("xid.31", 0, count=count)
        node.run(2, use(job, 0))
        if hooks:
            node.epilog(job)
        node.run(3)
    found = [[(x["count"], x["lines"]) for x in node.summary(job)["faults"]] for job in (7, 8, 9)]
    assert found == [[(100, ["xid.31 line 1"])], [], [(3, ["xid.31 line 2"])]]
    assert "  > xid.31 line 2" in render(node.summary(9))


def test_a_failure_that_is_noticed_just_after_the_end_counts_and_a_later_one_does_not(node):
    side_by_side(node)
    node.epilog(7)
    node.epilog(8)
    node.run(10)
    node.ledger.add("inventory", [finding("gpu.unresponsive", node.gpus[0], "it is silent")])
    node.log("xid.79", 1, **FATAL)
    node.run(1)
    assert answers(node, 7, 8) == ["hardware", "no evidence"]


def test_a_failure_counts_only_if_it_was_open_and_stays_when_it_is_cleared(node):
    node.log("xid.79", 0, **FATAL)
    node.log("xid.79", 1, **FATAL)
    node.ledger.recover("person", node.gpus[1].pci, node.now)
    node.run(1)
    side_by_side(node)
    node.ledger.recover("person", node.gpus[0].pci, node.now)
    node.run(6, *node.uses)
    assert answers(node, 7, 8) == ["hardware", "no evidence"]
    assert "from before the job" in node.summary(7)["reason"]


def test_without_the_log_or_an_agent_finding_nothing_is_unknown(node):
    node.reads_log = False
    node.prolog(7, 0)
    node.run(30, use(7, 0))
    assert "kernel log" in node.summary(7)["reason"]
    node.reads_log = True
    allocations.add("8", started=node.now - 3600, gpus="", ended=node.now)
    node.run(2)
    assert (node.summary(8)["answer"], node.summary(8)["energy_joules"]["value"]) == ("unknown", None)


def test_a_refusal_outlasts_the_epilog_that_follows_it(node):
    allocations.add("7", started=node.now, gpus="", refused="GPU 0 is gone\x1b[2J")
    node.run(3)
    node.epilog(7)
    node.run(3)
    summary = node.summary(7)
    assert (summary["answer"], summary["earlier_runs"], allocations.read_all()) == ("hardware", [], [])
    assert r"GPU 0 is gone\x1b[2J" in render(summary)


def test_a_record_quotes_a_hardware_fault_without_a_neighbours_process(node):
    side_by_side(node)
    line = "NVRM: Xid (PCI:0000:01:00): 79, pid=1008, name=secret, GPU has fallen off the bus."
    lost = Finding("xid.79", "fail", "hardware", "reboot", "Lost.", "", "", evidence={"last_message": line})
    node.ledger.add("kernel_log", [lost])
    node.ledger.add("epilog", [finding("leftover.unkillable", None, "secret (pid 1008) has not ended")])
    node.run(1, *node.uses)
    faults = node.summary(7)["faults"]
    assert {each["id"] for each in faults} == {"xid.79", "leftover.unkillable"}
    assert ("fallen off the bus" in str(faults), "secret" in str(faults)) == (True, False)
