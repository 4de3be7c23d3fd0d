import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhealth.containers import passthrough
from gpuhealth.containers.passthrough import amd, host
from gpuhealth.devices.amd.kfd import Node
from gpuhealth.devices.amd.visibility import visible_nodes
from tests.containers.passthrough.trees import STEP

ROCR, HIP, CUDA = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
ROCM = {"/opt/rocm/.info/version": "7.1.1-38\n"}


def test_a_healthy_start_has_every_device_and_no_warning(node):
    node.amd(gpus=2, partitions=2)
    found = node.plan(node.image(ROCM), STEP | {ROCR: "2,3", CUDA: "2,3"})
    assert passthrough.vendor() == "amd"
    assert {"/dev/kfd", *(f"/dev/dri/renderD{x}" for x in (128, 129, 136, 137))} <= set(found["devices"])
    # ROCr's list is left alone, since each task may have its own.
    assert found["environment"] == {CUDA: "0,1"}
    assert (found["mounts"], found["warnings"]) == ([], [])


@pytest.mark.parametrize(
    ("job", "usable", "rocr", "above", "count"),
    [
        ({}, 8, None, None, 8),
        ({ROCR: "0,1"}, 2, "0,1", "0,1", 2),
        ({ROCR: "4,5", CUDA: "4,5"}, 2, "0,1", "0,1", 2),  # the node's numbers, inside a cgroup
        ({ROCR: "4,5", CUDA: "4,5", HIP: "1"}, 8, "4,5", "1", 1),
        ({ROCR: "4,5", HIP: "5"}, 8, "4,5", "1", 1),
        ({ROCR: "4,5", HIP: "-1"}, 8, "4,5", "-1", 0),
        ({ROCR: "GPU-ab,GPU-cd"}, 8, "GPU-ab,GPU-cd", "0,1", 2),
        ({ROCR: ""}, 8, "", "", 0),
        ({CUDA: "2,3"}, 8, None, "2,3", 2),
        ({CUDA: "2,3"}, 2, None, "0,1", 2),
    ],
)
def test_the_variables_agree(job, usable, rocr, above, count):
    variables, left = amd.visible_devices(job, usable)
    assert (variables[ROCR], variables[HIP], variables[CUDA], left) == (rocr, above, above, count)


@given(
    st.lists(st.integers(0, 7), min_size=1, unique=True), st.booleans(), st.sets(st.sampled_from([HIP, CUDA]))
)
def test_rocm_sees_just_the_gpus_that_slurm_gave(numbers, cgroup, copies):
    nodes = [Node(x, f"0000:0{x}:00.0", 0, {}) for x in range(8)]
    chosen = [nodes[x] for x in sorted(numbers)]
    usable = chosen if cgroup else nodes
    job = dict.fromkeys([ROCR, "GPU_DEVICE_ORDINAL", *copies], ",".join(map(str, sorted(numbers))))
    variables, count = amd.visible_devices(job, len(usable))
    assert (visible_nodes(usable, variables), count) == (chosen, len(chosen))


@given(
    st.dictionaries(st.sampled_from([ROCR, HIP, CUDA]), st.text("0129,- GPU²", max_size=8)), st.integers(0, 8)
)
def test_any_values_leave_no_more_gpus_than_there_are(job, usable):
    variables, count = amd.visible_devices(job, usable)
    assert 0 <= count <= usable and variables[HIP] == variables[CUDA]


def test_an_image_cannot_choose_gpus(node):
    node.amd()
    image = node.image(**{ROCR: "0", HIP: "3", "GPU_DEVICE_ORDINAL": "1"})
    assert node.plan(image)["inside"] == {}
    assert node.plan(image, {ROCR: "2"})["inside"] == {ROCR: "2", CUDA: "0"}


def test_a_script_can_choose_its_gpu_by_cudas_variable(node):
    node.amd()
    nodes = [Node(x, f"0000:0{x}:00.0", 0, {}) for x in range(4)]
    inside = node.plan(node.image(ROCM), STEP | {ROCR: "2,3", CUDA: "2,3"})["inside"]
    assert visible_nodes(nodes, inside) == nodes[2:]
    assert (
        visible_nodes(nodes, inside | {CUDA: "1"}) == visible_nodes(nodes, inside | {HIP: "1"}) == nodes[3:]
    )


def test_hips_variable_is_set_for_ray_and_for_a_job_that_has_it(node):
    node.amd()
    with_ray = node.image({"/usr/local/lib/python3.12/dist-packages/ray/__init__.py": ""})
    assert node.plan(with_ray, {ROCR: "2,3"})["inside"][HIP] == "0,1"
    assert node.plan(node.image(), {ROCR: "2,3", HIP: "2,3"})["inside"][HIP] == "0,1"


def test_every_node_says_that_kfd_is_closed(node, monkeypatch):
    node.amd(gpus=1)
    monkeypatch.setattr(host, "may_open", lambda name: name != "/dev/kfd")
    (line,) = node.plan(node.image(ROCM), STEP | {"SLURM_NODEID": "1", "SLURMD_NODENAME": "n2"})["warnings"]
    assert line.startswith("n2: You may not open /dev/kfd") and "render" in line
    assert node.plan()["warnings"] == []


def test_rocm_is_judged_against_the_driver(node):
    node.amd(gpus=1)
    image = node.image(ROCM)
    for driver, warns in (
        ("6.8.5", True),
        ("6.10.5", True),
        ("6.12.12", False),
        ("6.16.6", False),
        ("", False),
    ):
        node.put({"/sys/module/amdgpu/version": driver})
        assert ["ROCm 7.1" in x for x in node.plan(image)["warnings"]] == [True] * warns, driver


def test_only_the_first_node_says_what_all_would(node):
    node.amd(gpus=1)
    rocm, cuda, no_gpu = node.image(ROCM), node.image(CUDA_VERSION="12.8.1"), {"SLURM_JOB_ID": "4"}
    assert node.plan(cuda, STEP)["warnings"] == [
        "lab/x is built for CUDA, but this node has AMD GPUs. Use a ROCm image."
    ]
    assert "--gpus-per-node" in node.plan(rocm, no_gpu)["warnings"][0]
    assert node.plan(node.image(), no_gpu)["warnings"] == []
    for image in (rocm, cuda):
        assert node.plan(image, no_gpu | {"SLURM_NODEID": "1"})["warnings"] == []


def test_the_vendor_is_known_without_a_driver(node):
    assert passthrough.vendor() is None
    assert "has no GPU" in node.plan(node.image(ROCM))["warnings"][0]
    node.put({"/sys/bus/pci/devices/a/vendor": "0x1002\n", "/sys/bus/pci/devices/a/class": "0x120000\n"})
    assert passthrough.vendor() == "amd"
    assert "AMD driver is not loaded" in node.plan(node.image(ROCM))["warnings"][0]


def test_a_console_card_does_not_decide_the_vendor(node):
    node.amd(gpus=1)
    node.put({"/proc/driver/nvidia/version": ""})
    assert passthrough.vendor() == "amd"


def test_a_hung_gpu_delays_nothing(node):
    backend = node.amd(gpus=2)
    backend.driver = backend.gpus[0].presence = "hung"
    backend.publish(1)
    assert "/dev/kfd" in node.plan(node.image(ROCM))["devices"]
