import gzip
import io
import os
import shutil
import tarfile

import pytest
import zstandard

from gpuhealth.containers import images
from gpuhealth.containers.store import BadLayer, streams
from tests.containers.store.rig import merged, stack, tree
from tests.support.images import OPAQUE, WHITEOUT, directory, file, hardlink, layer, symlink


def special(kind):
    entry = tarfile.TarInfo()
    entry.type, entry.devmajor, entry.devminor = kind, 1, 3
    return entry


USR_MERGED = {"usr/lib/old": "1", "lib": symlink("usr/lib")}
D = 0o755
STACKS = {
    "whiteout": ([{"a": "1", "b/c": "2", "d": "3"}, {"a": WHITEOUT, "b": WHITEOUT}], {"d": "3"}),
    "opaque, marked last": ([{"a/b": "1"}, {"a/c": "2", "a": OPAQUE}], {"a": D, "a/c": "2"}),
    "opaque root": ([{"a/b": "1", "c": "2"}, {"": OPAQUE, "a/d": "3"}], {"a": D, "a/d": "3"}),
    "whiteout spares its own layer": ([{"a": "1"}, [("a", "2"), ("a", WHITEOUT)]], {"a": "2"}),
    "removed and made again": ([{"a/b": "1"}, {"a": WHITEOUT, "a/c": "2"}], {"a": D, "a/c": "2"}),
    "implied directory": ([{"tmp": directory(0o1777)}, {"tmp/a": "1"}], {"tmp": 0o1777, "tmp/a": "1"}),
    "through a lower symlink": (
        [USR_MERGED, {"lib/x/new": "2", "lib/old": WHITEOUT, "again": hardlink("lib/x/new")}],
        {"usr": D, "usr/lib": D, "usr/lib/x": D, "usr/lib/x/new": "2", "lib": "-> usr/lib", "again": "2"},
    ),
    "a directory replaces a symlink": (
        [USR_MERGED, {"lib": directory(), "lib/new": "2"}],
        {"usr": D, "usr/lib": D, "usr/lib/old": "1", "lib": D, "lib/new": "2"},
    ),
    "hard link to a lower file": ([{"a": "1"}, {"b": hardlink("a"), "a": "2"}], {"a": "2", "b": "1"}),
    "the later entry wins": ([[("a/b", "1"), ("a", "2"), ("c", "3"), ("c", "4")]], {"a": "2", "c": "4"}),
    "absolute and dotted names": ([{"/a": "1", "./b/../c": "2", ".": directory()}], {"a": "1", "c": "2"}),
    "devices": ([{"a": "1"}, {"a": special(tarfile.CHRTYPE), "b": special(tarfile.BLKTYPE)}], {}),
    "a fifo": ([{"a": special(tarfile.FIFOTYPE)}], {"a": "prw-r--r--"}),
    "a read-only directory": ([{"a": directory(0o555), "a/b": "1"}], {"a": D, "a/b": "1"}),
}


@pytest.mark.parametrize(("layers", "expected"), STACKS.values(), ids=STACKS)
def test_layers_merge_by_the_oci_rules(tmp_path, layers, expected):
    assert merged(stack(tmp_path, map(layer, layers)), tmp_path / "merged") == expected


@pytest.mark.parametrize(
    ("shared", "expected"), [(False, [0o755, 0o400, 0o666, 0o1777]), (True, [0o755, 0o644, 0o644, 0o755])]
)
def test_modes_are_safe_and_times_are_kept(tmp_path, shared, expected):
    entries = {"a": file(mode=0o6755), "b": file(mode=0), "c": file(mode=0o666), "d": directory(0o3777)}
    (root,) = stack(tmp_path, [layer(entries)], shared)
    found = [os.stat(f"{root}/{name}") for name in entries]
    assert [x.st_mode & 0o7777 for x in found] == expected
    assert {x.st_mtime for x in found} == {1_700_000_000}


def test_an_archive_cannot_set_overlay_attributes(tmp_path):
    marked = directory(pax_headers={"SCHILY.xattr.user.overlay.redirect": "/b"})
    (root,) = stack(tmp_path, [layer({"a": marked})])
    assert not [name for name in os.listxattr(f"{root}/a") if name.startswith("user.")]


