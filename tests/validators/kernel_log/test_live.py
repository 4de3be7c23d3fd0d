import json
import os
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhealth.devices.host import kmsg
from gpuhealth.simulator import faults, tree
from gpuhealth.simulator.kernel_log import KernelLog
from gpuhealth.validators.kernel_log import Judge, Live, Recovery
from gpuhealth.validators.kernel_log import live as live_module
from gpuhealth.validators.kernel_log.memory import Place, recall, remember

PCI = "0000:3b:00.0"
AMD = f"amdgpu {PCI}: amdgpu: "
XID = "NVRM: Xid (PCI:0000:3b:00): "
EPOCH = 1_700_000_000


class Node:
    """A log file, and the clock that the follower sees."""

    def __init__(self, root, rules):
        self.path, self.rules = root / "dev/kmsg", rules
        self.now, self.sequence = 200_000.0, 500  # the ring has wrapped
        self.boot_id = root / "proc/sys/kernel/random/boot_id"
        tree.write(self.path, "")
        tree.write(self.boot_id, "first\n")
        self.live = Live(rules, None)

    def log(self, *messages, ago=0, priority=3):
        with self.path.open("ab") as file:
            for message in messages:
                self.sequence += 1
                header = b"%d,%d,%d,-,caller=T1;" % (priority, self.sequence, (self.now - ago) * 1e6)
                file.write(header + kmsg.escape(message) + b"\n SUBSYSTEM=pci\n")

    def restart(self):
        memory = json.loads(json.dumps(self.live.memory))
        self.live.close()
        self.live = Live(self.rules, memory)

    def poll(self, after=0):
        self.now += after
        return self.live.poll(1)

    def news(self, after=0):
        return [(each.id, each.status, each.count) for each in self.poll(after).findings]


@pytest.fixture
def node(tmp_path, monkeypatch, rules):
    monkeypatch.setenv("GPUHEALTH_ROOT", str(tmp_path))
    node = Node(tmp_path, rules)
    clock = SimpleNamespace(monotonic=lambda: node.now, time=lambda: EPOCH + node.now)
    monkeypatch.setattr(live_module, "time", clock)
    yield node
    node.live.close()


def test_each_record_is_counted_once_across_polls_and_restarts(node):
    node.log(f"{XID}79, off", ago=5)
    node.log(f"{XID}79, off")
    (found,) = node.poll().findings
    assert (found.count, found.evidence["sequence"]) == (2, 502)
    assert (found.first_seen, found.last_seen) == (EPOCH + node.now - 5, EPOCH + node.now)
    assert node.news() == []
    node.log(f"{XID}79, off")
    node.restart()
    assert node.news() == [("xid.79", "fail", 1)]


def test_only_the_start_of_the_kernels_own_records_counts(node):
    node.log(f"{XID}79, off", priority=8 + 3)
    node.log(f"audit: comm=a\n{XID}79, off", f"audit: comm=a\n3,900,1,-;{XID}79, off")
    assert node.news() == []


def test_half_a_record_waits_for_the_rest(node):
    node.path.write_bytes(b"3,1,5,-;NVRM: Xid (PCI:0000:3b:00): 7")
    assert node.news() == []
    with node.path.open("ab") as file:
        file.write(b"9, off\n")
    assert node.news() == [("xid.79", "fail", 1)]


def test_a_hang_that_the_driver_recovers_from_never_fails(node):
    node.log(f"{AMD}ring gfx timeout, signaled seq=1", f"{AMD} Process a.out pid 7 thread a.out pid 7")
    assert node.poll().under_way == ("amdgpu.ring-timeout",)
    assert node.news(after=15) == []
    node.log(f"{AMD}GPU reset begin!")
    assert node.news(after=15) == []
    node.restart()
    node.log(f"{AMD}GPU reset(1) succeeded!")
    news = node.poll()
    assert [(each.id, each.drain, each.evidence["pid"]) for each in news.findings] == [
        ("amdgpu.job-hang", False, 7)
    ]
    assert news.recoveries == [Recovery("reset", PCI, (), EPOCH + node.now)]
    assert node.news(after=100) == []


def test_a_hive_reset_without_an_end_fails_once_and_a_late_end_is_told(node):
    other = AMD.replace("3b", "5c")
    node.log(f"{AMD}GPU reset begin!", f"{other}GPU reset begin!")
    assert node.news(after=19) == []
    node.restart()
    assert [(each.pci, each.drain) for each in node.poll(after=2).findings] == [(PCI, True)]
    assert node.news(after=300) == []
    node.log(f"{AMD}GPU reset(1) succeeded!")
    assert node.news() == [("amdgpu.recovered", "warn", 1)]
    node.log(f"{other}GPU reset(1) succeeded!")
    assert node.news(after=100) == []


