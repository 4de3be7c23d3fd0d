"""Asks and tells the controller, through scontrol and squeue, each time with a deadline."""

import calendar
import contextlib
import os
import re
import subprocess
import time
from dataclasses import dataclass, field

from gpuhealth.slurm.site import Site

PREFIX = "gpuhealth:"
HELD = f"{PREFIX} held"
RETURNING = f"{PREFIX} returning"  # its hold has ended, and its test is still to pass

_FIELD = re.compile(r"^   ([A-Za-z]+)=(.*(?:\n(?!   [A-Za-z]+=).+)*)", re.MULTILINE)
_SET_BY = re.compile(r" \[[^\[\]]*@([^\[\]]*)\]$", re.MULTILINE)
# Slurm's own time of a reason starts afresh whenever it is rewritten, so ours carry that of the drain.
_SINCE = re.compile(r" since ([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}Z)")
_SINCE_FORMAT = "%Y-%m-%dT%H:%MZ"
_GPUS = re.compile(r"(?:^|,)gpu\b(?:[^,(]*:([0-9]{1,6})(?=[,(]|$))?")
_OUT_OF_SERVICE = {"DRAIN", "DRAINED", "DRAINING", "FAIL", "FAILING", "DOWN"}
_IN_OTHER_HANDS = ("MAINT", "REBOOT", "POWER", "NOT_RESPONDING", "FUTURE", "UNKNOWN", "INVAL", "FAIL")


class ControllerError(Exception):
    """It did not answer, or refused."""


@dataclass(frozen=True)
class Node:
    name: str
    states: frozenset[str]
    reason: str = ""
    comment: str = ""
    gpus: int = 0  # as GRES counts them
    address: str = ""
    partitions: tuple[str, ...] = ()
    reason_time: float | None = field(default=None, compare=False)
    drained_at: float | None = None  # as our reason says, which `reason` leaves out

    @property
    def has_gpus(self) -> bool:
        return self.gpus > 0

    @property
    def way_back(self) -> str:
        """The state to ask for. A node that rebooted unannounced is also down, with our reason on it."""
        return "RESUME" if "DOWN" in self.states else "UNDRAIN"

    @property
    def is_out(self) -> bool:
        return bool(self.states & _OUT_OF_SERVICE)

    @property
    def is_ours(self) -> bool:
        """Whether we drained it, and nobody has said otherwise since."""
        return self.is_out and self.reason.startswith(PREFIX)

    @property
    def is_in_other_hands(self) -> bool:
        return any(state.startswith(_IN_OTHER_HANDS) for state in self.states)


def _reason_time(reason: str) -> float | None:
    try:
        return time.mktime(time.strptime(_SET_BY.findall(reason)[0], "%Y-%m-%dT%H:%M:%S"))
    except (IndexError, ValueError, OverflowError):
        return None


def dated(reason: str, drained_at: float | None) -> str:
    """The action stays at the end, where programs look for it."""
    if drained_at is None:
        return reason
    since = time.strftime(_SINCE_FORMAT, time.gmtime(drained_at))
    return re.sub(r"(?=, action )|$", f" since {since}", reason, count=1)


def _undated(reason: str) -> tuple[str, float | None]:
    if reason.startswith(PREFIX) and (since := _SINCE.search(reason)):
        with contextlib.suppress(ValueError):
            return reason.replace(since[0], "", 1), calendar.timegm(time.strptime(since[1], _SINCE_FORMAT))
    return reason, None


def parse_nodes(text: str) -> list[Node]:
    """From `scontrol show nodes`. Free text has lines of its own, so it cannot pass for another field."""
    nodes = []
    for block in re.split(r"^(?=NodeName=)", text, flags=re.MULTILINE)[1:]:
        lines: dict[str, str] = {}
        for key, rest in _FIELD.findall(block):
            lines.setdefault(key, "" if rest == "(null)" else rest)
        state = lines.get("State", "UNKNOWN").partition(" ")[0]
        states = {*re.findall("[A-Z_]+", state), *["NOT_RESPONDING"] * ("*" in state)}
        name, reason = block.split()[0].removeprefix("NodeName="), lines.get("Reason", "")
        text, drained_at = _undated(_SET_BY.sub("", reason))
        nodes.append(
            Node(
                name,
                frozenset(states),
                text,
                lines.get("Comment", ""),
                gpus=sum(int(count or 1) for count in _GPUS.findall(lines.get("Gres", "").strip())),
                address=lines.get("NodeAddr", name).partition(" ")[0],
                partitions=tuple(lines.get("Partitions", "").replace(",", " ").split()),
                reason_time=drained_at or _reason_time(reason),
                drained_at=drained_at,
            )
        )
    return nodes


class Controller:
    def __init__(self, site: Site, timeout: float) -> None:
        self.site = site
        self._timeout = timeout

    def path(self, program: str) -> str:
        beside_scontrol = os.path.join(os.path.dirname(self.site.scontrol), program)
        return self.site.scontrol if program == "scontrol" else beside_scontrol

    def run(self, program: str, *arguments: str) -> str:
        """It gets only what finds the controller and tells the time. More could filter its output."""
        path = self.path(program)
        environment = {name: os.environ[name] for name in ("SLURM_CONF_SERVER", "TZ") if name in os.environ}
        environment |= {"PATH": os.defpath, **({"SLURM_CONF": self.site.conf} if self.site.conf else {})}
        what = f"`{program} {' '.join(arguments[:2])}`"
        try:
            done = subprocess.run(
                [path, *arguments],
                capture_output=True,
                stdin=subprocess.DEVNULL,
                timeout=self._timeout,
                env=environment,
            )
        except subprocess.TimeoutExpired:
            raise ControllerError(f"{what} gave no answer within {self._timeout:g} s") from None
        except OSError as error:
            raise ControllerError(f"cannot run {path}: {error.strerror}") from None
        if done.returncode:
            said = os.fsdecode(done.stderr or done.stdout).strip().rpartition("\n")[2]
            raise ControllerError(f"{what} failed: {said[:200]}")
        return os.fsdecode(done.stdout)

    def own(self, nodes: list[Node]) -> Node:
        for node in nodes:
            if node.name == self.site.node:
                return node
        raise ControllerError(f"it knows no node named '{self.site.node}'. Set slurm.node")

    def nodes(self) -> list[Node]:
        return parse_nodes(self.run("scontrol", "--all", "show", "nodes"))

    def node(self) -> Node:
        return self.own(parse_nodes(self.run("scontrol", "--all", "show", "node", self.site.node)))

    def update(self, **fields: str) -> None:
        self.run("scontrol", "update", f"nodename={self.site.node}", *map("=".join, fields.items()))

    def jobs(self) -> set[str]:
        """Those that hold any of this node, suspended and completing ones too."""
        states = "--states=RUNNING,SUSPENDED,COMPLETING,CONFIGURING,STOPPED"
        return set(
            self.run(
                "squeue", "--all", "--noheader", f"--nodelist={self.site.node}", states, "--format=%A"
            ).split()
        )

    def tell(self, job: str, text: str) -> None:
        """On a waiting srun's terminal, and in the job's record, which is all that a batch job has yet."""
        with contextlib.suppress(ControllerError):
            self.run("scontrol", "notify", job, text)
        with contextlib.suppress(ControllerError):
            earlier = re.search(
                r"^   AdminComment=(.*?) ?$", self.run("scontrol", "show", "job", job), re.MULTILINE
            )
            kept = earlier[1].partition(PREFIX)[0].strip() if earlier else ""  # the site's own
            self.run("scontrol", "update", f"jobid={job}", f"admincomment={f'{kept} {text}'.strip()}")
