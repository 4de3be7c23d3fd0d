"""What the commands that report on many nodes share."""

import contextlib
import copy
import gc
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import click

from gpuhealth.cli.common import emit
from gpuhealth.core.config import Config
from gpuhealth.core.errors import UsageError
from gpuhealth.core.paths import write_aside_and_rename
from gpuhealth.fleet import comparison, documents, recording, speeds
from gpuhealth.fleet.baseline import Baseline
from gpuhealth.fleet.campaign import Campaign
from gpuhealth.fleet.criteria import Demands
from gpuhealth.fleet.run_files import Request, RunFiles
from gpuhealth.reports import json_format
from gpuhealth.reports.fleet import data, text, webpage
from gpuhealth.reports.fleet.survey import Survey
from gpuhealth.validators.results import Report


def write(path: Path, content: bytes) -> None:
    """A link or a device, such as /dev/stdout, is written through and not replaced."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        path.write_bytes(content)
    else:
        umask = os.umask(0)
        os.umask(umask)
        write_aside_and_rename(path, content, mode=0o666 & ~umask)


def check_writable(*paths: Path | None) -> None:
    """Before the work, so that an hour's results are not held up by a typing mistake."""
    given = [path for path in paths if path]
    for path in given:
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            why = "it is a directory" if path.is_dir() else "its directory is missing, or not yours to write"
            raise UsageError(f"Cannot write {path}: {why}.")
    if len({path.resolve() for path in given}) < len(given):
        raise UsageError("Two of the files to write are the same.")


@dataclass(frozen=True)
class Files:
    html: Path | None
    csv: Path | None

    def write(self, survey: Survey, config: Config) -> None:
        if self.html:
            write(self.html, webpage.render(survey, config.speed).encode())
        if self.csv:
            write(self.csv, data.as_csv(survey).encode())


def of_one_node(report: Report, run: str, config: Config) -> Survey:
    """Outliers are marked, but add no finding: the node's own tests have judged its GPUs."""
    document = json.loads(json_format.render(report, with_readings=True))
    node = documents.from_report(report.host, documents.parse(document))
    survey = Survey(f"gpuhealth diag -r {run} on {report.host}", time.time(), [node], report.seed)
    survey.distributions = speeds.judge([copy.deepcopy(node)], config.speed)
    return survey


def show(survey: Survey, as_json: bool) -> None:
    emit(data.as_json(survey) if as_json else text.render(survey))


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    def draw(line: str) -> None:
        with contextlib.suppress(OSError):  # the terminal may be gone, and the run matters more
            if sys.stderr.isatty():
                click.echo(f"\r\x1b[K{line}", nl=False, err=True)

    try:
        yield draw
    finally:
        draw("")


def carry_out(
    config: Config,
    files: RunFiles,
    request: Request,
    earlier: Baseline | None = None,
    demands: Mapping[str, Demands] | None = None,
) -> Survey:
    """Tests, compares, and tells the nodes."""
    gc.set_threshold(100_000)  # or a fleet's results are searched for cycles over and over
    with files.locked(), _progress() as progress:
        click.echo(f"Results are kept in {files.directory} as they arrive.", err=True)
        campaign = Campaign(config, files, request, progress)
        campaign.run()
        survey = comparison.judge(campaign.survey(), config.speed, earlier, demands)
        progress("Bringing the nodes' records up to date")
        recording.settle(config, request, survey, campaign.fresh, campaign.is_trusted)
        if not any(each.status == "unknown" for node in survey.nodes for each in node.findings):
            files.finish()
    return survey
