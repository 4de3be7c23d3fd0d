"""How findings open, stand and clear, as the agent's judge and its ledger see them."""

from dataclasses import replace

import pytest

from gpuhealth.agent.judge import Judge
from gpuhealth.core.config import Config
from gpuhealth.core.errors import UsageError
from gpuhealth.core.findings import Finding
from gpuhealth.core.schema import fill, parse_yaml
from gpuhealth.devices.model import (
    LINK_BLOCK,
    Driver,
    ErrorCounts,
    Gpu,
    Snapshot,
    SourceState,
    Temperature,
    without_readings,
)
from gpuhealth.devices.skus import SkuTable
from gpuhealth.exporters.kubernetes.objects import condition
from gpuhealth.exporters.state import NodeState
from gpuhealth.store.book import Book, Silence
from gpuhealth.validators import catalogue
from gpuhealth.validators.catalogue import finding
from gpuhealth.validators.ledger import Ledger
from gpuhealth.validators.results import Judgement

HOT = {"temperatures": {"core": Temperature(99, 90)}}
DAY = 86400


class Node:
    def __init__(self, config=""):
        self.now, self.boot, self.config = 1000.0, "first", fill(Config(), parse_yaml(config, "config"))
        self.ledger = Ledger(self.config, False, self.boot, lambda: self.now)
        self.restart()

    def restart(self):
        stored = self.ledger.book()
        self.ledger = Ledger(self.config, False, self.boot, lambda: self.now)
        self.ledger.adopt(stored)
        self.judge = Judge(self.config, SkuTable(), self.ledger)
        for name in self.judge.names("host"):
            self.judge.hear(name, Judgement(), [None])

    def show(self, *gpus, samples=22):
        """Each GPU is its address, and its uncorrectable count, its readings or why it has none."""
        self.verdicts = []
        for _ in range(samples):
            self.now += 1
            shown, sources = [], []
            for index, (pci, what) in enumerate(gpus):
                gpu, problem = Gpu(pci, "amd", index=index), what if isinstance(what, str) else ""
                readings = {"ecc": ErrorCounts(0, what if isinstance(what, int) else 0), "uuid": f"GPU-{pci}"}
                readings["temperatures"] = {"core": Temperature(50, 90)}
                readings |= what if isinstance(what, dict) else {}
                silent = without_readings(
                    gpu, problem if problem in ("unresponsive", "lost") else "unreadable", problem
                )
                shown.append(silent if problem else replace(gpu, **readings, read_at=self.now))
                sources.append(SourceState("sysfs", index, problem))
            snapshot = Snapshot((Driver("amd", "ok"),), tuple(shown), self.now, tuple(sources))
            self.judge.take(snapshot, self.boot)
            self.last = self.judge.conclude(snapshot, (), waiting=False)
            self.verdicts.append(self.last.node)
        return {(each.id, each.pci) for each in self.last.findings if each.status == "fail"}

    def log(self, id="xid.48", clears=("reset", "reboot", "test"), pci="a", sequence=1, **more):
        found = Finding(
            id, "fail", "hardware", "inspect", "Seen.", "", "", pci=pci, clears=clears, last_seen=self.now
        )
        self.ledger.add("kernel_log", [replace(found, evidence={"sequence": sequence}, **more)])

    def history(self):
        return [
            (each.finding.id, each.closed_by)
            for each in sorted(self.ledger.book().records, key=lambda x: x.opened)
        ]


@pytest.fixture
def node():
    node = Node()
    node.show(("a", 0), ("b", 0))
    assert node.verdicts[-1] == "pass"
    return node


def test_an_error_that_rises_while_the_gpu_resets_is_still_a_rise():
    node = Node()
    assert node.show(("a", 0)) == node.show(("a", "unreadable")) == set()
    assert node.show(("a", 1)) == {("ecc.uncorrectable", "a")}


def test_a_rise_stands_until_the_counter_is_reset_and_a_count_with_no_history_only_warns():
    node = Node()
    assert (node.show(("a", 1)), node.verdicts[-1]) == (set(), "warn")
    assert node.show(("a", 2), samples=1000) == {("ecc.uncorrectable", "a")}
    assert (node.show(("a", 0)), node.verdicts[-1]) == (set(), "pass")


def test_a_finding_does_not_pass_to_the_gpu_that_takes_over_its_index(node):
    node.show(("a", 1), ("b", 0))
    node.judge.restart()
    assert node.show(("b", 0)) == {("gpu.gone", "a"), ("ecc.uncorrectable", "a")}
    assert (node.last.node, node.last.gpus) == ("fail", {0: "pass"})


