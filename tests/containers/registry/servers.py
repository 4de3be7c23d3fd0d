"""Small loopback servers, for what the real registry cannot be made to do."""

import base64
import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from gpuhealth.containers.reference import parse
from gpuhealth.containers.registry import Client
from gpuhealth.containers.registry.manifests import Layer
from tests.support.images import Image, digest_of

SECRET = "s3cr3t-value"
BASIC = "Basic " + base64.b64encode(f"ada:{SECRET}".encode()).decode()
CONTENT = random.Random(0).randbytes(1_200_000)
IMAGE = Image([CONTENT], compression=None)
LAYER = Layer(digest_of(CONTENT), len(CONTENT), "application/vnd.oci.image.layer.v1.tar", digest_of(CONTENT))


class Seen(NamedTuple):
    method: str
    path: str
    headers: dict
    body: str

    @property
    def authorization(self):
        return self.headers.get("Authorization")


class Reply(NamedTuple):
    status: int = 200
    body: bytes = b""
    headers: dict = {}  # noqa: RUF012
    cut_after: int | None = None


def as_registry(request, image=IMAGE):
    name = request.path.rpartition("/")[2]
    body = image.manifest if name == "v1" else image.blobs.get(name)
    if body is None:
        return Reply(404)
    if start := int(request.headers.get("Range", "bytes=0-")[6:-1]):
        return Reply(206, body[start:], {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"})
    return Reply(200, body, {"Docker-Content-Digest": digest_of(body)})


def redirect(location):
    return Reply(307, headers={"Location": location})


def token(value, key="token"):
    return Reply(200, json.dumps({key: value}).encode())


def behind(header, challenge, answer=as_registry):
    """Answers only requests that carry this Authorization."""
    refusal = Reply(401, headers={"WWW-Authenticate": challenge})
    return lambda request: answer(request) if request.authorization == header else refusal


def client(environment=(), **settings):
    defaults = {"timeout": 2, "plain_http": (), "cache": None, "cache_size": 2**30, "max_unpacked": 2**30}
    return Client(defaults | settings, dict(environment))


def pull(client, reference):
    layers = client.manifest(reference, client.resolve(reference)).layers
    return b"".join(chunk for layer in layers for chunk in client.blob(reference, layer))


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.seen.append(request := Seen(self.command, self.path, dict(self.headers), sent))
        reply = self.server.answer(request)
        self.send_response(reply.status)
        for name, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body[: reply.cut_after])

    do_GET = do_HEAD = do_POST = do_CONNECT = answer

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`answer` turns a Seen into a Reply. `tls` is an SSLContext."""

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer, self.seen = answer, []
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        self.reference = parse(f"{self.address}/team/app:v1")
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def stop(self):
        self.shutdown()
        self.server_close()

    def gets(self):
        return [request for request in self.seen if request.method == "GET"]
