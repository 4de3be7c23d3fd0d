"""One node's side of a pair. Each GPU meets its counterpart alone, and then all meet together."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import gpuhealth.compute.one_thread  # noqa: F401
from gpuhealth.compute.collectives import Meeting, new_meeting_id
from gpuhealth.core.child import Channel, Child, Ended, name_process, stop
from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError, UsageError
from gpuhealth.core.findings import EXIT_UNKNOWN
from gpuhealth.core.readings import known
from gpuhealth.devices.host.rdma import nearest_devices, read_ports
from gpuhealth.devices.model import Gpu
from gpuhealth.devices.sampler import Sampler
from gpuhealth.devices.skus import SkuTable
from gpuhealth.fleet.network.wire import LONGEST_TEXT, Word, line
from gpuhealth.fleet.tasks import RELAYED
from gpuhealth.reports.fleet.survey import Lane
from gpuhealth.validators import failures, locks, occupancy
from gpuhealth.validators.crew import environment_for
from gpuhealth.validators.exercises.allreduce import Ranks, bus_gbps
from gpuhealth.validators.parameters import Parameters
from gpuhealth.validators.session import Session, Subject, takes_rocm_from_image
from gpuhealth.validators.worker import PROCESS_NAME, open_devices

_ROUNDS = 12  # a count and not a time, since both ends must stop together
_READY, _INVITE, _JOIN = "ready", "invite", "join"


@dataclass(frozen=True)
class _Invitation:
    id: str
    seed: int
    size: int


def _serve(team: Sequence[Subject], config: Config, parameters: Parameters, channel: Channel) -> None:
    """The worker, which alone loads the vendor's libraries."""
    name_process(PROCESS_NAME)
    environment = environment_for(team)
    os.environ.clear()
    os.environ.update(environment)
    try:
        devices, ranks = open_devices(team, config, lambda: None), None
        first_id = new_meeting_id(devices[0].runtime)  # also proves that the library is here
        channel.send(_READY)
        while True:
            request, *details = channel.receive()
            if request == _INVITE:
                channel.send((first_id or new_meeting_id(devices[0].runtime)).hex())
                first_id = b""
                continue
            invitation, position, side = details
            chosen = replace(
                parameters,
                sdc=replace(parameters.sdc, seed=invitation.seed),
                allreduce=replace(parameters.allreduce, size=invitation.size),
            )
            ranks = ranks or Ranks(Session(team, devices, chosen))
            own = range(len(devices)) if position is None else [position]
            meeting = Meeting(bytes.fromhex(invitation.id), side * len(own), 2 * len(own))
            seconds, errors = ranks.reduce_with_others(own, meeting, _ROUNDS)
            channel.send(Lane(position, bus_gbps(invitation.size, seconds, meeting.ranks), errors))
    except Exception as error:
        channel.send(failures.from_error(error))


def _ask(worker: Child, config: Config, *request: object) -> object:
    """Raises CannotRunError."""
    if request:
        worker.send(request)
    answer = worker.receive(config.timeouts.worker)
    if answer is None:
        raise CannotRunError(f"it hung for {config.timeouts.worker:g} s")
    if isinstance(answer, Ended | failures.Failure):
        raise CannotRunError((failures.from_end(answer) if isinstance(answer, Ended) else answer).message)
    return answer


def _fit_gpus(config: Config) -> list[Gpu]:
    """Raises CannotRunError."""
    with Sampler(config, SkuTable(config.skus)) as sampler:
        gpus = occupancy.once_settled(sampler.sample().gpus, lambda: sampler.sample().gpus)
    for gpu in gpus:
        if gpu.presence != "ok" or not gpu.partitions:
            raise CannotRunError(f"GPU {gpu.index} cannot be used: {gpu.presence_reason or 'no partition'}")
        if known(gpu.partition_mode) == "MIG":
            raise CannotRunError("MIG instances cannot reach other GPUs")
        if busy := occupancy.in_use(gpu):
            raise CannotRunError(busy.summary)
    if not gpus:
        raise CannotRunError("no GPU was found")
    return list(gpus)


def _with_toolkit(config: Config, gpus: Sequence[Gpu]) -> Config:
    if not takes_rocm_from_image(config, gpus):
        return config
    from gpuhealth.containers import toolkit

    return toolkit.prepare(config).applied(config)


def _slowest_port_gbps(gpus: Sequence[Gpu]) -> float:
    """Of those beside a GPU, where there are any."""
    every = read_ports(gpus=[gpu.pci for gpu in gpus])
    ports = [each for each in every if each.up and not (each.default_route or each.manages_switches)]
    rates = (each.bytes_per_second for each in [x for x in ports if x.near_gpu] or ports)
    return min(filter(None, rates), default=0.0) / 1e9


class _Side:
    def __init__(self, config: Config, parameters: Parameters, pair: Sequence[str]) -> None:
        self._config, self._parameters = config, parameters
        self._node = os.environ["SLURMD_NODENAME"]
        self._side = pair.index(self._node)
        self._seed = int.from_bytes(os.urandom(4), "little")

    def say(self, **news: object) -> None:
        print(line(replace(Word(self._node), **news)), flush=True)  # type: ignore[arg-type]

    def _invitation(self, worker: Child) -> _Invitation:
        """The first task makes it, and it reaches both through srun, so we open no port of our own."""
        if self._side == 0:
            made = [_ask(worker, self._config, _INVITE), self._seed, self._parameters.allreduce.size]
            print(RELAYED + json.dumps(made), flush=True)
        if not (text := sys.stdin.readline()):
            raise CannotRunError("the command that started this pair has gone")
        return _Invitation(*json.loads(text.removeprefix(RELAYED)))

    def run(self, gpus: Sequence[Gpu]) -> int:
        team = [Subject(gpu, 0) for gpu in gpus]
        worker = Child(partial(_serve, team, _with_toolkit(self._config, gpus), self._parameters))
        try:
            _ask(worker, self._config)
            self.say(ports=nearest_devices([gpu.pci for gpu in gpus]), port_gbps=_slowest_port_gbps(gpus))
            for position in (*(range(len(gpus)) if len(gpus) > 1 else ()), None):
                self.say(lane=Lane(position), begins=True)
                try:
                    self.say(
                        lane=_ask(worker, self._config, _JOIN, self._invitation(worker), position, self._side)
                    )
                except CannotRunError as error:
                    self.say(lane=Lane(position, error=str(error)[:LONGEST_TEXT].rstrip(".")))
                    return EXIT_UNKNOWN
        finally:
            stop([worker], 10)
        return 0


def run(config: Config, parameters: Parameters, nvlink: bool, pair: Sequence[str]) -> int:
    """A status other than 0 has srun end the other task."""
    if len(pair) != 2 or os.environ.get("SLURMD_NODENAME") not in pair:
        raise UsageError("This is one side of `gpuhealth fleet diag -r network`, which starts it.")
    # Left to itself NCCL takes NVLink within a rack, and the network would go untested.
    os.environ["NCCL_MNNVL_ENABLE"] = str(int(nvlink))
    side = _Side(config, parameters, pair)
    try:
        gpus = _fit_gpus(config)
        with locks.exclusive(gpus):
            return side.run(gpus)
    except (CannotRunError, UsageError, OSError) as error:
        side.say(unfit=str(error)[:LONGEST_TEXT].rstrip("."))
        return EXIT_UNKNOWN