@pytest.mark.parametrize("style", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_in_each_tar_format(tmp_path, style):
    name, packed = f"{'d' * 90}/{'é' * 40}", io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=style) as archive:
        archive.addfile(tarfile.TarInfo(name))
        archive.addfile(tarfile.TarInfo("next"))
    assert tree(stack(tmp_path, [packed.getvalue()])[0]) == {"d" * 90: D, name: "", "next": ""}


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_compressed_streams_may_have_several_members(tmp_path, compress):
    tar = layer({"a": "1" * 5000, "b": "2"})
    (root,) = stack(tmp_path, [compress(tar[:700]) + compress(tar[700:])])
    assert tree(root) == {"a": "1" * 5000, "b": "2"}


GOOD = layer({"a": "1" * 2000, "b": "2"})
REFUSED = {
    "leads outside": layer({"a/../../escaped": "1"}),
    "leads outside it: '../": layer({"a": hardlink("../secret")}),
    "not a file of the image": layer({"a": hardlink("/etc/passwd")}),
    "hard link to a directory": layer({"a": directory(), "b": hardlink("a")}),
    "loop of symbolic links": layer({"a": symlink("a"), "a/b": "1"}),
    "not a directory": layer({"a": "1", "a/b": "2"}),
    "whiteout with no name": layer({"a/.wh...": ""}),
    "sparse": layer({"a": file(pax_headers={"GNU.sparse.major": "1"})}),
    "is cut short": GOOD[:1000],
    "cut short": gzip.compress(GOOD)[:-9],
    "is damaged": GOOD[:2560] + b"x" + GOOD[2561:],
    "damaged": gzip.compress(GOOD)[:-8] + bytes(8),
    "not a tar": b"<html>" * 200,
}


@pytest.mark.parametrize(("reason", "tar"), REFUSED.items(), ids=REFUSED)
def test_bad_layers_are_refused(tmp_path, reason, tar):
    with pytest.raises(BadLayer, match=reason):
        stack(tmp_path, [tar])
    assert os.listdir(tmp_path) == ["layer0"]


def test_a_symlink_that_a_move_puts_in_a_directorys_place_is_not_followed(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "secret").write_text("1")
    layers = [{"a": symlink("b"), "b": symlink("c")}, {"a/x": symlink(str(outside)), "b/x/file": "2"}]
    stack(tmp_path, map(layer, layers))
    assert tree(outside) == {"secret": "1"}


def test_igzip_is_used_where_it_is_installed(tmp_path, monkeypatch):
    (tmp_path / "igzip").write_text(f'#!/bin/sh\nexec {shutil.which("gzip")} "$@"\n')
    (tmp_path / "igzip").chmod(0o755)
    monkeypatch.setattr(streams, "SYSTEM_PATH", str(tmp_path))
    assert tree(stack(tmp_path, [gzip.compress(GOOD)])[0])["b"] == "2"
    with pytest.raises(BadLayer, match="igzip ended"):
        list(streams.decompressed(x for x in [gzip.compress(GOOD)[:-9]]))
    with pytest.raises(BadLayer, match="wrong digest"):
        list(streams.decompressed(streams.verified([gzip.compress(GOOD)], "sha256:0", "digest")))


def test_a_packed_upper_directory_gives_the_same_tree(tmp_path):
    base = layer({"a/old": "1", "gone": "2", "stays": "3"})
    change = layer({"a": OPAQUE, "a/new": "4", "gone": WHITEOUT, "b": hardlink("a/new"), "c": symlink("/x")})
    lower, upper = stack(tmp_path, [base, change])
    images.pack(upper, str(tmp_path / "saved"))
    with tarfile.open(tmp_path / "saved", "r:gz") as archive:
        assert {".wh.gone", "a/.wh..wh..opq"} < set(archive.getnames())
    (tmp_path / "again").mkdir()
    again = stack(tmp_path / "again", [base, (tmp_path / "saved").read_bytes()])
    assert merged(again, tmp_path / "after") == merged([lower, upper], tmp_path / "before")


def test_writing_to_a_flattened_copy_spares_the_layers(tmp_path):
    layers = stack(tmp_path, [layer({"a": "1", "b": hardlink("a")})])
    images.flatten(layers, str(tmp_path / "copy"))
    (tmp_path / "copy/a").write_text("2")
    assert (tree(tmp_path / "copy"), tree(layers[0])) == ({"a": "2", "b": "2"}, {"a": "1", "b": "1"})
