"""What a named container or a save needs outlasts eviction, removal, cleaners and a moved tag."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.containers.runtime.rig import UID, standard_image
from tests.support.command import run
from tests.support.registry import Registry

pytestmark = pytest.mark.vendor
IMAGES = "from gpuhealth.containers import images, settings; from gpuhealth.core import config; "
IMAGES += "chosen = settings.load(config.load()); "


def named(site, name):
    """On a node of its own."""
    return {"name": name, "config": site.configure(name, tag_lifetime=0)}


def as_user(site, flags, call):
    done = site.as_user(site.python.program, "-I", "-c", IMAGES + call, config=flags["config"])
    assert done.status == 0, done.err


def call(site, flags, function, *arguments):
    return site.call(function, flags["name"], *arguments, config=flags["config"])


def folder(site, flags):
    return site.top / f"{flags['config'].stem}/user-{UID}/containers/{flags['name']}"


def clean(site, flags, *used):
    """systemd-tmpfiles, to which all is old but the layers and the paths that are `used`."""
    node = folder(site, flags).parent.parent
    spared = [node / "v1", *(folder(site, flags) / each for each in used)]
    (conf := site.top / "clean.conf").write_text(
        "\n".join([f"d {node.parent} - - - 1ms", *(f"x {each}" for each in spared)])
    )
    time.sleep(0.02)
    subprocess.run(["systemd-tmpfiles", "--clean", conf], check=True)


def squashfs(site, name, version):
    if not (tree := site.top / "tree").exists():
        (tree / "bin").mkdir(parents=True)
        shutil.copy(shutil.which("busybox"), tree / "bin")
        for applet in ("sh", "env", "cat"):
            (tree / "bin" / applet).symlink_to("busybox")
    (tree / "version").write_text(version)
    subprocess.run(
        ["mksquashfs", tree, site.top / name, "-noappend", "-noD"], check=True, capture_output=True
    )
    return str(site.top / name)


def test_a_save_outlasts_remove_and_prune_when_its_image_has_left_the_registry(site):
    here = named(site, "orphan")
    with Registry(site.top / "registry") as registry:
        image = registry.push(standard_image("1"), "torch")
        site.once("echo a > /added", **here, image=image, writable=1)
        assert call(site, here, "save").status == call(site, here, "remove").status == 0
        assert "add --saved" in call(site, here, "remove").err
        registry.push(standard_image("2"), "torch")
        as_user(site, here, f"images.pull(chosen | dict(store_size=1), {image!r})")
    as_user(site, here, "images.prune(chosen, everything=True)")
    assert site.once("cat /added /version", **here) == "a\n1"
    elsewhere = site.refusal(name="orphan", config=site.configure("elsewhere", timeout=0.1))
    assert "On a node that has it, --container-save" in elsewhere
    assert call(site, here, "remove", True).status == 0
    as_user(site, here, "images.prune(chosen, everything=True)")
    assert list(site.top.glob("orphan/*/v1/layers/*")) == []


def test_a_save_runs_on_its_own_file_or_not_at_all(site):
    here, image = named(site, "filed"), squashfs(site, "base.sqsh", "1")
    site.once("echo a > /added", **here, image=image, writable=1)
    assert call(site, here, "save").status == call(site, here, "remove").status == 0
    os.utime(image)
    assert site.once("cat /added", name="filed", config=site.configure("touched")) == "a"
    squashfs(site, "base.sqsh", "another")
    as_user(site, here, f"images.pull(chosen, {image!r}); images.prune(chosen)")
    assert site.once("cat /added /version", **here) == "a\n1"
    assert "now holds another image" in site.refusal(name="filed", config=site.configure("rebuilt"))


def test_root_spares_a_shared_image_that_a_stopped_container_lies_on(site):
    here, image = named(site, "tenant"), standard_image().oci_archive(site.top / "shared.tar")
    os.chown(site.top / "tenant", 0, 0)
    os.chmod(site.top / "tenant", 0o1777)

    def as_root(script):
        done = run(
            "-c", IMAGES + script, program=sys.executable, env={"GPUHEALTH_CONFIG": str(here["config"])}
        )
        assert done.status == 0, done.err

    as_root(f"images.pull(chosen, {str(image)!r}, shared=True)")
    site.once("true", **here, image=image)
    image.unlink()
    os.mkfifo(site.top / f"tenant/user-{UID}/v1/kept/pipe")
    as_root("images.prune(chosen, everything=True)")
    (site.top / f"tenant/user-{UID}/v1/kept/pipe").unlink()
    assert site.once("cat /version", **here) == "1"
    assert call(site, here, "remove").status == 0
    as_root("images.prune(chosen)")
    assert list(site.top.glob("tenant/shared/v1/layers/*")) == []


def test_a_damaged_layer_is_mended_under_a_containers_changes(site):
    here = named(site, "mended")
    site.once("echo a > /added", **here, image=site.image, writable=1)
    next(site.top.glob("mended/*/v1/layers/*/root/srv/old/file")).unlink()
    assert site.once("cat /added /srv/old/file", **here) == "a\nold"


def test_a_cleaner_stays_out_of_a_running_container_and_is_reported_after(site):
    here = named(site, "cleaned")
    box = site.start(**here, image=site.image, writable=1)
    box.sh("touch /used /rare")
    clean(site, here, "upper/used")
    box.sh("ls /rare")
    box.end()
    assert call(site, here, "save").status == 0
    site.once("touch /used", **here, writable=1)
    clean(site, here, "upper/used")
    box = site.start(**here)
    assert (box.attempt("ls /rare").status, "may be gone" in box.err) == (1, True)
    box.end()
    assert "was not replaced" in call(site, here, "save").err
    assert call(site, here, "remove").status == 0
    site.once("ls /rare /used", **here)


def test_changes_that_were_all_saved_come_back_after_a_cleaner(site):
    here = named(site, "restored")
    site.once("touch /used /rare", **here, image=site.image, writable=1)
    assert call(site, here, "save").status == 0
    clean(site, here, "upper/used")
    first, second = site.start(**here), site.start(**here, job=2)
    first.sh("ls /used /rare")
    assert ("A cleaner" in first.err, "A cleaner" in second.err) == (True, False)


def test_changes_whose_record_is_lost_are_neither_dropped_nor_put_on_another_image(site):
    here = named(site, "unrecorded")
    site.once("touch /work", **here, image=site.image, writable=1)
    (folder(site, here) / "record").unlink()
    assert "Copy what you need" in site.refusal(**here, image=site.image)
    assert (folder(site, here) / "upper/work").exists()
    assert (call(site, here, "remove").status, folder(site, here).exists()) == (0, False)


def test_a_node_that_stops_under_a_writable_container_is_reported_once(site):
    here = named(site, "cut")
    (boot := site.top / "boot_id").write_text("an-earlier-boot\n")
    mount = f'mount --bind {boot} /proc/sys/kernel/random/boot_id && exec "$@"'
    for ending, reported in ((None, False), (signal.SIGKILL, True)):
        site.prefix = ["unshare", "--mount", "sh", "-c", mount, "sh"]
        try:
            box = site.start(**here, image=site.image, writable=1)
        finally:
            site.prefix = []
        box.sh("touch /work")
        box.end(ending) if ending else box.end()
        box = site.start(**here)
        box.end()
        assert ("may be cut short" in box.err) == reported
    assert "cut short" not in site.start(**here).err


def test_old_changes_are_made_new_and_still_count_as_saved(site):
    here = named(site, "renewed")
    site.once("touch -a -d 2001-01-01 /rare", **here, image=site.image, writable=1)
    assert call(site, here, "save").status == 0
    # As a container of an earlier release, which is taken up as one whose canary is a week old.
    shutil.rmtree(folder(site, here) / "canary")
    record = folder(site, here) / "record"
    record.write_text(record.read_text().replace("watched=1\0", ""))
    assert "A cleaner" not in site.start(**here).err
    assert time.time() - (folder(site, here) / "upper/rare").stat().st_atime < 86400
    rows = site.call("containers", config=here["config"]).json
    assert [row["changed"] for row in rows if row["name"] == "renewed"] == [False]


def test_a_squashfs_is_not_written_from_a_layer_that_was_damaged_meanwhile(site):
    here, lost = named(site, "holed"), site.top / f"holed/user-{UID}/v1/layers/*/root/srv/old/file"
    request = {"image": site.image, "mounts": f"{site.top}/holed", "save": f"{site.data}/holed.sqsh"}
    done = site.call("run", request, ["sh", "-c", f"rm {lost}"], config=here["config"])
    assert ("has been damaged" in done.err, (site.data / "holed.sqsh").exists()) == (True, False), done.err


def test_a_copy_that_is_behind_does_not_undo_a_newer_save(site):
    here, there = named(site, "raced"), {"name": "raced", "config": site.configure("ahead")}
    site.once("touch /first", **here, image=site.image, writable=1)
    assert call(site, here, "save").status == 0
    site.once("touch /second", **there, writable=1)
    assert call(site, there, "save").status == 0
    assert "would undo that" in call(site, here, "save").err
    site.once("ls /first /second", **here)
