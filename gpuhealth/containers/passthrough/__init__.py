"""What a container needs of the host's GPUs, network and job.

Every start runs this under `python -I -S`. What is in `survey` is imported only on a cache miss, and the
rest may import nothing beyond os, marshal and resource. No device is opened, so a hung GPU delays nothing.
"""

from gpuhealth.containers.passthrough import advice, cache, hardware, job, rdma
from gpuhealth.containers.passthrough.hardware import vendor
from gpuhealth.containers.passthrough.start import Start

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["plan", "vendor"]


def _image_facts(image: "dict[str, Any]", cache_directory: str) -> "dict[str, Any]":
    def survey() -> "dict[str, Any]":
        from gpuhealth.containers.passthrough.survey.image import survey_image

        return survey_image(image["layers"], image["env"])

    name = "".join(filter(str.isalnum, image["digest"]))[-64:]
    return cache.remembered(cache_directory, f"image-{name}", image["layers"], survey)


def plan(
    job_environment: dict[str, str],
    container_environment: dict[str, str],
    image: "dict[str, Any]",
    cache_directory: str,
) -> "dict[str, Any]":
    """`mounts`, `files`, `links`, `devices`, `environment` and `warnings`. It raises nothing.

    `environment` holds only what differs from `container_environment`.
    """
    facts = _image_facts(image, cache_directory)
    start = Start(job_environment, container_environment, facts, cache_directory)
    driven = hardware.driven_vendor()
    usable: int | None = 0
    if driven == "amd":
        from gpuhealth.containers.passthrough import amd

        usable = amd.add(start)
    elif driven == "nvidia":
        from gpuhealth.containers.passthrough import nvidia

        usable = nvidia.add(start)
    advice.add(start, driven, usable, image["reference"])
    rdma.add(start)
    job.add(start)
    return start.result()
