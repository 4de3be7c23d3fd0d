"""The runtime without Slurm, package managers, and hosts that lack something."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.containers.runtime.rig import AS_USER, UID
from tests.support.images import Image, base_layer, directory, host_layer, layer

pytestmark = pytest.mark.vendor


def test_streams_status_and_names(site):
    script = ["sh", "-c", "cat > /note; yes | head -1; exit 42"]
    request = {"image": "listed", "name": "made", "writable": True}
    config = site.configure("node", catalogue={"listed": site.image})
    done = site.call("run", request, script, input="piped", config=config)
    assert (done.status, done.out, "Broken pipe" in done.err) == (42, "y\n", False)
    shell = site.call("run", {"image": "made", "workdir": None}, [], input="cat /note; kill -9 $$")
    assert (shell.status, shell.out) == (137, "piped")
    assert site.call("run", {"image": "made"}, ["missing"]).status == 127
    assert site.call("run", {"image": "made", "mounts": ["bad"]}, []).err.startswith("UsageError")
    adrift = 'mkdir gone && cd gone && rmdir ../gone && exec "$@"'
    done = site.as_user("sh", "-c", adrift, "sh", *site.command("run", {"image": "made"}, []))
    assert "The current directory has been removed" in done.err
    assert site.uses() == []


def test_a_signal_and_the_terminals_keys_each_reach_the_command_once(site):
    script = "trap 'echo interrupted' INT; trap 'exit 9' TERM; test -t 0 && echo ready; "
    script += "while :; do sleep .01; done"
    terminal, side = pty.openpty()
    command = [
        "setsid",
        "--ctty",
        *AS_USER,
        *site.command("run", {"image": site.image}, ["sh", "-c", script]),
    ]
    process = subprocess.Popen(command, stdin=side, stdout=side, env=site.environment(), cwd=site.submit)
    os.close(side)
    try:
        with open(terminal, "r+b", buffering=0) as screen:
            assert b"ready" in screen.readline()
            screen.write(b"\x03")
            assert b"interrupted" in screen.readline()
            process.send_signal(signal.SIGTERM)
            assert process.wait(10) == 9
            with pytest.raises(OSError, match="Input/output"):
                screen.readline()
    finally:
        process.kill()


def build_package(site, version):
    root = site.data / f"package-{version}"
    (root / "DEBIAN").mkdir(parents=True)
    (root / "srv/old/sub").mkdir(parents=True)
    (root / "srv/old/sub/hello").write_text(f"version {version}")
    os.chown(root / "srv/old/sub/hello", 8, 8)
    control = f"Package: hello\nVersion: {version}\nArchitecture: all\nMaintainer: x\nDescription: x\n"
    (root / "DEBIAN/control").write_text(control)
    (root / "DEBIAN/postinst").write_text("#!/bin/sh -e\nchown 8:8 /srv/old/sub\nsu nobody -s /bin/true\n")
    (root / "DEBIAN/postinst").chmod(0o755)
    subprocess.run(["dpkg-deb", "-Znone", "--build", root], check=True, capture_output=True)
    return f"/data/package-{version}.deb"


def test_apt_installs_and_upgrades_under_remap_root(site):
    programs = ["apt-get", "dpkg", "dpkg-deb", "dpkg-split", "tar", "/usr/lib/apt/methods/file"]
    folders = "etc/apt/apt.conf.d etc/apt/preferences.d var/lib/dpkg/updates var/lib/dpkg/info srv/old"
    folders += " var/lib/apt/lists/partial var/cache/apt/archives/partial var/log/apt"
    state = {name: directory() for name in folders.split()}
    state |= {str(path)[1:]: path.read_bytes() for path in Path("/usr/share/dpkg").glob("*table")}
    state |= {"var/lib/dpkg/status": "", "etc/apt/apt.conf.d/path": 'DPkg::Options { "--force-bad-path"; };'}
    state["etc/passwd"] = (
        "root:x:0:0::/root:/bin/sh\n_apt:x:42:65534::/:/bin/false\nnobody:x:65534:65534::/:\n"
    )
    image = Image([base_layer(), host_layer(*programs), layer(state)], compression=None)
    request = {"image": str(image.oci_archive(site.top / "apt.tar")), "mounts": f"{site.data}:/data"}
    script = "".join(f"apt-get install -y {build_package(site, version)}; " for version in (1, 2))
    command = ["sh", "-ec", f"{script} cat /srv/old/sub/hello"]
    done = site.call("run", request | {"remap-root": True, "writable": True}, command)
    assert (done.status, done.out.endswith("version 2")) == (0, True), done.err
    assert "unsandboxed" not in done.err
    assert site.call("run", request | {"writable": True}, ["chown", "8:8", "/srv"]).status == 1


def test_probe_says_what_is_in_the_way(site):
    assert site.call("probe").json is None
    assert "store cannot be used" in site.call("probe", config=site.configure("closed", store="/usr/no")).json
    # The limit is that of a user namespace of the test's own.
    limited = ["unshare", "-r", "sh", "-c", 'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"', "sh"]
    settings = f"settings.load(config.load()) | {{'store': '{site.top}/own'}}"
    program = "from gpuhealth.containers import settings; from gpuhealth.core import config; "
    program += f"from gpuhealth.containers.runtime import api; print(api.probe({settings}))"
    command = [*limited, sys.executable, "-c", program]
    said = subprocess.check_output(command, env=site.environment(), text=True)
    assert "This user cannot have a user namespace: user.max_user_namespaces" in said


@pytest.fixture
def refusing_site(site):
    """The store lies on two stacked overlays, and the kernel allows no third."""
    for name in ("lowest", "upper1", "work1", "middle", "upper2", "work2", "stacked"):
        site.directory(name)
    script = """
        mount -t overlay overlay -o lowerdir=lowest,upperdir=upper1,workdir=work1 middle
        mount -t overlay overlay -o lowerdir=middle,upperdir=upper2,workdir=work2 stacked
        [ -z "$0" ] || mount --bind /dev/null "$0"
        echo; exec cat
    """
    command = ["unshare", "--mount", "sh", "-ec", script, shutil.which("fuse-overlayfs") or ""]
    with subprocess.Popen(command, cwd=site.top, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        assert keeper.stdout.readline()
        site.prefix = ["nsenter", f"--target={keeper.pid}", "--mount"]
        try:
            yield site
        finally:
            site.prefix = []


def test_a_copy_serves_where_overlayfs_is_refused(refusing_site):
    site, config = refusing_site, refusing_site.configure("stacked")
    assert "refuses overlayfs" in json.loads(site.call("probe", config=config).out)
    box = site.start(name="flat", image=site.image, config=config, writable=1, mounts=f"{site.data}:/up/data")
    assert "being copied" in box.err
    assert box.sh("echo 2 >> /version; test -d /data; id -u") == str(UID)
    again = site.start(name="flat", config=config, job=2)
    assert (again.sh("cat /version"), again.err) == ("12", "")
    assert "Read-only" in again.attempt("touch /new").err
    assert site.once("cat /version", config=config) == "1"
    assert "Use --container-save" in site.call("save", "flat", config=config).err
