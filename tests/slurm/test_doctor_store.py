"""What the doctor reads of Slurm's private directories and of systemd's cleaning."""

import contextlib
import random
from pathlib import Path

import pytest

from gpuhealth.slurm.doctor.facts import UnknownError
from gpuhealth.slurm.doctor.layer_store import cleaned_by, private_directories

FILES = {"job_container/tmpfs": "job_container.conf", "namespace/linux": "namespace.yaml"}
TMPFS = "BasePath=/b\nDirs=/tmp,/var/tmp\nNodeName=n[2-3] BasePath=none\nNodeName=n4 BasePath=/c Dirs=/local"
LINUX = """
defaults: {base_path: /b, dirs: "/tmp,/var/tmp"}
node_confs:
  - {nodes: ["n[2-3]"], options: {base_path: none}}
  - {nodes: [n9, n4], options: {dir_confs: [{path: /local, tmpfs: true}]}}
"""


def private(folder, plugin, text, node):
    (folder / FILES[plugin]).write_text(text)
    return private_directories(plugin, str(folder / "slurm.conf"), node)


@pytest.mark.parametrize(
    ("plugin", "text"), [("job_container/tmpfs", TMPFS), ("namespace/linux", LINUX)], ids=FILES
)
def test_each_node_has_its_own_private_directories(tmp_path, plugin, text):
    found = [private(tmp_path, plugin, text, node) for node in ("n1", "n2", "n4")]
    assert found == [["/tmp", "/var/tmp"], [], ["/local"]]
    chance = random.Random(1)
    for _ in range(200):
        start = chance.randrange(len(text))
        damaged = (
            text[:start]
            + chance.choice(["", "[", "\0", ": ", "=", "7"])
            + text[start + chance.randrange(30) :]
        )
        with contextlib.suppress(UnknownError):
            assert all(each.startswith("/") for each in private(tmp_path, plugin, damaged, "n4"))


def test_the_usual_directories_and_a_missing_file(tmp_path):
    assert "/tmp" in private(tmp_path, "job_container/tmpfs", "BasePath=/b", "n1")
    assert private_directories("job_container/none", "", "n1") == []
    with pytest.raises(UnknownError, match=r"namespace\.yaml"):
        private_directories("namespace/linux", str(tmp_path / "slurm.conf"), "n1")


@pytest.mark.parametrize(
    ("more", "cleaned"),
    [
        ("", "/var/tmp"),
        ("x /var/tmp/store*", ""),
        ("X /var/tmp/store", "/var/tmp"),
        ("d /var/tmp/store 1777 root root -", ""),
        ("e /var/tmp/store - - - 1d", "/var/tmp/store"),
    ],
)
def test_an_age_above_the_store_counts_unless_it_is_exempt(more, cleaned):
    rules = f"# /usr/lib/tmpfiles.d/tmp.conf\nq /var/tmp 1777 root root 30d\n#d /var - - - 1d\n{more}"
    assert cleaned_by(rules, Path("/var/tmp/store")) == cleaned
    assert cleaned_by(rules, Path("/var/lib/store")) == ""
