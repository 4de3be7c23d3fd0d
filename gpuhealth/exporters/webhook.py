"""Posts each change of the node's verdict, and each new failure. A child tries, so sampling never waits."""

import json
import os
import re
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gpuhealth.core.child import Undead
from gpuhealth.core.config import Webhook
from gpuhealth.core.errors import UsageError
from gpuhealth.core.findings import Finding, Status, particulars
from gpuhealth.core.plain import plain
from gpuhealth.core.readings import known
from gpuhealth.core.text import printable, read_text
from gpuhealth.devices.errand import Errand
from gpuhealth.devices.model import SourceState
from gpuhealth.exporters import api
from gpuhealth.exporters.state import NodeState
from gpuhealth.validators.ledger import Ledger

_MOST_WAITING = 10
_MOST_FINDINGS = 20
_MOST_NEW = 200
_LONGEST_PAUSE_SECONDS = 300
_SECRET_BYTES = 2**14
_ANOTHER_TRY_MAY_WORK = (401, 403, 408, 425, 429)  # of the statuses from 300 to 499


@dataclass(frozen=True, repr=False)
class Target:
    url: str
    token: str
    settings: Webhook


def load(settings: Webhook) -> Target | None:
    """Raises UsageError, which never repeats the URL: it often holds the secret."""
    url = read_text(Path(settings.url_file), _SECRET_BYTES).strip() if settings.url_file else settings.url
    if url is None:
        return None
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not re.fullmatch("[!-~]+", url):
        raise UsageError("The webhook's URL must be one line of ASCII that starts with http:// or https://.")
    if parts.username is not None:
        raise UsageError("The webhook's URL cannot hold a password. Use webhook.token_file.")
    token = read_text(Path(settings.token_file), _SECRET_BYTES).strip() if settings.token_file else ""
    if settings.token_file and not re.fullmatch("[!-~]+", token):
        raise UsageError(f"{settings.token_file} must hold one token and nothing else.")
    if settings.ca_file and not os.access(settings.ca_file, os.R_OK):
        raise UsageError(f"Cannot read webhook.ca_file, {settings.ca_file}.")
    return Target(url, token, settings)


def _post(target: Target, body: bytes) -> tuple[int, str]:
    """The HTTP status, or 0 and the cause. No redirect is followed: it would take the token elsewhere."""
    import http.client
    import ssl
    import urllib.request

    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    headers = {"Content-Type": "application/json", "User-Agent": "gpuhealth"}
    headers |= {"Authorization": f"Bearer {target.token}"} if target.token else {}
    try:
        if urlsplit(target.url).scheme == "https":
            context = ssl.create_default_context(cafile=target.settings.ca_file)
            opener.add_handler(urllib.request.HTTPSHandler(context=context))
        with opener.open(urllib.request.Request(target.url, body, headers)) as response:
            return response.status, f"The receiver answered with status {response.status}."
    except (OSError, http.client.HTTPException) as error:
        return 0, f"It could not be sent: {getattr(error, 'reason', None) or type(error).__name__}."


def _for_chat(text: str) -> str:
    """Chat services read `text` as markup, and a summary can quote a user's process name."""
    escaped = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return "`" + escaped.replace("`", "'") + "`"


def _failures(state: NodeState) -> dict[str, Finding]:
    """What a person must hear of, by a key that outlasts a reboot. A node that was left in service counts."""
    return {
        json.dumps([each.id, each.pci, each.device, each.involves, each.action, *particulars(each)]): each
        for each in state.findings
        if each.blame != "application" and (each.status == "fail" or each.id == "slurm.over-budget")
    }


def payload(state: NodeState, previous: Status, new: list[Finding]) -> dict[str, Any]:
    own = [each for each in state.findings if each.blame != "application"]
    own.sort(key=lambda each: (each not in new, each.status != state.verdict))
    changed = previous != state.verdict
    causes = [each.summary for each in own if each in new or (changed and each.status == state.verdict)]
    causes += ["The agent has let go of the GPUs."] * state.released
    host = state.host + " (simulated)" * state.simulated
    news = f"{previous} to {state.verdict}" if changed else f"still {state.verdict}, with a new finding"
    serials = {gpu.index: known(gpu.serial) for gpu in state.gpus}
    return api.verdict_document(replace(state, findings=tuple(own[:_MOST_FINDINGS]))) | {
        "event": os.urandom(8).hex(),
        "time": time.time(),
        "previous": previous,
        "new": [
            {key: getattr(each, key) for key in ("id", "gpu", "pci", "device", "action", "summary")}
            | {"serial": None if each.gpu is None else serials.get(each.gpu)}
            for each in new
        ],
        "text": _for_chat(" ".join([f"{host}: {news}.", *causes[:3]])),
    }


def _queued(waiting: list[dict[str, Any]], message: dict[str, Any]) -> list[dict[str, Any]]:
    """A full queue drops its second, since the first may be on its way. Its failures go with the newest."""
    if len(waiting) < _MOST_WAITING:
        return [*waiting, message]
    carried = [each for each in waiting[1].get("new", []) if each not in message["new"]]
    return [waiting[0], *waiting[2:], message | {"new": (message["new"] + carried)[:_MOST_NEW]}]


class Announcer:
    def __init__(self, ledger: Ledger) -> None:
        """The ledger keeps what was last said and what is not yet delivered, through restarts and reboots."""
        self.target: Target | None = None
        self.detail = ""
        self._ledger = ledger
        self._undead = Undead()
        self._errand: Errand[tuple[int, str]] | None = None
        self._tries = self._failures = 0
        self._next_try = 0.0

    def take(self, state: NodeState) -> None:
        if self.target is None:
            return
        kept: dict[str, Any] = {"verdict": "pass", "waiting": [], "told": []}
        kept |= self._ledger.recall("webhook") or {}
        last, waiting, told = kept["verdict"], kept["waiting"], kept["told"]
        failures = _failures(state)
        new = [each for key, each in failures.items() if key not in told]
        if new or (state.verdict != last and (state.settled or state.verdict == "fail")):
            last, waiting = state.verdict, _queued(waiting, payload(state, last, new))
        # Until every test has looked, a failure that is missing has not cleared.
        told = sorted({*failures, *(() if state.settled and state.sampled else told)})
        if self._errand and self._errand.collect():
            if self._is_done(self.target, *(self._errand.answer or (0, self._errand.detail))):
                waiting = waiting[1:]
            self._errand = None
        if (now := {"verdict": last, "waiting": waiting, "told": told}) != kept:
            self._ledger.remember("webhook", now)
            self._ledger.urgent = True
        if waiting and not self._errand and time.monotonic() >= self._next_try:
            errand = Errand("webhook", _post, self.target.settings.timeout, self._undead)
            errand.send(self.target, json.dumps(plain(waiting[0])).encode())
            self._errand = errand if errand.is_out else None

    def _is_done(self, target: Target, status: int, detail: str) -> bool:
        delivered = 200 <= status < 300
        self.detail = "" if delivered else detail
        self._failures += not delivered
        if delivered or (300 <= status < 500 and status not in _ANOTHER_TRY_MAY_WORK):
            self._tries = 0
            return True
        pause = min(target.settings.retry * 2 ** min(self._tries, 20), _LONGEST_PAUSE_SECONDS)
        self._tries, self._next_try = self._tries + 1, time.monotonic() + pause
        return False

    def states(self) -> list[SourceState]:
        problem = "failed" if self.detail else ""
        return [SourceState("webhook", None, problem, failures=self._failures)] if self.target else []

    def close(self) -> None:
        if self._errand:
            self._errand.close()
