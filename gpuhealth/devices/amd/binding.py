"""Finds and starts the node's own AMD SMI. Its binding works only with the library of the same release."""

import importlib
import os
import sys
from typing import Any

from gpuhealth.core.readings import Absent, Reading, denied, failed, unsupported
from gpuhealth.devices.library_search import newest_first

_BINDING = "share/amd_smi"
_NOT_OFFERED = (2, 3, 31, 40)  # not supported, not implemented, not found, no data
_NO_PERMISSION = 10


class UnavailableError(Exception):
    def __init__(self, reason: Absent) -> None:
        super().__init__(reason.reason)
        self.reason = reason


def _usual_roots() -> list[str]:
    return ["/opt/rocm", *newest_first("/opt/rocm-*"), "/usr"]


def find_root(configured: str | None) -> str | None:
    """The first ROCm install that has the binding."""
    roots = (configured, os.environ.get("ROCM_PATH"), *_usual_roots())
    return next((root for root in roots if root and os.path.isdir(f"{root}/{_BINDING}/amdsmi")), None)


def _reason(what: str, error: Exception) -> Absent:
    code = error.get_error_code() if hasattr(error, "get_error_code") else None
    kind = unsupported if code in _NOT_OFFERED else denied if code == _NO_PERMISSION else failed
    return kind(f"{what}: {' '.join(str(error).split()) or type(error).__name__}")


class Library:
    """Make one only in a child: the import and any call can print, hang or crash."""

    def __init__(self, configured_root: str | None) -> None:
        root = find_root(configured_root)
        if root:
            sys.path.insert(0, f"{root}/{_BINDING}")
            os.environ["ROCM_PATH"] = os.environ["ROCM_HOME"] = root  # where bindings seek their library
        try:
            self.module = importlib.import_module("amdsmi")
        except Exception as error:  # KeyError without its library, AttributeError with another release's
            missing = isinstance(error, ModuleNotFoundError) and error.name == "amdsmi"
            reason = "is not installed" if missing else f"cannot be loaded ({type(error).__name__}: {error})"
            raise UnavailableError(unsupported(f"AMD SMI {reason}")) from error
        try:
            self.module.amdsmi_init()
        except OSError as error:  # newer bindings miss their library only now
            raise UnavailableError(unsupported(_reason("AMD SMI cannot be loaded", error).reason)) from error
        except Exception as error:
            raise UnavailableError(_reason("AMD SMI did not start", error)) from error

    def call(self, function: str, *arguments: object) -> Reading[Any]:
        # ROCm 6.4 and 7.0 define some functions that their package forgets to export.
        inner = getattr(self.module, "amdsmi_interface", None)
        found = getattr(self.module, function, None) or getattr(inner, function, None)
        if found is None:
            return unsupported(f"this AMD SMI has no {function}")
        try:
            return found(*arguments)
        except Exception as error:
            return _reason(function, error)

    def handle(self, pci: str) -> Reading[Any]:
        """That of the first partition, which alone gives the GPU's readings."""
        handles = self.call("amdsmi_get_processor_handles")
        if isinstance(handles, Absent):
            return handles
        for handle in handles:
            if str(self.call("amdsmi_get_gpu_device_bdf", handle)).lower() == pci:
                return handle
        return failed("AMD SMI does not list this GPU")
