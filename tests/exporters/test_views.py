"""What is left of the node's state for a caller who may not see all of it."""

import json
import time
from dataclasses import replace

import pytest

from gpuhealth.core.redaction import redacted
from gpuhealth.devices.host.jobs import Owner
from gpuhealth.devices.model import Gpu, Process
from gpuhealth.exporters.identity import ANONYMOUS, UNRESTRICTED, Viewer
from gpuhealth.exporters.kubernetes import objects
from gpuhealth.exporters.pages import Pages
from gpuhealth.exporters.state import NodeState, Use
from gpuhealth.reports.json_format import finding_entry
from gpuhealth.slurm import assessment, notes, user_warnings
from gpuhealth.store.job_summary import Run
from gpuhealth.validators.catalogue import entries, finding
from tests.support.agent import Metrics

GPU = Gpu("0000:05:00.0", "amd", index=0, processes=(Process(1, "secret-a", 10), Process(2, "secret-b", 20)))
USES = Use(Owner("", "ann"), 0, None, 1, 10, (1,)), Use(Owner("", "bob"), 0, None, 1, 20, (2,))
UNKILLABLE = finding("leftover.unkillable", GPU, "secret-a (pid 1, uid 7) was killed", pids=[1])


def answer(path, viewer, **state):
    pages = Pages(NodeState("node", gpus=(GPU,), monotonic=time.monotonic(), **state))
    pages.configure((), stale_seconds=3600)
    pages.answer(path, UNRESTRICTED)  # whose page must not be served again
    reply = pages.answer(path, viewer)
    return reply.status, reply.body.decode()


def test_users_who_lose_their_names_do_not_become_two_equal_series():
    metrics = Metrics(answer("/metrics", ANONYMOUS, uses=USES)[1])
    assert (metrics.value("job_processes"), metrics.value("job_memory_used_bytes")) == (2, 30)
    assert metrics.labels("job_info", "user") == {(None,)}


def test_a_user_sees_the_names_of_their_own_processes_alone():
    [gpu] = json.loads(answer("/v1/status", Viewer("why", frozenset({"bob"})), uses=USES)[1])["gpus"]
    assert [each["name"] for each in gpu["readings"]["processes"]] == [None, "secret-b"]
    assert [each["user"] for each in gpu["jobs"]] == [None, "bob"]


def test_an_id_that_came_round_again_does_not_show_the_other_users_run():
    runs = [Run("7", "node", "", False, at, at + 1, user) for at, user in ((1, "ann"), (5, "bob"))]
    status, text = answer("/v1/jobs/7", Viewer("why", frozenset({"bob"})), jobs={"7": runs})
    assert (status, '"ann"' in text) == (200, False)
    assert answer("/v1/jobs/7", Viewer("why", frozenset({"eve"})), jobs={"7": runs})[0] == 403


def told_of_a_mount(id, point):
    """Everything about it that leaves the node for anyone to read."""
    found = finding(id, None, "it is unwell", place=point, device=point, source="nas:/secret", status="fail")
    return (
        *(answer(path, ANONYMOUS, findings=(found,))[1] for path in ("/metrics", "/v1/status")),
        objects.condition(NodeState("node", findings=(replace(found, blame="hardware"),))).message,
        assessment.describe([finding_entry(found, False)]),
    )


@pytest.mark.parametrize("id", ["mount.hung", "mount.broken", "mount.read-only", "mount.full"])
def test_a_mount_does_not_name_its_user(id):
    told = told_of_a_mount(id, "/home/secret")
    assert [("/home/..." in each, "secret" in each) for each in told] == [(True, False)] * 4


def test_a_missing_mount_keeps_the_name_that_the_site_gave():
    assert all("/gpfs/scratch" in each for each in told_of_a_mount("mount.missing", "/gpfs/scratch"))


def test_a_finding_of_a_kind_that_is_not_listed_keeps_only_its_figures():
    new = replace(UNKILLABLE, id="new.kind", evidence={"count": 3, "by": "secret", "all": [{"a": "secret"}]})
    public = redacted(new)
    assert public.evidence == {"count": 3, "withheld": ["all", "by", "summary"]}
    assert public.summary == "GPU 0: new.kind, whose details are withheld."
    assert redacted(public) == public


def test_only_the_findings_that_quote_others_lose_their_summary():
    made = (replace(UNKILLABLE, id=id) for id in entries())
    families = {x.id.partition(".")[0] for x in made if redacted(x) != x and x.id != "gpu.busy"}
    assert families == {"leftover", "script", "replay"}


def test_kubernetes_and_the_next_jobs_owner_are_not_told_whose_process_it_is(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUHEALTH_RUN_DIR", str(tmp_path))
    state = NodeState("node", findings=(UNKILLABLE,))
    user_warnings.publish([finding_entry(UNKILLABLE, False)])
    told = (
        objects.condition(state).message,
        objects.finding_events(state, 0)[0].message,
        notes.read("warnings"),
    )
    assert [("leftover.unkillable" in each, "secret" in each) for each in told] == [(True, False)] * 3
