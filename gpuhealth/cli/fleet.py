import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from gpuhealth.cli import surveys
from gpuhealth.cli.common import (
    Parsed,
    config_option,
    csv_option,
    emit,
    html_option,
    json_option,
    parameters_option,
    strict_option,
)
from gpuhealth.core import config
from gpuhealth.core.errors import UsageError
from gpuhealth.core.findings import EXIT_UNKNOWN, exit_status, worst
from gpuhealth.core.hostlist import fold
from gpuhealth.core.plain import plain
from gpuhealth.core.schema import parse_seconds
from gpuhealth.fleet import (
    baseline,
    campaign,
    cluster,
    criteria,
    observed,
    recording,
    resume,
    run_files,
    status,
    unallocated,
)
from gpuhealth.fleet.hang import inquiry, probe
from gpuhealth.reports.fleet import hang as hang_report
from gpuhealth.reports.fleet import text
from gpuhealth.reports.json_format import SCHEMA
from gpuhealth.validators import plan

_TIME = Parsed("TIME", parse_seconds, 0.1, 365 * 86400, "from 0.1 s to a year")
_FILE = click.Path(path_type=Path)

_nodes_option = click.option(
    "-w", "--nodelist", "nodes", metavar="NODES", help="Such as gpu[001-016]. Default: all that have GPUs."
)
_partition_option = click.option("-p", "--partition", metavar="NAMES", help="Only these partitions' nodes.")


def _load(path: Path | None, **flags: Any) -> config.Config:
    settings = config.load(path)
    return replace(settings, fleet=replace(settings.fleet, **{k: v for k, v in flags.items() if v}))


@click.group("fleet")
def command() -> None:
    """Find the bad node among hundreds, from a login node."""


@command.command("status")
@_nodes_option
@_partition_option
@click.option("--would-drain", is_flag=True, help="Sum up what observe mode would have drained.")
@click.option("--since", type=_TIME, help="For --would-drain: how far back. Default: 7d.")
@click.option("-t", "--timeout", type=_TIME, help="For all the agents to answer. Default: 5s.")
@html_option
@csv_option
@json_option
@strict_option
@config_option
def _status(
    nodes: str | None,
    partition: str | None,
    would_drain: bool,
    since: float | None,
    timeout: float | None,
    html: Path | None,
    csv: Path | None,
    as_json: bool,
    strict: bool,
    config_path: Path | None,
) -> int:
    """List the nodes that are unhealthy, drained, silent or unlike their pool, by cause."""
    if (html or csv) if would_drain else since:
        raise UsageError("--since goes with --would-drain, and --html and --csv go without it.")
    settings = _load(config_path, timeout=timeout)
    surveys.check_writable(html, csv)
    listed, doubts = status.nodes_to_ask(settings, nodes, partition)
    if would_drain:
        summary = observed.summary(settings, listed, since or 7 * 86400)
        emit(json.dumps(summary, indent=2) if as_json else text.render_would_drain(summary))
        return exit_status(summary["verdict"], strict)
    survey = status.gather(settings, listed)
    survey.findings += doubts
    surveys.show(survey, as_json)
    surveys.Files(html, csv).write(survey, settings)
    return exit_status(survey.verdict, strict)


@command.command("resume")
@_nodes_option
@_partition_option
@click.option("--force", is_flag=True, help="Also those that are held, silent or still faulty, with no test.")
@click.option("--wait", type=_TIME, default="10m", help="For held nodes to pass their test. Default: 10m.")
@click.option("-n", "--dry-run", is_flag=True, help="Only say what would be done.")
@json_option
@config_option
def _resume(
    nodes: str | None,
    partition: str | None,
    force: bool,
    wait: float,
    dry_run: bool,
    as_json: bool,
    config_path: Path | None,
) -> int:
    """Lift gpuhealth's own drains where the agent reports no failure. Others' drains are never touched.

    A held node must first pass a test. Exit status: 3 if one of ours is left, else 0.
    """
    settings = config.load(config_path)
    listed = cluster.chosen(cluster.connect(settings), nodes, partition)
    begun = list(resume.resume(settings, listed, are_named=bool(nodes), force=force, dry_run=dry_run))
    if testing := [each.node for each in begun if each.outcome == "testing"]:
        click.echo(f"Waiting for the test of {fold(testing)}. It goes on if you stop waiting.", err=True)
    outcomes = plain(resume.await_tests(settings, listed, begun, wait))
    emit(
        json.dumps({"schema": SCHEMA, "nodes": outcomes}, indent=2)
        if as_json
        else text.render_resumed(outcomes)
    )
    return EXIT_UNKNOWN * any(each["outcome"] in ("testing", "kept", "error") for each in outcomes)


