"""Images that come as files, and the store's upkeep."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuhealth.containers import images
from gpuhealth.containers.store import build, disk, records, warm
from gpuhealth.core.errors import CannotRunError, UsageError
from tests.containers.store.rig import merged, obtain, stack, stored
from tests.support.images import WHITEOUT, Image, index_of, layer
from tests.support.shared import REPOSITORY

BASE, TOP = layer({"a": "1", "b": "2"}), layer({"a": WHITEOUT, "c": "3"})
IMAGE = Image([BASE, TOP, TOP], env={"A": "x=\n"}, entrypoint=["e", ""], workdir="/w", labels={"k=": "v"})


def gzipped(path):
    path.write_bytes(gzip.compress(IMAGE.docker_archive(path).read_bytes()))


def layout(path):
    path.mkdir()
    subprocess.run(["tar", "-xf", IMAGE.oci_archive(path.with_name("oci")), "-C", path], check=True)


def one_layer(folder, name, size=10):
    return str(Image([layer({name: "x" * size})]).oci_archive(folder / name))


@pytest.mark.parametrize("write", [IMAGE.oci_archive, IMAGE.docker_archive, gzipped, layout])
def test_each_kind_of_archive_is_unpacked_once(settings, tmp_path, write):
    write(source := tmp_path / "image")
    assert warm.cached(settings, str(source)) is None
    lines = []
    image = obtain(settings, source, lines.append)
    assert merged(image["layers"], tmp_path / "merged") == {"b": "2", "c": "3"}
    assert len(set(image["layers"])) == 3
    described = [image[name] for name in ("workdir", "entrypoint", "labels", "kind", "shared")]
    assert (described, image["env"][1]) == (["/w", ["e", ""], {"k=": "v"}, "oci", False], "A=x=\n")
    assert obtain(settings, source, lines.append) == image
    assert (len(lines), stored(settings, "work")) == (2, [])


@pytest.mark.vendor
def test_a_squashfs_file_is_known_by_its_identity(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text, expected in (("A='1 2'\n# no\nexport B=x=y\n", ["A=1 2", "B=x=y"]), ("C=3", ["C=3"])):
        (tmp_path / "tree/etc").mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree/etc/environment").write_text(text)
        subprocess.run(["mksquashfs", "tree", "a.sqsh", "-noappend", "-quiet", "-no-progress"], check=True)
        assert warm.cached(settings, "a.sqsh") is None
        image = obtain(settings, "a.sqsh")
        assert (image["env"], image["kind"]) == (expected, "sqsh")
    assert images.prune(settings) > 0
    assert [str(x / "root") for x in stored(settings)] == image["layers"]
    Path("cut.sqsh").write_bytes(Path("a.sqsh").read_bytes()[:100])
    with pytest.raises(UsageError, match="cannot be read by unsquashfs"):
        obtain(settings, "cut.sqsh")


def swapped(attribute, value):
    image = Image([BASE], compression=None)
    if attribute == "blob":
        image.blobs[image.layer_digests[0]] = value
    else:
        image.layers = [value]
    return image


def two_images(path):
    """As after a second `skopeo copy` into one layout."""
    both = [Image([BASE]), Image([TOP])]
    index = json.loads(index_of(both))
    for entry, tag in zip(index["manifests"], ("v1", "v2"), strict=True):
        entry["annotations"] = {"org.opencontainers.image.ref.name": tag}
    blobs = {"blobs/" + digest.replace(":", "/"): blob for x in both for digest, blob in x.blobs.items()}
    path.write_bytes(layer(blobs | {"index.json": json.dumps(index)}))
    return both[0].digest


def test_a_container_on_the_first_of_two_images_still_finds_it(settings, tmp_path):
    digest = two_images(tmp_path / "image")
    assert obtain(settings, tmp_path / "image", digest=digest)["digest"] == digest


BAD_FILES = {
    "several images .v1, v2": two_images,
    "Cannot read": lambda path: None,
    "not a regular file": os.mkfifo,
    "is not a squashfs file": lambda path: path.write_text("hello"),
    "not a squashfs file, an": Path.mkdir,
    "an OCI archive": lambda path: path.write_bytes(BASE),
    "damaged manifest": lambda path: path.write_bytes(layer({"index.json": "[1]"})),
    "no image for linux": Image([BASE], architecture="s390x").oci_archive,
    "is for linux/s390x": Image([BASE], architecture="s390x").docker_archive,
    "has 0 layers": Image([]).oci_archive,
    "has 257 layers": Image([b""] * 257).oci_archive,
    "wrong digest": swapped("blob", TOP).oci_archive,
    "wrong diff_id": swapped("layer", TOP).docker_archive,
    "leads outside": Image([BASE, layer({"../a": "1"})]).oci_archive,
    "max_unpacked": Image([layer({"a": bytes(2**21)})]).oci_archive,
    "containers.max_unpacked": Image([bytes(2**21)]).oci_archive,
}


@pytest.mark.parametrize(("reason", "write"), BAD_FILES.items(), ids=BAD_FILES)
def test_a_bad_file_is_refused_and_leaves_nothing(settings, tmp_path, reason, write):
    write(tmp_path / "image")
    with pytest.raises(UsageError, match=reason):
        obtain(settings | {"max_unpacked": 2**20}, tmp_path / "image")
    assert stored(settings, "work") == stored(settings, "names") == []
    assert len(stored(settings)) <= (reason == "leads outside")  # whose first layer is good


@pytest.mark.parametrize("source", ["dockerd://ubuntu", "podman://ubuntu"])
def test_a_daemons_image_gets_advice(settings, source):
    with pytest.raises(UsageError, match="docker save"):
        obtain(settings, source)


def test_a_store_on_a_network_file_system_is_refused(settings, tmp_path, monkeypatch):
    (tmp_path / "mounts").write_text(f"/dev/a / ext4 rw 0 0\nserver:/x {tmp_path} nfs4 rw 0 0\n")
    monkeypatch.setattr(disk, "MOUNT_TABLE", str(tmp_path / "mounts"))
    with pytest.raises(CannotRunError, match=r"is on nfs4.*local disk"):
        obtain(settings, one_layer(tmp_path, "a"))


def test_too_little_space_is_refused_before_any_work(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(build, "free_bytes", lambda _: 10)
    with pytest.raises(CannotRunError, match="needs at least"):
        obtain(settings, one_layer(tmp_path, "a"), progress=pytest.fail)


def test_eviction_takes_the_oldest_that_is_neither_held_nor_kept(settings, tmp_path):
    sources = {name: one_layer(tmp_path, name, 100_000) for name in ("held", "kept", "old", "recent", "new")}
    for age, name in enumerate(("held", "kept", "old", "recent")):
        image = obtain(settings, sources[name])
        if name == "kept":
            images.keep(settings, "mine", image)
        elif name == "held":
            locks = warm.cached(settings, sources[name])["locks"]
            holder = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=locks)
            records.close_all(locks)
        os.utime(Path(image["layers"][0]).with_name("lock"), (age, age))

    def present():
        return {Path(row["reference"]).name for row in images.listing(settings)}

    with holder:
        obtain(settings | {"store_size": 450_000}, sources["new"])
        assert present() == {"held", "kept", "recent", "new"}
        images.prune(settings, everything=True)
        assert present() == {"held", "kept"}
    os.unlink(sources["kept"])
    images.prune(settings, everything=True)
    image = warm.kept(settings, "mine")
    records.close_all(image["locks"])
    assert [str(x / "root") for x in stored(settings)] == image["layers"]
    images.release(settings, "mine")
    assert images.prune(settings) > 100_000
    assert (warm.kept(settings, "mine"), stored(settings)) == (None, [])


def test_remove_spares_the_layers_of_other_images(settings, tmp_path):
    small = obtain(settings, Image([BASE]).oci_archive(tmp_path / "small"))
    obtain(settings, IMAGE.oci_archive(tmp_path / "large"))
    assert images.remove(settings, str(tmp_path / "large")) > 0
    assert [str(x / "root") for x in stored(settings)] == small["layers"]
    with pytest.raises(UsageError, match="no image"):
        images.remove(settings, str(tmp_path / "large"))


@pytest.mark.parametrize("damage", ["layers/*/root", "layers/*/lock", "names/*"])
def test_a_damaged_store_mends_itself(settings, tmp_path, damage):
    image = obtain(settings, source := one_layer(tmp_path, "a"))
    (path,) = Path(settings["store"]).glob(f"*/v1/{damage}")
    disk.remove_tree(str(path)) if path.is_dir() else path.write_bytes(path.read_bytes()[:-1])
    assert warm.cached(settings, source) is None
    assert obtain(settings, source) == image
    assert os.listdir(image["layers"][0]) == ["a"]


def test_a_saved_layer_goes_on_top_and_is_unpacked_once(settings, tmp_path):
    base = obtain(settings, Image([BASE]).oci_archive(tmp_path / "base"))
    images.pack(stack(tmp_path, [BASE, TOP])[1], saved := str(tmp_path / "saved"))
    assert warm.cached_with_layer(settings, base, saved) is None
    image = images.add_layer(settings, base, saved)
    assert merged(image["layers"], tmp_path / "merged") == {"b": "2", "c": "3"}
    assert warm.cached_with_layer(settings, base, saved)["layers"] == image["layers"]
    Path(saved).write_bytes(BASE)
    assert warm.cached_with_layer(settings, base, saved) is None


def test_the_warm_start_imports_nothing_slow(settings, tmp_path):
    obtain(settings, source := one_layer(tmp_path, "a"))
    script = f"""
