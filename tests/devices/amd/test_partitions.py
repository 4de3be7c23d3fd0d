import shutil

import pytest

from gpuhealth.simulator import tree
from tests.devices.amd.rig import presences
from tests.support.shared import capture


@pytest.mark.parametrize(("count", "mode"), [(1, "SPX"), (2, "DPX"), (4, "QPX"), (8, "CPX")])
def test_one_gpu_for_each_package_in_every_mode(node, count, mode):
    rig = node(gpus=3, partitions=count)
    gpus = rig.sample().gpus
    for gpu, simulated in zip(gpus, rig.gpus, strict=True):
        assert (gpu.partition_mode, gpu.is_divided) == (f"{mode}/NPS1", count > 1)
        assert [(x.index, x.units, x.memory_bytes) for x in gpu.partitions] == [
            (index, 304 // count, gpu.memory_total_bytes // count) for index in range(count)
        ]
        assert [x.runtime_id for x in gpu.partitions] == [
            x.uuid if count == 1 else str(x.order) for x in simulated.partitions
        ]
        assert set(gpu.routes) == {peer.pci for peer in gpus} - {gpu.pci}
        assert len(set(gpu.routes.values())) == 1


def test_ordinals_count_only_the_partitions_given_to_a_container(node):
    rig = node(gpus=2, partitions=4)
    rig.gpus[0].presence = "hidden"
    rig.render_node(1, 1).unlink()
    snapshot = rig.sample()
    assert presences(snapshot) == ["out-of-scope", "ok"]
    found = [(x.in_scope, x.runtime_id) for x in snapshot.gpus[1].partitions]
    assert found == [(True, "0"), (False, ""), (True, "1"), (True, "2")]


def test_a_job_that_sees_one_partition_does_not_take_it_for_the_whole_gpu(node):
    rig = node(gpus=1, partitions=2)
    shutil.rmtree(rig.node(0, 1))
    (gpu,) = rig.sample().gpus
    assert ([x.units for x in gpu.partitions], gpu.is_divided) == ([152], True)


def test_partitions_with_uuids_of_their_own_go_by_them(node):
    rig = node(gpus=1, partitions=2)
    uuid = rig.gpus[0].partitions[0].uuid
    rig.edit(rig.node(0, 1) / "properties", f"unique_id {int(uuid[4:], 16)}", "unique_id 171")
    assert [x.runtime_id for x in rig.sample().gpus[0].partitions] == [uuid, "GPU-00000000000000ab"]


@pytest.mark.parametrize("location", [0x500, 0x500 | 1 << 28])
def test_other_drivers_ways_of_placing_a_partition(node, location):
    rig = node(gpus=1, partitions=2)
    rig.edit(rig.node(0, 1) / "properties", f"location_id {0x501}", f"location_id {location}")
    (gpu,) = rig.sample().gpus
    assert [x.index for x in gpu.partitions] == [0, 1]


def test_a_partition_offered_the_whole_memory_gets_its_share(node):
    rig = node(gpus=1, partitions=4)
    tree.write(rig.node(0) / "mem_banks/0/properties", f"size_in_bytes {196592 * 2**20}\n")
    assert rig.sample().gpus[0].partitions[0].memory_bytes == 196592 * 2**20 // 4


@pytest.mark.slow
def test_the_cpx_capture(node):
    snapshot = node(capture("amd/kfd/mi300x-cpx-63nodes.tar.gz")).sample()
    assert presences(snapshot) == ["ok"] * 8
    assert [len(gpu.partitions) for gpu in snapshot.gpus] == [8] * 7 + [7]
    partitions = [x for gpu in snapshot.gpus for x in gpu.partitions]
    assert [x.runtime_id for x in partitions] == [str(number) for number in range(63)]
    assert {(x.units, x.memory_bytes) for x in partitions} == {(38, 196592 * 2**20 // 8)}
    assert {(x.model, x.partition_mode, len(x.routes), len(x.links)) for x in snapshot.gpus} == {
        ("MI300X", "CPX/NPS1", 7, 7)
    }


def test_the_capture_with_two_hives(node, monkeypatch):
    rig = node(capture("amd/kfd/mi210-8gpu-2hives"))
    gpus = rig.sample().gpus
    assert [gpu.pci[5:7] for gpu in gpus] == ["03", "26", "43", "63", "83", "a3", "c3", "e3"]
    assert {(gpu.presence, gpu.model, gpu.partitions[0].units) for gpu in gpus} == {("ok", "MI210", 104)}
    for hive in (gpus[:4], gpus[4:]):
        for gpu in hive:
            assert gpu.routes == {peer.pci: "XGMI 50 GB/s" for peer in hive if peer is not gpu}
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0")
    assert [gpu.pci for gpu in rig.sample().in_scope] == ["0000:63:00.0"]
