"""What is published, and when. test_cluster.py has the real API server."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhealth.agent import kubernetes_liaison, settings
from gpuhealth.core.child import Undead
from gpuhealth.core.config import Kubernetes
from gpuhealth.core.errors import UsageError
from gpuhealth.core.findings import Finding
from gpuhealth.exporters.kubernetes import api_server, delivery, objects, publisher
from gpuhealth.exporters.kubernetes.api_server import Refusal, Target
from gpuhealth.exporters.state import NodeState


def finding(id="sdc.unit-mismatch", status="fail", blame="hardware", action="rma", summary="Wrong.", gpu=3):
    return Finding(id, status, blame, action, summary, "", "", gpu, "0000:5c:00.0", first_seen=1.0)


def node(verdict, *findings, **rest):
    judged = {"settled": True, "sampled": True}
    return NodeState("gpu-1", verdict=verdict, findings=findings, **judged | rest)


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (node("pass"), ("False", "Pass")),
        (node("pass", finding(blame="application")), ("False", "Pass")),
        (node("warn", finding(status="warn")), ("False", "Warn")),
        (node("unknown", finding(status="unknown")), ("Unknown", "NotKnown")),
        (node("fail", finding(blame="none")), ("Unknown", "NotTheHardware")),
        (node("fail", finding("link.down", action="reset"), finding()), ("True", "SdcUnitMismatch")),
        (node("fail", finding("xid.79"), settled=False), ("True", "Xid79")),
        (node("unknown", sampled=False), ("Unknown", "NotJudged")),
        (node("unknown", released=True), ("Unknown", "Released")),
    ],
)
def test_only_a_hardware_failure_is_true(state, expected):
    assert objects.condition(state)[:2] == expected


@given(st.text(), st.text(st.characters()), st.integers(1, 400))
def test_any_finding_fits_the_api_servers_limits(id, summary, repeats):
    state = node("fail", finding(f"x{id}", summary=summary * repeats))
    for each in (objects.condition(state), *objects.finding_events(state, 0)):
        assert re.fullmatch("[A-Za-z0-9]{1,128}", each.reason)
        assert len(each.message.encode()) <= 1024
        assert "\n" not in each.message


@given(st.integers(100, 599), st.binary() | st.sampled_from([b"[]", b"{}", b'{"message": 1}', b"[" * 10**5]))
def test_any_answer_is_an_object_or_a_refusal(status, body):
    try:
        assert isinstance(api_server.parse_answer(status, body), dict)
        assert 200 <= status < 300
    except Refusal as refusal:
        assert f"status {status}" in str(refusal)


class Rig:
    """A publisher on a clock of ours, whose errands run at once against a node held here."""

    def __init__(self, monkeypatch, **settings):
        self.now, self.condition, self.events, self.requests, self.refusals = 1000.0, {}, {}, 0, {}
        self.is_out, self.answer = False, None
        monkeypatch.setattr(publisher, "time", self)
        monkeypatch.setattr(publisher, "Errand", lambda *_: self)
        monkeypatch.setattr(api_server.Session, "request", lambda _, *given: self._request(*given))
        self._target = Target("", 0, "gpu-1", Kubernetes(**settings))
        self.restart()

    def restart(self):
        self._publisher = publisher.Publisher(self._target, Undead())

    def monotonic(self):
        return self.now

    time = monotonic

    def send(self, *arguments):
        self.is_out, self.answer = True, delivery.deliver(*arguments)

    def collect(self):
        was_out, self.is_out = self.is_out, False
        return was_out

    def _request(self, method, path, document=None):
        self.requests += 1
        if method in self.refusals:
            raise Refusal(self.refusals[method], "Refused.")
        if method == "PATCH":
            self.condition |= document["status"]["conditions"][0]
        elif (
            method == "POST"
            and self.events.setdefault(document["metadata"]["name"], document) is not document
        ):
            raise Refusal(409, "It exists.")
        return {"status": {"conditions": [self.condition]}}

    def run(self, state, seconds=3):
        """Returns the source's problem."""
        for _ in range(seconds):
            self.now += 1
            problem = self._publisher.take(state).sources[-1].problem
        return problem

    @property
    def reasons(self):
        return [each["reason"] for each in self.events.values()]


def test_a_simulated_node_publishes_nothing(monkeypatch):
    rig = Rig(monkeypatch)
    assert rig.run(node("fail", finding(), simulated=True)) == "off"
    assert rig.requests == 0


def test_a_quiet_node_writes_once_a_heartbeat(monkeypatch):
    rig = Rig(monkeypatch)
    assert rig.run(node("pass"), 700) == ""
    assert (rig.requests, rig.reasons) == (2 * 3, [])


