import os
import shutil
from pathlib import Path

import click

from gpuhealth.cli.common import (
    Parsed,
    config_option,
    csv_option,
    emit,
    gpus_option,
    html_option,
    json_option,
    parameters_option,
    strict_option,
)
from gpuhealth.core import config
from gpuhealth.core.errors import CannotRunError, UsageError
from gpuhealth.core.findings import exit_status
from gpuhealth.core.schema import parse_seconds
from gpuhealth.reports import dcgm, diagnosis, json_format, listing
from gpuhealth.reports.progress import progress_bar
from gpuhealth.validators import plan, runner


def _check_program(replay: bool, program: tuple[str, ...]) -> None:
    if replay and not program:
        raise UsageError("--replay needs a program: gpuhealth diag --replay -- COMMAND.")
    if program and not replay:
        raise UsageError(
            f"Unexpected argument '{program[0]}'. A level goes after -r, and a program after --replay --."
        )
    if program and not shutil.which(program[0]):
        raise UsageError(f"Cannot run {program[0]}: it was not found, or is not executable.")


@click.command("diag", context_settings={"allow_interspersed_args": False})
@click.option(
    "-r",
    "--run",
    default="1",
    metavar="LEVEL|TESTS",
    help="1 to 4, or test names with commas between. Default: 1.",
)
@gpus_option
@parameters_option
@click.option(
    "--iterations",
    type=click.IntRange(1, 10_000),
    default=1,
    metavar="N",
    help="Repeat, stopping after a failure.",
)
@click.option(
    "-t",
    "--timeout",
    type=Parsed("TIME", parse_seconds, 0, 365 * 86400, "at most a year"),
    help="Stop after this long, such as 90 or 10m, and report what finished.",
)
@click.option("--replay", is_flag=True, help="Run COMMAND on each GPU several times, and compare its output.")
@click.option("--list", "list_tests", is_flag=True, help="Show the tests and their parameters.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["text", "json", "dcgm"]),
    help="dcgm is `dcgmi diag -j`'s JSON.",
)
@click.option("-v", "--verbose", is_flag=True, help="Show every test and figure for each GPU.")
@json_option
@click.option("--readings", is_flag=True, help="With --json: also each GPU's readings, as `status` has them.")
@html_option
@csv_option
@strict_option
@config_option
@click.argument("program", nargs=-1, metavar="[-- COMMAND...]")
def command(
    run: str,
    gpus: str | None,
    parameters: tuple[str, ...],
    iterations: int,
    timeout: float | None,
    replay: bool,
    list_tests: bool,
    format_name: str | None,
    verbose: bool,
    as_json: bool,
    readings: bool,
    html: Path | None,
    csv: Path | None,
    strict: bool,
    config_path: Path | None,
    program: tuple[str, ...],
) -> int:
    """Test the GPUs and give a verdict for each.

    \b
    -r 1   1 s     drivers, counters, links, the host and its log; safe beside running jobs
    -r 2   1 min   also memory, bandwidth and a short test for silent data corruption
    -r 3   5 min   also matrix throughput, sustained load and all-reduce
    -r 4  30 min   also the full memory suite, power pulses and a soak
    """
    if as_json and format_name == "text":
        raise UsageError("--json and --format text contradict each other. Give one.")
    format_name = format_name or ("json" if as_json else "text")
    settings = config.load(config_path)
    chosen = plan.parameters(settings, parameters)
    if list_tests:
        emit(listing.render(chosen) if format_name == "text" else listing.render_json(chosen))
        return 0
    _check_program(replay, program)
    planned = plan.choose(run, chosen, program)
    if html or csv:
        from gpuhealth.cli import surveys  # a plain run does not pay for the import

        surveys.check_writable(html, csv)
    try:
        with progress_bar(any(test.loads for test in planned.tests)) as progress:
            report = runner.diagnose(
                planned, settings, gpus=gpus, iterations=iterations, timeout=timeout, progress=progress
            )
    except CannotRunError as error:
        if format_name != "text":
            emit((dcgm.render_error if format_name == "dcgm" else json_format.render_error)(str(error)))
        raise
    if os.geteuid() and any(test.loads for test in planned.tests):
        from gpuhealth.agent import request_client

        report = request_client.with_requests(report)
    if format_name == "text":
        emit(diagnosis.render(report, verbose))
    else:
        emit(dcgm.render(report) if format_name == "dcgm" else json_format.render(report, readings))
    if html or csv:
        surveys.Files(html, csv).write(surveys.of_one_node(report, run, settings), settings)
    return exit_status(report.verdict, strict)
