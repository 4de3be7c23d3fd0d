"""Drives the installed command, as a user would."""

import json
import os
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest

GPUHEALTH = str(Path(sys.executable).with_name("gpuhealth"))
IN_VM = "TEST_IN_VM" in os.environ
# An emulated processor is about twenty times slower, so every deadline is longer there.
PATIENCE = 8 if IN_VM else 1
SMALL = "--gpus 4 --units 24"
both_vendors = pytest.mark.parametrize("model", ["mi300x", "h100"])


@dataclass
class Run:
    status: int
    out: str
    err: str

    @cached_property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def findings(self):
        return self.json["findings"]

    @property
    def problems(self):
        """Every finding, as (id, status, GPU)."""
        return {(each["id"], each["status"], each["gpu"]) for each in self.findings}

    def finding(self, id):
        [found] = [each for each in self.findings if each["id"] == id]
        return found

    def test(self, name, gpu):
        [found] = [each for each in self.json["tests"] if (each["name"], each["gpu"]) == (name, gpu)]
        return found

    def statuses(self, name):
        return [each["status"] for each in self.json["tests"] if each["name"] == name]

    def assert_clean_except(self, *gpus):
        """The control: the other GPUs were tested, and nothing was said against them."""
        others = [each for each in self.json["tests"] if each["gpu"] not in gpus]
        assert others
        assert [each for each in others if each["status"] not in ("pass", "skip")] == []
        assert [each for each in self.findings if each["gpu"] not in gpus] == []


def run(*arguments, env=None, program=GPUHEALTH, **options):
    done = subprocess.run(
        [program, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300 * PATIENCE,
        env={**os.environ, **(env or {})},
        **options,
    )
    assert "Traceback" not in done.stderr + done.stdout
    assert "Internal error" not in done.stderr
    return Run(done.returncode, done.stdout, done.stderr)


def on_node(node, faults="", shape=SMALL):
    """The arguments that put a command on a simulated node. Faults have spaces between them."""
    return ["simulate", str(node), *shape.split(), *(f"--fault={each}" for each in faults.split()), "--"]


def diag(node, faults="", arguments="-r 3", shape=SMALL, env=None):
    return run(*on_node(node, faults, shape), GPUHEALTH, "diag", "--json", *shlex.split(arguments), env=env)


def wait_for(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds * PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause * PATIENCE)
    return value


def processes_marked(mark):
    """The names of live processes whose environment holds the mark, by process id."""
    found = {}
    for directory in Path("/proc").glob("[0-9]*"):
        try:
            if mark.encode() in (directory / "environ").read_bytes():
                found[int(directory.name)] = (directory / "comm").read_text().strip()
        except OSError:
            continue
    return found


ON_DEVICE = [sys.executable, str(Path(__file__).with_name("on_device.py"))]


def experiment(node, name, faults=""):
    """The answer of one function of on_device.py."""
    return run(*on_node(node, faults, "--gpus 1 --units 24"), *ON_DEVICE, name).json
