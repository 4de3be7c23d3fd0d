"""The simulated models. Sizes, limits and idle figures follow nvidia-smi captures of each."""

from dataclasses import dataclass, replace

import pynvml

from gpuhealth.core.errors import UsageError
from gpuhealth.simulator.node import Shape, spread
from gpuhealth.simulator.nvidia import card, table
from gpuhealth.simulator.nvidia.backend import NvidiaBackend
from gpuhealth.simulator.nvidia.card import Card, Instance
from gpuhealth.simulator.nvidia.table import Answers, field, key

DRIVER = "590.48.01"
_IDLE_CODEC = (0, 200_000)  # percent, over so many microseconds


@dataclass(frozen=True)
class Model:
    name: str
    device_id: int
    vbios: str
    capability: tuple[int, int]
    units: int
    instance_units: tuple[int, int, int]  # of a MIG instance of 1, 2 and 3 slices
    memory_mib: int
    reserved_mib: int
    idle_watts: int
    limit_watts: int
    idle_megahertz: int
    max_megahertz: int
    memory_megahertz: int
    limit_celsius: int
    pcie_generation: int
    links: int
    link_megabytes: int


# fmt: off
_H100 = Model("NVIDIA H100 80GB HBM3", 0x2330, "96.00.99.00.01", (9, 0), 132, (16, 32, 60),
              81559, 480, 69, 700, 345, 1980, 2619, 87, 5, 18, 26562)
MODELS = {
    "a100": Model("NVIDIA A100-SXM4-80GB", 0x20B2, "92.00.45.00.05", (8, 0), 108, (14, 28, 42),
                  81920, 768, 62, 400, 210, 1410, 1593, 85, 4, 12, 25000),
    "h100": _H100,
    "h200": replace(_H100, name="NVIDIA H200", device_id=0x2335, memory_mib=143771, reserved_mib=615,
                    idle_watts=77, memory_megahertz=3201),
    "b200": Model("NVIDIA B200", 0x2901, "97.00.FA.00.09", (10, 0), 148, (18, 36, 70),
                  183359, 728, 198, 1000, 120, 1965, 3996, 88, 5, 18, 53125),
}
# fmt: on


def from_model(name: str, shape: Shape) -> NvidiaBackend:
    if not 1 <= shape.partitions <= card.MAX_INSTANCES:
        raise UsageError(f"MIG makes 1 to {card.MAX_INSTANCES} instances of a GPU, not {shape.partitions}.")
    shape.check_gpus()
    shape.check_units(shape.partitions)
    if shape.metrics_version:
        raise UsageError("Only AMD GPUs have a metrics table version.")
    model = MODELS[name]
    backend = NvidiaBackend([_card(model, index, shape) for index in range(shape.gpus or 8)], DRIVER)
    for each, gpu in zip(backend.cards, backend.gpus, strict=True):
        each.answers |= _idle_state(model, spread(backend.gpus, gpu))
    return backend


def _card(model: Model, index: int, shape: Shape) -> Card:
    answers: Answers = {
        "Name": model.name,
        "Serial": f"16500{model.device_id:05d}{index:03d}",
        "VbiosVersion": model.vbios,
        "CudaComputeCapability": model.capability,
        "MemoryInfo": card.memory_info(model.memory_mib, model.reserved_mib),
        "EnforcedPowerLimit": model.limit_watts * 1000,
        table.SM_CLOCK: model.idle_megahertz,
        table.GRAPHICS_CLOCK: model.idle_megahertz,
        key("ClockInfo", pynvml.NVML_CLOCK_VIDEO): 765,
        table.MAX_SM_CLOCK: model.max_megahertz,
        table.MEMORY_CLOCK: model.memory_megahertz,
        "ClocksEventReasons": pynvml.nvmlClocksEventReasonGpuIdle,
        "CurrPcieLinkGeneration": model.pcie_generation,
        "MaxPcieLinkGeneration": model.pcie_generation,
        "CurrPcieLinkWidth": 16,
        "MaxPcieLinkWidth": 16,
        "ValidateInforom": (),
        table.RECOVERY_ACTION: pynvml.NVML_GPU_RECOVERY_ACTION_NONE,
        "GpuFabricInfo": _fabric(model),
    }
    uuid = card.made_up_uuid("GPU", model.name, index)
    units = shape.units or model.units
    made = Card(
        card.made_up_address(index), model.device_id, uuid, model.capability, units, answers, clients=[]
    )
    answers |= made.core_count() | _memory_health(model, index)
    if shape.partitions > 1:
        made.instances = _instances(model, uuid, shape)
        answers |= {"MigMode": (1, 1), "RemappedRows": table.NOT_SUPPORTED}
    else:
        answers |= {"MigMode": (0, 0), "UtilizationRates": (0, 0), **_links(model)}
        answers |= {"EncoderUtilization": _IDLE_CODEC, "DecoderUtilization": _IDLE_CODEC}
    return made


