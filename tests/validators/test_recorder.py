import os

import pytest

from gpuhealth.core.config import Config
from gpuhealth.devices.model import Snapshot
from gpuhealth.store import files
from gpuhealth.validators import plan
from gpuhealth.validators.catalogue import finding
from gpuhealth.validators.recorder import Recorder
from gpuhealth.validators.results import Judgement
from tests.support.jobs import use_directories


@pytest.mark.parametrize("may_write", [True, False])
def test_only_the_stores_child_looks_at_a_disk_that_may_hang(may_write, monkeypatch, tmp_path):
    use_directories(monkeypatch, tmp_path)
    askers = []  # a child's entry never reaches us
    monkeypatch.setattr(files, "may_write", lambda: askers.append(os.getpid()) or may_write)
    chosen = plan.choose("1", plan.parameters(Config()))
    recorder, found = Recorder(Config(), chosen, writes=True), finding("clock.unsynchronised", None, "Late")
    recorder.open(Snapshot((), (), 0))
    recorder.ledger.add("clock", [found])
    [reported] = recorder.weighed(plan.BY_NAME["clock"], Judgement([found])).findings
    recorder.close()
    assert (askers, bool(reported.record)) == ([], may_write)