def test_a_gpu_that_left_the_bus_is_missed_across_restarts_and_reboots_until_it_returns(node):
    for node.boot in ("first", "second"):
        node.restart()
        assert node.show(("b", 0)) == {("gpu.gone", "a")}
    node.judge.restart()
    assert node.show(("a", 0), ("b", 0)) == set()


def test_a_gpu_that_was_taken_out_between_boots_is_not_missed(node):
    node.boot = "second"
    assert node.show(("b", 0)) == set()


def test_new_readers_clear_nothing_until_they_have_answered():
    node = Node("timeouts: {stall: 10}")
    assert node.show(("a", "unresponsive"), ("b", "unresponsive")) == {("driver.unresponsive", None)}
    node.judge.restart()
    assert node.show(("a", "starting"), ("b", "starting")) == {("driver.unresponsive", None)}
    assert node.show(("a", 0), ("b", 0)) == set()


def test_a_driver_that_stalls_for_twelve_minutes_fails_nothing_even_as_its_gpus_return_one_by_one(node):
    for gpus, seconds in ((("unresponsive",) * 2, 720), ((0, "unresponsive"), 60)):
        node.show(*zip("ab", gpus, strict=True), samples=seconds)
        assert set(node.verdicts) == {"unknown"}
        state = NodeState(
            "n", sampled=True, settled=True, verdict=node.last.node, findings=node.last.findings
        )
        assert condition(state).status == "Unknown"
    node.show(("a", 0), ("b", 0))
    assert (node.verdicts[-1], node.history()) == ("pass", [])


def test_a_stall_fails_after_half_an_hour_across_restarts_and_two_stalls_do_not_add_up(node):
    stalled = ("a", "unresponsive"), ("b", "unresponsive")
    assert node.show(*stalled, samples=1000) == node.show(("a", 0), ("b", "unresponsive"), samples=1) == set()
    assert node.show(*stalled, samples=1000) == set()
    node.restart()
    assert node.show(*stalled, samples=810) == {("driver.unresponsive", None)}


def test_a_gpu_that_stays_silent_after_a_stall_is_blamed(node):
    node.show(("a", "unresponsive"), ("b", "unresponsive"))
    assert node.show(("a", 0), ("b", "unresponsive"), samples=90) == {("gpu.unresponsive", "b")}


@pytest.mark.parametrize("glitch", [HOT, "lost", {"pcie_width": 1}])
def test_two_bad_samples_fail_nothing_wherever_they_fall(node, glitch):
    for gap in range(20, 26):
        for what, samples in ((glitch, 2), (0, gap)):
            node.show(("a", what), ("b", {"pcie_width": 16}), samples=samples)
            assert "fail" not in node.verdicts
    assert node.history() == []


def test_a_state_needs_three_good_samples_to_clear_and_none_counts_while_the_gpu_is_unread(node):
    assert node.show(("a", HOT), ("b", 0)) == {("thermal.limit", "a")}
    for what, samples in ((0, 8), (HOT, 8), ("unreadable", 100)):
        node.show(("a", what), ("b", 0), samples=samples)
        assert set(node.verdicts) == {"fail"}
    node.show(("a", 0), ("b", 0), samples=30)
    assert node.history() == [("thermal.limit", "recovery")]


def test_a_latched_fault_counts_at_once_and_no_start_reads_as_a_pass():
    assert Node().show(("a", {"repair_pending": True}), samples=1) == {("repair.pending", "a")}
    node = Node()
    node.show(("a", HOT), samples=4)
    assert (node.verdicts[0], node.verdicts[-1], "pass" in node.verdicts) == ("unknown", "fail", False)


def script(id, device, status=None):
    return finding(id, None, "Seen", device=device, status=status)


@pytest.mark.parametrize(
    ("then", "clears"),
    [
        (Judgement(), True),
        (Judgement([script("script.broken", "other")]), True),
        (Judgement([script("script.broken", "mine")]), False),
        (Judgement([script("host.unreadable", "scripts")]), False),
        (Judgement(skipped={None: "no script is configured"}), False),
        (Judgement([script("script.failed", "mine", "warn")], provisional=True), False),
    ],
)
def test_only_a_check_that_has_looked_at_the_device_clears_it(node, then, clears):
    for judgement in [Judgement([script("script.failed", "mine")])] * 3 + [then] * 3:
        node.judge.hear("scripts", judgement, [None])
    assert bool(node.show(("a", 0), ("b", 0))) != clears


