import contextlib
import json
import os
import socket
import time
from pathlib import Path

import click

from gpuhealth.agent import client
from gpuhealth.cli.common import Parsed, config_option, emit, json_option
from gpuhealth.core import config
from gpuhealth.core.errors import CannotRunError, UsageError, WithheldError
from gpuhealth.core.findings import EXIT_UNKNOWN, exit_status
from gpuhealth.core.hostlist import fold, in_order
from gpuhealth.core.paths import is_simulated
from gpuhealth.fleet import jobs
from gpuhealth.fleet.agents import Silence
from gpuhealth.reports import job, job_figures
from gpuhealth.reports.fleet import job as whole_job
from gpuhealth.reports.fleet.survey import Item
from gpuhealth.reports.json_format import heading
from gpuhealth.store.job_summary import Run
from gpuhealth.validators.catalogue import finding


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError("a number such as 4.2e14") from None


def _of_one_node(job_id: str, runs: list[Run]) -> jobs.Records:
    return jobs.Records(job_id, {runs[-1].host: runs})


def _of_all_nodes(settings: config.Config, job_id: str) -> jobs.Records:
    """Of this node alone where there is no Slurm to ask."""
    own: list[Run] | Silence = []
    if "+" not in job_id:  # only Slurm knows a component of a heterogeneous job by this name
        with contextlib.suppress(CannotRunError):
            try:
                own = client.job_runs(job_id, None, settings)
            except WithheldError as error:
                own = Silence(str(error).partition(": ")[2].rstrip("."), 403)
    if (records := jobs.gather(settings, job_id, own)) is None:
        return _of_one_node(job_id, client.job_runs(job_id, None, settings))  # or it says why there are none
    if not records.runs and not records.missing:
        raise CannotRunError(f"No node has a record of job {job_id}. {records.doubt}".strip())
    return records


def _verify(settings: config.Config, records: jobs.Records, as_json: bool) -> int:
    from gpuhealth.cli import surveys
    from gpuhealth.fleet import campaign, run_files

    request = campaign.plan_run(settings, "sdc", [], None, None)
    # A requeued job carries on from what its earlier runs computed.
    ran = records.runs | {x: runs for x, runs in records.earlier.items() if not all(y.refused for y in runs)}
    request.nodes = in_order([*ran, *records.missing])
    request.gpus = {name: used for name, runs in ran.items() if (used := jobs.gpus_used(runs))}
    files = run_files.RunFiles(run_files.new_directory())
    files.begin(request)
    survey = surveys.carry_out(settings, files, request)
    survey.title = f"SDC tests on the GPUs of job {records.id}"
    if records.doubt:
        survey.findings.append(Item.of(finding("fleet.no-controller", None, records.doubt)))
    surveys.show(survey, as_json)
    return exit_status(survey.verdict)


@click.command("job")
@click.argument("job_id", metavar="[ID]", required=False)
@click.option(
    "--model-flops",
    type=Parsed("FLOPS", _number, 1e6, 1e18, "from 1e6 to 1e18 FLOP/s"),
    help="For MFU: the FLOP/s that your model needs of one GPU, which is its FLOPs a step, times steps "
    "a second, divided by the number of GPUs. Such as 4.2e14.",
)
@click.option(
    "--precision",
    type=click.Choice(job_figures.PRECISIONS),
    default="bf16",
    show_default=True,
    help="Whose dense peak TFLOP/s and MFU are measured against.",
)
@click.option("--agent", metavar="HOST:PORT", help="Ask this agent alone, and report on its node.")
@click.option("--local", is_flag=True, help="Report on this node alone.")
@click.option("--verify", is_flag=True, help="Test the job's GPUs for silent data corruption, as Slurm jobs.")
@json_option
@config_option
def command(
    job_id: str | None,
    model_flops: float | None,
    precision: str,
    agent: str | None,
    local: bool,
    verify: bool,
    as_json: bool,
    config_path: Path | None,
) -> int:
    """Report how a job used its GPUs on all its nodes, and whether a node or the code was at fault.

    ID is $SLURM_JOB_ID by default. Exit status: 2 if it was a node, 3 if that is unknown, else 0.
    """
    if not (job_id := job_id or os.environ.get("SLURM_JOB_ID")):
        raise UsageError("Give a job's id, since SLURM_JOB_ID is not set.")
    if verify and (agent or local):
        raise UsageError("--verify covers all of the job's nodes, so it goes without --agent and --local.")
    settings = config.load(config_path)
    try:
        if agent or local:
            records = _of_one_node(job_id, client.job_runs(job_id, agent, settings))
        else:
            records = _of_all_nodes(settings, job_id)
        if verify:
            return _verify(settings, records, as_json)
        if not records.runs:
            nodes = f"{fold(records.missing)}: {next(iter(records.missing.values()))}"
            raise CannotRunError(f"None of the nodes of job {job_id} has a record to give. {nodes}.")
    except CannotRunError as error:
        if as_json:
            body = {"job_id": job_id, "summary": None, "error": str(error)}
            emit(json.dumps(heading(socket.gethostname(), is_simulated()) | body, indent=2))
        raise
    now = time.time()
    summary, nodes_own = whole_job.summary(
        records.runs, records.missing, records.doubt, now, precision, model_flops
    )
    summary = whole_job.with_earlier_runs(
        summary, nodes_own[0]["node"], records.earlier, records.earlier_missing, now
    )
    summary = whole_job.with_slurm_state(summary, records.state)
    document = heading(summary["host"], summary["simulated"])
    document |= {"job_id": job_id, "summary": summary, "nodes": nodes_own}
    emit(json.dumps(document, indent=2) if as_json else job.render(summary))
    return {"hardware": 2, "unknown": EXIT_UNKNOWN}.get(summary["answer"], 0)
