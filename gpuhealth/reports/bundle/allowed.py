"""What of a report, a finding and the configuration may leave the site. What is not listed here stays."""

import dataclasses
import typing
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal

from gpuhealth.core.config import Config
from gpuhealth.core.redaction import is_figures
from gpuhealth.core.schema import Entry
from gpuhealth.core.scrubbing import REMOVED, scrubbed, shortened_path
from gpuhealth.validators import catalogue, host, plan
from gpuhealth.validators.kernel_log.ruleset import Rules
from gpuhealth.validators.kernel_log.shareable import shareable

Document = dict[str, Any]

_FINDING_KEYS = (
    *("id", "status", "blame", "action", "gpu", "pci", "involves", "clears", "quiet_seconds", "retest"),
    *("count", "first_seen", "last_seen", "observed", "record", "drain", "simulated"),
    *("source", "gpu_ids", "state", "silenced_until", "cleared", "cleared_by"),
)
# Findings that are worded from our own text and the hardware's readings alone.
_OWN_FILES = ("gpu", "exercises", "records")
_OWN_HOST_IDS = ("port.", "pcie.", "version.", "host.", "host-memory.", "clock.", "fabric-manager.", "mount.")
_QUOTES_USERS = ("gpu.busy",)
_IDENTIFIERS = ("addresses", "serials")
_LOG_TEXT = ("first_stamp", "last_stamp", "also", "ended_by")
_PRIVATE_TESTS = ("scripts", "leftovers", "mounts")
# Settings whose text is safe. Any other shows only that it is set.
_PLAIN_SETTINGS = ("host.ports.", "host.versions.", "host.site_scripts.name", "agent.amd_prefix")


@cache
def _shipped_rules() -> Rules:
    return Rules()


def _scrub(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _scrub(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_scrub, value))
    return scrubbed(value) if isinstance(value, str) else value


def _is_in_own_words(id: str) -> bool:
    tables = catalogue.entries_by_file()
    own = any(id in tables.get(name, ()) for name in _OWN_FILES)
    return (own and id not in _QUOTES_USERS) or (id in catalogue.entries() and id.startswith(_OWN_HOST_IDS))


def finding(entry: Document) -> Document:
    """`entry` is a finding as our JSON gives it."""
    id, summary, device, given = entry["id"], entry["summary"], entry["device"], entry["evidence"]
    evidence = {key: each for key, each in given.items() if is_figures(each) or key in _IDENTIFIERS}
    if device.startswith("/"):
        summary, device = summary.replace(device, shortened_path(device)), shortened_path(device)
    if id.startswith("version."):  # some firmware versions look like IP addresses
        evidence = given
    elif _is_in_own_words(id):
        summary, device = scrubbed(summary), scrubbed(device)
        if not id.startswith("mount."):  # whose evidence names the file server
            evidence = _scrub(given) | evidence
    elif id not in catalogue.entries() and _shipped_rules().rule(id):
        summary, device = scrubbed(summary), scrubbed(device)
        evidence |= {key: given[key] for key in _LOG_TEXT if key in given}
        for key in given.keys() & {"first_message", "last_message"}:
            evidence[key] = shareable(given[key]) or REMOVED
    else:
        device = device if id.startswith("script.") else ""
        place = device or (f"GPU {entry['gpu']}" if entry["gpu"] is not None else entry["pci"])
        summary = f"{place}: " * bool(place) + f"{id}, whose details stay on the node."
    texts = {key: scrubbed(entry[key]) for key in ("meaning", "remedy")}
    kept = {key: entry[key] for key in _FINDING_KEYS if key in entry}
    return kept | texts | {"summary": summary, "device": device, "evidence": evidence}


def silence(entry: Document) -> Document:
    kept = {key: entry[key] for key in ("uid", "pattern", "gpu", "until", "simulated")}
    device = entry["device"]
    return kept | {"device": shortened_path(device) if device.startswith("/") else scrubbed(device)}


def _gpu(entry: Document) -> Document:
    entry = entry | {key: _scrub(entry[key]) for key in ("reason", "unavailable") if key in entry}
    if processes := entry.get("readings", {}).get("processes"):
        nameless = [{key: each[key] for key in ("pid", "memory_bytes", "partitions")} for each in processes]
        entry["readings"] = entry["readings"] | {"processes": nameless}
    return entry


def _test(entry: Document) -> Document:
    if entry["name"] in _PRIVATE_TESTS:
        return {key: entry[key] for key in ("name", "gpu", "status", "seconds")} | {"measurements": {}}
    return entry | {key: scrubbed(entry[key]) for key in ("reason", "note") if key in entry}


def report(document: Document) -> Document:
    """`document` is what `status --json` prints."""
    return {
        **{key: document[key] for key in ("schema", "version", "host", "simulated", "verdict", "level")},
        "drivers": [each | {"detail": scrubbed(each["detail"])} for each in document["drivers"]],
        **{key: list(map(_gpu, document[key])) for key in ("gpus", "out_of_scope")},
        "tests": list(map(_test, document["tests"])),
        **{key: list(map(finding, document[key])) for key in ("findings", "silenced")},
    }


def _is_choice(kind: Any) -> bool:
    return typing.get_origin(kind) is Literal or any(map(_is_choice, typing.get_args(kind)))


def _setting(value: Any, name: str, is_choice: bool = False) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, Entry):
        kinds = typing.get_type_hints(type(value))
        return {
            key: _setting(each, f"{name}.{key}".lstrip("."), _is_choice(kinds[key]))
            for key, each in vars(value).items()
        }
    if isinstance(value, tuple):
        return [_setting(each, name, is_choice) for each in value]
    is_plain = isinstance(value, str) and (is_choice or not value or name.startswith(_PLAIN_SETTINGS))
    return value if is_plain or is_figures(value) else REMOVED


def configuration(config: Config) -> Document:
    def keys(name: str) -> list[str]:
        return [key for entry in getattr(config, name) for key in entry.mapping(name)]

    of_host = _setting(host.settings(config), "host")
    of_host["scripts"] = of_host.pop("site_scripts")
    return dict(_setting(config, "")) | {
        "rules": {key: mode.value for entry in config.rules for key, mode in entry.mapping("rules").items()},
        "host": of_host,
        "tests": _setting(plan.parameters(config), "tests"),
        "kernel_log": keys("kernel_log"),
        "skus": keys("skus"),
    }
