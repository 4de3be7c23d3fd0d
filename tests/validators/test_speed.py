import pytest

from gpuhealth.compute import targets
from gpuhealth.core.config import Config, Speed
from gpuhealth.devices.model import Gpu, Partition
from gpuhealth.devices.skus import SkuTable
from gpuhealth.validators.checks import View
from gpuhealth.validators.exercises import stress
from gpuhealth.validators.sdc.evidence import Evidence, Wrong
from gpuhealth.validators.session import Subject
from gpuhealth.validators.speed import Measure, against_siblings, sustained


def slow(*gpus, gibibytes=(10, 10, 10, 10)):
    """Each argument holds the speeds of one GPU's partitions."""
    speeds = {}
    for index, own in enumerate(gpus):
        partitions = tuple(Partition(n, "", 14, gibibytes[n] * 2**30) for n in range(len(own)))
        gpu = Gpu(f"0000:0{index}:00.0", "nvidia", index=index, partitions=partitions)
        speeds |= {Subject(gpu, n): speed for n, speed in enumerate(own)}
    found = against_siblings("speed.gemm", [Measure("it", "GB/s", speeds)], Speed())
    return [(each.gpu, each.status, each.evidence.get("partition")) for each in found]


@pytest.mark.parametrize(
    ("speed", "expected"),
    [(91, []), (89, [(1, "warn", None)]), (81, [(1, "warn", None)]), (79, [(1, "fail", None)])],
)
def test_less_than_a_fifth_slower_only_warns(speed, expected):
    assert slow([100], [speed], [100]) == expected


def test_one_fast_gpu_does_not_make_the_others_slow():
    assert slow([100], [140], [100], [100]) == []


def test_slow_gpus_do_not_excuse_each_other():
    assert slow([70], [70], [100]) == [(0, "fail", None), (1, "fail", None)]


def test_a_divided_gpu_fails_by_its_total_and_one_partition_only_warns():
    assert slow([100] * 4, [70] * 4, [100, 100, 70, 100], [100] * 4) == [(1, "fail", None), (2, "warn", 2)]


def test_instances_with_more_memory_are_not_siblings():
    assert slow([100, 200, 200], gibibytes=(10, 20, 20)) == []


def test_a_gpu_that_stopped_while_still_cold_sets_no_pace_for_its_siblings():
    results = {}
    for index, (tflops, wrong) in enumerate([(100, {}), (130, {"bf16": Wrong(1, 1)}), (100, {})]):
        gpu = Gpu(f"0000:0{index}:00.0", "nvidia", index=index, partitions=(Partition(0, "", 1, 2**30),))
        evidence = Evidence(targets.find("sm_90"), 1, units_seen={0}, wrong_products=wrong)
        results[Subject(gpu, 0)] = stress.Result(evidence, "gemm", tflops)
    judgement = stress.judge(results, View((), frozenset(), SkuTable(), Config()))
    assert [(each.id, each.gpu) for each in judgement.findings] == [("sdc.wrong-product", 1)]
    assert [judgement.measurements[index]["tflops"] for index in range(3)] == [100, 130, 100]


def test_the_sustained_time_leaves_out_the_start():
    assert sustained([1, 1, 1, 1, 2, 2]) == 2
