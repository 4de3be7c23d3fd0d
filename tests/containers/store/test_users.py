"""The store as ordinary users meet it."""

import os
import shutil
import signal
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

import pytest

from gpuhealth.containers import images
from gpuhealth.containers.runtime import files
from gpuhealth.core.errors import CannotRunError
from tests.containers.store.rig import obtain, settings_for, stored, tree
from tests.support.command import run, wait_for
from tests.support.images import OPAQUE, WHITEOUT, Image, directory, file, hardlink, layer
from tests.support.shared import REPOSITORY

pytestmark = [pytest.mark.vendor, pytest.mark.skipif(os.geteuid() != 0, reason="needs root")]
ALICE, BOB = 61001, 61002
PRELUDE = """
import os, sys
sys.path.insert(0, {code!r})
os.umask(0o077)
from gpuhealth.containers.store import warm
settings = {settings}
def pull(source, **options):
    from gpuhealth.containers import images
    return images.pull(settings, source, **options)
"""


@pytest.fixture(scope="module")
def code():
    """A copy that others can read, wherever the repository is."""
    with tempfile.TemporaryDirectory() as folder:
        for part in ("core", "containers"):
            shutil.copytree(REPOSITORY / "gpuhealth" / part, f"{folder}/gpuhealth/{part}")
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        yield folder


class Node:
    def __init__(self, folder, code):
        self.folder, self.code, self.store = folder, code, folder / "store"
        self.settings = settings_for(self.store)

    def run(self, uid, script, prefix=(), status=0):
        user = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        script = PRELUDE.format(code=self.code, settings=self.settings) + script
        command = [*prefix, *user, "/usr/bin/python3", "-IS", "-c", script]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=60)
        assert done.returncode == status, done.stderr
        return (done.stderr if status else done.stdout).strip()

    def directory_of(self, uid, status=0):
        return self.run(uid, "print(warm.user_directory(settings))", status=status)

    def archive(self, *layers):
        Image(map(layer, layers)).oci_archive(self.folder / "image").chmod(0o644)


@pytest.fixture
def node(code):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        yield Node(Path(folder), code)


def test_a_user_unpacks_packs_and_removes_awkward_layers(node):
    device = tarfile.TarInfo()
    device.type, device.devmajor = tarfile.CHRTYPE, 1
    node.archive(
        {"ro": directory(0o500), "ro/shadow": file("1", 0), "gone": "2", "d/old": "3", "null": device},
        {"gone": WHITEOUT, "d": OPAQUE, "ro/link": hardlink("ro/shadow"), "su": file("4", 0o4755)},
    )
    script = """
from gpuhealth.containers import images
image = pull("./image")
images.flatten(image["layers"], "merged")
images.flatten(image["layers"], "upper")
os.chmod("upper/ro/shadow", 0), os.chmod("upper/ro", 0)
images.pack("upper", "saved")
list(map(os.close, image["locks"]))
images.prune(settings, everything=True)"""
    node.run(ALICE, script)
    assert tree(node.folder / "merged") == {
        "ro": 0o700,
        "ro/shadow": "1",
        "ro/link": "1",
        "d": 0o755,
        "su": "4",
    }
    with tarfile.open(node.folder / "saved") as saved:
        assert saved.extractfile("ro/shadow").read() == b"1"
    assert stored(node.settings) == []


@pytest.mark.parametrize("as_root", [False, True])
def test_a_squashfs_file_loses_its_devices_and_setuid_bits(node, as_root):
    (node.folder / "tree").mkdir()
    made = ["null c 666 0 0 1 3", "ro d 500 7 7", "ro/su f 4111 7 7 echo 1"]
    command = ["mksquashfs", "tree", "a.sqsh", "-quiet", *(word for x in made for word in ("-p", x))]
    subprocess.run(command, cwd=node.folder, check=True, capture_output=True, umask=0o022)
    uid = 0 if as_root else ALICE
    root = node.run(uid, "print(pull('a.sqsh')['layers'][0])")
    found = os.stat(f"{root}/ro/su")
    assert (tree(root), found.st_mode & 0o7777, found.st_uid) == ({"ro": 0o700, "ro/su": "1\n"}, 0o511, uid)


def test_a_store_that_another_user_made_is_not_trusted_until_root_takes_it(node):
    assert node.directory_of(ALICE) == f"{node.store}/user-{ALICE}"
    node.store.chmod(0o1777)
    assert node.directory_of(BOB) == f"{node.store}-{BOB}"
    images.prepare_store(node.settings)
    assert (node.store.stat().st_uid, node.store.stat().st_mode & 0o7777) == (0, 0o1777)
    expected = [f"{node.store}/user-{ALICE}", f"{node.store}-{BOB}", f"{node.store}/user-{BOB + 1}"]
    assert [node.directory_of(uid) for uid in (ALICE, BOB, BOB + 1)] == expected


def test_planted_links_and_directories_are_not_used(node):
    images.prepare_store(node.settings)
    node.run(BOB, "os.mkdir('private')")
    node.run(ALICE, f"os.symlink('../private', 'store/user-{BOB}'), os.mkdir('store-{BOB}')")
    assert "is not a directory of yours" in node.directory_of(BOB, status=1)