def test_another_run_cannot_clear_what_the_agent_still_sees(node):
    node.show(("a", HOT), ("b", 0))
    other = Node()
    other.now = node.now
    other.ledger.adopt(node.ledger.book())
    assert other.show(("a", 0), ("b", 0)) == set()
    node.ledger.adopt(other.ledger.book())
    assert [each.finding.id for each in node.ledger.standing()] == ["thermal.limit"]


def reboot(node):
    node.boot = "second"


CURES = {
    "time": lambda node: setattr(node, "now", node.now + 400),
    "reset": lambda node: node.ledger.recover("reset", "a", node.now),
    "reboot": reboot,
    "test": lambda node: node.ledger.passed("2", {0}, node.now),
}


@pytest.mark.parametrize("needed", CURES)
def test_a_finding_is_cleared_by_what_it_says_and_by_nothing_else(node, needed):
    node.log(clears=(needed,))
    node.now += 1
    for cure in sorted(CURES, key=needed.__eq__):
        node.restart()
        CURES[cure](node)
        assert bool(node.show(("a", 0), ("b", 0))) == (cure != needed), cure
    assert node.history() == [("xid.48", needed)]


def test_a_reset_or_a_test_clears_only_its_own_gpu_and_only_what_came_before(node):
    node.log()
    node.ledger.recover("reset", "b", node.now + 1)
    node.ledger.recover("reset", "a", node.now - 1)
    node.ledger.passed("2", {1}, node.now + 1)
    node.ledger.passed("2", {0}, node.now - 1)
    node.ledger.passed("memory", {0}, node.now + 1)
    assert node.history() == [("xid.48", None)]


@pytest.mark.parametrize("cure", ["reset", "reboot"])
@pytest.mark.parametrize("id", ["test.hang", "link.multicast"])
def test_a_pass_clears_what_asks_for_a_reset_only_after_one(node, id, cure):
    node.log(id, ("test",), action=catalogue.entries()[id].action)
    node.ledger.recover("reset", "a", node.now - 1)
    node.ledger.recover("reset", "b", node.now + 1)
    node.now += 2
    node.ledger.passed("2", {0, 1}, node.now)
    CURES[cure](node)
    node.restart()
    assert node.show(("a", 0), ("b", 0)) == {(id, "a")}
    node.ledger.passed("2", {0, 1}, node.now + 1)
    assert node.history() == [(id, "test")]


def test_a_test_clears_what_a_job_left_and_no_fault_that_was_stored_as_clearing_so(node):
    node.log("slurm.leftover-process", ("test",), action="reset")
    node.now += 1
    node.log("xid.48", ("reset", "reboot", "test"), action="reset")
    node.ledger.passed("2", {0, 1}, node.now + 1)
    assert node.history() == [("slurm.leftover-process", "test"), ("xid.48", None)]


def test_a_slow_gpu_is_not_cleared_by_a_test_with_no_sibling(node):
    node.log("speed.gemm", ("test",), retest="gemm")
    for places, cleared_by in (({0}, None), ({0, 1}, "test")):
        node.ledger.passed("gemm", places, node.now + 1)
        assert node.history() == [("speed.gemm", cleared_by)]


def test_history_follows_the_gpu_and_a_replacement_starts_clean(node):
    node.log("sdc.unit-mismatch", ("serial",))
    swapped = ("a", {"uuid": "GPU-b"}), ("b", {"uuid": "GPU-a"})
    assert node.show(*swapped) == {("sdc.unit-mismatch", "b")}
    assert node.last.findings[0].summary == "GPU 1: Seen."
    assert node.show(("a", {"uuid": "GPU-new"}), ("b", 0)) == set()
    assert node.history() == [("sdc.unit-mismatch", "serial")]
    assert node.show(("a", 0), ("b", 0)) == {("sdc.unit-mismatch", "a")}


@pytest.mark.parametrize("known_before", [True, False])
def test_what_is_logged_before_a_new_gpu_has_said_who_it_is_stays_with_it(node, known_before):
    node = node if known_before else Node()
    reboot(node)
    node.restart()
    node.show(("a", "starting"), ("b", "starting"), samples=1)
    node.log("xid.64", ("serial",))
    node.show(("a", {"uuid": "GPU-new"}), ("b", 0))
    node.log("xid.64", ("serial",), sequence=2)
    assert [(x.gpus, x.finding.count, x.closed) for x in node.ledger.book().records] == [
        (("GPU-new",), 2, None)
    ]


