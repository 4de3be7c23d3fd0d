"""Clients that are slow, silent or many."""

import contextlib
import os
import resource
import socket
import time
import tracemalloc
from pathlib import Path

import pytest

from gpuhealth.exporters.web import Response
from tests.exporters.web.rig import GET, PAGE, ask, eventually, is_open, read_reply, server_threads


@pytest.fixture
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), max(hard, 4096)))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_200_clients_at_once_all_get_the_page(serve, connect):
    server = serve()
    clients = [connect(server) for _ in range(200)]
    for client in clients:
        client.sendall(GET)
    assert all(read_reply(client)[2] == PAGE for client in clients)
    assert len(server_threads()) == 1


@pytest.mark.parametrize(
    "sent", [b"", GET[:-2] + b"A: " + b"a" * 15000, GET * 9], ids=["idle", "slow", "deaf"]
)
def test_2000_bad_clients_cost_little_and_delay_no_scrape(many_files, serve, connect, stack, sent):
    server = serve(request_seconds=600, reply_seconds=600)  # no deadline may be what makes room
    regular = connect(server, "127.0.0.2")
    assert ask(regular)[0] == 200
    tracemalloc.start()
    stack.callback(tracemalloc.stop)
    crowd = []
    for _ in range(2000):
        crowd.append(connect(server))
        with contextlib.suppress(ConnectionError):
            crowd[-1].sendall(sent)
    assert ask(connect(server))[2] == ask(regular)[2] == PAGE
    assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    assert eventually(lambda: sum(map(is_open, crowd)) <= 256)
    assert len(server_threads()) == 1


def test_a_trickle_buys_no_time(serve, connect):
    client = connect(serve(request_seconds=0.2))

    def cut_off():
        with contextlib.suppress(ConnectionError):
            client.sendall(b"G")
        return not is_open(client)

    assert eventually(cut_off)


@pytest.mark.parametrize(
    ("limit", "sent"),
    [("request_seconds", b""), ("idle_seconds", b"HEAD / HTTP/1.1\n\n"), ("reply_seconds", GET * 99)],
    ids=["silent", "idle", "deaf"],
)
def test_each_deadline_ends_a_connection(serve, connect, limit, sent):
    client = connect(serve(**{"request_seconds": 600, "reply_seconds": 600, limit: 0.2}))
    client.sendall(sent)
    assert eventually(lambda: not is_open(client))


def test_slow_readers_cannot_hold_many_old_pages(serve, connect):
    server = serve(handler=lambda *_: Response(200, "text/plain", os.urandom(3 * 2**20)), reply_seconds=600)
    readers = [connect(server) for _ in range(6)]
    for reader in readers:
        reader.sendall(GET)
        reader.recv(1, socket.MSG_PEEK)
    assert eventually(lambda: [is_open(reader) for reader in readers] == [False] * 4 + [True] * 2)
    assert len(read_reply(readers[-2])[2]) == 3 * 2**20


def test_it_outlasts_running_out_of_descriptors(serve, stack, problems):
    server = serve()
    client = stack.enter_context(socket.socket())
    client.settimeout(20)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        client.connect(server.address)
        assert eventually(lambda: problems)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert ask(client)[0] == 200
    assert problems == ["Cannot accept a connection: Too many open files."]


def test_an_idle_server_never_runs(serve, connect):
    assert ask(connect(serve()))[0] == 200
    (thread,) = server_threads()

    def activity():
        task = Path(f"/proc/self/task/{thread.native_id}")
        switches = [line for line in (task / "status").read_text().splitlines() if "ctxt" in line]
        return switches, (task / "stat").read_text().split()[13:15]

    def stands_still():
        before = activity()
        time.sleep(0.6)
        return activity() == before

    assert eventually(stands_still)
