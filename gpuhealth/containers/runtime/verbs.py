"""The Slurm plugin's verbs. Requests and answers are NUL-terminated `key=value` records."""

from __future__ import annotations

import marshal
import os
import sys

from gpuhealth.containers.lean import Obstacle, allow_slow_imports, decode, encode, explain, say
from gpuhealth.containers.runtime import cached_settings, files, names, unsaved
from gpuhealth.containers.runtime.request import Request
from gpuhealth.containers.runtime.state import Node

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuhealth.containers.runtime.state import Facts


def _start(settings: dict[str, Any], request: Request) -> None:
    # Here, since srun waits for `pin`, which needs none of it.
    from gpuhealth.containers.runtime import holder
    from gpuhealth.containers.runtime.start import start

    facts, node = start(settings, request), Node(settings)
    try:
        if request.text("agreement"):
            from gpuhealth.containers.runtime import agreement

            agreement.check(node, request, facts["image"])
        sys.stdout.buffer.write(encode(_answer(node, request, facts)))
        sys.stdout.flush()
    except BaseException:
        holder.end(facts["pid"])
        unsaved.release(node, request.key, only_unchanged=True)
        raise


def _answer(node: Node, request: Request, facts: Facts) -> list[tuple[str, str]]:
    answer = [
        ("pid", str(facts["pid"])),
        ("namespaces", ",".join(facts["namespaces"])),
        ("cwd", facts["cwd"]),
        ("tmp", node.job_tmp(request.job)),
        ("seccomp", facts["seccomp"].hex()),
        *(("environment", f"{name}={value}") for name, value in facts["environment"].items()),
    ]
    if request.save:
        answer.append(("to-save", marshal.dumps(unsaved.to_save(request, facts)).hex()))
        answer.append(("unsaved", unsaved.advice(request)))
    return answer


def _to_save(request: Request) -> Facts:
    return dict(marshal.loads(bytes.fromhex(request.text("to-save"))))


def _save(settings: dict[str, Any], request: Request) -> None:
    allow_slow_imports()
    from gpuhealth.containers.runtime import squash

    squash.write(Node(settings), _to_save(request), request.save)


def _stop(settings: dict[str, Any], request: Request) -> None:
    """The earlier plugin's `save`. A step that runs during an upgrade keeps the plugin that it began with."""
    allow_slow_imports()
    from gpuhealth.containers.runtime import squash

    node = Node(settings)
    if not (use := next((x for x in node.uses() if str(x["pid"]) == request.text("pid")), None)):
        raise Obstacle("The container had already ended, so it was not saved.")
    request.key = os.path.basename(use["path"]).rpartition("@")[0]
    squash.write(node, unsaved.to_save(request, use), request.save)


def _drop_save(settings: dict[str, Any], request: Request) -> None:
    """After a save that failed, was killed or never began."""
    files.remove_tree(_to_save(request)["partial"])
    unsaved.release(Node(settings), _to_save(request)["key"], only_unchanged=True)


def _listen(records: dict[str, list[str]]) -> None:
    """Before anything that may fail or hang, such as a flag, the configuration or a registry."""
    from gpuhealth.containers.runtime import agreement

    nodes, ports = int(records["nodes"][0]), records.get("ports", ["0-0"])[0]
    try:
        os.write(1, f"{agreement.listen(nodes, ports)}\n".encode())
    except (Obstacle, OSError) as error:
        say(explain(error))
        raise


def _pin(settings: dict[str, Any], request: Request) -> None:
    os.write(1, f"{names.make_pin(settings, request)}\n".encode())


def _remove_job(settings: dict[str, Any], request: Request) -> None:
    from gpuhealth.containers.runtime import removal

    removal.remove_job(settings, request.job)


_VERBS = {"start": _start, "save": _save, "drop-save": _drop_save, "pin": _pin, "remove-job": _remove_job}
_VERBS["stop"] = _stop


def main(arguments: list[str]) -> int:
    if len(arguments) != 1 or arguments[0] not in _VERBS:
        say(f"entry.py takes one of: {', '.join(_VERBS)}.")
        return 64
    try:
        records = decode(sys.stdin.buffer.read())
        if "nodes" in records:
            _listen(records)
        request = Request(records)
        _VERBS[arguments[0]](cached_settings.load(request.text("config")), request)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if arguments == ["pin"]:
            os.write(1, b"\n")  # `start` says what is wrong
            return 0
        say(explain(error))
        return 64 if type(error).__name__ in ("Mistake", "UsageError") else 3
    return 0
