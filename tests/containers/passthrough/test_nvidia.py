import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import yaml

import gpuhealth
from gpuhealth.containers import passthrough
from gpuhealth.containers.passthrough.nvidia import LIBRARIES
from gpuhealth.containers.passthrough.survey import driver
from gpuhealth.containers.runtime.tree import Tree
from tests.containers.passthrough.trees import LIB, STEP, driver_files, library, put
from tests.support.images import host_layer

VERSION = "570.133.20"
CUDA = f"{LIBRARIES}/libcuda.so.{VERSION}"
COMPAT = "/usr/local/cuda/compat"


def toolkit_spec(version=VERSION):
    """For a driver in /driver, as the GPU operator keeps it."""
    files = [*driver_files(version), f"/lib/firmware/nvidia/{version}/gsp.bin", "/run/gone/socket"]
    links = [
        f"libcuda.so.1::{LIB}/libcuda.so",
        f"../libnvidia-ml.so.1::{LIB}/gbm/x.so",
        "../card1::/dev/dri/a",
    ]
    hook = ["nvidia-cdi-hook", "create-symlinks", *(x for link in links for x in ("--link", link))]
    edits = {
        "mounts": [{"hostPath": f"/driver{x}", "containerPath": x, "options": ["ro", "bind"]} for x in files],
        "hooks": [{"hookName": "createContainer", "path": "/usr/bin/nvidia-cdi-hook", "args": hook}],
    }
    return {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "containerEdits": edits, "devices": []}


def put_spec(node, file, dump=json.dumps, version=VERSION):
    files = driver_files(version) | {f"/lib/firmware/nvidia/{version}/gsp.bin": ""}
    node.put({f"/driver{name}": x for name, x in files.items()} | {file: dump(toolkit_spec(version))})


def put_lister(node, script):
    node.put({"/usr/bin/nvidia-container-cli": f"#!/bin/sh\n{script}\n"})
    (node.root / "usr/bin/nvidia-container-cli").chmod(0o755)


def test_the_loader_finds_the_driver_after_the_images_own_path(node):
    node.nvidia()
    node.put({f"{LIB}/libcuda.so.535.1.2": library("libcuda.so.1"), "/dev/nvidia-caps/nvidia-cap1": ""})
    image = node.image(CUDA_VERSION="12.9.1", LD_LIBRARY_PATH="/own", CUDA_VISIBLE_DEVICES="7")
    found = node.plan(image, STEP | {"CUDA_VISIBLE_DEVICES": "1", "ROCR_VISIBLE_DEVICES": "1"})
    assert passthrough.vendor() == "nvidia" and found["warnings"] == []
    assert found["sources"][CUDA] == f"{LIB}/libcuda.so.{VERSION}" and len(found["sources"]) == 4
    assert all(read_only for _, _, read_only in found["mounts"])
    assert found["links"][f"{LIBRARIES}/libnvidia-nvvm.so.4"] == f"libnvidia-nvvm.so.{VERSION}"
    assert found["links"][f"{LIB}/libcuda.so.1"] == found["links"][f"{LIB}/libcuda.so"] == CUDA
    assert found["environment"] == {
        "CUDA_VISIBLE_DEVICES": "1",
        "ROCR_VISIBLE_DEVICES": None,
        "LD_LIBRARY_PATH": f"/own:{LIBRARIES}",
        "TRITON_LIBCUDA_PATH": LIBRARIES,
    }
    names = ["nvidia0", "nvidia1", "nvidia-caps/nvidia-cap1", "nvidia-uvm", "nvidiactl"]
    assert found["devices"] == [f"/dev/{name}" for name in names]


@pytest.mark.parametrize(
    ("file", "dump"), [("/etc/cdi/n.json", json.dumps), ("/var/run/cdi/n.yaml", yaml.dump)]
)
def test_a_spec_comes_first_and_is_noticed_when_it_appears(node, file, dump):
    node.nvidia()
    assert node.plan()["sources"][CUDA].startswith(LIB)
    put_spec(node, file, dump)
    found = node.plan()
    assert found["sources"][CUDA] == f"/driver{LIB}/libcuda.so.{VERSION}"
    assert {"/usr/bin/nvidia-smi", f"/lib/firmware/nvidia/{VERSION}/gsp.bin"} < found["sources"].keys()
    assert found["links"][f"{LIB}/gbm/x.so"] == "../libnvidia-ml.so.1"
    assert not [x for x in (*found["links"], *found["sources"]) if x.startswith(("/dev", "/run"))]


def test_a_stale_or_damaged_spec_gives_way_to_the_toolkit_which_is_asked_once(node):
    node.nvidia()
    put_spec(node, "/etc/cdi/old.json", version="550.54.14")
    node.put({"/etc/cdi/cut.yaml": "kind: [", "/opt/32/libnvidia-cfg.so.1": b"\x7fELF\x01\x01"})
    node.put(driver_files(VERSION, "/opt/d"))
    listed = f"/dev/nvidiactl /opt/32/libnvidia-cfg.so.1 /opt/d/libcuda.so.{VERSION}"
    put_lister(node, f"echo >> {node.directory}/calls; printf '%s\\n' {listed}")
    for _ in range(2):
        assert node.plan()["sources"] == {CUDA: f"/opt/d/libcuda.so.{VERSION}"}
    assert (node.directory / "calls").read_text() == "\n"


def test_a_toolkit_that_hangs_is_left_behind(node, monkeypatch):
    node.nvidia()
    put_lister(node, "exec /bin/sleep 60")
    monkeypatch.setattr(driver, "LISTER_SECONDS", 0.05)
    assert node.plan()["sources"][CUDA].startswith(LIB)


