"""The `containers` section of the configuration."""

import re
from dataclasses import asdict, dataclass
from typing import Any

from gpuhealth.containers.store.places import DEFAULT_STORE
from gpuhealth.core.config import Config
from gpuhealth.core.errors import suggest
from gpuhealth.core.schema import Entry, fill, parse_bytes, parse_seconds, setting

VENDORS = ("amd", "nvidia")
# The images that each vendor's or project's own instructions name.
_CATALOGUE = {
    "pytorch": {"amd": "docker.io/rocm/pytorch:latest", "nvidia": "nvcr.io/nvidia/pytorch:25.09-py3"},
    "jax": {"amd": "docker.io/rocm/jax:latest", "nvidia": "nvcr.io/nvidia/jax:25.08-py3"},
    "vllm": {"amd": "docker.io/vllm/vllm-openai-rocm:latest", "nvidia": "docker.io/vllm/vllm-openai:latest"},
    "sglang": {
        "amd": "docker.io/lmsysorg/sglang:v0.5.9-rocm700-mi30x",
        "nvidia": "docker.io/lmsysorg/sglang:latest",
    },
}


def _absolute(text: str) -> str:
    if not text.startswith("/"):
        raise ValueError("an absolute path")
    return text.rstrip("/") or "/"


@dataclass(frozen=True)
class Containers:
    store: str = setting(DEFAULT_STORE, "The layer store, on a local disk.", parse=_absolute)
    store_size: int = setting(
        200 * 2**30, "For each user. Beyond it unused layers go.", low=1, parse=parse_bytes
    )
    cache: str | None = setting(None, "A blob cache on a shared file system.", parse=_absolute)
    cache_size: int = setting(
        500 * 2**30, "For its public blobs. Each user's own get a fifth as much.", low=1, parse=parse_bytes
    )
    mounts: tuple[str, ...] = setting((), "For catalogue and saved containers, as in --container-mounts.")
    writable: bool = setting(False, "The default for --container-writable.")
    remap_root: bool = setting(False, "The default for --container-remap-root.")
    mount_home: bool = setting(False, "Mount the home in every container, not only catalogue and saved ones.")
    plain_http: tuple[str, ...] = setting((), "Registries beside loopback that have no TLS, as HOST[:PORT].")
    tag_lifetime: float = setting(60, "How long a tag's digest is used unasked.", low=0, parse=parse_seconds)
    timeout: float = setting(30, "For a registry to send anything.", low=0.1, parse=parse_seconds)
    parallel_layers: int = setting(4, "Layers that are fetched at once.", low=1, high=64)
    max_unpacked: int = setting(200 * 2**30, "The largest image, unpacked.", low=1, parse=parse_bytes)
    max_gpu_check: int = setting(2, "The highest level for --gpu-check. 0: none.", low=0, high=4)
    catalogue: tuple[Entry, ...] = setting(
        (), "NAME: REF, or NAME: {amd: REF, nvidia: REF}. Empty drops a name."
    )


def _images(name: str, entry: Entry) -> dict[str, str]:
    if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise entry.error(f"'{name}' cannot be a container's name: use letters, digits, '.', '_' and '-'.")
    given = dict.fromkeys(VENDORS, entry) if isinstance(entry.value, str) else entry.mapping(name)
    for vendor, image in given.items():
        if vendor not in VENDORS:
            raise image.error(
                f"unknown key 'containers.catalogue.{name}.{vendor}'. {suggest(vendor, VENDORS)}"
            )
        if not isinstance(image.value, str):
            raise image.error(f"containers.catalogue.{name}.{vendor} takes one image.")
    return {vendor: str(image.value).strip() for vendor, image in given.items()}


def load(config: Config) -> dict[str, Any]:
    """Plain values, which a warm start can cache. `catalogue` is by name, then vendor. Raises UsageError."""
    chosen, catalogue = Containers(), dict(_CATALOGUE)
    for section in config.containers:
        chosen = fill(chosen, section, "containers")
    for section in chosen.catalogue:
        catalogue |= {name: _images(name, x) for name, x in section.mapping("containers.catalogue").items()}
    return asdict(chosen) | {"catalogue": {name: images for name, images in catalogue.items() if images}}
