"""What Slurm's health check runs, and the agent too: drain if need be, and start what takes longer."""

from gpuhealth.core import config
from gpuhealth.core.config import Config
from gpuhealth.slurm import assessment, calls, commands, idle, idle_schedule, notes, recovery
from gpuhealth.slurm.assessment import Assessment
from gpuhealth.slurm.controller import ControllerError
from gpuhealth.slurm.notes import HOLDING
from gpuhealth.slurm.steward import Steward

_WORK = "work"


def _has_work(steward: Steward, found: Assessment) -> bool:
    settings = steward.settings
    wants_test = bool(idle_schedule.due(found.gpus, settings) or calls.due(found.findings, settings))
    return notes.read(HOLDING) is not None or (wants_test and found.can_be_tested)


def run(settings: Config) -> None:
    steward = Steward(settings)
    found = assessment.assess(settings.slurm.hook_timeout / 2)
    steward.tend(found.lasting_faults(settings))
    calls.look_for_prolog(steward.site.conf)
    with notes.lock(_WORK) as nobody_works:
        start = nobody_works and _has_work(steward, found) and notes.read("problems/controller") is None
    if start:
        with notes.path("hooks.log").open("ab") as log:
            commands.start_detached([*commands.GPUHEALTH, "slurm", "work"], log)


def work(settings: Config) -> None:
    steward = Steward(settings)
    with notes.lock(_WORK, 1) as held:
        try:
            if held and notes.read(HOLDING) is not None:
                recovery.recover(steward)
            elif held:
                idle.test(steward)
        except ControllerError as error:
            notes.report("controller", f"Nothing was changed in Slurm, since {error}.")


def main() -> None:
    """For the agent."""
    run(config.load())
