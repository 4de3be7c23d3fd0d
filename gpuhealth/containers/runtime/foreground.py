"""One command in a container, without Slurm."""

import os
import signal
from typing import TYPE_CHECKING, Any

from gpuhealth.containers.lean import Obstacle, explain, say
from gpuhealth.containers.runtime import entrypoint, holder, kernel, squash, unsaved
from gpuhealth.containers.runtime.request import Request
from gpuhealth.containers.runtime.start import start
from gpuhealth.containers.runtime.state import Node, open_namespaces
from gpuhealth.containers.store.records import close_all

if TYPE_CHECKING:
    from gpuhealth.containers.runtime.state import Facts

_PASSED_ON = {signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM")}
_FROM_THE_TERMINAL = 0x80  # SI_KERNEL
_NOT_STARTED = 125  # as docker run has it


def run(settings: dict[str, Any], request: Request, command: list[str]) -> int:
    facts = start(settings, request, tied=True)
    try:
        status = _attend(facts, command)
    finally:
        holder.end(facts["pid"])
        Node(settings).sweep()
    if request.save:
        try:
            squash.write(Node(settings), unsaved.to_save(request, facts), request.save)
        except (Obstacle, OSError) as error:
            raise Obstacle(f"{explain(error)}\n{unsaved.advice(request)}") from None
    return status


def _attend(facts: "Facts", command: list[str]) -> int:
    if not (namespaces := open_namespaces(facts, facts["namespaces"])):
        raise Obstacle("The container ended before the command could start.")
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        if not (pid := os.fork()):
            _become(facts, namespaces, command)
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            # With a time limit, since a library's thread may have taken the SIGCHLD.
            received = signal.sigtimedwait(awaited, 0.5)
            if not received or received.si_signo == signal.SIGCHLD:
                continue
            # The terminal sends its keys to the command too, but a hang-up only to a session's leader.
            if received.si_code != _FROM_THE_TERMINAL or received.si_signo == signal.SIGHUP:
                os.kill(pid, received.si_signo)
        while signal.sigtimedwait(_PASSED_ON, 0):
            continue  # they were for the command
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        close_all(namespaces)
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


def _become(facts: "Facts", namespaces: list[int], command: list[str]) -> None:
    try:
        for namespace in namespaces:
            kernel.join(namespace)
        holder.forbid_imports()
        kernel.signal_at_parent_death(signal.SIGKILL)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.chdir(facts["cwd"])
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        entrypoint.execute(command or [shell], facts["environment"], facts["seccomp"])
    except Exception as error:
        say(explain(error))
    finally:
        os._exit(_NOT_STARTED)
