"""The rounds of pairs, against fabrics whose faults the judge cannot see."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhealth.core.config import Speed
from gpuhealth.fleet import speeds
from gpuhealth.fleet.network import pairing, wire
from gpuhealth.fleet.network.isolation import Verdicts
from gpuhealth.fleet.tasks import Outcome, Task
from gpuhealth.reports.fleet.survey import Gpu, Lane, Node, Pair, Survey


def spoil(lane, trouble):
    lane.bus_gbps *= {"slow": 0.5, "broken": 0}.get(trouble, 1)
    lane.wrong_words, lane.error = int(trouble == "wrong"), "it hung" * (trouble == "broken")


def play(count, trouble_of):
    """`trouble_of` is given a pair's two numbers, and strikes its second rail."""
    nodes = {f"n{n}": Node(f"n{n}", gpus=[Gpu(0, "a", "X"), Gpu(1, "b", "X")]) for n in range(count)}
    pairs, chance = [], random.Random(count)
    for number in range(1, pairing.MOST_ROUNDS + 1):
        for names in pairing.next_round(list(nodes), number, Verdicts(pairs, nodes, Speed())):
            lanes = [
                Lane(position, rate * chance.gauss(1, 0.015))
                for position, rate in ((0, 48), (1, 48), (None, 96))
            ]
            trouble = trouble_of({int(name[1:]) for name in names})
            for lane in lanes[1:]:
                spoil(lane, trouble)
            pairs.append(Pair(list(names), number, lanes[: 3 - (trouble == "broken")]))
    survey = Survey("test", 0, list(nodes.values()))
    Verdicts(pairs, nodes, Speed()).report(survey)
    assert len({frozenset(pair.nodes) for pair in pairs}) == len(pairs)
    assert all("network" in node.tests for node in survey.nodes)
    return {(each.id, each.status, each.node, each.gpu) for each in survey.every_finding()}, pairs


@pytest.mark.parametrize("count", [3, 4, 7, 64, 501])
def test_a_healthy_fabric_takes_two_rounds(count):
    findings, pairs = play(count, lambda _: None)
    assert (findings, max(pair.round for pair in pairs)) == (set(), 2)
    assert count <= len(pairs) <= count + 1


@given(st.integers(3, 40), st.data(), st.sampled_from(["slow", "wrong", "broken"]))
def test_exactly_the_bad_nodes_are_named(count, data, trouble):
    bad = data.draw(st.sets(st.integers(0, count - 1), min_size=1, max_size=max(1, count // 4)))
    findings, _ = play(count, lambda pair: trouble if pair & bad else None)
    assert findings == {(f"network.{trouble}", "fail", f"n{number}", 1) for number in bad}


@pytest.mark.parametrize(("trouble", "status"), [("slow", "warn"), ("wrong", "unknown")])
def test_one_bad_pair_convicts_neither_end(trouble, status):
    findings, _ = play(8, lambda pair: trouble if pair == {2, 3} else None)
    assert findings == {("network.unexplained", status, name, None) for name in ("n2", "n3")}


@pytest.mark.parametrize("count", [2, 6])
def test_a_library_that_fails_everywhere_fails_no_node(count):
    findings, _ = play(count, lambda _: "broken")
    assert {each[:2] for each in findings} == {("network.unexplained", "unknown")}


def test_a_lone_pair_says_that_its_speed_was_not_judged():
    nodes = {name: Node(name, gpus=[Gpu(0, "a", "X")]) for name in "ab"}
    survey = Survey("test", 0, list(nodes.values()))
    Verdicts([Pair(["a", "b"], 1, [Lane(None, 0.1)])], nodes, Speed()).report(survey)
    speeds.judge(survey.nodes, Speed())
    assert ("only --criteria" in survey.notes[-1], nodes["a"].tests) == (True, {"network": "pass"})


def _read(*words):
    return wire.read(Outcome(Task(("a", "b"), (), 1), [*map(wire.line, words)], "it was cancelled"), 1)


def test_a_job_that_is_cut_short_or_a_busy_gpu_is_not_the_networks_fault():
    begun = [wire.Word(name, begins=True, lane=Lane(0)) for name in "ab"]
    pair, obstacles = _read(*begun)
    assert (pair.lanes, set(obstacles)) == ([], {"a", "b"})
    assert set(_read(*(wire.Word(name, begins=True) for name in "ab"))[1]) == {"a", "b"}
    assert _read(begun[0], wire.Word("b", unfit="in use"))[1] == {"b": "in use"}
    assert _read(*begun, wire.Word("a", lane=Lane(0, error="hung")))[0].lanes == [Lane(0, error="hung")]


_LANES = st.builds(
    Lane, st.none() | st.integers(0, 1), st.floats(0, 9), st.integers(0, 1), st.text(max_size=1)
)


@given(st.lists(st.builds(wire.Word, st.sampled_from("abc"), begins=st.booleans(), lane=st.none() | _LANES)))
def test_any_lines_give_a_result_or_a_reason(words):
    pair, obstacles = _read(*words)
    assert bool(pair.lanes) != bool(obstacles)


@pytest.mark.parametrize(("rate", "port", "warns"), [(48, 50, False), (4, 50, True), (4, 0, False)])
def test_a_rail_that_is_slow_in_every_pair_is_held_to_its_ports_rate(rate, port, warns):
    nodes = {name: Node(name, gpus=[Gpu(0, "a", "X"), Gpu(1, "b", "X")]) for name in "abc"}
    lanes = [Lane(0, 48), Lane(1, rate), Lane(None, 2 * rate)]
    survey = Survey("test", 0, list(nodes.values()))
    pairs = [Pair(list(names), 1, lanes, port_gbps=port) for names in ("ab", "bc", "ca")]
    Verdicts(pairs, nodes, Speed()).report(survey)
    assert [each.id for each in survey.every_finding()] == ["network.under-rate"] * warns
