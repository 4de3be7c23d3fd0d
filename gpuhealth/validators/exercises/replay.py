"""Runs the user's deterministic program on each GPU, again and again, and compares what it puts out."""

import hashlib
import os
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import IO, Any

from gpuhealth.core import descendants
from gpuhealth.core.child import Ended, die_with_parent
from gpuhealth.core.findings import Finding
from gpuhealth.core.text import counted
from gpuhealth.validators.catalogue import finding
from gpuhealth.validators.checks import View
from gpuhealth.validators.results import Judgement
from gpuhealth.validators.session import Session, Subject

OUTPUT_VARIABLE = "GPUHEALTH_REPLAY_OUTPUT"

_KEPT_BYTES = 2**18  # of standard output, to show where it first differs
_KEPT_OUTPUTS = 4
_SHOWN_CHARACTERS = 200


@dataclass
class Result:
    digests: list[str] = field(default_factory=list)  # one for each run that finished
    texts: dict[str, bytes] = field(default_factory=dict)  # by digest
    problem: str = ""


def _hash(session: Session, file: IO[bytes]) -> bytes:
    digest = hashlib.sha256()
    while block := file.read(2**22):
        digest.update(block)
        session.beat()
    return digest.digest()


def _run_once(session: Session, directory: Path, result: Result) -> None:
    limit = session.parameters.replay.timeout
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                session.command,
                stdout=output,
                stderr=errors,
                env={**os.environ, OUTPUT_VARIABLE: str(directory)},
                preexec_fn=die_with_parent,
            )
        except OSError as error:
            result.problem = f"could not be started: {error.strerror}"
            return
        deadline = time.monotonic() + limit
        while process.poll() is None and time.monotonic() < deadline:
            session.sleep_until(time.monotonic() + 0.02)
        files = sorted(path for path in directory.rglob("*") if path.is_file())
        if process.poll() is None:
            process.kill()
            result.problem = f"did not end within {limit:g} s"
        elif process.returncode:
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - _SHOWN_CHARACTERS))
            result.problem = str(Ended(process.returncode, errors.read().decode(errors="replace")))
        elif not output.seek(0, os.SEEK_END) and not files:
            result.problem = f"printed nothing and wrote no file in ${OUTPUT_VARIABLE}"
        else:
            output.seek(0)
            whole = hashlib.sha256(_hash(session, output))
            for path in files:
                with path.open("rb") as file:
                    whole.update(os.fsencode(path.relative_to(directory)) + _hash(session, file))
            result.digests.append(whole.hexdigest())
            output.seek(0)
            if len(result.texts) < _KEPT_OUTPUTS:
                result.texts[result.digests[-1]] = output.read(_KEPT_BYTES)


def run(session: Session) -> Result:
    result = Result()
    with descendants.adopted():
        while len(result.digests) < session.parameters.replay.runs and not result.problem:
            with tempfile.TemporaryDirectory(prefix="gpuhealth-replay-") as directory:
                try:
                    _run_once(session, Path(directory), result)
                finally:
                    descendants.kill_all()
    return result


def _first_difference(usual: bytes, own: bytes) -> dict[str, Any]:
    """Empty if it lies in a file, or beyond what was kept."""
    for number, pair in enumerate(zip_longest(usual.splitlines(), own.splitlines(), fillvalue=b""), 1):
        if pair[0] != pair[1]:
            expected, actual = (line.decode(errors="replace")[:_SHOWN_CHARACTERS] for line in pair)
            return {"line": number, "expected": expected, "actual": actual}
    return {}


def _compare(results: Mapping[Subject, Result]) -> Iterator[Finding]:
    if len({digest for result in results.values() for digest in result.digests}) < 2:
        return
    steady = Counter(result.digests[0] for result in results.values() if len(set(result.digests)) == 1)
    usual, agreeing = steady.most_common(1)[0] if steady else ("", 0)
    unsteady = sorted(
        {subject.gpu.index for subject, result in results.items() if len(set(result.digests)) > 1}
    )
    if agreeing < 2 or agreeing * 2 <= len(results) or len(unsteady) > 1:
        gpus = tuple(sorted({subject.gpu.index for subject in results}))
        seen = f"The program's output changed between runs on GPU {', '.join(map(str, unsteady))}"
        seen = seen if unsteady else "The GPUs gave different outputs, and none has a majority"
        yield finding("replay.inconclusive", None, seen, involves=gpus, unsteady=unsteady)
        return
    usual_text = next(result.texts[usual] for result in results.values() if usual in result.texts)
    for subject, result in results.items():
        if wrong := [digest for digest in result.digests if digest != usual]:
            place = _first_difference(usual_text, result.texts.get(wrong[0], usual_text))
            runs = counted(len(result.digests), "run")
            seen = f"the program's output differed from its siblings' in {len(wrong)} of {runs}"
            seen += ". Line {line} read '{actual}', and theirs '{expected}'".format(**place) if place else ""
            # A first run may fill a cache or tune a kernel, and say so.
            id = "replay.differs" if set(result.digests[1:]) != {usual} else "replay.first-run"
            counts = {"runs": len(result.digests), "wrong_runs": len(wrong)}
            outputs = sorted(set(wrong))[:_KEPT_OUTPUTS]
            again = len(wrong) > 1
            yield subject.finding(id, seen, "", reproduced=again, outputs=outputs, **counts | place)


def judge(results: Mapping[Subject, Result], view: View) -> Judgement:
    judgement = Judgement()
    for subject, result in results.items():
        judgement.measurements[subject.gpu.index] = {
            "runs": len(result.digests),
            "outputs": sorted(set(result.digests)),
        }
        if result.problem:
            judgement.findings.append(subject.finding("replay.failed", f"the program {result.problem}"))
    # Libraries choose their kernels by model and size, so only like is compared with like.
    for kind in dict.fromkeys(subject.kind for subject in results):
        alike = {
            subject: result for subject, result in results.items() if subject.kind == kind and result.digests
        }
        found = list(_compare(alike))
        judgement.findings += found
        for subject, result in alike.items() if not found else ():
            company = (
                f"as on {counted(len(alike) - 1, 'sibling')}"
                if len(alike) > 1
                else "with no sibling to compare"
            )
            judgement.notes[subject.gpu.index] = (
                f"the same output in {counted(len(result.digests), 'run')}, {company}"
            )
    return judgement
