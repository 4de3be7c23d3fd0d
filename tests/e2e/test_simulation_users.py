"""Root's simulation, as the users of a rehearsal meet it."""

import os

import pytest

from tests.support.command import GPUHEALTH, both_vendors, on_node, run

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="needs root")]
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


@both_vendors
def test_a_user_can_test_the_gpus_whatever_roots_umask(model):
    node = on_node(model, "sdc:gpu=1,unit=3,rate=1", "--gpus 3 --units 8")
    result = run(*node, *AS_NOBODY, GPUHEALTH, "diag", "-r", "sdc", "--json", umask=0o077)
    assert result.statuses("sdc") == ["pass", "fail", "pass"]


def test_the_command_keeps_its_umask():
    assert run(*on_node("h100"), "sh", "-c", "umask", umask=0o027).out == "0027\n"


def test_a_replayed_bundle_stays_private(tmp_path):
    bundle = tmp_path / "node.tar.gz"
    run(*on_node("h100"), GPUHEALTH, "bundle", "-o", bundle)
    tried = run("simulate", bundle, "--", *AS_NOBODY, "sh", "-c", "ls $GPUHEALTH_ROOT")
    assert "Permission denied" in tried.err
