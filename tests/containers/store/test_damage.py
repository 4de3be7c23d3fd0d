"""Layers that a cleaner or a power cut has damaged."""

import fcntl
import os
import shutil
import struct
import subprocess
import time
from pathlib import Path

import pytest

from gpuhealth.containers import images
from gpuhealth.containers.store import checks, inventory, records, warm
from tests.containers.store.rig import obtain, settings_for, stored, tree
from tests.support.images import WHITEOUT, Image, directory, hardlink, layer, symlink

FILES = {"usr/lib/deep/used": "1", "usr/lib/deep/rare": "22", "usr/lib/deep/__init__.py": ""}
LAYER = layer(FILES | {"usr/lib/deep/spool": directory()})
DAY = 86400


@pytest.fixture
def source(tmp_path):
    return str(Image([LAYER]).oci_archive(tmp_path / "image"))


@pytest.fixture
def large(monkeypatch):
    """A start compares only the top of the tree, as with an image of any size."""
    monkeypatch.setattr(checks, "MOST_ENTRIES", 2)


def root_of(settings, source):
    return Path(obtain(settings, source)["layers"][0])


def use_all_but(root, unused, ahead=3600):
    """As a job would, up to the moment at which the cleaner comes."""
    for path in [*root.parent.parent.parent.glob("names/*"), root.with_name("lock"), *root.rglob("*")]:
        if path.name != unused:
            os.utime(path, (time.time() + ahead, path.stat().st_mtime))


def systemd_tmpfiles(folder, age):
    conf = folder.with_name("clean.conf")
    conf.write_text(f"d {folder} - - - {age}\n")
    subprocess.run(["systemd-tmpfiles", "--clean", conf], check=True)


@pytest.mark.vendor
def test_what_systemd_tmpfiles_takes_is_unpacked_again(settings, source, large):
    whole = tree(root := root_of(settings, source))
    for name in ("facts", "checked"):  # so that only the canary can tell
        if root.with_name(name).exists():
            os.utime(root.with_name(name), (time.time() + 3600,) * 2)
    use_all_but(root, "rare")
    time.sleep(0.3)
    systemd_tmpfiles(Path(settings["store"]), "200ms")
    assert set(whole) - set(tree(root)) == {"usr/lib/deep/rare"}
    lines = []
    assert tree(obtain(settings, source, lines.append)["layers"][0]) == whole
    assert "1 damaged layer" in lines[0]


@pytest.mark.parametrize(
    "chosen",
    [
        "-type f -amin +0.001",
        "-type f -mtime +30",
        "-type f -empty",
        "-type d -empty",
        "-type d -empty -mtime +30",  # as tmpwatch does
    ],
)
def test_what_find_takes_is_unpacked_again(settings, source, large, chosen):
    whole = tree(root := root_of(settings, source))
    use_all_but(root, "rare")
    time.sleep(0.1)
    spared = ["!", "-name", "facts", "!", "-name", "checked"]
    subprocess.run(["find", settings["store"], *spared, *chosen.split(), "-delete"], check=True)
    assert tree(root) != whole
    assert tree(root_of(settings, source)) == whole


def test_a_fresh_layer_does_not_look_as_old_as_its_image(settings, source):
    root = root_of(settings, source)
    assert subprocess.check_output(["find", root, "-atime", "+0"]) == b""
    assert (root / "usr/lib/deep/rare").stat().st_mtime == 1_700_000_000


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("2")])
def test_any_file_of_a_small_image_is_missed_at_once(settings, source, damage):
    whole = tree(root := root_of(settings, source))
    damage(root / "usr/lib/deep/rare")
    assert tree(root_of(settings, source)) == whole


@pytest.mark.parametrize("occasion", ["restart", "week", "pull"])
def test_every_file_of_a_large_image_is_compared(settings, source, large, monkeypatch, occasion):
    whole = tree(root := root_of(settings, source))
    (root / "usr/lib/deep/rare").write_text("")
    if occasion == "restart":
        monkeypatch.setattr(checks, "boot_id", lambda: "another")
    elif occasion == "week":
        later = time.time() + 7 * DAY
        monkeypatch.setattr(time, "time", lambda: later)
    else:
        records.close_all(images.pull_and_check(settings, source, False, print)["locks"])
    assert tree(root_of(settings, source)) == whole