def test_a_gpu_that_cannot_say_who_it_is_keeps_its_findings(node):
    node.log("sdc.unit-mismatch", ("serial",))
    node.restart()
    assert node.show(("a", "lost"), ("b", 0)) == {("sdc.unit-mismatch", "a"), ("gpu.lost", "a")}


def test_two_readers_of_one_log_count_each_line_once_and_reopen_nothing(node):
    other = Node()
    other.ledger.adopt(node.ledger.book())
    for reader in (node, other):
        reader.log(sequence=5, count=3)
    node.ledger.adopt(other.ledger.book())
    node.log(sequence=5, count=3)
    node.log(sequence=6)
    assert [each.finding.count for each in node.ledger.standing()] == [4]
    node.ledger.recover("reset", "a", node.now)
    node.ledger.adopt(other.ledger.book())
    node.log(sequence=6)
    assert node.ledger.standing() == []


def test_a_clock_that_is_set_back_reopens_nothing(node):
    node.log(clears=("reboot",))
    before = node.ledger.book()
    node.now -= 500
    reboot(node)
    node.show(("a", 0), ("b", 0))
    node.ledger.adopt(before)
    assert node.history() == [("xid.48", "reboot")]


@pytest.mark.parametrize(("days_apart", "flagged"), [(10, True), (20, False)])
def test_the_third_separate_failure_in_thirty_days_flags_the_gpu(node, days_apart, flagged):
    for turn in range(3):
        assert "history.repeat-offender" not in dict(node.history())
        node.now += days_apart * DAY
        for number, id in enumerate(("xid.48", "xid.95", "xid.119")):  # one incident
            node.log(id, sequence=turn * 3 + number)
        node.ledger.recover("reset", "a", node.now)
    node.show(("a", 0), ("b", 0))
    assert node.last.gpus == {0: "warn" if flagged else "pass", 1: "pass"}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("{thermal.limit: observe}", "warn"),
        ("{'thermal.*': off}", "pass"),
        ("{'*': observe, 'thermal.*': enforce}", "fail"),
        ("{'thermal.*': enforce, thermal.limit: false}", "pass"),
    ],
)
def test_each_rule_has_its_own_switch(rules, expected):
    node = Node(f"rules: {rules}")
    node.show(("a", HOT))
    assert (node.last.node, any(each.drain for each in node.last.findings)) == (expected, expected == "fail")


@pytest.mark.parametrize(
    ("rules", "message"),
    [("{thermal.limt: off}", "Did you mean 'thermal.limit'"), ("{xid.79: of}", "enforce, observe")],
)
def test_a_wrong_switch_is_refused(rules, message):
    with pytest.raises(UsageError, match=message):
        Node(f"rules: {rules}")


def test_a_silence_covers_its_gpu_alone_and_expires(node):
    node.ledger.adopt(Book(silences=(Silence("s", "thermal.*", "GPU-a", "", node.now + 60, "", False),)))
    assert node.show(("a", HOT), ("b", HOT)) == {("thermal.limit", "b")}
    assert [each.pci for each in node.last.silenced] == ["a"]
    assert len(node.show(("a", HOT), ("b", HOT), samples=60)) == 2


def test_a_simulated_finding_never_counts_on_the_real_node(node):
    simulated = Ledger(Config(), True, "first")
    simulated.add("sdc", [Finding("sdc.unit-mismatch", "fail", "hardware", "rma", "", "", "")])
    node.ledger.adopt(simulated.book())
    assert node.show(("a", 0), ("b", 0)) == set()


@pytest.mark.parametrize(("reset_ago", "cleared_by"), [(0, "test"), (60, None)])
@pytest.mark.parametrize(("id", "block"), [("ecc.uncorrectable", "umc"), ("link.uncorrectable", LINK_BLOCK)])
def test_the_drivers_own_reset_counts_though_the_rise_is_read_later(id, block, reset_ago, cleared_by):
    def counts(errors):
        return "a", {"ecc": ErrorCounts(0, errors), "ecc_by_block": {block: ErrorCounts(0, errors)}}

    node = Node()
    node.show(counts(0), samples=100)
    node.show(("a", "unreadable"))
    node.ledger.recover("reset", "a", node.now - reset_ago)
    assert node.show(counts(1)) == {(id, "a")}
    node.ledger.passed("2", {0}, node.now + 1)
    assert (id, cleared_by) in node.history()
