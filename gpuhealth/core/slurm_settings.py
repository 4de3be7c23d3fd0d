"""The `slurm` section of the configuration."""

import re
from dataclasses import dataclass
from typing import Literal

from gpuhealth.core.schema import parse_seconds, setting


def _time(default: float, help: str, low: float = 0.1) -> float:
    return setting(default, help, low=low, high=365 * 86400, parse=parse_seconds)


def _budget(text: str) -> str:
    share = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,6})?) *%", text)
    if not (0 < float(share[1]) <= 100 if share else re.fullmatch("[1-9][0-9]{0,6}", text)):
        raise ValueError("a number of nodes from 1, or a percentage such as 5%")
    return text.replace(" ", "")


def _count(budget: str, nodes: int) -> int:
    return max(1, int(float(budget[:-1]) * nodes / 100 + 1e-9)) if budget.endswith("%") else int(budget)


def _program(text: str) -> str:
    if not text.startswith("/"):
        raise ValueError("the absolute path of a program")
    return text


@dataclass(frozen=True)
class PrologTest:
    """It runs before a job that meets all of its conditions."""

    run: tuple[str, ...] = setting(("sdc",), "As `diag -r`: a level, or names of tests.")
    parameters: str = setting("sdc.duration=10", "As `diag -p`.")
    min_nodes: int = setting(0, "Only for jobs of at least this many nodes.", low=0)
    min_gpus: int = setting(1, "Only for jobs with at least this many GPUs on this node.", low=1)
    partitions: tuple[str, ...] = setting((), "Only in these partitions.")
    older_than: float = _time(0, "Only if the job's GPUs have not passed it for this long.", low=0)
    timeout: float = _time(120, "After this the job starts untested.")


@dataclass(frozen=True)
class IdleTest:
    every: float | None = setting(
        None,
        "How often each idle GPU is tested. 0: never. Default: 24h where Slurm runs our prolog.",
        low=0,
        high=365 * 86400,
        parse=parse_seconds,
    )
    run: tuple[str, ...] = setting(("memory", "sdc"), "As `diag -r`.")
    parameters: str = setting("sdc.duration=10", "As `diag -p`.")
    timeout: float = _time(300, "For one run.")


@dataclass(frozen=True)
class Slurm:
    mode: Literal["observe", "enforce"] = setting(
        "observe", "observe only records what would have been done."
    )
    max_drained: str | None = setting(
        None,
        "The most nodes that we keep drained, in the whole cluster. Default: 25%, or up to 4 in a small one.",
        parse=_budget,
    )
    max_drained_per_hour: str | None = setting(
        None,
        "The most of those that were drained in the last hour. Default: 5% and at least 2, "
        "or no limit if max_drained is set.",
        parse=_budget,
    )
    allow_simulated: bool = setting(False, "Let a simulated node's findings drain it.")
    kill_leftovers: bool = setting(False, "Let the epilog kill the ended job's processes on its GPUs.")
    leftover_grace: float = _time(15, "How long the epilog waits for them to go.", low=0)
    repair: str | None = setting(None, "Run once on a drained, idle node, before its test.", parse=_program)
    repair_timeout: float = _time(900, "For the repair program.")
    interval: float = _time(30, "Between the agent's looks at a node that is drained, or should be.")
    retest_interval: float = _time(
        900, "Between tests of a drained node that fails them, or tests that decide nothing."
    )
    hook_timeout: float = _time(45, "For a hook, apart from its prolog test.", low=1)
    controller_timeout: float = _time(8, "For one call to the controller.")
    conf: str | None = setting(None, "slurm.conf. Default: the one that the hooks were last run with.")
    node: str | None = setting(None, "This node's name. Default: the one that the hooks were last run with.")
    scontrol: str | None = setting(None, "Default: the one found at install.", parse=_program)
    prolog_tests: tuple[PrologTest, ...] = setting(
        (), "Active tests before chosen jobs. The first that fits runs."
    )
    idle_test: IdleTest = IdleTest()

    def budget(self, nodes: int) -> int:
        if self.max_drained:
            return _count(self.max_drained, nodes)
        return max(_count("25%", nodes), min(4, (nodes + 1) // 2))

    def hourly_budget(self, nodes: int) -> int:
        if given := self.max_drained_per_hour or self.max_drained:
            return _count(given, nodes)
        return max(2, _count("5%", nodes))
