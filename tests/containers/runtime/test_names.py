"""Named containers, the catalogue and saves."""

import fcntl
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuhealth.containers.store import records
from tests.containers.runtime.rig import UID, standard_image
from tests.support.command import run
from tests.support.images import WHITEOUT, layer
from tests.support.registry import Registry

pytestmark = pytest.mark.vendor


def test_a_name_keeps_its_changes_and_its_image(site):
    assert 'name "kept" does not exist, and --container-image is not set' in site.refusal(name="kept")
    assert "Cannot work in" in site.refusal(name="kept:create", image=site.image, workdir="/missing")
    site.once("echo mine > /new", name="kept:create", image=site.image, writable=1)
    box = site.start(name="kept", image="./ignored.sqsh")
    assert box.sh("cat /new; pwd") == "mine\n/workspace"
    assert "Read-only" in box.attempt("touch /other").err
    assert os.listdir(site.top / f"node/user-{UID}/containers/kept/upper") == ["new"]
    assert "already exists" in site.refusal(name="kept:create", image=site.image, job=2)
    assert "Names here: kept." in site.refusal(name="typo")
    assert "is running" in site.call("remove", "kept").err
    box.end()
    assert "is not running" in site.refusal(name="kept:exec")
    assert site.call("remove", "kept").status == 0
    assert "does not exist" in site.refusal(name="kept")


def test_a_joiner_keeps_the_container_alive_and_locked(site):
    first = site.start(name="joined", image=site.image, unshare="uts", entrypoint=1)
    first.sh("echo shared > /run/note")
    second = site.start(name="joined", mounts=f"{site.data}:/data", writable=1)
    assert "running with other flags" in second.err
    assert "ignoring --container-mounts" in second.err
    assert "not in a separate IPC namespace" in site.refusal(name="joined", unshare="uts,ipc")
    assert second.namespace("uts") == first.namespace("uts")
    first.end()
    third = site.start(name="joined:exec")
    assert third.sh("cat /run/note; test ! -e /data; echo $FROM_ENTRYPOINT") == "shared\nsaw image"
    assert site.once("ls /run", name="joined:no_exec") == ""
    for lock in site.top.glob(f"node/user-{UID}/*/layers/*/lock"):
        with lock.open("r+") as file:
            assert not records.lock(file.fileno(), fcntl.F_WRLCK)


def test_other_jobs_share_the_files_by_one_overlay_and_nothing_else(site):
    previous = site.start(name="busy", image=site.image, writable=1, mounts=f"{site.data}:/theirs")
    previous.sh("touch /theirs/secret /tmp/secret; echo 1 > /count")
    device = previous.sh("stat -c %d /")
    assert "not running in this job" in site.refusal(name="busy:exec", job=2)
    for job in (2, 3, 4):
        box = site.start(name="busy", job=job, writable=int(job != 3), remap_root=int(job == 2))
        previous.end()
        assert box.sh("ls -A /tmp; ls -A /theirs; stat -c %d /") == device
        assert box.sh("id -u") == str(0 if job == 2 else UID)
        assert (box.attempt(f"echo {job} >> /count").status == 0) == (job != 3)
        previous = box
    assert previous.sh("cat /count").split() == ["1", "2", "4"]


def test_jobs_that_create_one_name_at_once_get_one_overlay(site):
    def start(job):
        return site.start(name="race", image=site.image, writable=1, job=job)

    with ThreadPoolExecutor() as pool:
        boxes = list(pool.map(start, (1, 2, 3)))
    assert len({box.sh("stat -c %d /") for box in boxes}) == 1
    assert len({box.namespace("mnt") for box in boxes}) == 3


def test_a_jobs_names_are_its_own_and_go_with_it(site):
    for job in (7, 17):
        script = f"test ! -e /job; echo {job} > /job"
        site.once(script, name="scoped", image=site.image, writable=1, scope="job", job=job)
    assert site.entry("remove-job", job=7, scope="job").status == 0
    assert "does not exist" in site.refusal(name="scoped", scope="job", job=7)
    assert site.once("cat /job", name="scoped", scope="job", job=17) == "17"


