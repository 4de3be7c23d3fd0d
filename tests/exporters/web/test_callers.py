"""What the server learns of a caller, and what it does while that is looked up."""

import os
import socket
from concurrent.futures import Future

from gpuhealth.exporters import local_socket
from gpuhealth.exporters.identity import ANONYMOUS, UNRESTRICTED
from gpuhealth.exporters.web import Address, Limits, Response, Server, WebConfig
from tests.exporters.web.rig import GET, PATIENCE, ask, read_reply

LOOPBACK = Address("127.0.0.1", 0)


def tell_why(path, viewer):
    return Response(200, "text/plain", viewer.withheld.encode())


def test_a_slow_look_up_holds_up_nobody_else(stack, connect):
    later, limits = Future(), Limits(identity_seconds=600)
    identify = lambda caller: later if caller.path == "/metrics" else ANONYMOUS  # noqa: E731
    server = stack.enter_context(Server(LOOPBACK, WebConfig(), tell_why, identify=identify, limits=limits))
    waiting = connect(server)
    waiting.sendall(GET)
    assert ask(connect(server), "/other")[2] == ANONYMOUS.withheld.encode()
    later.set_result(UNRESTRICTED)
    assert read_reply(waiting)[2] == b""
    assert ask(waiting, "/other")[2] == ANONYMOUS.withheld.encode()  # an identity lasts for one request


def test_a_look_up_that_hangs_gives_what_anyone_may_see(stack, connect):
    limits = Limits(identity_seconds=0.05)
    server = Server(LOOPBACK, WebConfig(), tell_why, identify=lambda _: Future(), limits=limits)
    assert b"could not check" in ask(connect(stack.enter_context(server)))[2]


def test_only_the_local_socket_takes_a_post_and_it_knows_the_uid(stack, connect, tmp_path, monkeypatch):
    def on_post(path, uid):
        return Response(202, "text/plain", f"{path} {uid}".encode())

    monkeypatch.setenv("GPUHEALTH_RUN_DIR", str(deep := tmp_path / ("d" * 120)))
    deep.mkdir()
    _, remote = (
        stack.enter_context(Server(place, WebConfig(), tell_why, on_post=on_post))
        for place in (local_socket.listen(), LOOPBACK)
    )
    client = stack.enter_context(socket.socket(socket.AF_UNIX))
    client.settimeout(PATIENCE)
    with local_socket.short_address(local_socket.path()) as address:
        client.connect(address)
    assert ask(client, "/x", method="POST")[::2] == (202, f"/x {os.geteuid()}".encode())
    assert ask(connect(remote), "/x", method="POST")[0] == 405
