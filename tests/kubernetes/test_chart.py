"""What the chart renders, and the files beside it."""

import json
import os
import subprocess

import pytest
import yaml

from gpuhealth import __version__
from gpuhealth.agent import settings
from gpuhealth.core import config
from tests.kubernetes.control_plane import CHART, TOOLS, helm
from tests.support.shared import REPOSITORY

pytestmark = pytest.mark.vendor

PACKAGING = REPOSITORY / "packaging"
EVERYTHING = {part: {"enabled": True} for part in ("serviceMonitor", "prometheusRule", "dashboards")}


def render(directory, chart=CHART, **values):
    done = helm(directory, "template", "gpuhealth", chart, **values)
    assert done.status == 0, done.err
    return [each for each in yaml.load_all(done.out, yaml.CSafeLoader) if each]


def one(objects, kind):
    [found] = [each for each in objects if each["kind"] == kind]
    return found


def test_the_packed_chart_carries_the_alerts_and_dashboards(tmp_path):
    subprocess.run([TOOLS / "helm", "package", CHART], cwd=tmp_path, env={"HOME": str(tmp_path)}, check=True)
    objects = render(tmp_path, tmp_path / f"gpuhealth-{__version__}.tgz", **EVERYTHING)
    alerts = yaml.safe_load((PACKAGING / "prometheus/alerts.yaml").read_text())
    assert one(objects, "PrometheusRule")["spec"] == alerts
    boards = [each["data"] for each in objects if "grafana_dashboard" in each["metadata"]["labels"]]
    assert {name: json.loads(text) for each in boards for name, text in each.items()} == {
        f"gpuhealth-{path.name}": json.loads(path.read_text()) for path in PACKAGING.glob("grafana/*.json")
    }
    monitor = one(objects, "ServiceMonitor")["spec"]
    assert monitor["selector"]["matchLabels"].items() <= one(objects, "Service")["metadata"]["labels"].items()
    job = {"action": "replace", "targetLabel": "job", "replacement": "gpuhealth"}
    assert job in monitor["endpoints"][0]["relabelings"]
    [agent] = one(objects, "DaemonSet")["spec"]["template"]["spec"]["containers"]
    assert agent["image"] == f"gpuhealth:{__version__}"
    assert set(agent["resources"]["requests"]) == {"cpu", "memory"}


def test_root_takes_the_configuration_as_the_kubelet_mounts_it(tmp_path):
    """Anyone may write in a ConfigMap's top directory, but not in the one that its links lead to."""
    volume = tmp_path / "volume"
    (volume / "..2026").mkdir(0o755, parents=True)
    (volume / "..2026/config.yaml").write_text(one(render(tmp_path), "ConfigMap")["data"]["config.yaml"])
    (volume / "..data").symlink_to("..2026")
    (volume / "config.yaml").symlink_to("..data/config.yaml")
    volume.chmod(0o777)
    assert config.load(volume / "config.yaml").kubernetes.publish


def test_with_nothing_to_publish_it_has_no_rights(tmp_path):
    objects = render(tmp_path, config={"kubernetes": {"publish": False}}, port=9500)
    assert sorted(each["kind"] for each in objects) == ["ConfigMap", "DaemonSet", "Service", "ServiceAccount"]
    assert one(objects, "DaemonSet")["spec"]["template"]["spec"]["automountServiceAccountToken"] is False
    (tmp_path / "config.yaml").write_text(one(objects, "ConfigMap")["data"]["config.yaml"])
    assert settings.load(tmp_path / "config.yaml", {}).address.port == 9500


def test_the_job_takes_the_gpus_and_shares_the_agents_store(tmp_path):
    objects = render(
        tmp_path, diag={"node": "gpu-1." + "x" * 80, "gpus": {"amd.com/gpu": 8}, "args": ["-r", 2]}
    )
    job, agent = (one(objects, kind)["spec"]["template"] for kind in ("Job", "DaemonSet"))
    assert len(one(objects, "Job")["metadata"]["name"]) <= 63
    [container] = job["spec"]["containers"]
    assert (container["args"], container["resources"]) == (
        ["diag", "-r", "2"],
        {"limits": {"amd.com/gpu": 8}},
    )
    assert [x for x in job["spec"]["volumes"] if x not in agent["spec"]["volumes"]] == [
        {"name": "shm", "emptyDir": {"medium": "Memory"}}
    ]
    assert job["metadata"]["labels"] != agent["metadata"]["labels"]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"image": {}}, "Set image.repository"),
        ({"resources": {"limits": {"nvidia.com/gpu": 1}}}, "Take nvidia.com/gpu out"),
        ({"diag": {"node": "gpu-1"}}, "Set diag.gpus"),
    ],
)
def test_bad_values_are_refused(tmp_path, values, complaint):
    done = helm(tmp_path, "template", "gpuhealth", CHART, **values)
    assert done.status == 1
    assert complaint in done.err


@pytest.mark.parametrize(("verdict", "status"), [(0, 0), (2, 2), (3, 0), (64, 64)])
def test_unknown_does_not_stop_a_pod(tmp_path, verdict, status):
    example = yaml.safe_load((CHART.parent / "examples/init-container.yaml").read_text())
    (tmp_path / "gpuhealth").write_text(f"#!/bin/sh\nexit {verdict}\n")
    (tmp_path / "gpuhealth").chmod(0o755)
    command = example["spec"]["initContainers"][0]["command"]
    assert subprocess.call(command, env={"PATH": f"{tmp_path}:{os.defpath}"}) == status
