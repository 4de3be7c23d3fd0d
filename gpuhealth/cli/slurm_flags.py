"""The commands behind the plugin's --gpu-check and --gpu-profiling."""

import re

import click

from gpuhealth.cli.common import emit
from gpuhealth.core import config
from gpuhealth.core.errors import CannotRunError, UsageError
from gpuhealth.core.findings import exit_status


@click.command("gpu-check", hidden=True)
@click.argument("level")
def gpu_check(level: str) -> int:
    """Test the job's GPUs, as its user. Only a failure stops the job, and has the agent test the GPU."""
    from gpuhealth.agent import request_client
    from gpuhealth.containers import settings as container_settings
    from gpuhealth.reports import diagnosis
    from gpuhealth.reports.page import Page
    from gpuhealth.validators import host, plan, runner

    if not re.fullmatch("[1-4]", level):
        raise UsageError(f"--gpu-check takes a level from 1 to 4, not '{level}'.")
    settings, page = config.load(), Page()
    if not (allowed := min(int(level), container_settings.load(settings)["max_gpu_check"])):
        emit("gpuhealth: This site has switched --gpu-check off, so the job starts untested.")
        return 0
    chosen = plan.parameters(settings, (f"{name}.enabled=false" for name in host.TESTS))
    report = runner.diagnose(plan.choose(str(allowed), chosen), settings, stores=False)
    report = request_client.with_requests(report)
    capped = ", the highest that this site allows" * (allowed < int(level))
    diagnosis.heading(page, report, f"gpuhealth --gpu-check at level {allowed}{capped},")
    diagnosis.findings(page, report)
    diagnosis.verdict(page, report)
    emit(str(page))
    return exit_status("fail") if report.verdict == "fail" else 0


@click.command("pause-profiler", hidden=True)
@click.argument("job", type=click.IntRange(0))
def pause_profiler(job: int) -> int:
    """Keep the agent's counters off this job's GPUs until its epilog."""
    from gpuhealth.agent import control
    from gpuhealth.slurm import bulletin
    from gpuhealth.store import allocations

    allocation = allocations.read(str(job))
    if allocation is None or allocation.ended:
        raise CannotRunError(
            "--gpu-profiling needs gpuhealth's prolog and epilog, which did not see this job."
        )
    allocations.add(str(job), profiling=1)
    if bulletin.read() and (problem := control.give(control.Order(control.SPARE))):
        raise CannotRunError(problem)
    return 0