def test_a_restart_repeats_no_event_and_lifts_nothing(monkeypatch):
    rig, bad = Rig(monkeypatch), node("fail", finding())
    rig.run(bad)
    rig.condition["lastTransitionTime"] = "then"
    rig.restart()
    rig.run(node("unknown", settled=False), 200)
    assert rig.condition["status"] == "True"
    assert rig.run(bad) == ""
    assert (rig.condition["lastTransitionTime"], rig.reasons) == ("then", ["SdcUnitMismatch", "GpuUnhealthy"])


def test_a_start_is_unknown_only_if_it_lasts(monkeypatch):
    rig = Rig(monkeypatch)
    rig.run(node("unknown", settled=False), 100)
    assert rig.requests == 0
    rig.run(node("unknown", settled=False), 30)
    assert rig.condition["reason"] == "NotJudged"


def test_a_driver_has_time_to_be_installed(monkeypatch):
    rig, no_driver = Rig(monkeypatch), finding("driver.not-loaded", action="reboot", gpu=None)
    rig.run(node("fail", no_driver), 890)
    assert (rig.condition["status"], rig.condition["reason"], rig.reasons) == (
        "Unknown",
        "WaitingForDriver",
        [],
    )
    rig.run(node("fail", no_driver), 20)
    assert rig.condition["status"] == "True"
    assert not objects.lacks_only_a_driver(node("fail", no_driver, finding()))


def test_an_outage_is_waited_out_with_few_tries_and_a_bounded_queue(monkeypatch):
    rig = Rig(monkeypatch)
    rig.refusals = {"GET": 0}
    for number in range(100):
        assert rig.run(node("fail", finding(gpu=number)), 6) == "failed"
    assert rig.requests < 30
    rig.refusals = {}
    assert rig.run(node("fail", finding(gpu=99)), 62) == ""
    assert "GPU 99" in rig.condition["message"]
    assert len(rig.events) == publisher.MOST_WAITING + 1


@pytest.mark.parametrize(("status", "later"), [(403, 2), (422, 0)])
def test_refused_events_do_not_hold_back_the_condition(monkeypatch, status, later):
    rig, bad = Rig(monkeypatch), node("fail", finding())
    rig.refusals = {"POST": status}
    assert rig.run(bad, 2) == "failed"
    assert rig.condition["status"] == "True"
    rig.refusals = {}
    rig.run(bad, 10)
    assert len(rig.events) == later


def test_events_can_be_switched_off(monkeypatch):
    rig = Rig(monkeypatch, events=False)
    rig.run(node("fail", finding()))
    assert (rig.condition["status"], rig.reasons) == ("True", [])


@pytest.fixture
def usable(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    for name in ("token", "ca.crt"):
        (tmp_path / name).write_text("two words")
    return {
        "publish": True,
        "node": "gpu-1",
        "api_server": "https://127.0.0.1:1",
        "credentials": str(tmp_path),
    }


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"node": None}, "needs the node's name"),
        ({"node": "a/../b"}, "not a node's name"),
        ({"api_server": None}, "Outside a pod"),
        ({"api_server": "http://127.0.0.1"}, "https://HOST:PORT"),
        ({"api_server": "https://127.0.0.1:99999"}, "https://HOST:PORT"),
        ({"credentials": "/dev/null"}, "Cannot read token"),
        ({"condition": "Ready"}, "Kubernetes's own"),
        ({"condition": "gpu bad"}, "one word"),
    ],
)
def test_bad_settings_are_refused(tmp_path, usable, change, complaint):
    (tmp_path / "config.yaml").write_text(json.dumps({"kubernetes": usable | change}))
    with pytest.raises(UsageError, match=complaint):
        settings.load(tmp_path / "config.yaml", {})


def test_the_address_comes_from_the_pods_variables(usable, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    target = api_server.load(replace(Kubernetes(**usable), api_server=None))
    assert (target.host, target.port) == ("::1", 6443)


def test_a_malformed_token_is_neither_sent_nor_shown(usable):
    outcome = delivery.deliver(api_server.load(Kubernetes(**usable)), objects.condition(node("pass")), [])
    assert not outcome.written
    assert outcome.problem.endswith("must hold one token and nothing else.")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(kubernetes_liaison, "find_spec", lambda _: None)
    with pytest.raises(UsageError, match=re.escape("gpuhealth[kubernetes]")):
        kubernetes_liaison.check(Kubernetes(pods=True))


def test_nothing_of_it_is_imported_elsewhere():
    code = "import sys; from gpuhealth.agent import daemon, settings; settings.load(None, {})\n"
    code += "print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "gpuhealth.agent.daemon" in loaded
    assert not loaded & {"h2", "gpuhealth.agent.pods", "gpuhealth.exporters.kubernetes"}
