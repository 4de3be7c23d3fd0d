"""Pulling from OCI and Docker registries. This imports requests, so a warm start must not import it."""

from gpuhealth.containers.registry.client import Client
from gpuhealth.containers.registry.retries import Unreachable

__all__ = ["Client", "Unreachable"]
