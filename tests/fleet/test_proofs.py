"""Which failures are a node's own, whose runs reach its record, and what takes them off it."""

import copy
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhealth.core.config import Config, Speed
from gpuhealth.core.errors import UsageError
from gpuhealth.fleet import baseline, comparison, criteria, proofs, recording
from gpuhealth.fleet.proofs import Fresh
from gpuhealth.fleet.run_files import Request, RunFiles
from gpuhealth.reports.fleet.survey import Gpu, Item, Lane, Node, Pair, Survey
from tests.support import made_up_fleet
from tests.support.command import run
from tests.support.made_up_fleet import SEED, measurements, node

FLOOR = "mi300x: {floors: {bf16_tflops: 14}}"


def reports(*speeds):
    return [made_up_fleet.report(f"n{n}", gpus=2, noise=0.005, speeds=x) for n, x in enumerate(speeds)]


def judged(documents, demands=None, earlier=None):
    survey = Survey("test", 0, list(map(node, documents)), SEED)
    return comparison.judge(survey, Speed(), earlier, demands and criteria.parse(demands, "criteria"))


def faults(survey):
    return {(x.id, x.node) for each in survey.nodes for x in proofs.faults_of(each)}


@pytest.fixture
def settle(monkeypatch):
    """Returns what is sent to the nodes. Slurm's part is in tests/e2e."""

    def settled(survey, fresh=None, is_trusted=True):
        sent = {}
        monkeypatch.setattr(recording, "_deliver", lambda _, __, updates: sent.update(updates) or {})
        fresh = fresh or Fresh({each.name for each in survey.nodes})
        recording.settle(Config(), Request("3", [], SEED, 1), survey, fresh, is_trusted)
        return sent

    return settled


@pytest.mark.parametrize(
    ("speeds", "culprits"),
    [
        ([{}, {}, {1: 0.85}], ["n2"]),
        ([{}, {}, {0: 0.85, 1: 0.85}], ["n2"]),
        ([{}, {0: 0.85, 1: 0.85}], []),
        ([{}, {0: 0.85, 1: 0.85}, {0: 0.85, 1: 0.85}], []),
        ([{0: 0.85, 1: 0.85}], []),
    ],
)
def test_a_floor_is_a_nodes_fault_only_where_its_like_meet_it(speeds, culprits):
    survey = judged(reports(*speeds), FLOOR)
    assert (survey.verdict, faults(survey)) == ("fail", {("criteria.floor", x) for x in culprits})


def test_a_lower_power_limit_is_no_fault():
    documents = reports({}, {}, {}, {0: 0.7, 1: 0.7})
    assert faults(judged(documents)) == {("fleet.slow", "n3")}
    for gpu in documents[3]["gpus"]:
        gpu["readings"]["power_limit_watts"] = 400
    assert (judged(documents).verdict, faults(judged(documents))) == ("fail", set())


def test_a_whole_model_that_has_fallen_is_no_nodes_fault(tmp_path):
    (tmp_path / "saved").write_bytes(baseline.to_bytes(judged(reports({}, {}, {}))))
    earlier = baseline.read(tmp_path / "saved")
    slower = judged(reports(*[{0: 0.7, 1: 0.7}] * 3), earlier=earlier)
    assert (slower.verdict, faults(slower)) == ("fail", set())
    assert ("baseline.slower", "n2") in faults(judged(reports({}, {}, {0: 0.7}), earlier=earlier))


def test_a_node_between_two_slow_partners_is_not_blamed_for_the_floor():
    rates = {f"n{n}": 90 if n in (1, 2, 3) else 96 for n in range(12)}
    nodes = [Node(x, gpus=[Gpu(0, "a", "X")], figures={"network_gbps": rate}) for x, rate in rates.items()]
    survey = Survey("test", 0, nodes, pairs=[Pair([f"n{n}", f"n{(n + 1) % 12}"], 1) for n in range(12)])
    nodes[8].figures["network_gbps"] = 90
    comparison.judge(survey, Speed(), None, criteria.parse("x: {floors: {network_gbps: 95}}", "criteria"))
    assert faults(survey) == {("criteria.floor", "n8")}


