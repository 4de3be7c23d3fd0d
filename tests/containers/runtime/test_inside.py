"""What a task finds in its container."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.containers.runtime.rig import EXTRA_GROUP, UID
from tests.support.command import wait_for
from tests.support.images import Image, base_layer, layer

pytestmark = pytest.mark.vendor


def test_the_defaults_are_those_of_pyxis(site):
    (secret := site.top / "for-the-group").write_text("opened")
    os.chown(secret, 0, EXTRA_GROUP)
    secret.chmod(0o660)
    box = site.start(mounts=f"{secret}:/device")
    assert (box["namespaces"], box["cwd"]) == ("user,mnt", "/workspace")
    assert box.sh("cat /version; id -u; id -un; cat /device").split() == [f"1{UID}", "ada", "opened"]
    assert "Read-only" in box.attempt("touch /new").err
    assert box.sh(f"ls -A {site.home}; test ! -e {site.submit}; pwd") == "/workspace"
    assert box.sh("ls -A /tmp; touch /tmp/a /var/run/a /var/lock/a; cat /etc/hosts") == (
        Path("/etc/hosts").read_text().strip()
    )
    options = {x.split()[1]: x.split()[3] for x in box.sh("cat /proc/self/mounts").splitlines()}
    assert {options[path][:2] for path in options if path.startswith(("/sys", "/etc"))} == {"ro"}
    assert [path for path in options if ".stage" in path] == []
    assert box.sh("ls /dev").split() == sorted(x for x in os.listdir("/dev") if not x.startswith("."))
    assert {os.readlink(f"/proc/{box.pid}/fd/{n}") for n in range(3)} == {"/dev/null"}
    os.kill(box.pid, signal.SIGUSR1)
    assert box.sh("echo still here") == "still here"


def test_the_top_of_the_cgroup_tree_is_the_starters_own(site):
    paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    top = "/sys/fs/cgroup" + "/memory" * ("memory" in paths)
    assert site.once(f"stat -c %i {top}") == str(os.stat(top + paths.get("memory", paths.get(""))).st_ino)


def test_a_warm_start_imports_nothing_slow(site):
    site.start(name="warm", image=site.image).end()
    lines = site.start(name="warm", python=["-X", "importtime"]).err.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "ctypes" in imported
    assert imported & {"re", "json", "pathlib", "dataclasses", "yaml", "typing", "enum", "site"} == set()


def test_a_settings_cache_that_others_can_write_is_not_used(site):
    site.start().end()
    [cache] = site.tmp.glob(".gpuhealth-settings-*")
    cache.chmod(0o666)
    assert "| yaml" in site.start(python=["-X", "importtime"]).err.replace("  ", "")
    assert cache.stat().st_mode & 0o777 == 0o600


def test_the_order_of_variables(site):
    images = {"CUDA_VERSION": "12", "CUDA_HOME": "/usr/local/cuda", "CC": "gcc", "PYTHONPATH": ""}
    users = {"NCCL_DEBUG": "WARN", "PIP_INDEX_URL": "https://a.invalid/", "TERM": "xterm", "HF_HOME": "/root"}
    image = Image([base_layer()], images | users).oci_archive(site.top / "variables.tar")
    job = {"CUDA_VERSION": "11", "CUDA_HOME": "/cuda", "CC": "/host/cc", "PYTHONPATH": "lib"}
    job |= {"NCCL_DEBUG": "INFO", "PIP_INDEX_URL": "https://b.invalid/", "TERM": "dumb", "HF_HOME": "/data"}
    job |= {"OTHER": "a=b\nc", "LANG": "de_DE", "LC_ALL": "C"}
    box = site.start(image=image, variables=job, env=["HF_HOME,LC_ALL", "UNSET"])
    found = {name: box.environment.get(name) for name in (*job, "UNSET")}
    assert found == job | images | {"LANG": None, "UNSET": None}
    assert "/host/bin" not in box.environment["PATH"]
    assert f"add --container-env={','.join(images)}." in box.err


@pytest.mark.parametrize("is_link", [True, False])
def test_the_time_zone_is_the_hosts(site, is_link):
    (zone := site.directory("zoneinfo") / "Tokyo").write_text("the host's zone")
    etc = site.directory(f"etc-{is_link}")
    (etc / "localtime").symlink_to(zone) if is_link else (etc / "localtime").write_text(zone.read_text())
    script = f'mount -t overlay overlay -o lowerdir={etc}:/etc /etc && exec "$@"'
    site.prefix = ["unshare", "--mount", "sh", "-c", script, "sh"]
    try:
        box = site.start()
    finally:
        site.prefix = []
    link = "/usr/share/zoneinfo/Tokyo\n" * is_link
    assert box.sh("readlink /etc/localtime || :; cat /etc/localtime") == f"{link}the host's zone"


def test_the_tmp_of_a_job_whose_epilog_never_ran_goes_once_it_is_old(site):
    running = site.start(job=71)
    for job in (71, 72, 73):
        site.once("touch /tmp/left", job=job)
    jobs = site.top / f"node/user-{UID}/run/.tmp"
    for job in (71, 72):
        os.utime(jobs / str(job), (0, 0))
    assert site.once("ls -A /tmp", job=74) == ""
    assert (running.sh("ls /tmp"), sorted(x.parent.name for x in jobs.glob("7?/left"))) == (
        "left",
        ["71", "73"],
    )


def test_a_tmp_that_its_job_has_made_read_only_is_removed_too(site):
    jobs = site.top / f"node/user-{UID}/run/.tmp"
    for job in (81, 82):
        site.once("touch /tmp/left; chmod 555 /tmp", job=job)
    os.utime(jobs / "81", (0, 0))
    site.once("true", job=83)
    assert (site.entry("remove-job", job=82).status, list(jobs.glob("8?/left"))) == (0, [])


def test_a_step_that_began_under_the_earlier_plugin_is_saved(site):
    """That plugin sends the start's request again, with the holder's pid."""
    box = site.start(writable=1, save="across.sqsh")
    box.sh("echo work > /work")
    assert site.entry("stop", pid=box.pid, **box.flags).status == 0
    box.end()
    assert site.once("cat /work", image="across.sqsh") == "work"
    assert not list(site.top.glob("node/*/containers/unsaved-*"))
    assert "had already ended" in site.entry("stop", pid=box.pid, **box.flags).err


def test_an_images_own_mounts_never_stop_a_start(site):
    image = Image([base_layer()], volumes=["/", "/bin/busybox", "/proc/x", "/new"])
    assert site.once("touch /new/a; ls /new", image=image.oci_archive(site.top / "volumes.tar")) == "a"


def test_mounts_and_their_flags(site):
    (site.submit / "input").write_text("in")
    (script := site.data / "batch.sh").write_text("script")
    mounts = [
        f"{site.data}:/a:ro+rprivate,{site.data}:/b,{site.data}:/b,./input,./input:/lib/new/input",
        f"tmpfs:/c:size=1m+noexec,{site.data}:/c/d,{site.data}:/srv,umount:/srv,{site.data}:/up/climbed",
        "/missing:/e:nofail,/dev:/hostdev:ro",
    ]
    box = site.start(mounts=mounts, workdir="/b", script=script)
    assert box.sh("touch made; cat /input /usr/lib/new/input /lib/libimage /srv/old/file") == "ininimage'sold"
    assert box.sh("ls /a/made /c/d/made /climbed/made; grep -c ' /b ' /proc/self/mounts").endswith("1")
    assert "noexec,relatime,size=1024k" in box.sh("grep ' /c ' /proc/self/mounts")
    for path in ("/a/no", script, f"/hostdev{str(site.tmp).removeprefix('/dev')}/no"):
        assert "Read-only" in box.attempt(f"touch {path}").err
    assert not any((parent / "climbed").exists() for parent in site.uses()[0].parents)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"mounts": "/missing:/a"}, "Cannot mount /missing"),
        ({"mounts": "/usr:../outside"}, "not beneath the container's root"),
        ({"mounts": "/usr:/up"}, "is the container's root"),
        ({"mounts": "/usr:/loop/a"}, "loop of symbolic links"),
        ({"mounts": "/usr:/version"}, "on the container's file /version"),
        ({"mounts": "/usr:/version/a"}, "/version is not a directory"),
        ({"mounts": "/usr:/a:readonly"}, "'readonly' is not a flag"),
        ({"mounts": "/usr:"}, "is not a mount"),
        ({"env": "A,"}, "has an empty name"),
        ({"mounts": "umount:/opt"}, "Cannot unmount /opt"),
        ({"workdir": "/missing"}, "Cannot work in /missing"),
        ({"unshare": "pid"}, "takes net, ipc and uts"),
        ({"save": "/usr/out.sqsh"}, "cannot write a file"),
        ({"image": "missing.sqsh"}, "submit/missing.sqsh"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(site, flags, message):
    assert message in site.refusal(**flags)
    assert site.uses() == []


def test_home_remapping_and_enroots_variables(site):
    (site.home / "note").write_text("mine")
    job = {"ENROOT_MOUNT_HOME": "y", "ENROOT_REMAP_ROOT": "yes", "ENROOT_ROOTFS_WRITABLE": "1"}
    assert site.once("touch /new; id -un; cat /root/note; echo $HOME", variables=job) == "root\nmine/root"
    box = site.start(variables=job, remap_root=0, writable=0)
    assert box.sh(f"id -u; grep -c ' {site.home} ' /proc/self/mounts; test ! -e /new") == f"{UID}\n1"
    assert "Read-only" in box.attempt("touch /new").err


def test_extra_namespaces(site):
    box = site.start(unshare="net,ipc,uts")
    for name in ("net", "ipc", "uts"):
        assert box.namespace(name) != os.readlink(f"/proc/self/ns/{name}")
    assert box.sh("ip -o link show up | cut -d: -f2; ls -A /dev/shm; : < /dev/ptmx") == "lo"
    devices = "fd full mqueue null ptmx pts random shm stderr stdin stdout tty urandom zero"
    assert box.sh("ls /dev").split() == devices.split()


def test_the_entrypoint_runs_only_when_asked(site):
    assert "FROM_ENTRYPOINT" not in site.start(entrypoint_log=1).environment
    quiet = site.start(entrypoint=1, variables={"FLAVOUR": "job"}, env="FLAVOUR")
    assert (quiet.sh("echo $FROM_ENTRYPOINT $SPARE; pwd"), quiet.err) == ("saw job\n/opt", "")
    loud = site.start(entrypoint=1, entrypoint_log=1, workdir="/srv")
    assert (loud["cwd"], loud.err) == ("/srv", "starting\n")
    (broken := site.data / "broken").write_text("#!/bin/sh\nexit 7\n")
    broken.chmod(0o755)
    assert "ended with status 7" in site.refusal(entrypoint=1, mounts=f"{broken}:/entry")


def test_throw_away_changes_go_with_the_holder_or_the_next_sweep(site):
    box = site.start(writable=1)
    box.sh("mkdir /closed; touch /closed/file; chmod 0 /closed")
    box.end(signal.SIGKILL)
    [left] = site.uses()
    later = site.start(writable=1)
    wait_for(lambda: not left.exists(), 10, 0.005)
    assert later.sh("test ! -e /closed; touch /new; echo fresh") == "fresh"
    later.end()
    assert [path for use in site.uses() for path in use.rglob("facts")] == []


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-8", " \r\n"), ("utf-16", "\r\n")]
)
def test_a_squashfs_whose_settings_were_saved_on_windows(site, tmp_path, encoding, newline):
    subprocess.run(["tar", "-xC", tmp_path], input=base_layer(), check=True)
    lines = ["A=1", "B='2 '", "C=${USER}/${UNSET}$A", ""]
    (tmp_path / "etc/environment").write_bytes(newline.join(lines).encode(encoding))
    (tmp_path / "etc/fstab").write_bytes("\ufeff${ENROOT_ROOTFS}/mnt /mnt\r\n".encode())
    (tmp_path / "etc/rc").write_bytes("\ufeffcd /mnt\r\n".encode())
    image = site.top / f"{encoding}.sqsh"
    subprocess.run(["mksquashfs", tmp_path, image, "-quiet", "-no-progress", "-noD", "-noF"], check=True)
    box = site.start(image=image)
    assert [box.environment.get(name) for name in "ABC"] == ["1", "2 ", "ada/$A"]
    assert box.sh("/bin/touch new; pwd") == "/mnt"


def test_many_layers(site):
    layers = [base_layer(), *(layer({"top": str(n)}) for n in range(120))]
    assert site.once("cat /top", image=Image(layers).oci_archive(site.top / "many.tar")) == "119"


def test_a_squashfs_keeps_the_changes_and_the_images_settings(site):
    box = site.start(writable=1, save="out.sqsh", mounts=f"{site.data}:/mounted")
    box.sh("echo new > /new; rm -r /srv/old; echo 'tmpfs /volume tmpfs rw' > /etc/fstab")
    box.end()
    assert site.entry("save", to_save=box["to-save"], **box.flags).status == 0
    script = "touch /volume/a; test ! -e /mounted; ls /srv; cat /new; echo $FLAVOUR $FROM_ENTRYPOINT; pwd"
    assert site.once(script, image="out.sqsh") == "new\nimage\n/workspace"
    assert site.once(script, image="./out.sqsh", entrypoint=1) == "new\nimage saw image\n/opt"
    assert "ada" not in site.as_user("unsquashfs", "-cat", "out.sqsh", "etc/passwd").out
