"""A simulated NVIDIA node, read by the production sampler."""

import contextlib
import ctypes
import dataclasses
import mmap
import time
import types

from gpuhealth.core.child import Child, Ended, stop
from gpuhealth.core.config import Config, Timeouts
from gpuhealth.core.readings import Absent
from gpuhealth.devices.nvidia import attached, gpm, reader
from gpuhealth.devices.nvidia.source import NvidiaSource
from gpuhealth.devices.sampler import Sampler
from gpuhealth.devices.skus import SkuTable
from gpuhealth.simulator import nvidia
from gpuhealth.simulator.node import Shape
from gpuhealth.simulator.nvidia.backend import LIBRARY

SKUS = SkuTable()


class _PreloadingSource(NvidiaSource):
    """A running process cannot change its loader path, so each child loads the stand-in by its own."""

    def __init__(self, library):
        self._library = library

    def _load(self):
        if self._library.exists():
            ctypes.CDLL(str(self._library))

    def driver(self, on_bus):
        self._load()
        return super().driver(on_bus)

    def reader(self, pci, monitoring=False):
        self._load()
        return super().reader(pci, monitoring)


class Rig:
    def __init__(self, directory, monkeypatch):
        self.root = directory / "root"
        self.library = directory / "lib" / LIBRARY
        self._monkeypatch = monkeypatch

    def model(self, name="h100", gpus=2, answers=None, **shape):
        """`answers` replace those of the first GPU."""
        backend = nvidia.from_model(name, Shape(gpus=gpus, **shape))
        backend.cards[0].answers |= answers or {}
        return self.install(backend)

    def capture(self, path):
        return self.install(nvidia.from_capture(path, Shape()))

    def install(self, backend):
        self.backend = backend
        variables = backend.install(self.root, self.library.parent)
        for name, value in {**variables, "GPUHEALTH_ROOT": str(self.root)}.items():
            self._monkeypatch.setenv(name, value)
        return backend

    @contextlib.contextmanager
    def sampling(self, **timeouts):
        """Gives a function that publishes the node's state and samples it."""
        self.backend.publish(0)
        config = Config(timeouts=Timeouts(**timeouts))
        with Sampler(config, SKUS, [_PreloadingSource(self.library)]) as sampler:

            def sample(seconds=0):
                self.backend.publish(seconds)
                return sampler.sample()

            yield sample

    @contextlib.contextmanager
    def monitoring(self):
        """Gives a function that lets simulated seconds pass and samples the first GPU as the agent does."""
        clock = memoryview(mmap.mmap(-1, 8)).cast("d")  # shared with the children
        for module in (attached, reader):
            self._monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: clock[0]))
        self.backend.publish(0)
        with Sampler(Config(), SKUS, [_PreloadingSource(self.library)], monitoring=True) as sampler:

            def sample(seconds=1, for_activity=False):
                if for_activity:
                    time.sleep(gpm.SHORTEST_GAP_SECONDS)
                clock[0] += seconds
                self.backend.publish(seconds)
                return sampler.sample().gpus[0]

            yield sample

    def in_child(self, function):
        """What `function` returns in a process that has the stand-in loaded."""

        def run(channel):
            ctypes.CDLL(str(self.library))
            channel.send(function())

        child = Child(run)
        answer = child.receive(30)
        stop([child])
        assert not isinstance(answer, Ended), answer.output
        return answer

    def sample(self, **timeouts):
        with self.sampling(**timeouts) as sample:
            return sample()

    def first_gpu(self):
        return self.sample().gpus[0]


def absent(gpu, kind):
    """The names of the readings that are absent in that way."""
    return {name for name, value in vars(gpu).items() if isinstance(value, Absent) and value.kind == kind}


def steady(gpu):
    """Without the running totals, so that two samples can be compared."""
    return dataclasses.replace(gpu, throttle_time=None, energy_joules=None, read_at=None)


def presences(snapshot):
    return [gpu.presence for gpu in snapshot.gpus]
