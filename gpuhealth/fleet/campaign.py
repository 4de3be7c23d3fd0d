"""`fleet diag`: tests each node, then pairs of them, and keeps each result as it comes."""

import contextlib
import json
import multiprocessing
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import get_args

from gpuhealth.core.child import die_with_parent
from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError, UsageError
from gpuhealth.fleet import cluster, documents, domains, proofs
from gpuhealth.fleet.network import isolation, pairing, wire
from gpuhealth.fleet.run_files import Request, RunFiles
from gpuhealth.fleet.scheduler import Scheduler
from gpuhealth.fleet.tasks import Outcome, Task
from gpuhealth.reports.fleet.survey import Node, Survey
from gpuhealth.reports.wording import moment
from gpuhealth.slurm.controller import ControllerError
from gpuhealth.validators import plan
from gpuhealth.validators.watch import Stopped, stoppable

NETWORK = "network"

_START_SECONDS = 300
_PAIR_SECONDS = 900
_USUAL_GPUS = 8
_REPORTS_A_READER = 50
_MOST_READERS = 4

Progress = Callable[[str], None]


def split(run: str) -> tuple[str, bool]:
    """What each node runs by itself, and whether pairs follow."""
    words = [word for word in run.split(",") if word.strip().lower() != NETWORK]
    return ",".join(words) if words else "1", len(words) <= run.count(",")


def plan_run(
    config: Config, run: str, parameters: list[str], seed: int | None, timeout: float | None
) -> Request:
    """With no nodes yet. Raises UsageError, so that a mistake costs no job."""
    chosen = plan.parameters(config, parameters)
    try:
        planned = plan.choose(split(run)[0], chosen)
    except UsageError as error:
        raise UsageError(f"{error} For a fleet there is also '{NETWORK}'.") from None
    expected = sum(planned.expected_seconds(test, _USUAL_GPUS) for test in planned.tests)
    seed = planned.parameters.sdc.seed if seed is None else seed
    return Request(run, [], seed or 0, timeout or _START_SECONDS + 2 * expected, parameters)


def _read(request: Request, name: str, text: str | None) -> Node | None:
    read = documents.from_part_of_node if name in request.gpus else documents.from_whole_node
    with contextlib.suppress(ValueError, RecursionError):
        return read(name, documents.parse(json.loads(text or "")))
    return None


def _read_kept(files: RunFiles, request: Request, name: str) -> Node | None:
    return _read(request, name, files.report(name))


