"""A healthy node's month, on a virtual clock: the real checks, log follower and ledger under everyday noise.

Time passes a second at a time in and around each episode, and jumps between them.
"""

import random
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gpuhealth.agent.judge import Judge
from gpuhealth.core.config import Config
from gpuhealth.core.readings import failed
from gpuhealth.devices.host.calls import Clock, Space
from gpuhealth.devices.host.dimms import Dimm, HostMemory
from gpuhealth.devices.host.machine import Machine
from gpuhealth.devices.host.mounts import Mount, Mounts
from gpuhealth.devices.host.pcie import AerCounts, Bus, PcieLink
from gpuhealth.devices.host.rdma import Rdma
from gpuhealth.devices.host.rounds import STUCK
from gpuhealth.devices.model import (
    Driver,
    ErrorCounts,
    Gpu,
    Link,
    Snapshot,
    SourceState,
    Temperature,
    without_readings,
)
from gpuhealth.devices.skus import SkuTable
from gpuhealth.simulator import tree
from gpuhealth.store import encoding
from gpuhealth.store.book import merge
from gpuhealth.validators import kernel_log
from gpuhealth.validators.host import settings
from gpuhealth.validators.host.judging import judge_host
from gpuhealth.validators.host.view import Readings
from gpuhealth.validators.kernel_log import live
from gpuhealth.validators.ledger import Ledger, LogFeed
from tests.validators.host.rig import DAY, down, port

ADDRESSES = ("0000:3b:00.0", "0000:4c:00.0", "0000:5d:00.0")
HOST_TESTS = ("ports", "pcie_path", "host_memory", "mounts", "clock")
MOUNTS = Mounts(
    (
        Mount("/scratch", "259:1", "xfs", "/dev/nvme1n1", False, False),
        Mount("/home", "0:52", "nfs4", "files:/home", False, False),
    )
)
CHATTER = "xid.13 xid.31 xid.43 xid.45 xid.92 amdgpu.page-fault amdgpu.corrected aer.corrected edac.corrected"
CHATTER += " mce.logged job.segfault job.out-of-memory nvidia.api-mismatch mlx5.slot-power nvme.timeout"
GLITCHES = (
    {"temperatures": {"core": Temperature(255, 90)}},
    {"temperatures": {"core": Temperature(97, 90)}},
    {"temperatures": {"core": Temperature(60, 0)}},
    {"throttled_by": frozenset({"hardware"})},
    {"throttled_by": frozenset({"power-brake"})},
    {"pcie_width": 4},
    {"ecc": failed("the firmware was busy")},
)