def test_a_whole_layer_is_walked_once_and_made_new_again(settings, tmp_path, monkeypatch):
    source = Image([LAYER, layer({"link": hardlink("usr/lib/deep/rare")})]).oci_archive(tmp_path / "linked")
    rare = root_of(settings, source) / "usr/lib/deep/rare"
    os.utime(rare, (0, rare.stat().st_mtime))
    monkeypatch.setattr(checks, "boot_id", lambda: "another")
    obtain(settings, source, pytest.fail)
    assert time.time() - rare.stat().st_atime < DAY
    monkeypatch.setattr(inventory, "walk", None)
    obtain(settings, source, pytest.fail)


def test_a_running_container_keeps_what_is_left_of_its_layer(settings, source):
    root = root_of(settings, source)
    running, inside = warm.cached(settings, source), os.open(root / "usr/lib/deep", os.O_RDONLY)
    (root / "usr/lib/deep/rare").unlink()
    assert (root_of(settings, source) / "usr/lib/deep/rare").exists()
    assert "used" in os.listdir(inside)
    records.close_all([inside, *running["locks"]])
    images.prune(settings)
    assert stored(settings) == [root.parent]


def as_before_inventories(root):
    facts = records.read(str(root.with_name("facts")))
    root.with_name("facts").write_bytes(records.encode({x: facts[x] for x in ("size", "depth", "content")}))
    subprocess.run(["rm", "-rf", "canary", "checked"], cwd=root.parent, check=True)


def test_a_layer_from_before_inventories_is_kept_and_then_watched(settings, source):
    whole = tree(root := root_of(settings, source))
    as_before_inventories(root)
    obtain(settings, source, pytest.fail)
    (root / "usr/lib/deep/__init__.py").unlink()
    assert tree(root_of(settings, source)) == whole


def test_bytes_that_were_lost_before_inventories_are_missed(settings, source):
    whole = tree(root := root_of(settings, source))
    as_before_inventories(root)
    (root / "usr/lib/deep/rare").write_text("")
    assert tree(root_of(settings, source)) == whole


@pytest.mark.parametrize("is_kept", [False, True])
def test_whole_layers_from_before_inventories_open_whatever_their_tars_held(settings, tmp_path, is_kept):
    links = {"own": "333", "same": hardlink("own"), "usr/lib/deep/used": WHITEOUT, "to": symlink("own")}
    tars = [layer({"low": "1"}), layer({"high": hardlink("low")}), LAYER, layer(links)]
    tars += [layer([("twice", "1"), ("twice", "22")])] * is_kept
    image = obtain(settings, source := Image(tars).oci_archive(tmp_path / "odd"))
    if is_kept:
        images.keep(settings, "mine", image)
    for root in image["layers"]:
        as_before_inventories(Path(root))
    assert obtain(settings, source, pytest.fail) == image


@pytest.mark.vendor
@pytest.mark.skipif(not os.access("/dev/loop-control", os.W_OK), reason="needs a loop device")
def test_a_power_cut_just_after_a_pull_loses_nothing(tmp_path, source):
    shut_down, commit_the_journal_only = 0x8004587D, 1
    disk, point = tmp_path / "disk", tmp_path / "mounted"
    point.mkdir()
    subprocess.run(["mkfs.ext4", "-q", disk, "16M"], check=True, capture_output=True)
    subprocess.run(["mount", "-o", "loop", disk, point], check=True)
    try:
        whole = tree(root := root_of(settings := settings_for(point / "store"), source))
        for path in (*stored(settings, "names"), root.with_name("lock")):  # Writeback has no order.
            with path.open() as file:
                os.fsync(file.fileno())
        with (point / "switch").open("w") as file:
            fcntl.ioctl(file, shut_down, struct.pack("I", commit_the_journal_only))
        # A copy, since another test's mount namespace may keep the first alive.
        restarted = shutil.copy(disk, tmp_path / "restarted")
        subprocess.run(["umount", point], check=True)
        subprocess.run(["mount", "-o", "loop", restarted, point], check=True)
        assert tree(obtain(settings, source, pytest.fail)["layers"][0]) == whole
    finally:
        subprocess.run(["umount", point])
