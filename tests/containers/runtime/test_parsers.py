"""What users and images write, against every parser of the runtime."""

import contextlib
import os
import struct
import subprocess
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuhealth.containers import lean
from gpuhealth.containers.runtime import (
    environment,
    fstab,
    kernel,
    mounts,
    rc,
    request,
    rootfs,
    seccomp,
    tree,
)


def texts_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=12).map("".join)


TEXT = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=20)
PATHS = texts_of("a", "b", "/", "/", "..", ".")


@given(st.lists(st.tuples(st.sampled_from(["image", "env"]), TEXT)))
def test_records_come_back_as_written(records):
    decoded = lean.decode(lean.encode(records))
    assert decoded == {key: [value for k, value in records if k == key] for key, _ in records}


@given(st.binary())
def test_any_bytes_are_records(raw):
    assert sum(map(len, lean.decode(raw).values())) == len([x for x in raw.split(b"\0") if x])


@given(texts_of("/a", "./b", "..", "/", ":", ":", ",", "+", "ro", "tmpfs", "umount", "size=1m", "x"))
def test_a_mount_is_refused_or_beneath_the_root(text):
    with contextlib.suppress(lean.Mistake):
        for mount in fstab.parse_mounts([text], "/cwd"):
            assert mount.is_bind or mount.source in ("tmpfs", "umount")
            assert os.path.normpath(f"/root{mount.target}").startswith("/root/")


@given(st.lists(st.sampled_from(["ro", "rw", "nosuid", "rprivate", "x-create=dir"])))
def test_the_last_of_ro_and_rw_wins(flags):
    [mount] = fstab.parse_mounts([f"/a:/b:{'+'.join(flags)}"], "/")
    last = [flag for flag in ["rw", *flags] if flag in ("ro", "rw")][-1]
    assert bool(mount.restrictions & kernel.READ_ONLY) == (last == "ro")


@given(texts_of("/a ", "tmpfs ", "none ", "bind", ",", "ro", "\n", "#", "UUID=1 ", "ext4 ", "\\040"))
def test_an_fstab_never_stops_a_start(text):
    assert all(mount.optional and mount.target.startswith("/") for mount in fstab.parse_fstab(text))


def test_an_fstabs_disks_are_passed_over():
    text = (
        "/dev/sda1 / ext4 defaults\n# /a /a none bind\n/b /c\\040d none x-create=dir,rbind,ro 0 0\n/e /f bind"
    )
    assert [(x.source, x.target) for x in fstab.parse_fstab(text)] == [("/b", "/c d"), ("/e", "/f")]


@given(
    st.dictionaries(
        st.sampled_from(["name", "job", "scope", "unshare", "env", "writable", "save", "image"]),
        st.lists(texts_of("a", "1", ":", "/", "..", "exec", "job", "net", ",", "=", "\n"), min_size=1),
    )
)
def test_a_request_is_refused_or_names_one_directory(records):
    with contextlib.suppress(lean.Mistake):
        parsed = request.Request(records)
        assert "/" not in parsed.key
        assert not parsed.key.startswith(".")
        assert parsed.mode in request.MODES
        assert set(parsed.unshare) <= set(kernel.NAMESPACES)


@given(TEXT.filter(lambda text: "\n" not in text), st.lists(TEXT, max_size=2))
def test_an_rc_gives_back_its_directory(directory, entrypoint):
    assert rc.workdir(rc.script(f"/{directory}", entrypoint)) == f"/{directory}"


@given(st.lists(st.sampled_from(["${A}", "${B}", "$A", "${1}", "${A:-x}", "}", "/"])))
def test_only_plain_names_in_a_squashfs_are_expanded(pieces):
    image = {"kind": "sqsh", "env": ["X=" + "".join(pieces)]}
    job = request.Request({"environment": ["A=${B}"]})
    expected = "".join({"${A}": "${B}", "${B}": ""}.get(piece, piece) for piece in pieces)
    assert environment.compose(job, image)["X"] == expected
    assert environment.compose(job, image | {"kind": "oci"})["X"] == "".join(pieces)


