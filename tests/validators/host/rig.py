"""A simulated host under the real readers, and made-up readings for the pure judge."""

import json
import time
from dataclasses import replace

from gpuhealth.core.config import Config
from gpuhealth.core.schema import fill, parse_yaml
from gpuhealth.devices.host.machine import Machine
from gpuhealth.devices.host.rdma import ERROR_COUNTERS, Port, Rdma
from gpuhealth.devices.model import Driver, Gpu, Process, Snapshot
from gpuhealth.simulator import faults, tree
from gpuhealth.simulator.launcher import backend_for
from gpuhealth.simulator.node import Shape
from gpuhealth.simulator.sensors import Sensors
from gpuhealth.validators.host import TESTS, HostChecks, settings
from gpuhealth.validators.host.judging import judge_host
from gpuhealth.validators.host.view import Readings

HOUR, DAY = 3600, 86400
NO_GPUS = Snapshot((), (), 0)


def config(host=""):
    return fill(Config(), parse_yaml(f"host: {{{host}}}", "test"))


def found(judgements):
    return {(each.id, each.status) for judgement in judgements.values() for each in judgement.findings}


class _NoWork:
    def work_done(self, gpu):
        return 0, 0


class Node:
    def __init__(self, directory, model, given, host, gpus):
        self.root, self.config = directory / "root", config(host)
        self.backend = backend_for(str(model), Shape(gpus=gpus))
        self.sensors = Sensors(self.backend, [faults.parse(text) for text in given], self.root)
        self.backend.install(self.root, directory / "lib")
        self.checks = HostChecks(self.config, list(TESTS), None)

    def strike(self, *given, seconds=0):
        self.sensors.faults = [faults.parse(text) for text in given]
        self.sensors.tick(_NoWork(), seconds)

    def write(self, path, content):
        tree.write(self.root / path, content)

    def restart(self):
        self.checks.close()
        self.checks = HostChecks(self.config, list(TESTS), json.loads(json.dumps(self.checks.memory)))

    def snapshot(self):
        vendor = self.backend.vendor
        gpus = tuple(
            Gpu(
                gpu.pci,
                vendor,
                index=index,
                processes=tuple(Process(pid, "python") for pid in gpu.processes),
                routes={"*": "NV18"} if vendor == "nvidia" else {},
            )
            for index, gpu in enumerate(self.backend.gpus)
        )
        return Snapshot((Driver(vendor, "ok", version="590.48.01"),), gpus, 0)

    def once(self, *names):
        return self.checks.once(self.snapshot(), names or list(TESTS))

    def found(self, *names):
        return found(self.once(*names))

    def samples(self, name, count):
        """The next samples of one test, as the agent would get them."""
        taken, deadline = [], time.monotonic() + 20
        while len(taken) < count:
            assert time.monotonic() < deadline
            if judgement := self.checks.poll(self.snapshot()).get(name):
                taken.append(found({name: judgement}))
            time.sleep(0.005)
        return taken

    def close(self):
        self.checks.close()


def port(number, gigabits=400, errors=None, **changes):
    counts = dict.fromkeys(ERROR_COUNTERS, 0) | (errors or {})
    healthy = Port(f"mlx5_{number}", "1", "InfiniBand", True, gigabits * 1e9 / 8, {}, counts, "ACTIVE")
    facts = {"pci": f"0000:{number + 16:02x}:00.0", "board": "CX7", "near_gpu": True, "netdev": f"ib{number}"}
    return replace(healthy, **facts | changes)


def down(number, **changes):
    return port(number, 10, up=False, state="DOWN", **changes)


class Timeline:
    """The pure judge on a virtual clock."""

    def __init__(self, host=""):
        self.settings, self.memory, self.now = settings(config(host)), {}, 1000 * DAY
        self.machine = Machine("first", DAY, "6.8.0")

    def reboot(self, uptime=DAY):
        self.machine = replace(self.machine, boot=f"{self.now:x}"[::-1], uptime=uptime)

    def judge(self, name, after=15, snapshot=NO_GPUS, **readings):
        self.now += after
        given = Readings(snapshot, self.machine, **readings)
        self.last, self.memory = judge_host([name], given, self.settings, self.memory, self.now)
        return found(self.last)

    def ports(self, *ports, after=15, portless=None):
        return self.judge("ports", after, rdma=Rdma(ports, portless or {}))
