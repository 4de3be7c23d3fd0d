"""What the webhook keeps while its receiver is away."""

import socket

import pytest

from gpuhealth.core.config import Config, Webhook
from gpuhealth.exporters import webhook
from gpuhealth.exporters.state import NodeState
from gpuhealth.validators.catalogue import finding
from gpuhealth.validators.ledger import Ledger


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def messages(*findings_in_turn):
    ledger = Ledger(Config(), False, "boot")
    announcer = webhook.Announcer(ledger)
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        announcer.target = webhook.load(Webhook(url=f"http://127.0.0.1:{refusing.getsockname()[1]}/"))
        for findings in findings_in_turn:
            known = findings is not None
            verdict = "fail" if findings else "pass" if known else "unknown"
            announcer.take(
                NodeState("n", sampled=known, settled=known, verdict=verdict, findings=tuple(findings or ()))
            )
        announcer.close()
    return ledger.recall("webhook")["waiting"]


def port(number):
    return finding("port.down", None, "It is down", device=f"mlx5_{number}:1")


def test_a_full_queue_drops_no_failure():
    waiting = messages(*([port(each) for each in range(count)] for count in range(1, 31)))
    assert len(waiting) == 10
    assert sorted(x["device"] for each in waiting for x in each["new"]) == sorted(
        port(each).device for each in range(30)
    )


def test_a_failure_is_new_again_only_after_it_was_seen_to_clear():
    waiting = messages([port(0)], None, [port(0)], [], [port(0)])
    assert [(each["verdict"], len(each["new"])) for each in waiting] == [
        ("fail", 1),
        ("pass", 0),
        ("fail", 1),
    ]


def test_a_failing_node_that_stays_in_service_is_posted():
    left = finding("slurm.over-budget", None, "It was not drained")
    assert "not drained" in messages([port(0)], [port(0), left])[1]["text"]
