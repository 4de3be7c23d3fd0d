"""Which of the node's findings bear on a job."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from gpuhealth.core.findings import Finding
from gpuhealth.core.redaction import redacted
from gpuhealth.store.book import Record
from gpuhealth.store.job_summary import Fault, Role, Run
from gpuhealth.validators import plan, requested_tests
from gpuhealth.validators.kernel_log.shareable import shareable
from gpuhealth.validators.ledger import Ledger

_NOTICE_SECONDS = 15  # that a check may need to notice the failure that ended a job
_SAMPLE_SECONDS = 2  # by which a process may outlast our last sight of it
_UNSTORED_SECONDS = 75  # for which a job may have run on after it was last stored
_MOST_OF_A_ROLE = 12
_MOST_LINES = 3
_CHECKS = {test.name for test in plan.TESTS if test.mode == "check"}


@dataclass(frozen=True)
class Suspect:
    record: Record
    finding: Finding  # with today's indexes
    addresses: frozenset[str]  # of its GPUs. None of them: it is about the node
    placed: bool  # False: it has an address, and nobody knows which addresses are GPUs
    silenced: bool


@dataclass(frozen=True)
class Neighbours:
    """What others have, or had a moment ago."""

    pids: Collection[int] = ()
    addresses: Collection[str] = ()


def suspects(ledger: Ledger, off: Collection[str], since: float) -> list[Suspect]:
    """What was open at some time since then. `off` holds the tests that are switched off."""
    found, seats = [], ledger.seats
    for record in ledger.book().records:
        if (record.closed or since) < since or record.simulated != ledger.simulated or record.source in off:
            continue
        finding = seats.placed(record)
        # A request is no evidence. A job's later tests tell what came of it.
        if ledger.policy.mode(finding.id) == "off" or finding.id == requested_tests.ID:
            continue
        here = [seats.addresses[index] for index in seats.indexes(record)]
        addresses = {*(here or finding.evidence.get("addresses", ())), *finding.evidence.get("also", ())}
        placed = bool(addresses or seats.ids or not finding.pci)
        if finding.pci and (not placed or (not addresses and finding.pci in seats.memory)):
            addresses.add(finding.pci)
        silenced = bool(ledger.silence_for(finding))
        found.append(Suspect(record, finding, frozenset(addresses), placed, silenced))
    return found


def _spells(run: Run, addresses: Collection[str]) -> list[tuple[float, float]]:
    """When the job had those GPUs, or with none, the node."""
    if not addresses or any(each in addresses for each in run.allocated or ()):
        unseen = {"epilog": 0, "lost": _UNSTORED_SECONDS, "reboot": _UNSTORED_SECONDS}
        return [(run.started, run.end + unseen.get(run.ended_by, _SAMPLE_SECONDS))]
    own = [each for each in run.devices if each.pci in addresses]
    hooked = run.started_by == "prolog"
    return [(each.since, run.end if hooked else each.until + _SAMPLE_SECONDS) for each in own]


def _role_of_the_nodes(run: Run, suspect: Suspect) -> Role | None:
    record, finding = suspect.record, suspect.finding
    late = _NOTICE_SECONDS if record.source in _CHECKS else 0

    def was_open(spells: Sequence[tuple[float, float]]) -> bool:
        return any(record.opened <= end + late and (record.closed or start) >= start for start, end in spells)

    # A failure that was over by the time that the log was read has become a warning.
    failed = finding.status == "fail" or ("ended_by" in finding.evidence and record.last_seen >= run.started)
    failed = failed and finding.blame == "hardware"
    if not was_open(_spells(run, suspect.addresses)):
        unplaced = not suspect.placed or (run.allocated is None and not run.devices)
        suspected = failed or finding.action == "test"
        return "unclear" if suspected and unplaced and was_open(_spells(run, ())) else None
    if finding.status == "unknown" or finding.action == "test":  # such as a gap in the log, or Xid 109
        return "unclear" if record.last_seen >= run.started else None
    if failed:
        return "warning" if suspect.silenced and record.opened < run.started else "hardware"
    # The node's standing warnings, such as ACS, would be in every job's report.
    return "warning" if (record.last_seen if suspect.addresses else record.opened) >= run.started else None


def _role_of_a_jobs(run: Run, suspect: Suspect, neighbours: Neighbours) -> Role | None:
    """The record holds the repeats of all jobs, and names only the last one's process."""
    at, pid = suspect.record.last_seen, suspect.finding.evidence.get("pid")
    if pid in run.pids:
        early = 0 if run.started_by == "prolog" else _NOTICE_SECONDS
        return "application" if run.started - early <= at <= run.end + _NOTICE_SECONDS else None
    if pid in neighbours.pids or not suspect.addresses:
        return None
    if not any(start <= at <= end for start, end in _spells(run, suspect.addresses)):
        return None
    return "unclear" if any(each in neighbours.addresses for each in suspect.addresses) else "application"


def _fault(suspect: Suspect, role: Role, quoted: Sequence[str]) -> Fault:
    """The job's owner reads it, and only the job's own fault is sure to name none of another user's work."""
    record, found = suspect.record, redacted(suspect.finding)
    lines = [str(suspect.finding.evidence[key]) for key in quoted if key in suspect.finding.evidence]
    if role != "application":
        lines = [
            shareable(each) or "(a line that may name another user's work is withheld)" for each in lines
        ]
    times = record.opened, record.last_seen
    return Fault(
        record.uid, found.id, role, found.summary, found.remedy, found.pci, *times, found.count, lines
    )


def _risen(run: Run, suspect: Suspect, neighbours: Neighbours) -> Fault | None:
    """The repeats of an application's fault since the last look, if they may be this job's."""
    record, count = suspect.record, suspect.finding.count
    before = run.counted.get(record.uid)
    if count <= (before or 0) or "sequence" not in suspect.finding.evidence:
        return None
    run.counted[record.uid] = count
    if (role := _role_of_a_jobs(run, suspect, neighbours)) is None:
        return None
    if before is None and record.opened < run.started:
        before = count - 1  # only the last is known to be from this job's time
    fault = _fault(suspect, role, ["last_message"])
    return replace(fault, count=count - (before or 0), first_seen=record.last_seen)


def review(run: Run, found: Sequence[Suspect], neighbours: Neighbours) -> bool:
    """Brings the run's faults up to date. Returns whether one has come or gone."""
    faults = {(each.record, each.role): each for each in run.faults}
    known = set(faults)
    for suspect in found:
        if is_a_jobs := suspect.finding.blame == "application":
            new = _risen(run, suspect, neighbours)
        else:
            role = _role_of_the_nodes(run, suspect)
            if role != "unclear":  # its GPUs have become known
                faults.pop((suspect.record.uid, "unclear"), None)
            new = _fault(suspect, role, ["first_message", "last_message"]) if role else None
        if new is None:
            continue
        if earlier := faults.get((new.record, new.role)):
            if not is_a_jobs and new.last_seen == earlier.last_seen:
                continue
            count = new.count + earlier.count * is_a_jobs
            new = replace(new, count=count, first_seen=earlier.first_seen, lines=earlier.lines + new.lines)
        elif sum(role == new.role for _, role in faults) >= _MOST_OF_A_ROLE:
            continue
        faults[new.record, new.role] = replace(new, lines=list(dict.fromkeys(new.lines))[:_MOST_LINES])
    run.faults = list(faults.values())
    standing = {each.record.uid for each in found}
    run.counted = {uid: count for uid, count in run.counted.items() if uid in standing}
    return faults.keys() != known
