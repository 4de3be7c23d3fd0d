"""The rules, the dashboards and the unit, with nothing running."""

import re
import subprocess
import sys

import pytest
import yaml

from gpuhealth.core import config
from gpuhealth.exporters import native
from gpuhealth.exporters.state import NodeState
from tests.packaging import dashboards
from tests.packaging.prometheus import RULES, promtool
from tests.support.command import GPUHEALTH
from tests.support.shared import REPOSITORY
from tests.vendor.toolchain import program

pytestmark = [pytest.mark.vendor, pytest.mark.slow]

CASES = sorted(RULES.parent.glob("tests/*.yaml"))
MANUAL = REPOSITORY / "docs/monitoring.md"
ALERTS = {
    rule["alert"]: rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]
}


def test_promtool_accepts_the_rules_and_their_cases():
    for arguments in (["check", "rules", "--lint-fatal", RULES], ["test", "rules", *CASES]):
        status, output = promtool(*arguments)
        assert status == 0, output


def test_each_alert_has_a_case_that_fires_and_one_that_does_not():
    tests = [test for path in CASES for test in yaml.safe_load(path.read_text())["tests"]]
    found = {(case["alertname"], "exp_alerts" in case) for test in tests for case in test["alert_rule_test"]}
    assert found == {(name, fires) for name in ALERTS for fires in (True, False)}


def test_the_manual_has_each_alert_with_its_severity_and_wait():
    rows = re.findall(r"(?m)^\| `(GpuHealth\w+)` \| (\w+) \| (\w+) \|", MANUAL.read_text())
    assert rows == [(name, rule["labels"]["severity"], rule["for"]) for name, rule in ALERTS.items()]


def test_every_metric_named_is_one_that_the_agent_serves():
    """A wrong name after `unless` or `or` would otherwise go unseen."""
    served = {family.name for family in native.families(NodeState("host"))}
    for path in (RULES, MANUAL, *dashboards.DIRECTORY.glob("*.json")):
        named = set(re.findall(r"gpuhealth_\w+", path.read_text()))
        assert named and named <= served, path


def test_the_committed_dashboards_are_current(tmp_path):
    subprocess.run([sys.executable, "-B", dashboards.DIRECTORY / "generate.py", tmp_path], check=True)
    made, committed = (
        {path.name: path.read_text() for path in each.glob("*.json")}
        for each in (tmp_path, dashboards.DIRECTORY)
    )
    assert made == committed, "run `python packaging/grafana/generate.py`"


def test_links_lead_to_a_dashboard_that_has_their_variable():
    boards = [dashboards.load(name) for name in dashboards.NAMES]
    variables = {(board["uid"], each["name"]) for board in boards for each in board["templating"]["list"]}
    links = set(re.findall(r"/d/([\w-]+)\?[^']*&var-(\w+)=", str(boards)))
    assert len(links) == 2
    assert links <= variables


def test_systemd_accepts_the_unit(tmp_path):
    shipped = REPOSITORY / "packaging/systemd/gpuhealth-agent.service"
    unit = tmp_path / shipped.name
    unit.write_text(shipped.read_text().replace("ExecStart=gpuhealth ", f"ExecStart={GPUHEALTH} "))
    done = subprocess.run(
        [program("systemd-analyze"), "verify", "--man=no", unit], capture_output=True, text=True
    )
    # An unknown key or a bad value is only a warning.
    assert (done.returncode, [line for line in done.stderr.splitlines() if unit.name in line]) == (0, [])


def test_after_the_manuals_steps_for_pip_other_hosts_can_reach_the_agent(tmp_path):
    steps = (REPOSITORY / "docs/install.md").read_text().partition("## With pip")[2].split("```")[1]
    script = "\n".join(line for line in steps.splitlines() if "/etc/" in line)
    (tmp_path / "systemd/system").mkdir(parents=True)
    (tmp_path / "tmpfiles.d").mkdir()
    subprocess.run(["sh", "-ec", script.replace("/etc/", f"{tmp_path}/")], cwd=REPOSITORY, check=True)
    assert config.load(tmp_path / "gpuhealth/config.yaml").agent.listen == ":9400"
