"""The simulated kernel's log and boot id."""

import re
import time
import uuid
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from gpuhealth.core.config import Config
from gpuhealth.core.errors import suggest
from gpuhealth.devices.host.kmsg import escape
from gpuhealth.simulator import tree
from gpuhealth.simulator.faults import Fault
from gpuhealth.simulator.node import Backend

if TYPE_CHECKING:
    from gpuhealth.validators.kernel_log import Rules

_LOGGED_KINDS = ("xid", "kernel-log")
_SAMPLE_GPU = re.compile(r"0000:3b:00(\.0)?")  # the samples give NICs and switches other addresses
_GAP = "log.gap"
_BOOT_MESSAGES = (
    "Linux version 6.8.0-simulated (gpuhealth) #1 SMP PREEMPT_DYNAMIC",
    "RAS: Correctable Errors collector initialized.",
    "EDAC MC: Ver: 3.0.0",
    "pcieport 0000:00:01.1: AER: enabled with IRQ 26",
    "EXT4-fs (nvme0n1p2): mounted filesystem with ordered data mode. Quota mode: none.",
)


@cache
def _rules() -> "Rules":
    from gpuhealth.validators.kernel_log import load  # most simulations never need them

    return load(Config())


def _rule_of(fault: Fault) -> str:
    return f"xid.{fault.values['code']}" if fault.kind == "xid" else str(fault.values["rule"])


def check(fault: Fault) -> None:
    """Raises UsageError if the fault names a rule that has no sample."""
    if fault.kind == "kernel-log" and (rule := _rule_of(fault)) != _GAP and not _rules().samples(rule):
        named = (id for id in _rules().entries if "xid." not in id)
        raise fault.error(f"there is no rule '{rule}'. {suggest(rule, [*named, 'xid.79', 'sxid.20034'])}")


class KernelLog:
    def __init__(self, root: Path, backend: Backend) -> None:
        self._root = root
        self._backend = backend
        self._shown: set[str] = set()
        self._boot()

    def _boot(self) -> None:
        # Emptied first, so that no reader takes the old records for the new boot's.
        tree.write(self._root / "dev/kmsg", "")
        tree.write(self._root / "proc/sys/kernel/random/boot_id", f"{uuid.uuid4()}\n")
        self._sequence = 0
        self._append(_BOOT_MESSAGES, level=6)

    def show(self, faults: Sequence[Fault]) -> None:
        """Logs each fault once, when it appears. A reboot that comes with others comes first."""
        new = {each.text: each for each in faults if each.text not in self._shown}.values()
        self._shown = {each.text for each in faults}
        if any(each.kind == "reboot" for each in new):
            self._boot()
        for fault in (each for each in new if each.kind in _LOGGED_KINDS):
            self._log(fault)

    def _log(self, fault: Fault) -> None:
        rule, count = _rule_of(fault), fault.values["count"]
        if rule == _GAP:
            self._sequence += count
            self._append(["printk: the records before this one were overwritten"], level=6)
            return
        for index, gpu in enumerate(self._backend.gpus):
            if fault.strikes(index):
                self._append([_at(gpu.pci, each) for each in _rules().samples(rule)], level=3, times=count)

    def _append(self, messages: Iterable[str], level: int, times: int = 1) -> None:
        escaped = [escape(each) for each in messages]
        with (self._root / "dev/kmsg").open("ab") as log:
            for _ in range(times):
                for message in escaped:
                    log.write(
                        b"%d,%d,%d,-;%b\n" % (level, self._sequence, time.monotonic_ns() // 1000, message)
                    )
                    self._sequence += 1


def _at(pci: str, sample: str) -> str:
    """An Xid leaves out the function's number."""
    return _SAMPLE_GPU.sub(lambda found: pci if found[1] else pci.rpartition(".")[0], sample)