def _idle_state(model: Model, offset: float) -> Answers:
    celsius = round(31 + 2 * offset)
    counters = table.event_counters(DRIVER)
    answers: Answers = {
        "Temperature": celsius,
        table.MEMORY_TEMPERATURE: celsius + 7,
        "PowerUsage": round(model.idle_watts * 1000 * (1 + 0.03 * offset)),
        "TotalEnergyConsumption": round(4e10 * (1 + 0.03 * offset)),
        # Healthy nodes show replays from link training, and hours at the power cap.
        "PcieReplayCounter": round(140 + 34 * offset),
        **dict.fromkeys(counters.values(), 0),
        counters[pynvml.nvmlClocksEventReasonSwPowerCap]: round(7e12 * (1 + 0.02 * offset)),
    }
    limit = model.limit_celsius
    if model.capability < (8, 9):
        return answers | {table.CORE_LIMIT: limit, table.SLOWDOWN_LIMIT: limit + 4, table.MEMORY_LIMIT: 95}
    return answers | {"MarginTemperature": limit - celsius, table.CORE_TLIMIT: 0, table.SLOWDOWN_TLIMIT: -2}


def _memory_health(model: Model, index: int) -> Answers:
    # One GPU in eight has a repair long behind it.
    worn = index % 8 == 5
    answers: Answers = {
        "EccMode": (1, 1),
        "RemappedRows": (int(worn), 0, 0, 0),
        "RepairStatus": (0, 0),
        "SramThresholdExceeded": 0,
    }
    if model.capability >= (9, 0):
        answers["UnrepairableMemory"] = 0
    for kind in (pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED):
        for period in (pynvml.NVML_VOLATILE_ECC, pynvml.NVML_AGGREGATE_ECC):
            old = kind == pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED and period == pynvml.NVML_AGGREGATE_ECC
            count = 3 if worn and old else 0
            answers[key("TotalEccErrors", kind, period)] = count
            answers[key("MemoryErrorCounter", kind, period, pynvml.NVML_MEMORY_LOCATION_DRAM)] = count
            answers[key("MemoryErrorCounter", kind, period, pynvml.NVML_MEMORY_LOCATION_SRAM)] = 0
    return answers


def _fabric(model: Model) -> tuple[int, ...]:
    """State, status, health mask and summary."""
    if model.capability < (9, 0):
        return pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED, 0, 0, 0
    if model.capability < (10, 0):
        return pynvml.NVML_GPU_FABRIC_STATE_COMPLETED, 0, 0, 0
    no_timeout = (
        pynvml.NVML_GPU_FABRIC_HEALTH_MASK_ACCESS_TIMEOUT_RECOVERY_FALSE
        << pynvml.NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ACCESS_TIMEOUT_RECOVERY
    )
    return (
        pynvml.NVML_GPU_FABRIC_STATE_COMPLETED,
        0,
        no_timeout,
        pynvml.NVML_GPU_FABRIC_HEALTH_SUMMARY_HEALTHY,
    )


def _links(model: Model) -> Answers:
    counters = (
        range(pynvml.NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY, pynvml.NVML_FI_DEV_NVLINK_ERROR_DL_CRC + 1)
        if model.capability < (10, 0)
        else range(
            pynvml.NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS, pynvml.NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS + 1
        )
    )
    errors: Answers = {field(counter, link): 0 for counter in counters for link in range(model.links)}
    # The counters in bytes came with NVLink 5.
    kinds = [
        kind for kind, unit in table.LINK_TRAFFIC_UNITS.items() if unit > 1 or model.capability >= (10, 0)
    ]
    traffic: Answers = {
        field(kind, link): 0 for kind in kinds for link in (*range(model.links), table.ALL_LINKS)
    }
    return card.switched_links(model.links, model.link_megabytes) | errors | traffic


def _instances(model: Model, parent: str, shape: Shape) -> list[Instance]:
    """Equal instances of the largest profile that fits that many times into seven slices."""
    slices = card.MAX_INSTANCES // shape.partitions
    units = shape.units // shape.partitions if shape.units else model.instance_units[slices - 1]
    memory_mib = (model.memory_mib - model.reserved_mib) * 2 ** (slices - 1) // 8 // 128 * 128
    first_id = (7, 3, 1)[slices - 1]
    return [
        Instance(card.made_up_uuid("MIG", parent, index), units, memory_mib, first_id + index)
        for index in range(shape.partitions)
    ]