def test_enroots_rc_and_ours():
    assert rc.workdir('mkdir -p "/a b" 2> /dev/null\ncd "/a b" && unset OLDPWD || exit 1\n') == "/a b"
    assert rc.workdir('cd "/home/$USER"') == ""
    script = rc.script("/", ["echo", "it's $a"])
    assert subprocess.check_output(["sh", "-c", script, "sh", "b"]) == b"it's $a b\n"


@settings(max_examples=50)
@given(st.dictionaries(st.sampled_from("ab"), PATHS.filter(bool)), PATHS)
def test_nothing_is_made_outside_the_root(links, path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as top:
        os.makedirs(root := f"{top}/1/2/3/4/5/6/root")
        for name, text in links.items():
            os.symlink(text, f"{root}/{name}")
        with contextlib.suppress(lean.Mistake):
            inside = tree.resolve(root, path)
            assert os.path.realpath(root + inside) == root + inside
            tree.Tree(root).write(f"{path}/file", b"")
            [made] = [directory for directory, _, names in os.walk(top) if "file" in names]
            assert tree.is_beneath(made, root)


def test_our_account_replaces_a_namesake_only():
    table = "root:x:0:0\nada:x:7:7\nubuntu:x:1000:1000"
    assert rootfs.with_entry(table, "ada:x:1000:1000") == b"ada:x:1000:1000\nroot:x:0:0\nubuntu:x:1000:1000\n"


@pytest.mark.parametrize(
    ("machine", "architecture", "fchownat", "getuid"),
    [("x86_64", 0xC000003E, 260, 102), ("aarch64", 0xC00000B7, 54, 174)],
)
def test_the_filter_fakes_only_its_own_calls(machine, architecture, fchownat, getuid):
    def is_faked(number, architecture, remap_root=True, group=8):
        code, at = list(struct.iter_unpack("<HBBI", seccomp.program(machine, remap_root))), 0
        call = struct.pack("<II8x6Q", number, architecture, 5, 5, 5, group, 5, 5)
        while code[at][0] != 0x06:
            operation, if_true, if_false, operand = code[at]
            if operation == 0x20:
                [loaded] = struct.unpack_from("<I", call, operand)
            at += 1 + (if_true if loaded == operand else if_false)
        return code[at][3] == 0x50000

    assert is_faked(fchownat, architecture)
    assert not is_faked(getuid, architecture)
    assert not is_faked(fchownat, 0x40000003)
    assert is_faked(fchownat, architecture, remap_root=False, group=5)
    assert not is_faked(fchownat, architecture, remap_root=False)
    assert not is_faked(getuid, architecture, remap_root=False, group=5)


@given(st.lists(texts_of("/a", " ", "b", "#").map("/".__add__)))
def test_volumes_come_back_from_an_fstab(paths):
    text = "tmpfs /t tmpfs rw\n\n" + "".join(map(fstab.volume_line, paths))
    assert (fstab.parse_volumes(text), len(fstab.parse_fstab(text))) == (paths, 1)


@pytest.mark.parametrize(
    ("membership", "bound"),
    [
        ("0::/slurmstepd.scope/job_7/step_0/user/task_special\n", ["/slurmstepd.scope/job_7/step_0/user"]),
        ("3:cpu,cpuacct:/\n2:memory:/slurm/job_7/step_0/task_1\n0::/other\n", ["/memory/slurm/job_7/step_0"]),
        ("0::/user.slice/a:b\n", ["/user.slice/a:b"]),
        ("0::/../elsewhere\n", []),
        ("", []),
    ],
)
def test_the_cgroup_that_has_the_limits_is_bound(membership, bound):
    assert [x.source.removeprefix("/sys/fs/cgroup") for x in mounts.own_cgroups(membership)] == bound


@given(texts_of("0", ":", "/", "..", "memory", ",", "task_0", "\n"))
def test_a_cgroup_never_stops_a_start(membership):
    for mount in mounts.own_cgroups(membership):
        assert mount.optional and os.path.normpath(mount.source).startswith("/sys/fs/cgroup")
