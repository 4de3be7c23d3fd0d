"""What the log and NVML's events make of the ledger, with one store between them."""

import time
from types import SimpleNamespace

import pytest

from gpuhealth.core.child import Undead
from gpuhealth.core.config import Config
from gpuhealth.devices.model import Gpu
from gpuhealth.simulator import faults
from gpuhealth.simulator.kernel_log import KernelLog
from gpuhealth.validators.ledger import Ledger, LogFeed, XidFeed

PCI = "0000:1a:00.0"


class Node:
    def __init__(self, root):
        self.ledger = Ledger(Config(), False, "boot")
        self.ledger.place([Gpu(PCI, "nvidia", index=0, uuid="GPU-a")], "boot")
        self.kernel = KernelLog(root, SimpleNamespace(gpus=[SimpleNamespace(pci=PCI)]))
        self.feed, self.xids = LogFeed(Config(), self.ledger), XidFeed(Config(), self.ledger, Undead())

    def happen(self, *rules):
        for rule in rules:
            self.kernel.show([])
            self.kernel.show([faults.parse(f"kernel-log:rule={rule}")])

    def log(self, *rules):
        self.happen(*rules)
        self.feed.poll(1)
        return self.open()

    def hear(self, *codes, since):
        self.xids._add([(PCI, code) for code in codes], since, until := time.time())
        return until

    def open(self):
        return [(x.finding.id, x.finding.status, x.finding.count) for x in self.ledger.standing()]


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUHEALTH_ROOT", str(tmp_path))
    node = Node(tmp_path)
    yield node
    node.feed.close()


def test_no_number_of_separate_xids_109_makes_a_repeat_offender(node):
    for _ in range(5):
        began = time.time()
        assert node.log("xid.109") == [("xid.109", "warn", 1)]
        node.ledger.passed("sdc", {0}, began)
        node.ledger.passed("memory", {0}, time.time())
        assert node.open()
        node.ledger.passed("sdc", {0}, time.time())
        assert node.open() == []


@pytest.mark.parametrize(
    ("state", "end"),
    [("xid.154-drain-p2p", "xid.154-none"), ("xid.154-imex", "xid.154-none"), ("xid.154", "xid.154-none")],
)
def test_the_drivers_word_ends_what_is_stored_already(state, end, node):
    assert len(node.log("xid.48", state)) == 2
    assert node.log(end) == [("xid.48", "fail", 1)]


def test_an_event_fails_only_where_the_code_is_enough(node):
    node.hear(48, 45, 13, 74, 145, 154, 999, 0, since=0)
    assert {id: status for id, status, _ in node.open()} == {
        "xid.48": "fail",
        "nvidia.unavailable": "fail",
        **dict.fromkeys(("xid.13", "xid.999", *(f"xid.{x}-code-only" for x in (74, 145, 154))), "warn"),
    }


def test_an_xid_counts_once_whoever_sees_it_first(node):
    start = time.time()
    node.happen("xid.48")
    looked = node.hear(48, since=start)
    node.hear(48, since=start)  # another listener
    assert node.log() == [("xid.48", "fail", 1)]
    assert node.log("xid.48") == [("xid.48", "fail", 2)]
    looked = node.hear(48, since=looked)
    assert node.open() == [("xid.48", "fail", 2)]
    node.hear(48, since=node.hear(48, since=looked))
    assert node.open() == [("xid.48", "fail", 4)]


def test_a_log_that_comes_back_does_not_reopen_what_was_cleared(node):
    node.happen("xid.48")
    node.hear(48, since=0)
    node.ledger.recover("reset", PCI, time.time())
    assert node.open() == node.log() == []


def test_unknown_errors_of_many_polls_stay_one_record_that_lists_them_all(node):
    for word in ("first", "second", "first", *("q" * n for n in range(1, 40))):
        node.kernel._append([f"amdgpu {PCI}: amdgpu: the {word} thing"], level=3)
        node.feed.poll(1)
    [record] = node.ledger.book().records
    evidence = record.finding.evidence
    assert [each["count"] for each in evidence["messages"]] == [2] + [1] * 19
    assert (record.finding.count, evidence["unlisted"], record.gpus) == (42, 21, ())
