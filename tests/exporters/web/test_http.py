import gzip
import re
import socket
import subprocess
import sys
import urllib.request
import zlib

import pytest

from gpuhealth.core.errors import CannotRunError
from gpuhealth.exporters.web import Address, Response, Server, WebConfig
from tests.exporters.web.rig import GET, PAGE, ask, pages, read_reply, read_to_end, server_threads


def test_a_library_client_gets_the_page(serve):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{serve().url}/metrics") as reply:
        assert (reply.read(), reply.headers["Content-Type"]) == (PAGE, "text/plain")


def test_one_connection_serves_head_and_get_with_decoded_paths(serve, connect):
    client = connect(serve())
    status, headers, _ = ask(client, method="HEAD")
    assert (status, headers["Content-Length"]) == (200, str(len(PAGE)))
    assert ask(client, "/v1/jobs/a%20%C3%A9?x=%2F")[2] == "/v1/jobs/a é".encode()
    assert ask(client, "http://node:9400/absolute?x")[2] == b"/absolute"


@pytest.mark.parametrize(
    ("accepted", "compressed"),
    [("gzip", True), ("br, GZIP;q=0.5", True), ("*", True), ("gzip; q=0, *", False), ("identity", False)],
)
def test_gzip_only_when_accepted(serve, connect, accepted, compressed):
    _, headers, body = ask(connect(serve()), "/metrics", f"Accept-Encoding: {accepted}")
    assert headers["Content-Encoding"] == ("gzip" if compressed else None)
    assert (gzip.decompress(body) if compressed else body) == PAGE


def test_a_page_is_compressed_once_until_it_changes(serve, connect, monkeypatch):
    calls, real, page = [], zlib.compressobj, [PAGE]
    monkeypatch.setattr(zlib, "compressobj", lambda *a, **k: calls.append(1) or real(*a, **k))
    client = connect(serve(handler=lambda *_: Response(200, "text/plain", page[0])))
    for expected in (PAGE, PAGE, PAGE, PAGE + b"new"):
        page[0] = expected
        assert gzip.decompress(ask(client, "/", "Accept-Encoding: gzip")[2]) == expected
    assert len(calls) == 2


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "OPTIONS", "get"])
def test_it_is_read_only(serve, connect, method):
    status, headers, _ = ask(connect(serve()), method=method)
    assert (status, headers["Allow"]) == (405, "GET, HEAD")


@pytest.mark.parametrize("framing", [b"Content-Length: 300000", b"Transfer-Encoding: chunked"])
def test_a_body_is_never_taken_for_a_request(serve, connect, framing):
    client = connect(serve())
    client.sendall(b"POST / HTTP/1.1\r\n" + framing + b"\r\n\r\n" + GET * 8000)
    assert re.findall(rb"HTTP/1.1 (\d+)", read_to_end(client)) == [b"405"]


def test_requests_sent_ahead_are_answered_in_order(serve, connect):
    client = connect(serve())
    client.sendall(b"".join(b"GET /n%d HTTP/1.1\r\n\r\n" % n for n in range(900)) + b"GET /n900 HTTP/1.0\n\n")
    assert re.findall(rb"\r\n/n(\d+)", read_to_end(client)) == [b"%d" % n for n in range(901)]


def test_a_page_larger_than_every_buffer_arrives_whole(serve, connect):
    page = PAGE * 60
    assert ask(connect(serve(handler=lambda *_: Response(200, "text/plain", page))))[2] == page


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"hello\r\n\r\n", 400),
        (b"\x16\x03\x01\x02\x00", 400),
        (b"GET metrics HTTP/1.1\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nContent-Length : 5\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nA: b\r\n folded\r\n\r\n", 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505),
        pytest.param(b"GET /" + b"a" * 10**6, 414, id="long path"),
        pytest.param(b"GET / HTTP/1.1\r\nA: " + b"a" * 10**6, 431, id="long header"),
        pytest.param(b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 101 + b"\r\n", 431, id="many headers"),
    ],
)
def test_a_bad_request_is_told_so_and_closed(serve, connect, sent, status):
    client = connect(serve())
    client.sendall(sent)
    assert read_reply(client)[0] == status
    assert read_to_end(client) == b""


def test_an_error_in_the_handler_is_a_500_reported_once(serve, connect, problems):
    client = connect(serve())
    assert [ask(client, "/broken")[::2] for _ in range(3)] == [(500, b"Internal Server Error\n")] * 3
    assert ask(client)[2] == PAGE
    assert len(problems) == 1 and "KeyError: 'a bug'" in problems[0]


@pytest.mark.parametrize("result", [None, Response(200, "text/plain", "text")])
def test_a_handler_that_returns_nonsense_is_a_500(serve, connect, result):
    assert ask(connect(serve(handler=lambda *_: result)))[0] == 500


def test_configured_headers_and_rate_limit(serve, connect, configure):
    text = "http_server_config: {headers: {X-Frame-Options: deny}}\nrate_limit: {interval: 1h, burst: 3}"
    server = serve(configure(text))
    client = connect(server)
    replies = [ask(client, "/") for _ in range(5)]
    assert [status for status, *_ in replies] == [200, 200, 200, 429, 429]
    assert replies[0][1]["X-Frame-Options"] == "deny"
    server.reconfigure(WebConfig())
    assert ask(client)[0] == 200


def test_a_taken_port_names_the_remedy_and_is_free_after_exit(connect):
    with Server(Address("127.0.0.1", 0), WebConfig(), pages) as first:
        client = connect(first)
        assert ask(client)[0] == 200
        with pytest.raises(CannotRunError, match=rf"127.0.0.1:{first.address.port}: Address .* --listen"):
            Server(first.address, WebConfig(), pages)
    assert (read_to_end(client), server_threads()) == (b"", [])
    with Server(first.address, WebConfig(), pages) as second:
        assert ask(connect(second))[0] == 200


def test_ipv6():
    if not socket.has_dualstack_ipv6():
        pytest.skip("no IPv6")
    try:
        server = Server(Address("::1", 0), WebConfig(), pages)
    except CannotRunError:
        pytest.skip("no IPv6 loopback")
    with server, socket.create_connection(server.address) as client:
        assert (server.url, ask(client)[0]) == (f"http://[::1]:{server.address.port}", 200)


def test_plain_http_loads_no_heavy_module():
    program = (
        "import sys; from gpuhealth.exporters import web; web.load_web_config(None);"
        "print({'ssl', 'bcrypt', 'asyncio', 'hashlib'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
