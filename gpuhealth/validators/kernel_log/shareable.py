"""A line of the kernel log with nothing in it that names a user's work."""

import re

from gpuhealth.core.scrubbing import REMOVED, scrubbed

_LONGEST_MESSAGE = 400

# Lines that are kept only in part. Each is tried at the start, before the drivers' lines.
_REWORDED = [
    (re.compile(pattern, re.DOTALL), wording)
    for pattern, wording in (
        (r"traps: .{0,15}(\[\d+\] (?:general protection|trap))", rf"traps: {REMOVED}\1 {REMOVED}"),
        (r".{0,15}(\[\d+\]: segfault at [0-9a-f]+)", rf"{REMOVED}\1"),
        (r"((?:Memory cgroup o|O)ut of memory(?: \(\w+\))?: Kill(?:ed)? process \d+) ", rf"\1 ({REMOVED})"),
        (r"(Memory failure: \w+: (?:Sending SIGBUS to|Killing|forcibly killing)) ", rf"\1 {REMOVED}"),
        (r"((?:NMI )?(?:watchdog: )?BUG: soft lockup - CPU#\d+ stuck for \d+s!)", rf"\1 {REMOVED}"),
        (r"INFO: task .{0,64}(:\d+ blocked [\w /]{1,60} seconds)", rf"INFO: task {REMOVED}\1"),
        (r"(BUG: scheduling while atomic): ", rf"\1: {REMOVED}"),
        (r"(WARNING: CPU: \d+ PID: \d+ at )\S+( [\w.]+\+0x\w+/0x\w+(?: \[\w+\])?)?", rf"\1{REMOVED}\2"),
        (r"nfs: server \S+( not responding, [a-z ]+)", rf"nfs: server {REMOVED}\1"),
        (r"Lustre.{1,300}( was lost; in progress)", rf"Lustre: {REMOVED}: Connection to {REMOVED}\1"),
        (r"Lustre.{1,120}( This client was evicted by)", r"LustreError:\1"),
        (r"(LustreError: \d+:\d+:\([\w.]+:\d+:\w+\(\)\) LBUG)", r"\1"),
        (r"(?:---\[ end )?(Kernel panic - not syncing: [\w ]{1,60})", r"\1"),  # a path may follow
        (r"(NETDEV WATCHDOG: \S{1,15} \(\w*\): transmit queue \d+ timed out)", r"\1"),
        (r"(?:[\w-]+ \S+ )?(\S{1,15}: NETDEV WATCHDOG: CPU: \d+: transmit queue \d+ timed out)", r"\1"),
        (r"(\S{1,15}: transmit timeout: latency \d+ msecs)", r"\1"),
        (r"(Linux version \d[\w.+~-]*)", r"\1"),  # the rest names who built it
    )
]
# A process can call itself "NVRM: ", and some messages begin with its name.
_LED_BY_A_PROCESS = re.compile(
    r"(?s).{0,15}(?:\[\d+\]| \(\d+\)|/\d+: | invoked oom-killer|: page allocation |: vmalloc)"
)
_ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"
_OF_HARDWARE = re.compile(
    r"NVRM: |nvidia[\w-]*[ :]|SXid \(|amdgpu[ :]|\[drm[\]:]|kfd kfd: "
    rf"|(?:pcieport|mlx5_core|bnxt_en|ionic|nvme|vfio-pci) {_ADDRESS}|infiniband \w+: "
    r"|AMD-Vi: Event logged |DMAR: \[DMA |qcm fence wait loop |The cp might be in |GPFS Deadman Switch "
    r"|BUG: (?:kernel NULL|unable to handle)|Unable to handle kernel |Oops: .{0,100} \[#\d+\] (?:SMP|PREEMPT)"
    r"|Call [Tt]race:$| ?</TASK>$|---\[ end trace \w+ \]---$"
    r"|(?:RIP: \w{4}:|pc : | )[\w.]+\+0x\w+/0x\w+(?: \[\w+\])?$"
    rf"|[\w-]{{1,32}} {_ADDRESS}: +(?:AER: |DPC: |PCIe Bus Error|device \[|\[ ?\d+\] )"
    r"|mce: \[Hardware Error\]|(?:\{\d+\})?\[Hardware Error\]|EDAC |Memory failure: "
    r"|(?:\w+:? )?Injecting memory failure "
    r"|nvme nvme\d|md/raid|md: \w+: |(?:blk_update_request: )?(?:I/O|critical \w+) error, dev "
    r"|(?:EXT4-fs|XFS|BTRFS)(?: error| critical| info)? \(.*(?i:read-?only|shut|corrupt|error)"
    r"|(?:EXT4-fs|BTRFS) (?:error|critical) \("
)
# A name has up to 15 characters, commas among them. What follows it says what kind of Xid this is.
_XID_NAME = re.compile(r"(NVRM: Xid \([^)]*\): \d+, pid=[^,]*, name=)(?:.{0,15}(?=, )|[^,]*)", re.DOTALL)
# Nothing after one of these is kept.
_NAMES_FOLLOW = re.compile(
    r"\b(?:process|proc_?name|comm|task|thread|name|cmdline|path|(?:host|sub)?nqn)\b|\bclient(?= ['\"])"
    r"|\bpid[ =:]*\d+(?= ?[(\[])",
    re.IGNORECASE,
)


def shareable(message: str) -> str | None:
    """What others may read of the message. None if it is not of a known kind."""
    message = message[: 2 * _LONGEST_MESSAGE]
    for pattern, wording in _REWORDED:
        if found := pattern.match(message):
            return found.expand(wording)
    if _LED_BY_A_PROCESS.match(message) or not _OF_HARDWARE.match(message):
        return None
    start = ""
    if xid := _XID_NAME.match(message):
        start, message = xid[1] + REMOVED, message[xid.end() :]
    if marker := _NAMES_FOLLOW.search(message):
        message = f"{message[: marker.end()]} {REMOVED}"
    return (start + scrubbed(message))[:_LONGEST_MESSAGE]
