"""Finds the usual mistakes in a node's set-up for Slurm. It changes nothing and runs no hook."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gpuhealth.core.child import Channel, Child, Ended, stop
from gpuhealth.core.config import Config
from gpuhealth.reports.checkup import Check
from gpuhealth.slurm.doctor import cluster, containers, devices, facts, hooks, operation
from gpuhealth.slurm.doctor.facts import Answer, Facts, UnknownError

CHECKS: dict[str, Callable[[Facts], Answer]] = {
    "scontrol": cluster.scontrol,
    "slurm.conf": cluster.conf_file,
    "controller": cluster.controller,
    "node": cluster.node_name,
    "prolog": partial(hooks.installed, "prolog"),
    "epilog": partial(hooks.installed, "epilog"),
    "healthcheck": partial(hooks.installed, "healthcheck"),
    "interpreter": hooks.interpreter,
    "permissions": hooks.permissions,
    "local-files": hooks.local_files,
    "configuration": hooks.configuration,
    "time-limits": hooks.time_limits,
    "requeue": cluster.requeue,
    "prolog-flags": cluster.prolog_flags,
    "health-schedule": cluster.health_schedule,
    "start-timeouts": cluster.start_timeouts,
    "job-tracking": cluster.job_tracking,
    "device-isolation": devices.isolation,
    "gres-count": devices.count,
    "gres-files": devices.files,
    "gres-variables": devices.variables,
    "plugin": containers.library,
    "plugstack": containers.in_plugstack,
    "pyxis": containers.pyxis,
    "container-store": containers.store,
    "container-start": containers.start,
    "memlock": containers.memlock,
    "agent": operation.agent,
    "hook-problems": operation.hook_problems,
    "repair": operation.repair,
    "mode": operation.mode,
    "budget": operation.budget,
}
_OF_A_NODE = ("node", "gres-count", "gres-files", "gres-variables")


def _attempt(tasks: Sequence[Callable[[], object]], channel: Channel) -> None:
    for task in tasks:
        try:
            channel.send(task())
        except UnknownError as error:
            channel.send(error)
        except Exception as error:  # one broken check must not hide the others
            channel.send(UnknownError(f"{type(error).__name__}: {error}"))


def _each_within(seconds: float, tasks: Sequence[Callable[[], object]]) -> list[Any]:
    """Each task's result, or an UnknownError. Any file may be on a hung mount, so a child does the work."""
    results: list[Any] = []
    while len(results) < len(tasks):
        child = Child(partial(_attempt, tasks[len(results) :]))
        try:
            while len(results) < len(tasks):
                result = child.receive(seconds)
                if result is None or isinstance(result, Ended):
                    results.append(
                        UnknownError(f"The check {result or f'did not finish within {seconds:g} s'}.")
                    )
                    break
                results.append(result)
        finally:
            stop([child])
    return results


def _gather(config: Config) -> Facts:
    found, read = Facts(config), config.timeouts.read
    controller = config.slurm.controller_timeout + read
    for name, task, seconds in (
        ("site", facts.find_site, read),
        ("file", facts.read_file, read),
        ("live", facts.ask_settings, controller),
        ("nodes", facts.ask_nodes, controller),
        ("srun_help", facts.ask_srun, controller),
        ("gpus", facts.list_gpus, config.timeouts.driver_start + read),
        ("hooks", facts.find_hooks, read),
    ):
        found.gathered[name] = _each_within(seconds, [partial(task, found)])[0]
    return found


def _answer(name: str, found: Facts) -> Answer:
    if name in _OF_A_NODE and found.is_only_for_submitting:
        return Answer("skip", "This is a submit host, and no node.")
    return CHECKS[name](found)


def examine(config: Config) -> list[Check]:
    found = _gather(config)
    answers = _each_within(2 * config.timeouts.read, [partial(_answer, name, found) for name in CHECKS])
    return [
        Check(name, "unknown", str(answer)) if isinstance(answer, UnknownError) else Check(name, *answer)
        for name, answer in zip(CHECKS, answers, strict=True)
    ]
