"""A Cluster whose jobs see their node's simulated GPUs, and whose agents listen on their nodes' addresses."""

import os
import signal
from pathlib import Path

from tests.support.cluster import Cluster
from tests.support.command import GPUHEALTH, wait_for

OBSERVE = {"mode": "observe", "interval": 1}
_TASK_PROLOG = """#!/bin/sh
tr '\\0' '\\n' < {}/local/env | sed -En 's/^(GPUHEALTH_|LD_LIBRARY_PATH=)/export &/p'
"""


class Fleet(Cluster):
    def __init__(self, models, hooks, **options):
        super().__init__(models, OBSERVE, hooks=hooks, **options)

    def _up(self):
        prolog = self.directory / "task-prolog"
        prolog.write_text(_TASK_PROLOG.format(self.directory))
        prolog.chmod(0o755)
        self._extra += f"\nTaskProlog={prolog}\nSlurmdTimeout=3600"
        super()._up()
        self.addresses = {name: node.address for name, node in self.nodes().items()}
        self.node = {node.name: node for node in self.simulated}
        self.config = self.directory / "login.yaml"
        self.config.write_text("fleet: {start_timeout: 20, timeout: 20}")
        self.login = {"GPUHEALTH_CONFIG": str(self.config), "XDG_STATE_HOME": str(self.directory / "home")}
        self.login |= {"GPUHEALTH_STATE_DIR": os.devnull, "GPUHEALTH_RUN_DIR": os.devnull}

    def start_agents(self, *names):
        for name in names:
            self.node[name].configure({"interval": 0.5, "listen": f"{self.addresses[name]}:9400"}, **OBSERVE)
            self.node[name].start_agent(wait=False)
        wait_for(lambda: all(self.node[name].bulletin().get("settled") for name in names))

    def kill(self, name):
        """As a power cut does it: the controller still has the node as idle."""
        for pid in self.processes("slurmd"):
            if name in Path(f"/proc/{pid}/cmdline").read_text().split("\0"):
                os.kill(pid, signal.SIGKILL)

    def gpuhealth(self, *arguments):
        """From a login node."""
        return self.run("env", "-C", self.directory, GPUHEALTH, *arguments, env=self.login)

    def begin(self, *arguments, log):
        return self.start(GPUHEALTH, *arguments, env=self.login | {"SLURM_CONF": str(self.conf)}, log=log)


def named(result):
    """Who each finding names, by its id."""
    places = {}
    for each in result.findings:
        places.setdefault(each["id"], set()).add((each["node"], each["gpu"]))
    return places