def test_missing_libraries_matter_only_to_a_cuda_image(node):
    node.nvidia(libraries=False)
    assert node.plan()["warnings"] == []
    (line,) = node.plan(node.image(CUDA_VERSION="12.4"))["warnings"]
    assert f"No libcuda for the driver {VERSION}" in line


@pytest.mark.parametrize(
    ("version", "cuda", "compat", "accepts", "used", "warns"),
    [
        ("535.1.2", "12.9", None, "", False, False),  # minor-version compatibility
        ("570.1.2", "13.0", None, "", False, True),
        ("570.1.2", "13.0", COMPAT, "driver>=535,driver<536 driver>=570,driver<571", True, False),
        ("560.1.2", "13.0", COMPAT, "driver>=535,driver<536 driver>=570,driver<571", False, True),
        ("570.1.2", "13.0", f"{COMPAT}/lib.real", "", True, False),
        ("590.1.2", "13.0", COMPAT, "", False, False),
    ],
)
def test_cuda_is_judged_against_the_driver(node, version, cuda, compat, accepts, used, warns):
    node.nvidia(version)
    files = {f"{compat}/libcuda.so.580.65.06": ""} if compat else {}
    found = node.plan(node.image(files, CUDA_VERSION=cuda, NVIDIA_REQUIRE_CUDA=f"cuda>={cuda} {accepts}"))
    assert found["inside"]["LD_LIBRARY_PATH"] == (f"{compat}:{LIBRARIES}" if used else LIBRARIES)
    assert ["too new" in line for line in found["warnings"]] == [True] * warns


@pytest.mark.vendor
@pytest.mark.parametrize(("version", "loaded"), [("580.65.06", "580.65.06"), ("535.1.2", "570.86.15")])
@pytest.mark.parametrize("way", ["cache", "path"])
def test_the_images_own_libcuda_is_loaded_only_where_it_can_work(node, tmp_path, version, loaded, way):
    """With the real loader and ldconfig, and libraries that say which they are."""

    def build(source, *options):
        subprocess.run(
            ["cc", "-xc", "-", "-o", tmp_path / "out", *options], input=source.encode(), check=True
        )
        return (tmp_path / "out").read_bytes()

    def libcuda(says):
        return build(
            f'char *which(void) {{ return "{says}"; }}', "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"
        )

    node.nvidia(version)
    node.put({f"{LIB}/libcuda.so.{version}": libcuda(version)})
    compat = "/usr/local/cuda-12.8/compat"
    files = {f"{compat}/libcuda.so.570.86.15": libcuda("570.86.15"), "/usr/local/cuda": Path("cuda-12.8")}
    files |= {f"{compat}/libcuda.so.1": Path("libcuda.so.570.86.15"), "/etc/ld.so.conf": COMPAT}
    (tmp_path / "out").rename(tmp_path / "libcuda.so")
    program = "int puts(char *); char *which(void); int main(void) { return puts(which()) < 0; }"
    files["/which"] = build(program, "-fno-builtin", f"-L{tmp_path}", "-lcuda")
    image = node.image(files, CUDA_VERSION="12.8", **{"LD_LIBRARY_PATH": COMPAT} if way == "path" else {})
    root = Path(image["layers"][0])
    with tarfile.open(fileobj=io.BytesIO(host_layer("/bin/true"))) as libc:
        put(root, {x.name: libc.extractfile(x).read() for x in libc if x.isfile()})
    (root / LIB[1:] / "libc.so.6").write_bytes(Path(LIB, "libc.so.6").read_bytes())
    subprocess.run(["chmod", "-R", "a+x", root], check=True)
    if way == "cache":
        subprocess.run(["/sbin/ldconfig", "-r", root], check=True)

    found = node.plan(image)
    tree = Tree(str(root))
    for source, target, _ in found["mounts"]:
        tree.write(target, Path(source).read_bytes())
    for path, text in found["links"].items():
        tree.link(path, text)
    path = found["inside"]["LD_LIBRARY_PATH"] if way == "path" else "/opt/mine"
    said = subprocess.check_output(
        ["/usr/sbin/chroot", root, "/which"], env={"LD_LIBRARY_PATH": path}, text=True
    )
    assert said == f"{loaded}\n"


def test_a_damaged_or_unwritable_cache_changes_nothing(node):
    node.nvidia()
    image = node.image()
    first = node.plan(image)
    for file in node.cache.iterdir():
        file.write_bytes(file.read_bytes()[:40])
    assert node.plan(image) == first
    node.cache = node.root / "dev/nvidiactl/cache"
    assert node.plan(image) == first


def test_a_lean_interpreter_reads_yaml_once_and_then_imports_next_to_nothing(node):
    node.nvidia(libraries=False)
    node.rdma("ionic")
    put_spec(node, "/etc/cdi/nvidia.yaml", yaml.dump)
    image = node.image({f"{LIB}/libibverbs.so.1": "-rdmav34.so"})
    package = str(Path(gpuhealth.__file__).parents[1])
    script = (
        f"import sys, os; sys.path.append({package!r}); old = set(sys.modules)\n"
        "from gpuhealth.containers.passthrough import plan, amd\n"
        f"print(len(plan({STEP}, {STEP}, {image}, {str(node.cache)!r})['mounts']))\n"
        "print(*set(sys.modules) - old)"
    )
    cold, warm = (
        subprocess.check_output([sys.executable, "-IS", "-c", script], text=True).split() for _ in "12"
    )
    assert cold[0] == warm[0] == "5" and "yaml" in cold
    assert {x for x in warm[1:] if "passthrough" not in x or "survey" in x} <= {
        *("gpuhealth", "gpuhealth.containers", "resource", "marshal")
    }
