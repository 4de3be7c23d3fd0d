import json
import os
import re

import pytest

from gpuhealth.containers import cdi
from gpuhealth.core.errors import CannotRunError, UsageError
from gpuhealth.devices.device_files import address_of
from tests.containers.passthrough.trees import LIB, library

NAME = r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?"
LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"


def valid(spec, root):
    """The rules of the CDI specification, 0.8.0. Returns each device's files."""
    assert spec.keys() == {"cdiVersion", "kind", "devices", "containerEdits"}
    assert re.fullmatch(rf"{LABEL}(\.{LABEL})*/(?=.{{1,63}}$){NAME}", spec["kind"])
    names = [device["name"] for device in spec["devices"]]
    assert names and len(set(names)) == len(names) and all(re.fullmatch(NAME, x) for x in names)
    every = [spec["containerEdits"], *(device["containerEdits"] for device in spec["devices"])]
    for edits in every:
        assert edits and edits.keys() <= {"env", "deviceNodes", "mounts", "additionalGids"}
        assert all(re.match(r"\w+=", x) for x in edits.get("env", ()))
        assert all(0 < x < 2**32 for x in edits.get("additionalGids", ()))
        assert "additionalGids" not in edits or spec["cdiVersion"] == "0.7.0"
        assert all(os.path.isfile(f"{root}{x['path']}") for x in edits["deviceNodes"])
        for mount in edits.get("mounts", ()):
            assert mount["containerPath"].startswith("/") and os.path.exists(f"{root}{mount['hostPath']}")
    return {
        name: [x["path"] for x in edits["deviceNodes"]]
        for name, edits in zip(["", *names], every, strict=True)
    }


def mounts(spec):
    return {x["containerPath"]: x["hostPath"] for x in spec["containerEdits"]["mounts"]}


def test_amd_gpus_are_in_pci_order_with_their_partitions_groups_and_rdma(node):
    backend = node.amd(gpus=3, partitions=2)
    node.rdma("bnxt_en", 8)
    provider = "/usr/local/lib/libbnxt_re-rdmav34.so"
    node.put({provider: library("x"), "/etc/libibverbs.d/bnxt_re.driver": "driver bnxt_re\n"})
    group = os.getgid() or 109
    os.chown(node.root / "dev/kfd", -1, group)
    spec = cdi.spec()
    files = valid(spec, node.root)
    assert files[""] == ["/dev/kfd", "/dev/infiniband/rdma_cm", "/dev/infiniband/uverbs0"]
    for index, gpu in enumerate(backend.gpus):
        assert [address_of(x) for x in files[str(index)]] == [gpu.pci] * 4
    assert files["all"] == files["0"] + files["1"] + files["2"]
    assert sum(name.startswith("GPU-") for name in files) == 3
    assert spec["containerEdits"]["additionalGids"] == [group]
    assert mounts(spec)[f"{LIB}/libibverbs/libbnxt_re-rdmav34.so"] == provider


def test_nvidias_libraries_are_mounted_under_the_names_that_are_loaded(node, tmp_path):
    backend = node.nvidia("580.65.06")
    cdi.write(tmp_path / "cdi/gpuhealth.json")
    spec = json.loads((tmp_path / "cdi/gpuhealth.json").read_text())
    files = valid(spec, node.root)
    assert files["0"] == files[backend.cards[0].uuid] == ["/dev/nvidia1"]
    assert files[""] == ["/dev/nvidia-uvm", "/dev/nvidiactl"]
    for target in (f"{LIB}/libcuda.so.1", "/usr/lib64/libcuda.so"):
        assert mounts(spec)[target] == f"{LIB}/libcuda.so.580.65.06"


def test_what_cannot_be_written_is_explained(node, tmp_path):
    with pytest.raises(CannotRunError, match="No GPU"):
        cdi.write(tmp_path / "a.json")
    with pytest.raises(UsageError, match=r"\.json or \.yaml"):
        cdi.write(tmp_path / "a.txt")
    node.nvidia(libraries=False)
    with pytest.raises(CannotRunError, match="No libcuda"):
        cdi.spec()
    node.nvidia()
    with pytest.raises(CannotRunError, match="Cannot write"):
        cdi.write(node.root / "dev/nvidiactl/a.json")