@command.command("diag")
@click.option("-r", "--run", metavar="LEVEL|TESTS", help="As for `diag`, and `network`. Default: 1.")
@_nodes_option
@_partition_option
@click.option("--parameters", multiple=True, metavar="TEST.KEY=VALUE", help="As `diag -p`.")
@click.option("-t", "--timeout", type=_TIME, help="For each job. Default: by the tests' durations.")
@click.option(
    "--parallel", type=click.IntRange(1, 256), metavar="N", help="The most jobs at once. Default: 32."
)
@click.option("--wait", type=_TIME, help="For busy nodes, once nothing else runs. Default: 1h.")
@click.option(
    "--srun", "srun_options", multiple=True, metavar="OPTION", help="As in --srun=--reservation=maint."
)
@click.option(
    "--dir", "directory", type=_FILE, metavar="DIR", help="Where results are kept. Default: a new one."
)
@click.option("--continue", "goes_on", is_flag=True, help="Go on with the run in --dir, or else the latest.")
@click.option(
    "--criteria", "criteria_path", type=_FILE, metavar="FILE", help="A contract's inventory and floors."
)
@click.option("--baseline", "baseline_path", type=_FILE, metavar="FILE", help="Show what has changed since.")
@click.option("--save-baseline", type=_FILE, metavar="FILE", help="Save this run for a later --baseline.")
@html_option
@csv_option
@json_option
@strict_option
@config_option
def _diag(
    run: str | None,
    nodes: str | None,
    partition: str | None,
    parameters: tuple[str, ...],
    timeout: float | None,
    parallel: int | None,
    wait: float | None,
    srun_options: tuple[str, ...],
    directory: Path | None,
    goes_on: bool,
    criteria_path: Path | None,
    baseline_path: Path | None,
    save_baseline: Path | None,
    html: Path | None,
    csv: Path | None,
    as_json: bool,
    strict: bool,
    config_path: Path | None,
) -> int:
    """Test the nodes as Slurm jobs, and compare each GPU with all others of its model.

    \b
    -r 3           level 3 on each node, as it becomes free
    -r network     all-reduce between pairs of nodes, with partners swapped
    -r 3,network   both, as for acceptance
    """
    settings = _load(config_path, parallel=parallel, wait=wait)
    more_options = (*settings.fleet.srun_options, *srun_options)
    settings = replace(settings, fleet=replace(settings.fleet, srun_options=more_options))
    demands = criteria.read(criteria_path) if criteria_path else None
    earlier = baseline.read(baseline_path) if baseline_path else None
    surveys.check_writable(html, csv, save_baseline)
    if goes_on:
        files = run_files.RunFiles(directory or run_files.latest_directory())
        request = files.request()
        request.timeout = timeout or request.timeout
        if run not in (None, request.run) or nodes or partition or parameters:
            raise UsageError(f"That run is of -r {request.run}, and its tests and nodes cannot be changed.")
    else:
        # The baseline's seed, so that the digests can be compared too.
        seeds = plan.parameters(settings, parameters).sdc.seed, earlier.seed if earlier else None
        seed = next((each for each in seeds if each is not None), None)
        request = campaign.plan_run(settings, run or "1", list(parameters), seed, timeout)
        request.nodes = [each.name for each in cluster.chosen(cluster.connect(settings), nodes, partition)]
        request.partitions = partition
        request.are_named = bool(nodes)
        files = run_files.RunFiles(directory or run_files.new_directory())
        files.begin(request)
    if directory:
        files.keep()
    survey = surveys.carry_out(settings, files, request, earlier, demands)
    surveys.show(survey, as_json)
    surveys.Files(html, csv).write(survey, settings)
    if save_baseline and (objection := baseline.objection_to_saving(survey, save_baseline)):
        click.echo(objection, err=True)
        return exit_status(worst((survey.verdict, "unknown")), strict)
    if save_baseline:
        surveys.write(save_baseline, baseline.to_bytes(survey))
        if remark := baseline.remark_on_saving(survey, save_baseline):
            click.echo(remark, err=True)
    return exit_status(survey.verdict, strict)


_polls_option = click.option(
    "--polls", type=click.IntRange(2, 100), default=5, show_default=True, metavar="N", help="How many looks."
)
_interval_option = click.option("--interval", type=_TIME, default="10", help="Between looks. Default: 10s.")
_ras_option = click.option(
    "--ras", metavar="HOST:PORT", help="The status service. Default: the job's NCCL_RAS_ADDR, or port 28028."
)


@command.command("hang")
@click.argument("job")
@_polls_option
@_interval_option
@_ras_option
@json_option
@config_option
def _hang(
    job: str, polls: int, interval: float, ras: str | None, as_json: bool, config_path: Path | None
) -> int:
    """Name the rank that a stuck or slow job is waiting for. Run it as the job's owner or as root.

    Exit status: 2 if one is named, 0 if the job advances and none lags, else 3.
    """
    if ras is not None and not ras.rpartition(":")[2].isdecimal():
        raise UsageError(f"--ras must be HOST:PORT, such as localhost:28028, not '{ras}'.")
    found = inquiry.inquire(config.load(config_path), job, polls, interval, ras)
    emit(json.dumps(found, indent=2) if as_json else hang_report.render(found))
    return exit_status(found["verdict"])


@command.command("probe", hidden=True)
@click.option("--job")
@click.option("--own", multiple=True)
@_polls_option
@_interval_option
@_ras_option
def _probe(job: str | None, own: tuple[str, ...], polls: int, interval: float, ras: str | None) -> None:
    """What `hang` runs on the job's nodes."""
    if job:
        probe.poll(job, polls, interval, ras)
    else:
        probe.claim(own)


@command.command("rank", hidden=True)
@click.option("--nvlink", is_flag=True)
@parameters_option
@click.argument("pair", nargs=-1)
def _rank(nvlink: bool, parameters: tuple[str, ...], pair: tuple[str, ...]) -> int:
    """What `diag -r network` runs on both nodes of a pair."""
    from gpuhealth.fleet.network import rank

    settings = config.load()
    return rank.run(settings, plan.parameters(settings, parameters), nvlink, pair)


@command.command("unallocated", hidden=True)
@click.argument("arguments", nargs=-1, required=True)
def _unallocated(arguments: tuple[str, ...]) -> int:
    """What `diag` runs its tests through on a drained node."""
    return unallocated.run(config.load(), arguments)


@command.command("record", hidden=True)
@click.argument("update")
def _record(update: str) -> None:
    """What `diag` runs on a node whose fault it has proved or disproved."""
    recording.store(config.load(), update)
    emit(recording.DONE)