def test_root_prepares_neither_a_users_link_nor_a_directory_in_other_use(node):
    (node.folder / "etc").mkdir(0o755)
    node.run(ALICE, "os.symlink('etc', 'store')")
    with pytest.raises(CannotRunError, match="a user can change"):
        images.prepare_store(node.settings)
    (node.folder / "etc/passwd").touch()
    with pytest.raises(CannotRunError, match="holds other files"):
        images.prepare_store(settings_for(node.folder / "etc"))
    assert (node.folder / "etc").stat().st_mode & 0o1022 == 0


def test_users_read_and_hold_shared_layers_but_cannot_change_them(node):
    node.archive({"tmp": directory(0o1777), "tmp/key": file("1", 0o602)})
    images.prepare_store(node.settings)
    node.run(ALICE, "os.mkdir('store/shared')")
    assert "Only root" in node.run(ALICE, "pull('./image', shared=True)", status=1)
    node.run(0, "pull('./image', shared=True)")
    script = """
image = warm.cached(settings, "./image")
paths = [os.path.join(top, x) for top, folders, files in os.walk("store/shared") for x in folders + files]
print(image["shared"], open(image["layers"][0] + "/tmp/key").read())
print(any(os.access(x, os.W_OK) for x in paths))
print(os.stat(pull("./image", writable=True)["layers"][0]).st_uid)"""
    assert node.run(BOB, script).split() == ["True", "1", "False", str(BOB)]


def test_a_full_disk_leaves_the_store_whole(node):
    node.archive({"a": "1"}, {"large": bytes(2**21)})
    node.store.mkdir()
    mount = 'mount -t tmpfs -o size=1m none store && "$@"; find store -path "*/work/*" -o -name a >&2; exit 1'
    errors = node.run(ALICE, "pull('./image')", ["unshare", "-m", "sh", "-c", mount, "-"], status=1)
    assert "CannotRunError: There is no space left" in errors
    assert "/work/" not in errors.rpartition("CannotRunError")[2]


def test_a_killed_pull_is_swept(node):
    node.archive({"a": "1"})
    killed = (
        "from gpuhealth.containers.store import build\nbuild.settle = lambda *_: os.kill(os.getpid(), 9)\n"
    )
    node.run(0, killed + "pull('./image')", status=-signal.SIGKILL)
    assert (len(stored(node.settings, "work")), stored(node.settings)) == (2, [])
    node.archive({"b": "2"})
    assert tree(obtain(node.settings, node.folder / "image")["layers"][0]) == {"b": "2"}
    assert stored(node.settings, "work") == []


@pytest.fixture
def small_disk(node):
    node.store.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=100m,mode=1777", "none", node.store], check=True)
    yield
    subprocess.run(["umount", "--lazy", node.store], check=True)


def test_a_pull_leaves_part_of_the_disk_free(node, small_disk):
    (node.store / "other").write_bytes(bytes(90 * 2**20))
    node.archive({str(number): bytes(2**20) for number in range(8)})  # far smaller as it is fetched
    assert "no space left" in node.run(ALICE, "pull('./image')", status=1)


def test_the_health_check_frees_a_disk_that_users_have_filled_together(node, small_disk, tmp_path):
    def leave(uid, name, days, then=""):
        node.archive({name: bytes(20 * 2**20)})
        (node.folder / "image").rename(node.folder / name)
        root = node.run(uid, f"image = pull('./{name}'); print(image['layers'][0])\n{then}")
        os.utime(Path(root).with_name("lock"), (time.time() - days * 86400,) * 2)

    def left():
        return {path.name for path in node.store.glob("*/v1/layers/*/root/*")}

    leave(ALICE, "kept", 90, "from gpuhealth.containers import images; images.keep(settings, 'mine', image)")
    leave(ALICE, "last-week", 8)
    leave(BOB, "last-month", 40)
    leave(BOB, "today", 0)
    (tmp_path / "config.yaml").write_text(
        f"containers: {{store: {node.store}}}\nslurm: {{scontrol: /bin/false}}"
    )
    variables = {
        "GPUHEALTH_CONFIG": str(tmp_path / "config.yaml"),
        "GPUHEALTH_RUN_DIR": str(tmp_path / "run"),
    }
    assert run("slurm", "healthcheck", env=variables).status == 0
    wait_for(lambda: "last-month" not in left() and not stored(node.settings, "work"), 60)
    assert run("container", "prune", env=variables).status == 0
    assert left() == {"kept", "last-week", "today"}


def test_root_frees_what_killed_containers_have_left_on_a_full_disk(node, small_disk, tmp_path):
    node.archive({"layer": "1"})
    folders = ["@killed", ".tmp/1", ".tmp/2", "@running"]
    node.run(
        ALICE,
        "from gpuhealth.containers.store import places\n"
        "pull('./image'); os.chdir(places.user_directory(settings))\n"
        f"for x in {folders}: os.makedirs('run/' + x); open(f'run/{{x}}/big', 'wb').write(bytes(22 * 2**20))",
    )
    runs = node.store / f"user-{ALICE}/run"
    os.utime(runs / ".tmp/1", (0, 0))
    (config := tmp_path / "config.yaml").write_text(f"containers: {{store: {node.store}}}")
    holder = files.lock_directory(str(runs / "@running"))
    try:
        assert run("container", "prune", env={"GPUHEALTH_CONFIG": str(config)}).status == 0
    finally:
        os.close(holder)
    assert [(runs / x).exists() for x in folders] == [False, False, True, True]
