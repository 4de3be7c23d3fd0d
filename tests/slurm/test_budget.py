"""The budget's protocol under seeded orders of the nodes' calls, far more awkward than a real cluster's."""

import random
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhealth.core.slurm_settings import Slurm
from gpuhealth.slurm import budget
from gpuhealth.slurm.controller import Controller, ControllerError, Node, dated, parse_nodes
from gpuhealth.slurm.site import Site

IDLE = frozenset({"IDLE"})


class Died(Exception):
    pass


class Fleet:
    """One node's call at a time. Some nodes are far slower than others, and some die."""

    def __init__(self, seed, size, deaths):
        self.chance, self.deaths = random.Random(seed), deaths
        self.nodes = {f"n{n}": Node(f"n{n}", IDLE, gpus=8) for n in range(size)}
        self.turns = {name: threading.Semaphore(0) for name in self.nodes}
        self.pace = {name: self.chance.choice([1, 5, 40]) for name in self.nodes}
        self.paused = threading.Semaphore(0)

    def take_turn(self, name):
        self.paused.release()
        self.turns[name].acquire()
        if self.chance.random() < self.deaths:
            raise Died

    def run(self, work):
        def node(name):
            try:
                work(Stub(self, name))
            except Died:
                pass
            finally:
                del self.pace[name]
                self.paused.release()

        for name in self.nodes:
            threading.Thread(target=node, args=[name], daemon=True).start()
            self.paused.acquire()
        while self.pace:
            self.turns[self.chance.choices(list(self.pace), list(self.pace.values()))[0]].release()
            self.paused.acquire()
        return sum(node.is_ours for node in self.nodes.values())


def shown(reason):
    [node] = parse_nodes(f"NodeName=n\n   State=IDLE+DRAIN\n   Reason={reason} [root@2026-01-02T03:04:05]\n")
    return node


class Stub(Controller):
    def __init__(self, fleet, name):
        self.fleet, self.site = fleet, Site("", name, "")

    def nodes(self):
        self.fleet.take_turn(self.site.node)
        return list(self.fleet.nodes.values())

    def update(self, state=None, **texts):
        self.fleet.take_turn(self.site.node)
        old = self.fleet.nodes[self.site.node]
        if "reason" in texts:
            texts["drained_at"] = shown(texts["reason"]).drained_at
        self.fleet.nodes[old.name] = replace(old, states=old.states | {state} - {None}, **texts)


@pytest.fixture(autouse=True)
def _virtual_time(monkeypatch):
    clock = threading.local()

    def sleep(seconds):
        clock.now = getattr(clock, "now", 0) + 0.05

    monkeypatch.setattr(
        budget,
        "time",
        SimpleNamespace(time=time.time, sleep=sleep, monotonic=lambda: getattr(clock, "now", 0)),
    )


def drain(controller, most="2"):
    return budget.drain(controller, Slurm(max_drained=most), "gpuhealth: x")


def test_no_order_of_calls_passes_the_budget_or_leaves_it_unused():
    assert {Fleet(seed, 6, deaths=0).run(drain) for seed in range(150)} == {2}


def test_by_default_a_wrong_rule_drains_a_few_nodes_an_hour_and_stops_at_a_quarter(monkeypatch):
    nodes, totals = Fleet(0, 64, deaths=0).nodes, []
    for hour in range(7):
        monkeypatch.setattr(budget.time, "time", lambda hour=hour: 1.7e9 + hour * 3700)
        for _ in range(2):
            fleet = Fleet(hour, 64, deaths=0)
            fleet.nodes = nodes
            totals.append(fleet.run(lambda each: drain(each, None)))
    assert totals == [total for total in (3, 6, 9, 12, 15, 16, 16) for _ in range(2)]


@pytest.mark.parametrize(
    ("size", "settings", "expected"),
    [
        (1, {}, (1, 2)),
        (2, {}, (1, 2)),
        (3, {}, (2, 2)),
        (8, {}, (4, 2)),
        (500, {}, (125, 25)),
        (64, {"max_drained": "5"}, (5, 5)),
        (64, {"max_drained": "50%", "max_drained_per_hour": "1"}, (32, 1)),
    ],
)
def test_the_limits_in_all_and_in_an_hour(size, settings, expected):
    usage = budget.Usage.of([Node(str(n), IDLE) for n in range(size)], Slurm(**settings))
    assert (usage.allowed, usage.allowed_in_the_hour) == expected


