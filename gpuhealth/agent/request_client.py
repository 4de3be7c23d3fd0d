"""Asks this node's agent to repeat a test whose result cannot be stored, and says what will come of it."""

import time
from dataclasses import replace

from gpuhealth.agent import client
from gpuhealth.agent.request_queue import PATH
from gpuhealth.core.errors import CannotRunError
from gpuhealth.core.findings import Finding
from gpuhealth.devices.model import Gpu
from gpuhealth.validators import catalogue, requested_tests
from gpuhealth.validators.results import Report, TestResult

_WAIT_SECONDS = 10
_POLL_SECONDS = 0.25


def request(gpu: Gpu, test: str) -> Finding | None:
    """None if the GPU has a failure on record. It waits, so that the job's own epilog finds the request."""
    deadline = time.monotonic() + _WAIT_SECONDS
    try:
        while (reply := client.post(f"{PATH}{gpu.pci}/{test}"))[0] == 202 and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        status, document = reply
        problem = document["problem"]
    except CannotRunError:
        status, problem = 0, "no agent answers on this node"
    except (KeyError, TypeError):
        status, problem = 0, "this node's agent takes no requests"
    if status == 409:
        return None
    if problem:
        return catalogue.finding(
            "test.unconfirmed", gpu, f"root will not repeat {test}: {problem}", check=test
        )
    return requested_tests.warning(gpu, test, "The agent will run it when the GPU is free.")


def with_requests(report: Report) -> Report:
    answers = filter(None, (request(*each) for each in requested_tests.wanted(report)))
    rows = (TestResult("run", None, "warn", findings=(each,)) for each in answers)
    return replace(report, tests=(*report.tests, *rows))
