"""The agent's job tracker on constructed states, with a virtual clock."""

import os
from dataclasses import replace

from gpuhealth.agent.jobs import Jobs
from gpuhealth.core.child import Undead
from gpuhealth.core.config import Config
from gpuhealth.core.findings import Finding
from gpuhealth.devices.host.jobs import Owner
from gpuhealth.devices.model import Activity, Gpu, Partition, SourceState
from gpuhealth.devices.skus import SkuTable
from gpuhealth.exporters.state import NodeState, Use
from gpuhealth.reports import job_figures
from gpuhealth.store import allocations, job_files
from gpuhealth.validators.ledger import Ledger

SKUS = SkuTable()
GIB = 2**30
TRAINING = Activity(1.0, 0.9, 0.25, 0.55, matrix_flops={"bf16": 653.7e12, "fp32": 1e12})
IDLE = Activity(0.0, 0.0, 0.0, 0.0, matrix_flops={"bf16": 0.0, "fp32": 0.0})


def pci(index):
    return f"0000:0{index + 1}:00.0"


def mi300x(index, activity=TRAINING, partitions=1, **changes):
    parts = tuple(Partition(n, "", 304 // partitions, activity=activity) for n in range(partitions))
    readings = {
        "device_id": 0x74A1,
        "uuid": f"GPU-{index}",
        "partitions": parts,
        "activity": activity,
        "busy_ratio": activity.engine_ratio,
        "power_watts": 600.0,
        "processes": (),
        "throttled_by": frozenset(),
    }
    return Gpu(pci(index), "amd", index=index, model="MI300X", **readings | changes)


def use(job, gpu, pid=None, partition=None, gib=16):
    return Use(Owner(str(job), "ada", "slurm"), gpu, partition, 1, gib * GIB, (pid or 1000 + job,))


class Node:
    def __init__(self):
        self.now, self.boot, self.reads_log, self._sequence = 1_800_000_000.0, "first", True, 0
        self.gpus, self.uses = [mi300x(0), mi300x(1, IDLE)], []
        self.ledger = Ledger(Config(), False, self.boot, lambda: self.now)
        self.start()

    def start(self):
        self.ledger.place(self.gpus, self.boot)
        self.jobs = Jobs(Config(), SKUS, self.ledger, Undead())
        self.run(1)

    def state(self):
        return NodeState(
            "node",
            gpus=tuple(self.gpus),
            uses=tuple(self.uses),
            findings=tuple(each.finding for each in self.ledger.standing()),
            settled=True,
            sources=(SourceState("kernel_log", None, "" if self.reads_log else "denied"),),
            monotonic=self.now,
        )

    def run(self, seconds, *uses):
        self.uses = list(uses)
        for _ in range(seconds):
            self.now += 1
            self.jobs.take(self.state())
            self.jobs._continue(self.jobs.keeper.collect(self.now, wait=True))  # real time does not pass

    def prolog(self, job, *gpus):
        allocations.add(str(job), started=self.now, uid=1000, user="ada", gpus=" ".join(map(pci, gpus)))

    def epilog(self, job):
        allocations.add(str(job), ended=self.now, exit="1:0")

    def log(self, id, gpu, status="warn", blame="application", pid=None, count=1):
        self._sequence += 1
        evidence = {"sequence": self._sequence, "last_message": f"{id} line {self._sequence}"}
        found = Finding(id, status, blame, "none", f"{id}.", "", "", count=count)
        place = {} if gpu is None else {"gpu": gpu, "pci": pci(gpu)}
        found = replace(found, evidence=evidence | ({"pid": pid} if pid else {}), **place)
        self.ledger.add("kernel_log", [found])

    def summary(self, job, **options):
        """As it is stored when the agent stops."""
        self.jobs.store()
        return job_figures.summary(job_files.read(str(job)), self.now, **options)


def use_directories(monkeypatch, tmp_path):
    for name in ("STATE", "RUN"):
        monkeypatch.setenv(f"GPUHEALTH_{name}_DIR", os.fspath(tmp_path / name.lower()))