import sys
sys.path.insert(0, {str(REPOSITORY)!r})
from gpuhealth.containers.store import warm
assert warm.cached({settings}, {source!r}) and not warm.cached({settings}, "localhost/a")
print(*sys.modules)"""
    modules = subprocess.check_output([sys.executable, "-IS", "-c", script], text=True).split()
    assert not {"re", "json", "pathlib", "dataclasses", "typing", "hashlib", "collections"} & set(modules)


FORMAT_1_IMAGE = "localhost/a@sha256:" + "1" * 64
FORMAT_1_RECORD = (
    f"reference=localhost/a:latest\0digest=sha256:{'1' * 64}\0kind=oci\0workdir=/w\0env=A=1\0env=B=2\0"
    "entrypoint=e\0label=k\0label_value=v\0identity=\0tag=localhost/a:latest\0layer=own:0123\0"
)
# Never change these: they are what earlier releases left on people's nodes.
FORMAT_1 = {
    "layers/0123/root/a": "1",
    "layers/0123/lock": "\n",
    "layers/0123/facts": f"size=2049\0depth=0\0content=sha256:{'2' * 64}\0end=\0",
    "names/2d4794a97b87e474c0df96174ec7e73ee": f"{FORMAT_1_RECORD}key={FORMAT_1_IMAGE}\0end=\0",
    "names/363616c686f73742f613a6c617465fafb": (
        f"digest=sha256:{'1' * 64}\0resolved=1700000000.5\0key=localhost/a:latest\0end=\0"
    ),
    "kept/00000000000000000000000006d696e65": f"{FORMAT_1_RECORD}key=mine\0end=\0",
}


def test_a_store_in_format_1_opens(settings, tmp_path):
    for name, content in FORMAT_1.items():
        path = Path(warm.user_directory(settings), "v1", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    image = warm.cached(settings | {"tag_lifetime": 1e12}, "localhost/a")
    assert (image["env"], image["labels"], image["workdir"]) == (["A=1", "B=2"], {"k": "v"}, "/w")
    assert merged(warm.kept(settings, "mine")["layers"], tmp_path / "merged") == {"a": "1"}
    assert [(row["size"], row["kept_by"]) for row in images.listing(settings)] == [(2049, ["mine"])]
    assert build.chain([build.Blob("a", 0, tuple)] * 2)[1] == "fa28d5e9934f86d5c4e85bbecd2452fd"