@given(
    st.integers(1, 10**8), st.sampled_from(["", ", action rma", ", action reboot (+1 more) : Reboot issued"])
)
def test_a_reason_keeps_the_time_of_its_drain(minutes, ending):
    reason = f"gpuhealth: xid.79 on GPU 3{ending}"
    node = shown(dated(reason, minutes * 60))
    assert (node.reason, node.drained_at, node.reason_time) == (reason, minutes * 60, minutes * 60)
    assert dated(reason, minutes * 60).endswith(ending)


@pytest.mark.parametrize("reason", ["gpuhealth: x since 2026-13-45T03:04Z", "fans since 2026-01-02T03:04Z"])
def test_no_time_is_taken_from_a_wrong_date_or_anothers_reason(reason):
    assert (shown(reason).reason, shown(reason).drained_at) == (reason, None)


def test_nor_do_nodes_that_die_part_way():
    assert max(Fleet(seed, 6, deaths=0.05).run(drain) for seed in range(40)) == 2


def test_the_control_a_plain_look_before_the_drain_does_pass_it():
    def look_then_drain(controller):
        if sum(node.is_ours for node in controller.nodes()) < 2:
            controller.update(state="DRAIN", reason="gpuhealth: x")

    assert max(Fleet(seed, 6, deaths=0).run(look_then_drain) for seed in range(20)) > 2


@pytest.mark.parametrize(("age", "drained"), [(60, 0), (1000, 1)])
def test_a_dead_nodes_claim_counts_until_it_is_old(age, drained):
    fleet = Fleet(0, 1, 0)
    fleet.nodes["dead"] = Node("dead", IDLE, comment=f"gpuhealth-claim:1:{time.time() - age:.0f}")
    fleet.nodes["theirs"] = Node("theirs", frozenset({"DRAIN"}), "not gpuhealth: at all")
    fleet.pace |= {"dead": 1, "theirs": 1}
    fleet.turns |= {name: threading.Semaphore(0) for name in ("dead", "theirs")}
    assert fleet.run(lambda each: each.site.node == "n0" and drain(each, "1")) == drained


@pytest.mark.parametrize(
    ("most", "gpu_nodes", "allowed"), [("5%", 500, 25), ("5%", 19, 1), ("29%", 100, 29), ("3", 2, 3)]
)
def test_a_share_is_of_the_nodes_with_gpus(most, gpu_nodes, allowed):
    nodes = [Node(str(n), IDLE, gpus=8 * (n < gpu_nodes)) for n in range(1000)]
    assert budget.Usage.of(nodes, Slurm(max_drained=most)).allowed == allowed


free_text = st.lists(st.sampled_from([*"ab =[]@:+*", "State=IDLE", "NodeName=x", "Reason="])).map("".join)


@given(free_text, free_text)
def test_free_text_cannot_pass_for_another_field(reason, comment):
    shown = (
        "NodeName=n1 Arch=x86_64\n   Gres=gpu:mi300x:8(S:0-1)\n   State=MIXED+DRAIN ThreadsPerCore=1\n"
        f"   Reason={reason} [root@2026-01-02T03:04:05]\n   Comment={comment}\n\n"
        "NodeName=n2 \n   Gres=(null)\n   State=DOWN* ThreadsPerCore=1\n   Comment=(null)\n"
    )
    assert parse_nodes(shown) == [
        Node("n1", frozenset({"MIXED", "DRAIN"}), reason, comment, gpus=8, address="n1"),
        Node("n2", frozenset({"DOWN", "NOT_RESPONDING"}), address="n2"),
    ]


def test_a_name_that_slurm_does_not_know_is_said():
    with pytest.raises(ControllerError, match="no node named 'x'"):
        Controller(Site("", "x", ""), 1).own([Node("y", IDLE)])
