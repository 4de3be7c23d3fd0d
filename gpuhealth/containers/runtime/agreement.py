"""Sees to it that the nodes of one step run the same image.

srun pins a tag, but a name or a path can mean something else on each node. So each node tells a process
beside srun what it has, before its tasks start. One that differs from an earlier one stops the step.
"""

from __future__ import annotations

import _socket  # as `socket`, without its slow imports
import os
import select

from gpuhealth.containers import passthrough
from gpuhealth.containers.lean import Obstacle, allow_slow_imports, decode, encode, explain, say
from gpuhealth.containers.runtime import files, unsaved
from gpuhealth.containers.runtime.state import Named, Node
from gpuhealth.containers.store import warm

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuhealth.containers.runtime.request import Request

    # `token`, `node`, `words` for the user, the `name`, each `digest` that the image is known by, whether it
    # is `changed`, and the `vendor` if the catalogue chose it.
    Report = dict[str, list[str]]

_END, _AGREED, _REFUSED = b"end=\0", b"y", b"n"
_MOST_BYTES, _BACKLOG, _SIGTERM = 2**14, 4096, 15
_REPORT_SECONDS, _ANSWER_SECONDS, _TRIES = 2, 20, 3
_SLOW_TO_HASH = 2**30


def listen(nodes: int, ports: str) -> str:
    """On the submit host. Returns `PORT:TOKEN`. The process lasts while srun reads our standard output."""
    listener, token, srun = _listener(ports), os.urandom(16).hex(), os.getppid()
    if not os.fork():
        try:
            os.setsid()  # srun outlives a first Ctrl-C
            _serve(listener, token, nodes, srun)
        finally:
            os._exit(0)
    return f"{listener.getsockname()[1]}:{token}"


def _listener(ports: str) -> _socket.socket:
    """On every address, and within SrunPortRange, like srun's own ports."""
    try:
        listener = _socket.socket(_socket.AF_INET6)
        listener.setsockopt(_socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY, 0)
    except OSError:
        listener = _socket.socket(_socket.AF_INET)
    low, high = map(int, ports.split("-"))
    for offset in range(count := high - low + 1):
        try:
            listener.bind(("", low + (os.getpid() + offset) % count))
        except OSError:
            continue
        listener.listen(_BACKLOG)
        return listener
    raise Obstacle(f"No port is free in SrunPortRange={ports}.")


def _serve(listener: _socket.socket, token: str, nodes: int, srun: int) -> None:
    """`nodes` is 0 where their number is not known."""
    comparison = Comparison()
    while not nodes or len(comparison.nodes) < nodes:
        if 1 in select.select([1, listener.fileno()], [], [])[0]:
            return  # srun has ended
        try:
            caller = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
        except ConnectionError:
            continue
        try:
            if (report := _receive(caller)).get("token") != [token]:
                continue
            if refusal := comparison.add(report):
                say(refusal)
                os.kill(srun, _SIGTERM)  # or the ranks that have started would wait for the others
            caller.sendall(_REFUSED if refusal else _AGREED)
        except OSError:
            continue  # a node asks again
        finally:
            caller.close()


def _receive(caller: _socket.socket) -> Report:
    """Empty if it is cut short."""
    caller.settimeout(_REPORT_SECONDS)
    raw = b""
    while not raw.endswith(b"\0" + _END):
        if not (more := caller.recv(_MOST_BYTES)) or len(raw := raw + more) > _MOST_BYTES:
            return {}
    return decode(raw)


class Comparison:
    def __init__(self) -> None:
        self.nodes: set[str] = set()
        self._by_vendor: dict[str, Report] = {}
        self._by_change: dict[str, str] = {}

    def add(self, report: Report) -> str:
        """Why the step must stop, or nothing."""
        [node], [vendor], [name], [changed] = (report[key] for key in ("node", "vendor", "name", "changed"))
        for its_vendor, earlier in self._by_vendor.items():
            is_meant = vendor and its_vendor and vendor != its_vendor
            if not is_meant and not set(report["digest"]) & set(earlier["digest"]):
                return _refusal(earlier, report)
        self._by_vendor.setdefault(vendor, report)
        self.nodes.add(node)
        if changed not in self._by_change:
            self._by_change[changed] = node
            if len(self._by_change) > 1:
                say(
                    f"'{name}' has changes on {self._by_change['yes']} and none on {self._by_change['no']}. "
                    f"`gpuhealth container save {name}` there gives them to every node."
                )
        return ""


