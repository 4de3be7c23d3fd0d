"""A controller that hands out the configuration. Slurm follows plugstack.conf's includes there from 23.11."""

import re

import pytest

from tests.support.cluster import NEW
from tests.support.container_cluster import ContainerCluster
from tests.support.shared import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.vendor, pytest.mark.platforms]

PREFIX = "/etc/gpuhealth/slurm"


@pytest.fixture(scope="module")
def cluster():
    with ContainerCluster(["mi300x"], conf="SlurmctldParameters=enable_configless", release=NEW) as cluster:
        text = re.sub("PlugStackConfig=.*", "", cluster.conf.read_text())
        cluster.conf.write_text(re.sub("Prolog=.*", f"Prolog={cluster.local}/hooks/prolog", text))
        yield cluster


def serve(cluster, line):
    cluster.conf.with_name("plugstack.conf").write_text(f"{line}\n")
    cluster.slurm("scontrol", "reconfigure")
    cluster.lines(script="true")  # the controller reads the includes only after it has answered


def printed_line(cluster):
    install = cluster.gpuhealth("slurm", "install", "--prefix", cluster.local / "hooks")
    return re.search("^include .*", cluster.on_host(None, *install).out, re.MULTILINE)[0]


def test_the_line_does_not_stall_a_controller_that_lacks_the_file(cluster):
    manual = "".join(page.read_text() for page in (REPOSITORY / "docs").glob("*.md"))
    lines = {printed_line(cluster).replace(f"{cluster.local}/hooks", PREFIX)}
    lines |= set(re.findall(f"echo '(include {PREFIX}.*?)'", manual))
    assert len(lines) == 1
    serve(cluster, lines.pop().replace(PREFIX, f"{cluster.directory}/absent"))
    assert "cannot stat file" not in (cluster.directory / "log/slurmctld.log").read_text()


def test_the_doctor_on_a_submit_host_with_no_slurm_conf(cluster):
    # To fetch the configuration, Slurm's commands can use only MUNGE's usual socket.
    script = f"""
        mount -t tmpfs tmpfs /run && mkdir /run/munge && ln -s {cluster.directory}/munge/socket $0
        unset SLURM_CONF; export SLURM_CONF_SERVER=$1; shift; exec "$@" """
    address = re.search(r"SlurmctldHost=ctl\((.*)\)", cluster.conf.read_text())[1]

    def doctor():
        command = cluster.gpuhealth("slurm", "doctor", "--json")
        done = cluster.on_host(None, "sh", "-ec", script, "/run/munge/munge.socket.2", address, *command)
        return {each["name"]: each for each in done.json["checks"]}

    serve(cluster, line := printed_line(cluster))
    checks = doctor()
    for name in ("slurm.conf", "plugin", "plugstack", "pyxis", "container-start"):
        assert checks[name]["status"] == "pass", str(checks[name])
    assert checks["node"]["status"] == "skip"

    serve(cluster, "")
    unloaded = doctor()["plugstack"]
    assert (unloaded["status"], line in unloaded["remedy"]) == ("warn", True), unloaded