def _kept_nodes(files: RunFiles, request: Request) -> list[Node | None]:
    """Side by side where they are many, since reading them is most of a report's time."""
    read, names = partial(_read_kept, files, request), files.reported(request.nodes)
    readers = min(len(names) // _REPORTS_A_READER, len(os.sched_getaffinity(0)), _MOST_READERS)
    if readers < 2:
        return list(map(read, names))
    with ProcessPoolExecutor(readers, multiprocessing.get_context("fork"), die_with_parent) as pool:
        return list(pool.map(read, names, chunksize=_REPORTS_A_READER))


class Campaign:
    def __init__(self, config: Config, files: RunFiles, request: Request, progress: Progress) -> None:
        self._config, self._files, self._request, self._progress = config, files, request, progress
        self._tests, self._with_network = split(request.run)
        self._nodes = {node.name: node for node in _kept_nodes(files, request) if node}
        self._pairs = [pair for pair in files.pairs() if self._nodes.keys() >= set(pair.nodes)]
        self._has_earlier_results = bool(self._nodes)
        self.fresh = proofs.Fresh()
        self._not_run: dict[str, str] = {}
        self._unpaired: dict[str, str] = {}
        self._stage, self._stopped = "", ""

    @property
    def is_trusted(self) -> bool:
        """Whether root alone can have made its results."""
        return os.geteuid() == 0 and (not self._has_earlier_results or self._files.is_roots_own)

    def _node_tasks(self) -> Iterator[Task]:
        request, seconds = self._request, self._request.timeout
        arguments = ["diag", "--json", "--readings", f"--run={self._tests}", f"--timeout={seconds:.3f}"]
        arguments += [f"--parameters={each}" for each in (*request.parameters, f"sdc.seed={request.seed}")]
        for name in request.nodes:
            if name not in self._nodes or self._nodes[name].verdict == "unknown":
                only = [f"--gpus={request.gpus[name]}"] if name in request.gpus else []
                yield Task((name,), (*arguments, *only), seconds)

    def _take_report(self, outcome: Outcome) -> None:
        [name], lines = outcome.task.nodes, list(outcome.lines)
        # A site's TaskProlog or TaskEpilog may print too.
        text = "\n".join(lines[lines.index("{") : lines.index("}") + 1]) if {"{", "}"} <= {*lines} else ""
        if node := _read(self._request, name, text):
            self._files.keep_report(name, text)
            self._nodes[name] = node
            self.fresh.nodes.add(name)
        else:
            self._not_run[name] = outcome.complaint

    def _pools(self) -> list[list[str]]:
        """Nodes that can be paired: the same GPUs, and a partition in common."""
        listed = {node.name: node for node in cluster.connect(self._config).nodes()}
        nodes = [self._nodes[x] for x in self._request.nodes if x in self._nodes and x in listed]
        wanted = self._request.partitions and self._request.partitions.split(",")
        sizes = Counter(
            x for node in nodes for x in listed[node.name].partitions if not wanted or x in wanted
        )
        pools = defaultdict(list)
        for node in (each for each in nodes if each.gpus):
            home = max(listed[node.name].partitions, key=lambda name: (sizes[name], name), default="")
            pools[node.kind, home].append(node.name)
        return list(pools.values())

    def _test_paths(self, scheduler: Scheduler) -> None:
        """The network, and then by itself the NVLink between the nodes of each rack."""
        pools = self._pools()
        self._test_pairs(scheduler, pools, "network")
        self._test_pairs(scheduler, [part for pool in pools for part in self._by_domain(pool)], "nvlink")

    def _by_domain(self, names: Iterable[str]) -> list[list[str]]:
        """Those that share an NVLink domain with another."""
        members = defaultdict(list)
        for name in names:
            members[domains.domain_of(self._nodes[name])].append(name)
        return [each for domain, each in members.items() if domain and len(each) > 1]

    def _test_pairs(self, scheduler: Scheduler, pools: list[list[str]], path: isolation.Path) -> None:
        arguments: tuple[str, ...] = ("fleet", "rank", *["--nvlink"] * (path == "nvlink"))
        arguments += tuple(f"--parameters={each}" for each in self._request.parameters)
        for number in range(1, pairing.MOST_ROUNDS + 1):
            self._stage = f"Pairs{' over NVLink' * (path == 'nvlink')}, round {number}"
            verdicts = isolation.Verdicts(self._pairs, self._nodes, self._config.speed, path)
            tasks = [
                Task(pair, (*arguments, *pair), max(self._request.timeout, _PAIR_SECONDS))
                for pool in pools
                for pair in pairing.next_round([x for x in pool if x not in self._unpaired], number, verdicts)
            ]
            for outcome in scheduler.run(tasks):
                pair, obstacles = wire.read(outcome, number)
                self._unpaired |= obstacles
                if path == "nvlink":
                    pair.path, pair.ports, pair.port_gbps = path, {}, 0.0
                if pair.lanes:
                    pair.time = time.time()
                    self.fresh.pairs.append(pair)
                    self._files.keep_pair(pair)
                    self._pairs.append(pair)

    def _show(self, running: int, waiting: int) -> None:
        self._progress(f"{self._stage}: {running:,} running, {waiting:,} waiting")

    def run(self) -> None:
        """After a stop signal it returns, with what has finished."""
        self._stage, tasks = "Nodes", list(self._node_tasks())
        if not tasks and not self._with_network:
            return
        try:
            with stoppable(None), Scheduler(self._config, self._request, self._show) as jobs:
                for outcome in jobs.run(tasks):
                    self._take_report(outcome)
                if self._with_network:
                    self._test_paths(jobs)
        except Stopped as stop:
            self._stopped = f"the run was stopped {stop}"
        except (ControllerError, CannotRunError) as error:
            self._stopped = str(error).rstrip(".")

    def survey(self) -> Survey:
        """Once only, since later judges add to its nodes."""
        nodes = [
            self._nodes.get(name) or documents.untested(Node(name), self._not_run.get(name, self._stopped))
            for name in self._request.nodes
        ]
        times = [*map(self._files.time_of_report, self._nodes), *(x.time for x in self._pairs if x.time)]
        title, seed = f"gpuhealth fleet diag -r {self._request.run}", self._request.seed
        survey = Survey(title, max(times, default=time.time()), nodes, seed)
        if self._has_earlier_results:
            span = " to ".join(dict.fromkeys(map(moment, (min(times), max(times)))))
            survey.notes.append(f"The results date from {span}.")
        if self._with_network:
            survey.pairs = self._pairs
            for path in get_args(isolation.Path):
                isolation.Verdicts(self._pairs, self._nodes, self._config.speed, path).report(survey)
            for node in (self._nodes[x] for names in self._by_domain(self._nodes) for x in names):
                if "nvlink" not in node.tests:
                    why = (
                        self._unpaired.get(node.name)
                        or self._stopped
                        or "no other node of its rack could run"
                    )
                    documents.untested(node, f"NVLink between nodes, since {why}", "nvlink")
            # One that passed a round and dropped out of the next may have crashed under the test.
            for node in (x for x in nodes if x.gpus and (NETWORK not in x.tests or x.name in self._unpaired)):
                why = self._unpaired.get(node.name) or self._stopped or "no other node of its kind could run"
                documents.untested(node, f"the network, since {why}", NETWORK)
        return survey
