"""Lays the profiler's figures over a GPU's own readings."""

from dataclasses import replace

from gpuhealth.core.readings import Absent, Reading, unsupported
from gpuhealth.devices.amd.profiler.messages import Figures, Measured
from gpuhealth.devices.model import Activity, Gpu

_FIELDS = ("units_ratio", "matrix_ratio", "occupancy_ratio", "pipe_ratios", "matrix_flops")
_REPARTITIONED = unsupported("the GPU's partitions have changed since the profiler's last sample")


def _over(activity: Activity, figures: Figures) -> Activity:
    changes = dict.fromkeys(_FIELDS, figures) if isinstance(figures, Absent) else dict(figures)
    if isinstance(changes["occupancy_ratio"], Absent) and not isinstance(activity.occupancy_ratio, Absent):
        del changes["occupancy_ratio"]  # KFD's stands
    return Activity(**vars(activity) | changes)


def overlaid(gpu: Gpu, measured: Reading[Measured]) -> Gpu:
    if not isinstance(measured, Absent) and measured.partitions.keys() != {x.index for x in gpu.partitions}:
        measured = _REPARTITIONED
    if isinstance(measured, Absent):
        measured = Measured(measured, {x.index: measured for x in gpu.partitions})
    partitions = gpu.partitions
    if gpu.is_divided:
        own = measured.partitions
        partitions = tuple(replace(x, activity=_over(x.activity, own[x.index])) for x in partitions)
    return replace(gpu, activity=_over(gpu.activity, measured.whole), partitions=partitions)
