"""Small hosts and images."""

import struct
from pathlib import Path

from gpuhealth.containers import lean, passthrough
from gpuhealth.containers.passthrough.survey.libraries import MULTIARCH
from gpuhealth.simulator.launcher import backend_for
from gpuhealth.simulator.node import Shape
from gpuhealth.simulator.nvidia import files as nvidia_files

LIB = f"/usr/lib/{MULTIARCH}"
STEP = {"SLURM_JOB_ID": "41", "SLURM_STEP_ID": "0", "SLURM_NODEID": "0", "SLURM_GPUS_ON_NODE": "2"}


def put(root, files):
    """A Path is a link's text."""
    for name, content in files.items():
        file = root / name.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            file.symlink_to(content)
        else:
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def library(soname, *strings):
    """An ELF file with one loaded segment and a dynamic section."""
    table = "\0".join(["", soname, *strings, ""]).encode()
    head = b"\x7fELF\x02\x01".ljust(32, b"\0") + struct.pack("<Q14xHH6x", 64, 56, 2)
    load = struct.pack("<I4xQQ8xQ16x", 1, 0, 0x1000, 224 + len(table))
    dynamic = struct.pack("<I4xQQ8xQ16x", 2, 176, 0x1000 + 176, 48)
    return head + load + dynamic + struct.pack("<6Q", 5, 0x1000 + 224, 14, 1, 0, 0) + table


def driver_files(version, directory=LIB):
    return {
        f"{directory}/libcuda.so.{version}": library("libcuda.so.1"),
        f"{directory}/libnvidia-ml.so.{version}": library("libnvidia-ml.so.1"),
        f"{directory}/libnvidia-nvvm.so.{version}": library("libnvidia-nvvm.so.4"),
        "/usr/bin/nvidia-smi": "",
    }


class Node:
    def __init__(self, directory):
        self.directory, self.root, self.cache = directory, directory / "root", directory / "cache"
        self.root.mkdir()
        self._images = 0

    def put(self, files):
        put(self.root, files)

    def amd(self, gpus=4, partitions=1):
        backend = backend_for("mi300x", Shape(gpus=gpus, partitions=partitions))
        backend.install(self.root, self.directory)
        backend.publish(0)
        return backend

    def nvidia(self, version="570.133.20", libraries=True):
        backend = backend_for("h100", Shape(gpus=2))
        nvidia_files.show_driver(self.root, version, True)
        for minor, card in zip((1, 0), backend.cards, strict=True):
            nvidia_files.show_gpu(self.root, card, minor, "ok", True)
        self.put({"/dev/nvidia-uvm": ""} | (driver_files(version) if libraries else {}))
        return backend

    def rdma(self, driver="mlx5_core", interface=1):
        verbs = "/sys/class/infiniband_verbs/uverbs0"
        self.put({"/dev/infiniband/uverbs0": "", "/dev/infiniband/rdma_cm": ""})
        self.put({f"{verbs}/abi_version": f"{interface}\n", f"{verbs}/device/driver": Path(f"../{driver}")})

    def image(self, files=(), **env):
        self._images += 1
        libc = {f"{LIB}/libc.so.6": library("libc.so.6", "GLIBC_2.2.5", "GLIBC_2.35")}
        layer = put(self.directory / f"layer{self._images}", libc | dict(files))
        lines = [f"{name}={value}" for name, value in env.items()]
        return {
            "reference": "lab/x",
            "digest": f"sha256:{self._images}",
            "layers": [str(layer)],
            "env": lines,
        }

    def plan(self, image=None, job=()):
        """With `inside`, the environment that results, and `sources`, the host's paths by target."""
        image, job = image or self.image(), dict(job)
        composed = job | lean.variables(image["env"])
        found = passthrough.plan(job, composed, image, str(self.cache))
        inside = {k: v for k, v in (composed | found["environment"]).items() if v is not None}
        sources = {target: source.removeprefix(str(self.root)) for source, target, _ in found["mounts"]}
        return found | {"inside": inside, "sources": sources}
