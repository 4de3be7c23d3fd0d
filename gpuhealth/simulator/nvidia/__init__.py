"""Simulated NVIDIA nodes: a model or an nvidia-smi capture, served through a stand-in NVML."""

from gpuhealth.simulator.nvidia.capture import from_capture
from gpuhealth.simulator.nvidia.models import MODELS, from_model

__all__ = ["MODELS", "from_capture", "from_model"]