def _refusal(*reports: Report) -> str:
    found = ", and ".join(f"{each['node'][0]} has {each['words'][0]}" for each in reports)
    remedy = "Give every node the same file, or name the image by its digest."
    if name := reports[0]["name"][0]:
        remedy = f"Use another name, or run `gpuhealth container remove {name}` on the node that is wrong."
    return f"The step is stopped, since its nodes would run different images: {found}. {remedy}"


def check(node: Node, request: Request, image: dict[str, Any]) -> None:
    """On each node. Raises Obstacle unless the image is that of the step's other nodes."""
    port, _, token = request.text("agreement").partition(":")
    if not (token and port.isdecimal()):
        raise Obstacle("srun could not compare the nodes' images. Run `gpuhealth slurm doctor` on its host.")
    raw = encode([("token", token), *_describe(node, request, image)]) + _END
    host = request.environment.get("SLURM_LAUNCH_NODE_IPADDR", "")
    for tries_left in reversed(range(_TRIES)):
        try:
            answer = _ask(host, int(port), raw)
            break
        except OSError as error:
            if not tries_left:
                why = explain(error) if error.strerror else "no answer"
                raise Obstacle(
                    f"srun cannot be reached at {host}, port {port}, to compare the nodes' images: {why}. "
                    "A firewall must let in all of SrunPortRange."
                ) from None
    if answer != _AGREED:
        raise Obstacle("This node's image is not that of the step's other nodes.")


def _ask(host: str, port: int, raw: bytes) -> bytes:
    connection = _socket.socket(_socket.AF_INET6 if ":" in host else _socket.AF_INET)
    try:
        connection.settimeout(_ANSWER_SECONDS)
        connection.connect((os.fsencode(host), port))  # as text, it would import the IDNA codec
        connection.sendall(raw)
        if not (answer := connection.recv(1)):
            raise ConnectionError
        return answer
    finally:
        connection.close()


def _describe(node: Node, request: Request, image: dict[str, Any]) -> list[tuple[str, str]]:
    name = "" if unsaved.is_ours(request.name) else request.name
    named = Named(node, request.key).read() if name else None
    record = named.record if named else {}
    digests = [*_content_digest(node, image), image["digest"]]
    save = record["saved"] if record.get("origin") == "saved" else ""
    words = f"the save {save} of " * bool(save) + f"{image['reference']} ({digests[0][:19]})"
    return [
        ("node", request.environment.get("SLURMD_NODENAME", "")),
        ("name", name),
        ("words", words[-1000:]),
        ("vendor", (passthrough.vendor() or "") if record.get("origin") == "catalogue" else ""),
        ("changed", "yes" if named and not save and named.has_changes() else "no"),
        *(("digest", digest + save) for digest in digests),
    ]


def _content_digest(node: Node, image: dict[str, Any]) -> list[str]:
    """A squashfs's own digest is of its path and inode, so copies on the nodes' disks differ in it."""
    if image["kind"] != "sqsh":
        return []
    path, known = image["reference"], f"{node.run}/.contents/{image['digest']}"
    if raw := files.read(known):
        return [raw.decode()]
    allow_slow_imports()
    import hashlib

    from gpuhealth.containers.archives.files import stand_in_digest
    from gpuhealth.containers.store import streams

    def is_the_images() -> bool:
        return bool(stand_in_digest(path, warm.identity(path) or "") == image["digest"])

    if not is_the_images():
        return []  # a named container has outlived its file
    if os.path.getsize(path) > _SLOW_TO_HASH:
        say(f"Reading {path} once, to compare it with the other nodes'.")
    content = hashlib.sha256()
    for chunk in streams.in_thread(streams.read_file(path)):
        content.update(chunk)
    if not is_the_images():
        return []
    os.makedirs(os.path.dirname(known), 0o700, exist_ok=True)
    files.replace(known, (digest := f"sha256:{content.hexdigest()}").encode())
    return [digest]
