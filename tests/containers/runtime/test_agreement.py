"""How srun's side compares the nodes' reports. The end-to-end tests run both sides."""

import random
import socket

import pytest

from gpuhealth.containers.lean import Obstacle, encode
from gpuhealth.containers.runtime import agreement
from gpuhealth.containers.runtime.request import Request


def report(digests, vendor=""):
    fields = {"node": "node", "name": "", "words": digests, "changed": "no", "vendor": vendor}
    return {key: [value] for key, value in fields.items()} | {"digest": digests.split()}


@pytest.mark.parametrize(
    ("reports", "agreed"),
    [
        ([("content inode1",), ("content inode2",), ("inode1",)], [True, True, True]),
        ([("a",), ("b",), ("a",)], [True, False, True]),
        ([("rocm", "amd"), ("cuda", "nvidia"), ("newer", "nvidia")], [True, True, False]),
        ([("rocm", "amd"), ("own",)], [True, False]),
        ([("own",), ("cuda", "nvidia")], [True, False]),
    ],
)
def test_only_the_catalogues_images_for_two_vendors_may_differ(reports, agreed):
    comparison = agreement.Comparison()
    assert [not comparison.add(report(*each)) for each in reports] == agreed


def received(raw):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(raw)
        theirs.shutdown(socket.SHUT_WR)
        return agreement._receive(ours)


def test_a_report_is_taken_whole_or_not_at_all():
    chance = random.Random(1)
    for _ in range(200):
        words = "".join(chance.choices("end= \né/", k=chance.randrange(40)))
        raw = encode([("token", "t"), ("words", words), ("end", "")])
        assert received(raw)["words"] == [words]
        assert received(raw[: chance.randrange(len(raw))]) == {}
        assert received(chance.randbytes(chance.randrange(300))) == {}
    assert received(encode([("words", "x" * 20000), ("end", "")])) == {}


def test_a_node_that_cannot_compare_does_not_start():
    image = {"kind": "oci", "digest": "sha256:0", "reference": "app"}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for given, saying in ((f"{closed.getsockname()[1]}:t", "SrunPortRange"), ("failed", "slurm doctor")):
            request = Request({"agreement": [given], "environment": ["SLURM_LAUNCH_NODE_IPADDR=127.0.0.1"]})
            with pytest.raises(Obstacle, match=saying):
                agreement.check(None, request, image)
