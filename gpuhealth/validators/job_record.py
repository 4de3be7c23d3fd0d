"""The summary that the epilog can store when no agent runs: times, GPUs and faults."""

import socket
import time
from functools import partial

from gpuhealth.core.child import Undead
from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError
from gpuhealth.core.paths import boot_id, is_simulated
from gpuhealth.devices.errand import Errand
from gpuhealth.store import allocations, files, job_files
from gpuhealth.store.allocations import Allocation
from gpuhealth.store.job_summary import Device, Run
from gpuhealth.validators import job_faults, plan
from gpuhealth.validators.ledger import Ledger, LogFeed, log_feed

_LOG_SECONDS = 2


def _ledger(config: Config, reads_log: bool) -> Ledger:
    """What is on record, and what the kernel has logged since. Nothing is written."""
    ledger = Ledger(config, is_simulated(), boot_id())
    ledger.adopt(files.read_copy().book)
    if reads_log:
        feed = LogFeed(config, ledger)
        feed.poll(_LOG_SECONDS)
        feed.close()
    return ledger


def _summarise(config: Config, allocation: Allocation) -> bool:
    off, now = plan.choose("1", plan.parameters(config)).switched_off(), time.time()
    ledger = _ledger(config, log_feed.SOURCE not in off)
    run = Run(allocation.job, socket.gethostname(), ledger.boot, ledger.simulated, now, now)
    run.follow(allocation)
    run = next((each for each in job_files.salvage(run.job)[-1:] if each.is_continued_by(run)), run)
    run.follow(allocation)
    if run.ended_by != "epilog":
        run.ended, run.ended_by = now, "epilog"
    for pci in dict.fromkeys(run.allocated or ()):
        if pci not in run.divided and all(each.pci != pci for each in run.devices):
            index = ledger.seats.memory.get(pci, {}).get("index")
            run.devices.append(Device(pci, index=index, allocated=True, since=run.started, until=run.end))
    others = [each for each in allocations.read_all() if each.job != run.job]
    others = [each for each in others if (each.ended or now) >= run.started]
    shared = {pci for each in others for pci in each.gpus or ()}
    shared |= {each.pci for each in run.devices if each.total("gpu_shared")}
    found = job_faults.suspects(ledger, off, run.started)
    job_faults.review(run, found, job_faults.Neighbours(addresses=shared))
    job_files.save(run)
    job_files.drop_allocation(allocation)
    job_files.prune()
    return True


def summarise_without_agent(config: Config, allocation: Allocation) -> None:
    """An agent's figures stay. Raises CannotRunError within `timeouts.store`, and the allocation stays."""
    errand = Errand("summary", partial(_summarise, config, allocation), config.timeouts.store, Undead())
    errand.send()
    errand.collect(wait=True)
    if not errand.answer:
        raise CannotRunError(f"Job {allocation.job}'s summary was not stored. {errand.detail}")
