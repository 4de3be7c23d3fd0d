"""Brings the node's state in Slurm into line with its faults. It calls the controller only when it must."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from gpuhealth.core.config import Config
from gpuhealth.core.paths import is_simulated
from gpuhealth.devices.host.pci import is_off_bus
from gpuhealth.slurm import budget, hold, notes, owed_test, results, site
from gpuhealth.slurm.assessment import Entry, describe
from gpuhealth.slurm.controller import HELD, PREFIX, RETURNING, Controller, ControllerError, Node, dated
from gpuhealth.slurm.notes import HOLDING
from gpuhealth.store.book import Deed, DeedKind
from gpuhealth.validators.ledger.desk import Desk

_LOOKED = "looked"  # a note: the controller has been asked in this boot


class Steward:
    def __init__(self, config: Config) -> None:
        self.config, self.settings = config, config.slurm
        self.site = site.find(config.slurm)
        site.remember(self.site)
        self.controller = Controller(self.site, config.slurm.controller_timeout)

    @property
    def enforces(self) -> bool:
        return self.settings.mode == "enforce" and (self.settings.allow_simulated or not is_simulated())

    @cached_property
    def desk(self) -> Desk:
        """Opened late: a drain must not wait for a disk."""
        return Desk(self.config)

    def note(self, kind: DeedKind, text: str, faults: Sequence[Entry] = (), job: str = "") -> None:
        notes.log(f"{kind}: {text}" + f" (job {job})" * bool(job))
        keys = "id", "record", "pci", "action"
        self.desk.record(kind, text, [{key: each[key] for key in keys} for each in faults], job)

    def since_the_drain(self) -> list[Deed]:
        """The drain first."""
        deeds = self.desk.deeds()
        return deeds[max((at for at, each in enumerate(deeds) if each.kind == "drained"), default=0) :]

    def _drained_at(self) -> float:
        return next((each.time for each in self.since_the_drain()), time.time())

    def tests_to_return(self) -> list[str]:
        return results.tests_to_return(self.desk.ledger, self._drained_at())

    def _recall_owed_test(self) -> None:
        """The store is asked only until the first look of this boot."""
        if notes.read(_LOOKED) is None:
            owed_test.recall(self.desk)

    def _owes_test(self) -> bool:
        self._recall_owed_test()
        return owed_test.is_owed()

    def _note_once(self, kind: DeedKind, faults: Sequence[Entry], job: str) -> None:
        told = {fault["record"] for each in self.desk.deeds() if each.kind == kind for fault in each.faults}
        if not {each["record"] for each in faults} <= told:
            self.note(kind, describe(faults), faults, job)

    def _may_hold_a_drain(self) -> bool:
        if notes.read(_LOOKED) is None and not any(each.kind == "drained" for each in self.desk.deeds()):
            notes.write(_LOOKED)
        return notes.read(HOLDING) is not None or notes.read(_LOOKED) is None or self._owes_test()

    def tend(self, faults: Sequence[Entry], job: str = "") -> bool:
        """Returns whether the node has a fault and takes no jobs."""
        if not self.enforces:
            if faults:
                self._note_once("would-drain", faults, job)
            faults = ()
            if not self._may_hold_a_drain():  # one from before the switch still finds its way back
                notes.withdraw("controller", "budget")
                return False
        try:
            with notes.lock("drain", 3 * self.settings.controller_timeout) as held:
                if not held:
                    raise ControllerError("another hook is still waiting for it")
                is_out = self._tend(faults, job)
        except ControllerError as error:
            notes.report("controller", f"Nothing was changed in Slurm, since {error}.")
            return False
        notes.withdraw("controller")
        return is_out

    def _tend(self, faults: Sequence[Entry], job: str) -> bool:
        if not faults:
            if self._owes_test():
                return self._keep_out_until_tested(job)
            notes.withdraw("budget")
            if not job and (notes.read(HOLDING) is not None or notes.read(_LOOKED) is None):
                self._look(faults)
            return False
        if notes.read(HOLDING) is not None and self._look(faults).is_out:
            return True
        # Hundreds of nodes may be over the budget at once, each with jobs coming and going.
        if notes.age("problems/budget") < self.settings.interval and not self._has_lost_a_gpu(faults):
            return False
        return self._drain(faults, job)

    def _drain(self, faults: Sequence[Entry], job: str) -> bool:
        text = describe(faults)
        notes.write(HOLDING)
        outcome = budget.drain(self.controller, self.settings, f"{PREFIX} {text}")
        if outcome in budget.LIMITS and self._has_lost_a_gpu(faults):
            outcome = budget.drain(self.controller, self.settings, f"{PREFIX} {text}", exempt=True)
        if outcome in budget.LIMITS:
            notes.remove(HOLDING)
            notes.report("budget", f"The node stays in service, since slurm.{outcome} is used up: {text}.")
            self._note_once("over-budget", faults, job)
            return False
        notes.withdraw("budget")
        if outcome == "drained":
            self.note("drained", text, faults, job)
        with contextlib.suppress(ControllerError):  # the node is out, whatever comes of this
            self._look(faults)
        return True

    def _keep_out_until_tested(self, job: str) -> bool:
        """If it is resumed untested, it is drained once more. If a person then insists, it stays."""
        if (is_out := self._look(()).is_out) or not owed_test.is_owed():
            notes.withdraw("budget")
            return is_out
        outcome = None
        if self.enforces and not owed_test.has_passed(self.config, self.desk, self.tests_to_return()):
            notes.write(HOLDING)
            # It is no new drain, so only the total limits it.
            settings = replace(self.settings, max_drained_per_hour="100%")
            outcome = budget.drain(
                self.controller, settings, f"{RETURNING}: {owed_test.WHY}", since=self._drained_at()
            )
        if outcome in budget.LIMITS:
            notes.report(
                "budget", f"The node stays in service, since slurm.{outcome} is used up: {owed_test.WHY}."
            )
            return False
        notes.withdraw("budget")
        if outcome:
            self.note("returning", f"drained again, after {owed_test.WHY}", job=job)
        else:
            self.note("resumed", "by a person")
        owed_test.end(self.desk)
        return bool(outcome)

    def _has_lost_a_gpu(self, faults: Sequence[Entry]) -> bool:
        """One that answered earlier in this boot. No mistake of ours or the site's can look like that."""
        gone = [each["pci"] for each in faults if each["pci"] and is_off_bus(each["pci"])]
        seats = self.desk.ledger.seats.memory if gone else {}
        return any(seats.get(pci, {}).get("named_in") == self.desk.ledger.boot for pci in gone)

    def _look(self, faults: Sequence[Entry]) -> Node:
        node = self.controller.node()
        self._recall_owed_test()
        notes.write(_LOOKED)
        budget.withdraw_claim(self.controller, node)
        if hold.take_waiver(self.controller, node):
            self.note("resumed", "by a person, who waived its test")
            owed_test.end(self.desk)
        if node.is_ours:
            notes.write(HOLDING)
            owed_test.note_state(self.desk, is_ours=True)
            self._keep_reason_true(node, faults)
        elif not (faults and node.is_out):  # under another's drain, one call a time is enough
            notes.remove(HOLDING)
        if not node.is_ours and (node.is_out or not faults):  # else a drain is about to be made
            owed_test.note_state(self.desk, is_ours=False)
        return node

    def _keep_reason_true(self, node: Node, faults: Sequence[Entry]) -> None:
        is_held, why = node.reason.startswith(HELD), hold.why(node, faults, self.desk)
        if is_held:
            owed_test.begin(self.desk)
            if (
                hold.NEEDS_PART not in node.reason
                or why == hold.NEEDS_PART
                or not hold.needs_no_part(self.desk)
            ):
                return
        elif not why and (not faults or f" {faults[0]['id']} on " in node.reason):
            return
        # Read again, since the store may have kept us waiting while a person changed it.
        if self.controller.node() != node:
            return
        text = describe(faults) if faults else hold.cause(node)
        returns = is_held or node.reason.startswith(RETURNING)
        stage = f"{HELD} ({why}):" if why else f"{RETURNING}:" if returns else PREFIX
        self.controller.update(state="DRAIN", reason=dated(f"{stage} {text}", node.drained_at))
        if why:
            owed_test.begin(self.desk)
            self.note("held", f"{why}: {text}", faults)
        elif is_held:
            self.note("returning", f"no part needs replacing any more, after {text}")
