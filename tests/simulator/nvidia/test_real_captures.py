"""Real nvidia-smi output, replayed through NVML, must read as its own text does."""

import re

import pytest

from gpuhealth.core.readings import known
from gpuhealth.devices.model import ErrorCounts, Temperature
from tests.devices.nvidia.rig import absent
from tests.support.shared import capture

MIB = 2**20
BRAKE, REMAP = "smi-text/h100x8-power-brake.txt", "smi-text/a10-remap-pending.txt"
H100, MIG, H200 = (
    f"smi-sections/linux-x86_64__nvidia-{name}__590.48.01.txt"
    for name in ("h100-80gb-hbm3", "h100-mig", "h200")
)
QUERIES = {
    "smi-xml/qx-a100.xml": (1, "A100-40GB", "570.148.08"),
    "smi-xml/qx-b200.xml": (8, "B200", "580.105.08"),
    "smi-xml/qx-gb200.xml": (4, "GB200", "580.173.02"),
    "smi-xml/qx-h100.xml": (8, "H100", "580.105.08"),
    "smi-xml/qx-l40s.xml": (1, "L40S", "595.91.07"),
    H100: (1, "H100", "590.48.01"),
    MIG: (1, "H100", "590.48.01"),
    H200: (1, "H200", "590.48.01"),
    BRAKE: (8, "H100", "535.161.08"),
    REMAP: (1, "NVIDIA A10", "535.129.03"),
}
# Found with plain patterns, which share nothing with the parser under test.
FIGURES = [
    (r"(?:<gpu_temp>|GPU Current Temp +: )(\d+)", lambda gpu: gpu.temperatures["core"].celsius),
    (r"(?:<replay_counter>|Replays Since Reset +: )(\d+)", lambda gpu: gpu.pcie_replays),
    (r"(?:<current_link_width>|Current +: )(\d+)x", lambda gpu: gpu.pcie_width),
    (r"(?:<max_link_gen>|Generation\n +Max +: )(\d)", lambda gpu: gpu.pcie_max_generation),
    (
        r"(?:<fb_memory_usage>\s+<total>|\n    FB Memory Usage\n +Total +: )(\d+)",
        lambda gpu: gpu.memory_total_bytes / MIB,
    ),
    (r"(?:<clocks>\s.*\s+<sm_clock>|\n    Clocks\n.*\n +SM +: )(\d+)", lambda gpu: gpu.clock_hertz / 1e6),
    (r"(?s)(?:<gpu_power_readings>|GPU Power Readings).*?([\d.]+) W", lambda gpu: gpu.power_watts),
]


def replay(rig, name):
    rig.capture(capture(f"nvidia/{name}"))
    return rig.sample()


@pytest.mark.parametrize("name", QUERIES)
def test_readings_match_the_text(rig, name):
    count, model, version = QUERIES[name]
    snapshot = replay(rig, name)
    path = capture(f"nvidia/{name}")
    assert snapshot.drivers[0].version == version
    assert [(gpu.presence, gpu.model) for gpu in snapshot.gpus] == [("ok", model)] * count
    for pattern, reading in FIGURES:
        written = [float(each) for each in re.findall(pattern, path.read_text())[:count]]
        assert [reading(gpu) for gpu in snapshot.gpus] == written, pattern
    for gpu in snapshot.gpus:
        assert gpu.uuid in path.read_text()
        assert not absent(gpu, "failed")
        assert known(gpu.encoder_ratio) == known(gpu.decoder_ratio) == (None if name == MIG else 0)
        assert gpu.throttled_by == ({"power-brake"} if name == BRAKE else set())
        assert known(gpu.repair_pending) is {REMAP: True, MIG: None}.get(name, False)
        assert (gpu.ecc_enabled, gpu.ecc, gpu.recovery_action) == (True, ErrorCounts(0, 0), "none")
        assert gpu.temperatures["core"].limit_celsius - gpu.temperatures["core"].celsius > 30
        assert known(gpu.fabric) is None or gpu.fabric.state == "healthy"


def test_absolute_limits(rig):
    assert replay(rig, "smi-xml/qx-a100.xml").gpus[0].temperatures == {
        "core": Temperature(33, 85),
        "memory": Temperature(34, 95),
    }


def test_counters_of_a_healthy_gb200(rig):
    gpu = replay(rig, "smi-xml/qx-gb200.xml").gpus[3]
    assert gpu.throttle_time.by_cause == {
        "power": 14572115000,
        "thermal": 7322346000,
        "hardware-thermal": 0,
        "power-brake": 0,
    }
    assert (gpu.architecture, gpu.fabric.state, gpu.links.kind) == ("sm_100", "healthy", "unsupported")


def test_the_pending_remap(rig):
    (gpu,) = replay(rig, REMAP).gpus
    assert (gpu.remapped_rows, gpu.repair_failed, gpu.memory_used_bytes) == (
        ErrorCounts(0, 4),
        False,
        4 * MIB,
    )
    assert gpu.temperatures == {"core": Temperature(33, 91)}


def test_mig_instances(rig):
    (gpu,) = replay(rig, MIG).gpus
    sizes = [(each.units, each.memory_bytes // MIB) for each in gpu.partitions]
    assert sizes == [(60, 40448), (32, 20096), (16, 9984), (16, 9984)]
    assert gpu.processes == ()
    listed = re.findall(r"^  MIG (\S+) +Device", capture(f"nvidia/{MIG}").read_text(), re.MULTILINE)
    assert [each.profile for each in gpu.partitions] == listed[:4]
    assert [(each.instance, each.memory_used_bytes // MIB) for each in gpu.partitions[:2]] == [
        (2, 26),
        (3, 17),
    ]


def test_the_query_made_under_load(rig, tmp_path):
    text = capture(f"nvidia/{MIG}").read_text()
    (tmp_path / "load.txt").write_text(text[text.index("# load :: query (-q)") :])
    rig.capture(tmp_path / "load.txt")
    gpu = rig.first_gpu()
    found = [(each.pid, each.name, each.memory_bytes // MIB) for each in gpu.processes]
    assert found == [(21180, "memhog", 2296), (21181, "memhog", 1272), (21198, "gpu_burn", 7484)]
    assert gpu.temperatures["core"] == Temperature(53, 77)


@pytest.mark.parametrize(
    ("name", "model", "count", "links", "speed"),
    [("smi-text/a100x8-nvlink-status.txt", "A100", 8, 12, 25e9), (H200, "H200", 1, 18, 26.562e9)],
)
def test_link_status(rig, name, model, count, links, speed):
    found = [
        (gpu.model, [(each.up, each.bytes_per_second) for each in gpu.links])
        for gpu in replay(rig, name).gpus
    ]
    assert found == [(model, [(True, speed)] * links)] * count
