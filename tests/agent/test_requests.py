"""Users' requests for a test, and what a job's report makes of later tests."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuhealth.agent.request_queue import MOST_A_DAY, PATH, RequestQueue
from gpuhealth.core.config import Config
from gpuhealth.exporters.state import NodeState
from gpuhealth.reports import job as job_report
from gpuhealth.reports import job_figures
from gpuhealth.reports.json_format import finding_entry
from gpuhealth.slurm import idle, notes
from gpuhealth.slurm.assessment import Assessment
from gpuhealth.slurm.controller import Node as SlurmNode
from gpuhealth.store import job_files
from gpuhealth.store.book import LastResult
from gpuhealth.validators import catalogue, later_tests, requested_tests
from gpuhealth.validators.parameters import Parameters
from gpuhealth.validators.results import Report, TestResult
from tests.support.jobs import Node, mi300x, pci, use, use_directories


@pytest.fixture
def node(monkeypatch, tmp_path):
    use_directories(monkeypatch, tmp_path)
    notes.write("gres")
    made = Node()
    made.queue = RequestQueue(made.ledger, made.state, lambda: made.now)
    return made


def ask(node, gpu=0, test="sdc", uid=1000):
    reply = node.queue.answer(f"{PATH}{pci(gpu)}/{test}", uid)
    list(node.queue.enter())
    return reply.status, json.loads(reply.body)["problem"]


def standing(node):
    return [each.finding for each in node.ledger.standing()]


def answer_with(node, status, *findings, reason=""):
    node.now += 20
    row = TestResult("sdc", 0, status, reason=reason, findings=findings)
    requested_tests.close_answered(node.ledger, [row], node.now)


def test_a_request_is_a_warning_that_asking_again_does_not_prolong(node):
    assert ask(node) == (202, None)
    [first] = standing(node)
    node.now += 60
    assert [ask(node, uid=uid) for uid in range(10)] == [(200, None)] * 10
    assert (standing(node), first.drain, first.action, first.retest) == ([first], False, "test", "sdc")


def test_each_user_has_a_few_requests_a_day(node):
    for _ in range(MOST_A_DAY):
        assert ask(node)[0] == 202
        answer_with(node, "pass")
    assert (ask(node)[0], standing(node), ask(node, 1, uid=1001)[0]) == (429, [], 202)
    node.now += 86400
    assert ask(node)[0] == 202


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.sampled_from([pci(0), pci(5), "0", ""]),
    st.sampled_from(["replay", "4", "ecc", "sdc,soak"]) | st.text(),
)
def test_only_a_gpus_address_and_a_load_tests_name_are_taken(address, test):
    queue = RequestQueue(None, lambda: NodeState("", gpus=(mi300x(0),)))
    for path in (f"{PATH}{address}/{test}", f"{PATH}{pci(0)}{test}0/sdc", test):
        assert (queue.answer(path, 1000).status, list(queue.enter())) == (404, [])


def test_the_user_is_told_when_no_test_will_follow(node):
    node.log("xid.79", 1, "fail", "hardware")
    assert (ask(node, 1)[0], "while the node has a failure" in ask(node)[1]) == (409, True)
    notes.remove("gres")
    assert "no Slurm hook" in ask(node)[1]


def test_any_result_ends_a_request_unless_the_test_had_no_fair_turn(node):
    gpu = node.gpus[0]
    ask(node)
    answer_with(node, "unknown", reason="the run was stopped")
    answer_with(node, "unknown", catalogue.finding("gpu.busy", gpu, "busy"))
    answer_with(node, "unknown", catalogue.without_witness(catalogue.finding("test.hang", gpu, "hung")))
    assert len(standing(node)) == 1
    answer_with(node, "unknown", catalogue.finding("test.missing-blas", gpu, "none"))
    assert [each.outcome for each in later_tests.on_record(node.ledger)] == ["inconclusive"]


def test_what_failed_under_load_is_requested_and_a_users_program_never(node):
    def wanted(name, id, change=lambda found: found):
        row = TestResult(name, 0, "fail", findings=(change(catalogue.finding(id, node.gpus[0], "seen")),))
        report = Report("", False, (), tuple(node.gpus), (), (row, row), 0)
        return [test for _, test in requested_tests.wanted(report)]

    def shared(found):
        return replace(catalogue.as_unknown(found, ""), evidence={"shared_by": [0, 1]})

    assert wanted("memtest", "memory.errors") == ["memtest"]
    assert wanted("replay", "replay.differs") == ["sdc"]
    assert wanted("context", "test.hang", catalogue.without_witness) == ["context"]
    assert wanted("context", "test.hang", shared) == wanted("history", "memory.errors") == []


def after_a_job(node):
    """Returns what gives its summary. It had GPU 1."""
    node.prolog(7, 1)
    node.run(30, use(7, 1))
    node.epilog(7)
    node.run(2)
    node.jobs.store()
    runs = job_files.read("7")
    return lambda: job_figures.summary(later_tests.added(runs, later_tests.on_record(node.ledger)), node.now)


@pytest.mark.parametrize(
    ("id", "gpu", "hours", "answer"),
    [
        ("sdc.unit-mismatch", 1, 48, "hardware"),
        ("sdc.unit-mismatch", 1, 100, "unknown"),
        ("sdc.unit-mismatch", 0, 0, "no evidence"),
        ("test.hang", 1, 0.5, "hardware"),
        ("test.hang", 1, 2, "no evidence"),
    ],
)
def test_a_later_failure_blames_the_node_only_within_its_reach(node, id, gpu, hours, answer):
    summary = after_a_job(node)
    node.now += hours * 3600
    node.ledger.add("sdc", [catalogue.finding(id, node.gpus[gpu], "seen")])
    assert (summary()["answer"], [x["finding"] for x in summary()["later_tests"]]) == (answer, [id] * gpu)


def test_a_withdrawn_failure_or_a_replacements_is_not_the_jobs(node):
    summary = after_a_job(node)
    node.ledger.keep_results([LastResult("GPU-1", "sdc", "pass", node.now, False)])
    found = catalogue.finding("sdc.unit-mismatch", node.gpus[1], "seen")
    node.ledger.add("sdc", [found])
    node.ledger.withdraw(found)
    node.ledger.place([node.gpus[0], replace(node.gpus[1], uuid="new")], "second")
    node.ledger.add("sdc", [found])
    assert (summary()["answer"], summary()["later_tests"]) == ("no evidence", [])


def test_the_report_gives_the_jobs_own_number_for_a_gpu(node):
    summary = after_a_job(node)()
    assert [(each["index"], each["index_in_job"]) for each in summary["gpus"]] == [(1, 0)]
    assert "GPU In job Model" in " ".join(job_report.render(summary).split())


def test_a_request_holds_up_one_epilog_at_most_and_a_long_test_gets_its_time(node, monkeypatch):
    tries, config = [], Config()

    def undecided(_, __, arguments, gpus, seconds):
        tries.append((arguments[1], seconds))
        return Assessment("unknown", (), ())

    monkeypatch.setattr(idle.Watch, "test", undecided)
    controller = SimpleNamespace(node=lambda: SlurmNode("node", frozenset({"IDLE"})), jobs=set)
    steward = SimpleNamespace(config=config, settings=config.slurm, controller=controller)
    assert ask(node, 0, "sdc") == ask(node, 1, "soak") == (202, None)
    findings = [finding_entry(each, False) for each in standing(node)]
    found = Assessment.of(
        {"verdict": "warn", "findings": findings, "gpus": [{"pci": pci(0)}, {"pci": pci(1)}]}
    )
    for job in "12":
        idle.after_job(steward, job, found, time.monotonic())
    assert [tests for tests, _ in tries] == ["sdc"]
    monkeypatch.setattr(idle.assessment, "assess", lambda _: found)
    idle.test(steward)
    assert ("soak" in tries[1][0], tries[1][1] > Parameters().soak.duration) == (True, True)
