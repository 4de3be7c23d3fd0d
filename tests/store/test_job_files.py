"""The summaries' files and the hooks' files."""

import json
import os
import time
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError, UsageError
from gpuhealth.reports import job_figures
from gpuhealth.reports.job import render
from gpuhealth.reports.job_line import one_line
from gpuhealth.store import allocations, job_files, job_summary
from gpuhealth.store.encoding import Damaged, LaterFormat
from gpuhealth.validators.job_record import summarise_without_agent
from tests.support.jobs import use_directories

FORMAT_1 = (Path(__file__).parent / "formats/job-1.json").read_bytes()
[RUN] = job_summary.from_bytes(FORMAT_1)


@pytest.fixture
def directories(monkeypatch, tmp_path):
    use_directories(monkeypatch, tmp_path)
    monkeypatch.setenv("GPUHEALTH_ROOT", str(tmp_path / "root"))


def test_format_1_is_read_and_written_as_committed():
    summary = job_figures.summary([RUN], RUN.end)
    assert (summary["answer"], summary["energy_joules"]["value"]) == ("application", 12000)
    assert summary["faults"][0]["lines"] == ["xid.31 line 1"]
    assert json.loads(job_summary.to_bytes([RUN])) == json.loads(FORMAT_1)


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


@given(st.data(), st.none() | st.floats() | st.integers() | st.text(max_size=5) | st.lists(st.integers()))
def test_any_changed_value_is_refused_or_can_be_shown(data, value):
    document = json.loads(FORMAT_1)
    holder, key = data.draw(st.sampled_from(list(_places(document))))
    holder[key] = value
    try:
        runs = job_summary.from_document(document)
    except (Damaged, LaterFormat):
        return
    assert "Node or code" in render(job_figures.summary(runs, RUN.end, model_flops=1e14))


_KEYS = st.sampled_from(["uid", "started", "ended", "gpus", "exit"])


@given(st.lists(st.tuples(_KEYS, st.text() | st.floats().map(str) | st.integers().map(str))))
def test_any_allocation_file_gives_sound_values(lines):
    found = allocations.parse("7", "".join(f"{key} {value}\n" for key, value in lines) + "user ada\nended 1")
    assert found.user == "ada"
    assert all(each is None or 0 <= each < 1e30 for each in (found.uid, found.started, found.ended))
    assert found.ended is None or "ended" in dict(lines)  # a line that is half written does not count


@pytest.mark.parametrize(
    ("content", "message"), [(FORMAT_1[:-9], "is damaged"), (b'{"format": 2}', "from a later gpuhealth")]
)
def test_a_file_that_cannot_be_read_is_a_clear_error_until_it_is_replaced(directories, content, message):
    job_files.save(RUN)
    job_files.path("7").write_bytes(content)
    with pytest.raises(CannotRunError, match=message):
        job_files.read("7")
    assert one_line("7") is None
    job_files.save(RUN)
    assert job_files.read("7") == [RUN]


@pytest.mark.parametrize("id", ["", "../7", ".", "7\n", "7" * 65])
def test_only_an_id_becomes_a_file_name(id):
    with pytest.raises(UsageError):
        job_files.path(id)


def test_summaries_are_pruned_by_age_and_count(directories, monkeypatch):
    for job, days in enumerate((0, 1, 2, 31)):
        job_files.save(replace(RUN, job=str(job)))
        os.utime(job_files.path(str(job)), (time.time() - days * 86400,) * 2)
    for most, kept in ((10, "012"), (2, "01")):
        monkeypatch.setattr(job_files, "MOST_JOBS", most)
        job_files.prune()
        assert sorted(each.stem for each in job_files.directory().glob("*.json")) == list(kept)
        (job_files.directory() / ".pruned").unlink()


def test_the_epilog_alone_ends_a_job_and_keeps_an_agents_figures(directories):
    before = os.umask(0o077)
    try:
        job_files.save(RUN)
    finally:
        os.umask(before)
    assert [x.stat().st_mode & 0o777 for x in (job_files.directory(), job_files.path("7"))] == [0o711, 0o600]
    for job in "78":
        allocations.add(job, started=RUN.started, gpus=" ".join(RUN.allocated), ended=RUN.started + 60)
        summarise_without_agent(Config(), allocations.read(job))
    assert allocations.read_all() == []
    assert one_line("7").startswith("job 7: 2 GPUs, 1 never used, 60 s, energy 3.3 Wh, peak memory 16.0 GiB")
    assert one_line("8") == "job 8: 2 GPUs, 60 s; cause: unknown. No agent watched this job."
    job_files.save(RUN)  # by an agent that did not see the end
    assert job_files.read("7")[-1].ended == RUN.started + 60