def test_other_digests_on_one_node_of_three_are_recorded(settle):
    documents = reports({}, {}, {})
    measurements(documents[1], "sdc", 0)["digests"]["transcendental"] = "0" * 16
    sent = settle(judged(documents))
    assert {name: [x.id for x in each.faults] for name, each in sent.items()} == {
        "n1": ["fleet.digest-mismatch"]
    }


def test_only_fresh_results_of_root_are_recorded(settle):
    documents = reports({}, {}, {1: 0.7})
    assert list(settle(judged(documents))) == ["n2"]
    for options in ({"is_trusted": False}, {"fresh": Fresh({"n0", "n1"})}):
        survey = judged(documents)
        assert settle(survey, **options) == {}
        assert "add nothing to the record of n2" in survey.notes[-1]


def test_a_gpu_that_its_node_has_found_slow_is_left_to_the_nodes_own_retest(settle):
    documents = reports({}, {}, {1: 0.7})
    documents[2]["findings"] = [{"id": "speed.gemm", "status": "fail", "summary": "Slow.", "gpu": 1}]
    assert settle(judged(documents)) == {}


@pytest.mark.skipif(os.geteuid(), reason="needs root")
def test_a_run_that_a_user_could_have_written_is_not_roots_own(tmp_path):
    made_up_fleet.write_run(tmp_path, reports({}))
    assert RunFiles(tmp_path).is_roots_own
    os.chown(tmp_path / "nodes/n0.json.gz", 65534, 0)
    assert not RunFiles(tmp_path).is_roots_own


@pytest.mark.parametrize(
    ("speed", "measured", "is_fresh", "cleared"),
    [(1, True, True, True), (0.85, True, True, False), (1, False, True, False), (1, True, False, False)],
)
def test_a_floor_clears_when_that_gpu_reaches_it_even_alone(settle, speed, measured, is_fresh, cleared):
    [fault] = settle(judged(reports({}, {}, {1: 0.85}), FLOOR))["n2"].faults
    assert "fleet diag -r gemm -w n2" in fault.remedy
    [again] = reports({1: speed})
    again["tests"] = [each for each in again["tests"] if measured or each["name"] != "gemm"]
    again["findings"], again["verdict"] = [vars(fault) | {"record": "r1", "pci": None}], "fail"
    next(each for each in again["tests"] if each["name"] == "history")["status"] = "fail"
    survey = judged([copy.deepcopy(again)])
    sent = settle(survey, Fresh({"n0"} if is_fresh else {"other"}))
    assert ([x.disproved for x in sent.values()], survey.verdict == "fail") == (
        [["r1"]] * cleared,
        not cleared,
    )


@pytest.mark.parametrize(
    ("lanes", "path", "cleared"),
    [
        ([Lane(1, 48)], "network", True),
        ([Lane(1, 24)], "network", False),
        ([Lane(0, 48), Lane(None, 96)], "network", False),
        ([Lane(1, 48), Lane(1, 48, wrong_words=1)], "network", False),
        ([Lane(1, 480)], "nvlink", False),
    ],
)
def test_a_network_fault_clears_only_over_its_own_link(lanes, path, cleared):
    evidence = {"measure": "network_gbps", "lane": 1, "needs": 38.4}
    stored = Item("network.slow", "fail", "Slow.", "a", evidence=evidence)
    fresh = Fresh({"a"}, [Pair(["a", "b"], 1, [lane], path=path) for lane in lanes])
    assert proofs.is_disproved(Node("a"), stored, fresh) == cleared


@pytest.mark.parametrize(
    ("id", "drains", "clears"),
    [
        ("network.slow", True, "a pass of the same test in root's `gpuhealth fleet diag` or a person"),
        ("criteria.floor", True, "a pass of the same test in root's `gpuhealth fleet diag` or a person"),
        ("fleet.digest-mismatch", True, "a person"),
        ("criteria.inventory", False, "the next run"),
    ],
)
def test_explain_says_what_clears_it(id, drains, clears):
    said = run("explain", id, "--json").json
    assert (said["drain"], said["cleared_by"]) == (drains, clears)


@given(st.sampled_from(["xid.79", "", 7, None]), st.sampled_from(["fail", "x", []]))
def test_a_node_records_nothing_but_a_comparisons_findings(id, status):
    with pytest.raises(UsageError):
        recording.store(Config(), json.dumps({"faults": [{"id": id, "status": status, "summary": ""}]}))