def test_a_failed_hive_reset_is_one_finding_across_polls(node):
    node.log(f"{AMD}GPU reset(1) failed")
    assert node.news() == [("amdgpu.reset-failed", "fail", 1)]
    node.restart()
    node.log(f"{AMD.replace('3b', '5c')}GPU reset(1) failed")
    assert node.news(after=1) == []


def test_a_state_reported_without_an_address_is_ended_without_one(node):
    node.log("[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring gfx timeout, signaled seq=1")
    assert node.news(after=30) == [("amdgpu.ring-timeout", "warn", 1)]
    node.log(f"{AMD}GPU reset(1) succeeded!")
    assert (None, ("amdgpu.ring-timeout",)) in [(each.pci, each.ids) for each in node.poll().recoveries]


def test_a_driver_reload_is_a_reset_of_no_one_address(node):
    node.log(*node.rules.samples("nvidia.driver-loaded"))
    assert [(each.kind, each.pci) for each in node.poll().recoveries] == [("reset", None)]


def test_old_events_warn_only_if_a_reset_would_have_cleared_them(node):
    node.log(f"{XID}119, Timeout", f"{XID}79, off", ago=90_000)
    assert node.news() == [("xid.79", "fail", 1), ("xid.119", "warn", 1)]


def test_an_old_event_of_amdgpu_stands_since_its_reset_would_be_in_the_log(node):
    node.log(f"{AMD}poison is consumed by client 12, kick off gpu reset flow", ago=90_000)
    assert node.news() == [("amdgpu.poison-consumed", "fail", 1)]


def test_lost_records_are_unknown_and_may_have_held_an_outcome(node):
    node.log(f"{AMD}GPU reset begin!")
    assert node.news() == []
    node.sequence += 40
    node.log("anything", priority=14)
    (gap,) = node.poll(after=30).findings
    assert (gap.id, gap.status, gap.clears[0], gap.last_seen) == (
        "log.gap",
        "unknown",
        "time",
        EPOCH + node.now - 30,
    )


def test_a_backlog_is_read_in_parts_and_judged_by_its_own_clock(node):
    node.log(f"{AMD}ring gfx timeout, signaled seq=1", *["noise " * 20] * 2000, ago=500)
    node.log(f"{AMD}Ring gfx reset succeeded", ago=499)
    parts = [node.live.poll(0)]
    while not parts[-1].caught_up:
        parts.append(node.live.poll(0))
    assert len(parts) > 2
    assert [each.id for news in parts for each in news.findings] == ["amdgpu.job-hang"]


def test_the_device_overruns_and_its_clock_drifts(node, monkeypatch):
    node.log("before")
    node.poll()
    behind = b"3,600,%d,-;%bGPU reset begin!\n" % ((node.now - 300) * 1e6, AMD.encode())
    answers = [BrokenPipeError(), behind]

    def read(descriptor, size):
        answer = answers.pop(0) if answers else BlockingIOError()
        if isinstance(answer, OSError):
            raise answer
        return answer

    node.live._log.is_device = True
    monkeypatch.setattr(kmsg, "os", SimpleNamespace(read=read, close=os.close))
    assert node.news(after=1) == [("log.gap", "unknown", 1)]
    assert node.news(after=20) == [("amdgpu.reset-unfinished", "fail", 1)]


@pytest.mark.parametrize(
    ("ago", "later_record", "waits"), [(45, False, True), (45, True, False), (900, False, False)]
)
def test_a_first_look_allows_for_drift_once(ago, later_record, waits, node, monkeypatch):
    class Device(kmsg.Kmsg):
        def __init__(self, path):
            super().__init__(path)
            self.is_device = True

        def read(self):
            records = [kmsg.parse(line) for line in os.read(self._descriptor, 4096).splitlines()]
            return list(filter(None, records)) or None

    monkeypatch.setattr(live_module, "Kmsg", Device)
    node.log(f"{AMD}GPU reset begin!", ago=ago)
    node.log(*["noise"] * later_record)
    if waits:
        assert node.poll().under_way == ("amdgpu.reset-unfinished",)
        node.restart()
        node.now += 21
    assert node.news() == [("amdgpu.reset-unfinished", "fail", 1)]


def test_a_log_that_cannot_be_read_says_why_and_is_tried_again(node):
    node.path.unlink()
    assert node.poll().problem.kind == "unsupported"
    node.path.symlink_to(os.devnull)
    assert node.poll(after=1).problem.kind == "unsupported"
    assert node.poll(after=60).problem.kind == "failed"
    node.path.unlink()
    node.log(f"{XID}79, off")
    news = node.poll(after=60)
    assert news.problem is None and len(news.findings) == 1


