"""A server on loopback, and clients that speak to it byte by byte."""

import http.client
import socket
import threading
import time

from gpuhealth.exporters.web import Response

PAGE = b"".join(b'series{gpu="%d"} %d\n' % (number, number**3) for number in range(7000))
GET = b"GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n"
PATIENCE = 20


def pages(path, viewer):
    if path == "/broken":
        raise KeyError("a bug")
    return Response(200, "text/plain", PAGE if path == "/metrics" else path.encode())


def read_reply(client, method="GET"):
    reply = http.client.HTTPResponse(client, method=method)
    reply.begin()
    return reply.status, reply.headers, reply.read()


def ask(client, path="/metrics", *headers, method="GET"):
    client.sendall("\r\n".join([f"{method} {path} HTTP/1.1", "Host: node", *headers, "", ""]).encode())
    return read_reply(client, method)


def read_to_end(client):
    """Everything up to the close or reset. Times out if the server keeps the connection."""
    received = bytearray()
    try:
        while data := client.recv(1 << 16):
            received += data
    except ConnectionResetError:
        pass
    return bytes(received)


def is_open(client):
    """By the kernel's state, so that nothing has to be read."""
    established = 1
    return client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == established


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return met


def server_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("gpuhealth-")]
