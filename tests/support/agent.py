"""Runs the installed agent on a simulated node, on a loopback port of its own."""

import http.client
import json
import os
import signal
import socket
import subprocess
import uuid
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from gpuhealth.exporters.local_socket import short_address
from tests.support.command import GPUHEALTH, on_node, processes_marked, run, wait_for


class Metrics:
    def __init__(self, text):
        self.text = text
        self.samples = [
            sample for family in text_string_to_metric_families(text) for sample in family.samples
        ]

    def select(self, name, **labels):
        wanted = {key: str(value) for key, value in labels.items()}
        return [
            each
            for each in self.samples
            if each.name == f"gpuhealth_{name}" and wanted.items() <= each.labels.items()
        ]

    def value(self, name, **labels):
        """Of the one series that matches, or None."""
        found = self.select(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def labels(self, name, *keys):
        return {tuple(each.labels.get(key) for key in keys) for each in self.select(name) if each.value}


class Agent:
    """A context manager. `live` holds the faults and workloads to begin with, and set() replaces them."""

    def __init__(self, directory, node, *live, shape="", config="", arguments=(), env=None):
        directory.mkdir(exist_ok=True)
        self.config, self._live, self._log = (directory / name for name in ("config.yaml", "live", "log"))
        self.config.write_text(config)
        self.set(*live)
        self.mark = f"mark-{uuid.uuid4()}"
        self.env = {
            "GPUHEALTH_RUN_DIR": str(directory / "run"),
            "GPUHEALTH_STATE_DIR": str(directory / "state"),
        }
        command = [
            GPUHEALTH,
            "agent",
            "--listen=127.0.0.1:0",
            "--log-format=json",
            "-c",
            self.config,
            *arguments,
        ]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [GPUHEALTH, *on_node(node, "", f"{shape} --live {self._live}"), *command],
                env={**os.environ, **self.env, "TEST_MARK": self.mark, **(env or {})},
                stderr=log,
            )

    def __enter__(self):
        try:
            wait_for(lambda: self.events("started") or self.process.poll() is not None)
            assert self.events("started"), self._log.read_text()
        except BaseException:
            self.__exit__()
            raise
        self.address = (self.events("started")[0].get("url") or "").partition("//")[2]
        with open(f"/proc/{self.process.pid}/task/{self.process.pid}/children") as file:
            self.pid = int(file.read())
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.left_behind = processes_marked(self.mark)
            for pid in self.left_behind:
                os.kill(pid, signal.SIGKILL)
        assert "Traceback" not in self._log.read_text()

    def set(self, *lines):
        self._live.write_text("\n".join(lines))

    def events(self, name):
        lines = self._log.read_text().split("\n")[:-1]
        return [
            event
            for event in (json.loads(line) for line in lines if line.startswith("{"))
            if event["event"] == name
        ]

    def get(self, path, local=False):
        """Over the network it is anonymous. On the local socket it is the agent's own user."""
        connection = http.client.HTTPConnection(self.address, timeout=30)
        if local:
            connection.sock = socket.socket(socket.AF_UNIX)
            with short_address(Path(self.env["GPUHEALTH_RUN_DIR"], "api.sock")) as address:
                connection.sock.connect(address)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def metrics(self, local=False):
        return Metrics(self.get("/metrics", local)[1])

    def until(self, condition, seconds=60):
        """The first scrape for which the condition holds."""
        return wait_for(
            lambda: (metrics := self.metrics()) and condition(metrics) and metrics, seconds, pause=0.25
        )

    def until_passing(self):
        return self.until(lambda metrics: metrics.value("node_verdict", verdict="pass"))

    def children(self):
        return sorted(processes_marked(self.mark).keys() - {self.pid, self.process.pid})

    def command(self, *arguments):
        """Another gpuhealth command, beside the agent."""
        return run(*arguments, env=self.env)