def test_junk_or_another_boots_memory_starts_afresh(node):
    node.log(f"{XID}79, off", f"{AMD}GPU reset begin!")
    node.poll()
    good = node.live.memory
    spoiled = [good | {key: junk} for key in good for junk in ("junk", [[]], float("nan"), {"a": 1})]
    spoiled += [good | {"waiting": [good["waiting"][0] | {key: [1]}]} for key in good["waiting"][0]]
    for memory in [{}, {"version": 1}, *spoiled]:
        node.live.close()
        node.live = Live(node.rules, memory)
        assert node.news() == [("xid.79", "fail", 1)], memory


@given(st.text(), st.integers(0, 191), st.integers(0, 2**63))
def test_any_message_survives_the_devices_escaping(message, priority, sequence):
    line = b"%d,%d,1500000,-;%b" % (priority, sequence, kmsg.escape(message))
    record = kmsg.parse(line)
    assert b"\n" not in line
    assert (*record[:3], record.message) == (priority // 8, sequence, 1.5, message)


@given(st.sampled_from([b"", b" ", b"3,1,", b"3,1,2,-;\\x"]), st.binary())
def test_any_bytes_are_a_record_or_nothing(start, rest):
    record = kmsg.parse(start + rest)
    assert record is None or (start != b" " and isinstance(record.message, str))


def test_the_simulator_logs_each_fault_once_and_reboots(tmp_path, monkeypatch, rules):
    monkeypatch.setenv("GPUHEALTH_ROOT", str(tmp_path))
    backend = SimpleNamespace(gpus=[SimpleNamespace(pci=f"0001:{bus}:00.0") for bus in ("1a", "2a")])
    log, live = KernelLog(tmp_path, backend), Live(rules, None)

    def shown(*texts):
        log.show([faults.parse(text) for text in texts])
        return [(each.id, each.pci, each.count) for each in live.poll(1).findings]

    assert shown() == []
    assert shown("xid:gpu=1,count=3") == [("xid.79", "0001:2a:00.0", 3)]
    assert shown("xid:gpu=1,count=3", "kernel-log:gpu=0") == [("amdgpu.reset-failed", "0001:1a:00.0", 1)]
    boot = live.memory["boot"]
    assert shown("kernel-log:gpu=0", "xid:gpu=0,code=999", "reboot") == [("xid.999", "0001:1a:00.0", 1)]
    assert live.memory["boot"] != boot
    assert shown("kernel-log:rule=log.gap") == [("log.gap", None, 1)]
    live.close()


def test_a_negative_place_is_junk(rules):
    kept = remember(Place("boot", -2, skew=7.0), Judge(rules))
    assert recall(kept, "boot", rules)[0] == Place("boot")


def test_an_unknown_error_is_told_once_by_its_records_level(node):
    node.log(f"{AMD}VRAM is 0 bytes")
    node.log(f"{AMD}Failed to pre-set display count as 0!", priority=6)
    node.log(f"{AMD}Failed, says a user", priority=11)
    assert node.news() == [("driver.unrecognised", "warn", 1)]
    assert node.news(1) == []


def test_a_trace_may_span_polls(node, rules):
    *start, frame = rules.samples("driver.oops")
    node.log(*start)
    assert node.news() == [("kernel.oops", "warn", 1)]
    node.log(frame)
    assert node.news(1) == [("driver.oops", "fail", 1)]


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        ("dm-3", ("filesystem.error", "warn")),
        ("nvme9n1", ("filesystem.error", "warn")),  # detached, so it has left /sys
        ("md0", ("filesystem.stopped", "fail")),  # the node's, which a pod also uses
        ("nvme1n1", ("filesystem.stopped", "fail")),
    ],
)
def test_a_pods_own_volume_does_not_fail_the_node(node, tmp_path, device, expected):
    pods = "/var/lib/kubelet/pods/1/volumes/kubernetes.io~csi"
    mounts = [
        ("253:3", "/var/lib/kubelet/plugins/kubernetes.io/csi/a/globalmount", "/dev/mapper/a"),
        ("253:3", f"{pods}/a/mount", "/dev/mapper/a"),
        ("259:9", f"{pods}/b/mount", "/dev/nvme9n1"),
        ("9:0", "/raid", "/dev/md0"),
        ("9:0", f"{pods}/c/mount", "/dev/md0"),
    ]
    table = "".join(f"1 2 {number} / {point} rw - xfs {source} rw\n" for number, point, source in mounts)
    tree.write(tmp_path / "proc/1/mountinfo", table)
    tree.write(tmp_path / "sys/class/block/dm-3/dev", "253:3\n")
    node.log(f"EXT4-fs ({device}): Remounting filesystem read-only")
    assert node.news() == [(*expected, 1)]
