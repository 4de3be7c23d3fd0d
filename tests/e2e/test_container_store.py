"""The default layer store, where Slurm gives each job a /var/tmp of its own."""

import pytest
import yaml

from tests.support.cluster import NEW
from tests.support.container_cluster import UID, ContainerCluster
from tests.support.images import Image, base_layer

pytestmark = [pytest.mark.slow, pytest.mark.vendor]
OLD_STORE = "/var/tmp/gpuhealth-containers"


class DefaultStoreCluster(ContainerCluster):
    """With an empty /var/lib and /var/tmp on one file system, in place of the machine's."""

    def _enter_mount_namespace(self):
        super()._enter_mount_namespace()
        script = """
            mkdir -p "$0/lib" "$0/tmp/${1##*/}" "$0/log" && chmod 1777 "$0/tmp" && ln -s /run "$0/run"
            mount --bind "$1" "$0/tmp/${1##*/}" && mount --rbind "$0" /var"""
        assert self.run("sh", "-ec", script, self.directory / "var", self.shared).status == 0

    def configure(self, catalogue, **store):
        super().configure(catalogue)
        settings = yaml.safe_load(self.config.read_text())
        del settings["containers"]["store"]
        self.config.write_text(yaml.safe_dump({"containers": settings["containers"] | store}))

    def store_check(self):
        report = self.on_host(self.simulated[0], *self.gpuhealth("slurm", "doctor", "--json")).json
        [check] = [each for each in report["checks"] if each["name"] == "container-store"]
        return check


@pytest.fixture(scope="module")
def cluster():
    conf = "JobContainerType=job_container/tmpfs\nPrologFlags=Contain"
    lab = {"SLURM_LAB_PRIVATE": "AutoBasePath=true\nBasePath=/var/lib/jobs-%n Dirs=/tmp,/var/tmp"}
    with DefaultStoreCluster(["mi300x"], hooks=(), conf=conf, lab=lab, release=NEW) as started:
        yield started


def test_a_name_and_its_layers_outlast_a_job_with_a_private_var_tmp(cluster):
    image = cluster.registry.push(Image([base_layer()]), "app")
    flags = "--chdir=/", "--container-name=mine", f"--container-image={image}", "--container-writable"
    cluster.lines("--chdir=/", script="touch /var/tmp/left")
    cluster.lines("--chdir=/", script="test ! -e /var/tmp/left")
    assert "Fetching" in cluster.srun(*flags, script="echo kept > /note").err
    second = cluster.srun(*flags, script="cat /note")
    assert (second.out, "Fetching" in second.err) == ("kept\n", False)
    assert cluster.run("test", "-f", f"/var/lib/gpuhealth-containers/.gpuhealth-settings-{UID}").status == 0
    assert cluster.store_check()["status"] == "pass"


def test_the_doctor_fails_a_store_that_each_job_gets_empty(cluster):
    cluster.configure({}, store="/var/tmp/layers")
    try:
        check = cluster.store_check()
    finally:
        cluster.configure({})
    assert (check["status"], "its own /var/tmp" in check["seen"]) == ("fail", True), check


def test_install_moves_an_earlier_store_with_its_containers(cluster):
    cluster.run("rm", "-rf", "/var/lib/gpuhealth-containers", OLD_STORE)
    check = cluster.store_check()
    assert (check["status"], "slurm install" in check["remedy"]) == ("fail", True), check
    cluster.run("rm", "-rf", OLD_STORE)  # which the doctor's trial has made
    image = cluster.registry.push(Image([base_layer()]), "earlier")
    run = cluster.gpuhealth("container", "run", "--name=earlier", "--writable", image, "--", "touch", "/made")
    assert cluster.as_user(*run, env={"GPUHEALTH_CONFIG": cluster.config}).status == 0
    assert cluster.run("test", "-d", f"{OLD_STORE}/user-{UID}/containers/earlier").status == 0
    cluster.install(nodes=[])
    done = cluster.srun("--chdir=/", "--container-name=earlier", script="ls /made")
    assert (done.out, "Fetching" in done.err) == ("/made\n", False), done.err
    assert cluster.run("test", "-d", f"{OLD_STORE}/user-{UID}/containers/earlier").status == 0