def test_a_catalogue_container_follows_the_pin_until_it_has_changes(site):
    old, new = standard_image("1"), standard_image("2")
    with Registry(site.top / "registry") as registry:
        reference = registry.push(old, "torch")
        catalogue = {"torch": reference, "split": {"amd": reference, "nvidia": f"{reference}-other"}}
        config = site.configure(
            "listed", catalogue=catalogue, tag_lifetime=0, mounts=[f"{site.data}:/data:ro"]
        )
        torch = {"name": "torch", "config": config}
        pin = site.entry("pin", **torch).out.strip()
        registry.push(new, "torch")
        pinned, latest = site.start(**torch, pin=pin), site.start(**torch, job=2)
        assert (pinned.sh("cat /version"), latest.sh("cat /version")) == ("1", "2")
        assert pinned.sh("touch here $HOME/there; test -d /data; pwd") == str(site.submit)
        assert (site.submit / "here").exists()
        assert (site.home / "there").exists()
        site.end_holders()
        script = "test ! -e $HOME/there; touch /changed; pwd"
        assert site.once(script, **torch, pin=pin, writable=1, mount_home=0, workdir="/opt") == "/opt"
        assert site.entry("pin", image=reference, config=config).out == f"{new.digest}\n"
        stays = site.start(**torch, pin=pin.replace(old.digest, new.digest), cwd="/usr")
        assert (stays.sh("cat /version; pwd"), "stays on" in stays.err) == ("1/workspace", True)
        assert "this node has none" in site.refusal(name="split", config=config)
        (site.top / "host/sys/class/kfd/kfd/topology/nodes").mkdir(parents=True)
        try:
            assert site.once("cat /version", name="split", config=config, pin=f"amd={old.digest}") == "1"
        finally:
            (site.top / "host").rename(site.top / "former-host")
    failed = site.entry("pin", name="no:such:mode")
    assert (failed.status, failed.out) == (0, "\n")


def test_roots_layers_serve_until_the_first_write(site):
    config = site.configure("common")
    os.chown(site.top / "common", 0, 0)
    os.chmod(site.top / "common", 0o1777)
    pull = "from gpuhealth.containers import images, settings; from gpuhealth.core import config; "
    pull += f"images.pull(settings.load(config.load()), {site.image!r}, shared=True)"
    assert run("-c", pull, program=sys.executable, env={"GPUHEALTH_CONFIG": str(config)}).status == 0
    flags = {"name": "common", "image": site.image, "config": config, "mounts": f"{site.data}:/srv/old/deep"}
    assert site.once("stat -c %u /version; id -un", **flags) == "65534\nada"
    assert site.once("echo 2 >> /version; cat /version", **flags, writable=1) == "12"


def test_a_save_reaches_other_nodes_and_a_newer_one_wins(site):
    here, there = ({"name": "mine", "config": site.configure(node)} for node in ("first", "second"))
    site.once("echo a > /added; rm -r /srv/old", **here, image=site.image, writable=1)
    assert site.call("save", "mine", config=here["config"]).json.startswith(f"{site.home}/.local/share/")
    assert site.once("cat /added; ls /srv; echo b >> /added; pwd", **there, writable=1) == f"a\n{site.submit}"
    assert site.call("save", "mine", config=there["config"]).status == 0
    assert site.once("ls /srv; cat /added; echo c >> /added", **here, writable=1) == "a\nb"
    assert site.call("save", "mine", config=there["config"]).status == 0
    unsaved = site.start(**here)
    assert (unsaved.sh("cat /added"), "newer save is not used" in unsaved.err) == ("a\nb\nc", True)
    unsaved.end()
    [row] = site.call("containers", config=here["config"]).json
    assert (row["name"], row["changed"], row["saved"], 0 < row["saved_size"] < 2000) == ("mine", *[True] * 3)
    assert site.call("remove", "mine", config=here["config"]).status == 0
    assert site.once("cat /added", **here) == "a\nb"
    assert site.call("remove", "mine", True, config=here["config"]).status == 0
    assert site.call("containers", config=here["config"]).json == []
    assert site.call("save", "mine", config=here["config"]).err.startswith("UsageError")


def test_a_save_is_fetched_again_once_its_image_has_left_the_store(site):
    lost = {"name": "lost", "config": site.configure("evicting")}
    site.once("echo a > /added", **lost, image=site.image, writable=1)
    assert site.call("save", "lost", config=lost["config"]).status == 0
    layers = site.top / f"evicting/user-{UID}/v1/layers"
    shutil.rmtree(layers)
    assert site.once("cat /added; touch /unsaved", **lost, writable=1) == "a"
    shutil.rmtree(layers)
    assert site.once("cat /added /unsaved", **lost) == "a"


def test_format_1_of_a_save_and_a_record_is_still_read(site):
    (saved := site.home / ".local/share/gpuhealth/containers/old").mkdir(parents=True)
    (saved / "00c0ffee-0.layer").write_bytes(layer({"added": "kept", "version": WHITEOUT}))
    base = f"source={site.image}\0digest={standard_image().digest}\0added=1\0"
    (saved / "manifest").write_text(f"format=1\0id=00c0ffee\0{base}")
    assert site.once("cat /added; test ! -e /version", name="old") == "kept"
    record = site.top / f"node/user-{UID}/containers/old/record"
    assert record.read_text() == f"format=1\0{base}origin=saved\0saved=00c0ffee\0"
    (saved / "manifest").write_text("format=2\0")
    assert "newer gpuhealth" in site.refusal(name="old")
