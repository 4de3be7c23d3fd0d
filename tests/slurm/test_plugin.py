"""Building the plugin, and what the doctor says about it. The end-to-end tests run it."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from gpuhealth.containers.store import disk
from gpuhealth.core import config
from gpuhealth.simulator.tree import write
from gpuhealth.slurm import plugin, plugstack
from gpuhealth.slurm.doctor import containers, hook_files
from gpuhealth.slurm.doctor.facts import Facts
from gpuhealth.slurm.site import Site
from tests.slurm.gpu_tree import program
from tests.support.command import run

pytestmark = [pytest.mark.slow, pytest.mark.vendor]


class Node:
    """With a scontrol that knows only its version, and the real headers beside it."""

    def __init__(self, home):
        self.home, self.prefix, self.settings = home, home / "hooks", {}
        self.site = Site(str(home / "etc/slurm.conf"), "gpu07", str(home / "bin/scontrol"))
        write(Path(self.site.conf), "ClusterName=test\n")
        write(home / "config.yaml", f"slurm: {vars(self.site)}\ncontainers: {{store: {home}/store}}")
        (home / "include").symlink_to("/usr/include")
        self.upgrade_to("22.05.8")

    def upgrade_to(self, release):
        program(Path(self.site.scontrol), f"echo slurm {release}")

    def install(self, *options, **variables):
        variables |= {"GPUHEALTH_CONFIG": str(self.home / "config.yaml"), "GPUHEALTH_ROOT": str(self.home)}
        return run("slurm", "install", "--prefix", self.prefix, *options, env=variables)

    def load(self, *lines):
        write(self.home / "etc/plugstack.conf", "\n".join(lines))

    def ask(self, check):
        hooks = {"prolog": hook_files.Search([], chain=(str(self.prefix / "prolog"),))}
        known = {"site": self.site, "file": [], "live": [self.settings], "hooks": hooks}
        return check(Facts(config.load(self.home / "config.yaml"), known))


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUHEALTH_ROOT", str(tmp_path))
    return Node(tmp_path)


def test_what_is_missing_is_named_and_the_hooks_are_still_written(node):
    for done, missing in (
        (node.install(f"--slurm-headers={node.home}/bin"), "libslurm-dev"),
        (node.install(CC="no-such-compiler"), "no C compiler"),
        (node.upgrade_to("24.05.1") or node.install(), "Slurm 22.05, and scontrol is of 24.05"),
    ):
        assert (done.status, missing in done.out, "include /" in done.out) == (0, True, False), done.out
    assert sorted(os.listdir(node.prefix)) == ["epilog", "healthcheck", "prolog"]
    assert node.ask(containers.library).status == "skip"


@pytest.mark.parametrize("option", ["--flag-prefix=A B", "--plugin-option=importer=/bin/x"])
def test_a_bad_option_writes_nothing(node, option):
    assert (node.install(option).status, node.prefix.exists()) == (64, False)


def test_the_doctor_follows_a_plugin_from_its_install_to_an_upgrade(node, monkeypatch):
    ours, library = f"include {node.prefix}/plugstack*.conf", node.prefix / plugin.LIBRARY
    node.load("required /usr/lib/spank_pyxis.so")
    done = node.install(GPUHEALTH_ODD="a #b%20")
    assert (ours in done.out.splitlines(), "Pyxis has the same flags" in done.out) == (True, True)
    [entry] = plugstack.read(str(node.prefix / plugin.CONF))
    assert (entry.is_required, entry.variables["GPUHEALTH_ODD"]) == (False, "a #b%20")
    assert ours in node.ask(containers.in_plugstack).remedy

    node.load("include ../etc/plug*.conf", "required /usr/lib/spank_pyxis.so", ours)
    checks = containers.library, containers.in_plugstack, containers.pyxis, containers.store
    assert [node.ask(check).status for check in checks] == ["pass", "pass", "fail", "pass"]
    with library.open("rb") as in_use:
        node.install("--flag-prefix=gh")
        assert os.fstat(in_use.fileno()).st_ino != library.stat().st_ino
    assert node.ask(containers.pyxis).status == "pass"
    node.settings["taskprolog"] = "/etc/slurm/task-prolog"
    assert "TaskProlog" in node.ask(containers.in_plugstack).seen

    write(node.home / "mounts", f"server:/export {node.home} fuse.sshfs rw 0 0\n")
    monkeypatch.setattr(disk, "MOUNT_TABLE", str(node.home / "mounts"))
    assert node.ask(containers.store)[:2] == (
        "fail",
        f"The layer store {node.home}/store is on fuse.sshfs, where overlayfs cannot keep layers.",
    )

    assert node.ask(containers.memlock).status == "skip"
    (node.home / "sys/class/infiniband/mlx5_0").mkdir(parents=True)
    assert "PropagateResourceLimitsExcept" in node.ask(containers.memlock).remedy
    node.settings["propagateresourcelimitsexcept"] = "MEMLOCK"
    assert node.ask(containers.memlock).status == "pass"
    write(node.home / "proc/7/comm", "slurmd\n")
    write(node.home / "proc/7/limits", "Max locked memory         65536   8388608   bytes\n")
    assert "8192 KiB" in node.ask(containers.memlock).seen

    monkeypatch.setattr(plugin, "source_digest", lambda: "newer")
    assert node.ask(containers.library).status == "warn"
    node.upgrade_to("23.02.7")
    assert "built for Slurm 22.05, and 23.02 will not load it" in node.ask(containers.library).seen
    library.unlink()
    assert node.ask(containers.library).status == "fail"


def test_the_doctor_says_when_users_may_not_run_the_interpreter(node):
    python = shutil.copy(sys.executable, node.home / "python")
    python.chmod(0o600)
    node.load(f"optional {node.prefix / plugin.LIBRARY} python={python}")
    answer = node.ask(containers.start)
    assert (answer.status, f"{python}: Permission denied" in answer.seen) == ("fail", True)