class Node:
    def __init__(self, root, monkeypatch):
        self.root, self.chance, self.config = root, random.Random(30), Config()
        self.rules, self.settings = kernel_log.load(self.config), settings(self.config)
        self.now, self.boots, self.verdicts, self.ids = 20_000.0 * DAY, 0, Counter(), set()
        monkeypatch.setenv("GPUHEALTH_ROOT", str(root))
        clock = SimpleNamespace(time=lambda: self.now, monotonic=lambda: self.now - self.booted)
        monkeypatch.setattr(live, "time", clock)
        self.ledger = self.feed = None
        self.reboot()

    def restart_agent(self):
        stored = self.ledger and encoding.to_bytes(merge(self.ledger.book()))
        self.ledger = Ledger(self.config, False, f"boot {self.boots}", lambda: self.now)
        if stored:
            self.feed.close()
            self.ledger.adopt(encoding.from_bytes(stored))
        self.judge, self.feed = Judge(self.config, SkuTable(), self.ledger), LogFeed(self.config, self.ledger)
        self.judge._unheard &= {*self.judge.names("check"), *HOST_TESTS}

    def reboot(self):
        self.boots, self.booted, self.sequence, self.counts = self.boots + 1, self.now, 0, Counter()
        tree.write(self.root / "proc/sys/kernel/random/boot_id", f"boot {self.boots}")
        tree.write(self.root / "dev/kmsg", "")
        self.now += 60
        self.restart_agent()
        for _ in range(3):  # the ports flap as they come up
            self.counts["link_downed"] += 1
            self.run(15, port_down=True, unsynchronised=True)

    def log(self, *lines):
        with (self.root / "dev/kmsg").open("a") as file:
            for line in lines:
                self.sequence += 1
                file.write(f"3,{self.sequence},{(self.now - self.booted) * 1e6:.0f},-;{line}\n")

    def gpu(self, index, readings):
        busy = self.chance.random() < 0.8
        gpu = Gpu(
            ADDRESSES[index],
            "amd",
            index=index,
            uuid=f"GPU-{index}",
            read_at=self.now,
            temperatures={"core": Temperature(self.chance.gauss(78, 4) if busy else 35, 90)},
            throttled_by=frozenset({"power"} if busy else ()),
            ecc=ErrorCounts(self.counts["corrected"], 0),
            pcie_width=16,
            pcie_replays=self.counts["replays"],
            links=(Link(0, True, errors=self.counts["replays"]),),
            repair_pending=False,
        )
        return (
            without_readings(gpu, readings, "it does not answer")
            if isinstance(readings, str)
            else replace(gpu, **readings)
        )

    def host(self, snapshot, port_down=False, full=False, hung=False, unsynchronised=False):
        counts = self.counts
        errors = {name: counts[name] for name in ("link_downed", "symbol_error", "port_xmit_discards")}
        first = down(0, errors=errors) if port_down else port(0, errors=errors)
        link = PcieLink("0000:3a:00.0", ADDRESSES[0], "switch", 16, 16, ADDRESSES[:1])
        return Readings(
            snapshot,
            Machine(f"boot {self.boots}", self.now - self.booted, "6.8.0"),
            rdma=Rdma((first, port(1), down(2)), {}),  # the third has no cable
            pcie=Bus((link,), (AerCounts(link.upper, counts["replays"], 0, 0, link.serves),)),
            memory=HostMemory(2**41 - self.boots * 2**20, (Dimm("mc0/dimm0", "A1", counts["corrected"], 0),)),
            mounts=MOUNTS,
            clock=Clock(unsynchronised, 16 if unsynchronised else 0.01),
            space={
                "/scratch": Space(0, 4096, 10**8, 0 if full else 10**7, 10**6, 10**5),
                "/home": STUCK if hung else Space(0, 4096, 10**9, 10**8, 10**6, 10**5),
            },
        )

    def run(self, seconds, first_gpu=None, **host):
        for second in range(seconds):
            self.now += 1
            gpus = tuple(self.gpu(index, {} if index else first_gpu or {}) for index in range(len(ADDRESSES)))
            sources = tuple(
                SourceState("sysfs", x.index, "" if x.presence == "ok" else x.presence) for x in gpus
            )
            snapshot = Snapshot((Driver("amd", "ok"),), gpus, self.now, sources)
            news = [self.judge.take(snapshot, f"boot {self.boots}"), self.feed.poll(1)]
            if second % 15 == 0:
                memory = self.ledger.recall("host") or {}
                judged, memory = judge_host(
                    HOST_TESTS, self.host(snapshot, **host), self.settings, memory, self.now
                )
                self.ledger.remember("host", memory)
                for name, judgement in judged.items():
                    self.judge.hear(name, judgement, {None, 0, 1, 2})
            if any(news) or second % 15 == 0:
                last = self.judge.conclude(snapshot, (), waiting=False)
                self.verdicts[last.node] += 1
                self.ids |= {each.id for each in last.findings}
                self.failures = [each.id for each in last.findings if each.status == "fail"]

    def a_job_hangs_and_the_driver_resets_its_gpu(self):
        *before, outcome = self.rules.samples("amdgpu.job-hang")
        self.log(*before)
        self.run(self.chance.randint(2, 12), "unreadable")
        self.log(outcome)

    def the_kernel_chatters(self):
        for id in self.chance.sample(CHATTER.split(), 3):
            self.log(*self.rules.samples(id) * self.chance.randint(1, 20))

    def a_sensor_glitches(self):
        self.run(self.chance.randint(1, 2), self.chance.choice([*GLITCHES, "lost"]))

    def counters_creep(self):
        self.run(6)
        for name, most in (
            ("corrected", 300),
            ("replays", 150),
            ("symbol_error", 20),
            ("port_xmit_discards", 9000),
        ):
            self.counts[name] += self.chance.randint(0, most)

    def the_host_has_a_bad_minute(self):
        self.run(60, **{self.chance.choice(["full", "hung", "unsynchronised"]): True})

    def a_cable_flaps(self):
        self.counts["link_downed"] += 1
        self.run(self.chance.randint(1, 25), port_down=True)

    def live_a_day(self, day):
        episodes = [self.the_kernel_chatters, self.a_sensor_glitches, self.counters_creep] * 3
        episodes += [self.a_job_hangs_and_the_driver_resets_its_gpu, self.the_host_has_a_bad_minute]
        episodes += [self.a_cable_flaps] * (day % 3 == 0) + [self.restart_agent] * (day % 4 == 0)
        episodes += [self.reboot] * (day % 14 == 13)
        self.chance.shuffle(episodes)
        for episode in episodes:
            self.now += DAY / len(episodes)
            episode()
            self.run(self.chance.randint(31, 36))


@pytest.mark.slow
def test_a_healthy_month_gives_no_fail_and_a_real_fault_at_its_end_does(tmp_path, monkeypatch):
    node = Node(tmp_path, monkeypatch)
    for day in range(30):
        node.live_a_day(day)
        assert not node.verdicts["fail"], (day, node.ids)
    # The noise reached the checks.
    assert node.ids >= {
        "amdgpu.job-hang",
        "ecc.storm",
        "port.flap",
        "mount.full",
        "mount.hung",
        "xid.31",
        "aer.corrected",
    }
    assert "history.repeat-offender" not in node.ids
    assert len(encoding.to_bytes(merge(node.ledger.book()))) < 2**19

    node.now += 2 * DAY
    node.run(60)
    assert node.judge.conclude(Snapshot((), (node.gpu(0, {}),), 0), (), waiting=False).node == "pass"
    node.log(*node.rules.samples("amdgpu.reset-unfinished"))
    node.run(30)
    assert node.failures == ["amdgpu.reset-unfinished"]
    node.feed.close()
