import json
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhealth.containers.reference import is_digest
from gpuhealth.containers.registry import manifests
from gpuhealth.core.errors import CannotRunError, UsageError
from tests.containers.registry.servers import IMAGE, LAYER, Reply, as_registry, client
from tests.support.images import ARCHITECTURE, OCI_MANIFEST, Image, descriptor, index_of

MANIFEST = json.loads(IMAGE.manifest)
ENTRY = MANIFEST["layers"][0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"schemaVersion": 1}, "schema 1"),
        ({"manifests": []}, "unknown kind"),
        ({"padding": "x" * manifests.MAX_MANIFEST_BYTES}, "limit of 4 MiB"),
        ({"layers": []}, "no layers"),
        ({"layers": [ENTRY] * 257}, "257 layers, more than the limit"),
        ({"layers": [ENTRY | {"digest": "sha256:../../x"}]}, "not SHA-256"),
        ({"layers": [ENTRY | {"size": -1}]}, "no valid size"),
        ({"layers": [ENTRY | {"size": 2**40}]}, "max_unpacked"),
        ({"layers": [ENTRY | {"mediaType": ENTRY["mediaType"] + "+encrypted"}]}, "cannot be unpacked"),
        ({"config": MANIFEST["config"] | {"size": 2**24}}, "limit of 8 MiB"),
        ({"config": MANIFEST["config"] | {"mediaType": "helm\x1b"}}, r"not a container image.*helm\\x1b"),
    ],
)
def test_a_bad_manifest_is_refused_before_any_blob(serve, change, cause):
    server = serve(lambda _: Reply(200, json.dumps(MANIFEST | change).encode()))
    with pytest.raises(UsageError, match=cause):
        client().manifest(server.reference)
    assert len(server.seen) == 1


@pytest.mark.parametrize("name", ["v1", IMAGE.digest, MANIFEST["config"]["digest"]])
def test_every_document_is_checked_against_its_digest(serve, name):
    def answer(request):
        reply = as_registry(request)
        if request.path.endswith(name):
            return reply._replace(body=reply.body.replace(b" ", b"\n"))
        return Reply(200, index_of([IMAGE])) if request.path.endswith("v1") else reply

    with pytest.raises(CannotRunError, match="does not match its digest"):
        client().manifest(serve(answer).reference)


def test_a_callers_digest_is_checked_before_use(serve):
    server = serve()
    for use in (
        partial(client().manifest, server.reference, "../x"),
        partial(client().blob, server.reference, manifests.Layer("../x", 1, "", "")),
    ):
        with pytest.raises(UsageError, match="not a SHA-256 digest"):
            use()
    assert not server.seen


def test_dockers_media_types(serve):
    image = Image(IMAGE.layers, compression=None)
    config = MANIFEST["config"] | {"mediaType": "application/vnd.docker.container.image.v1+json"}
    layer = ENTRY | {"mediaType": "application/vnd.docker.image.rootfs.diff.tar.gzip"}
    image.manifest = json.dumps(MANIFEST | {"config": config, "layers": [layer]}).encode()
    server = serve(partial(as_registry, image=image))
    assert client().manifest(server.reference).layers[0].digest == LAYER.digest
    assert "manifest.list.v2+json" in server.seen[0].headers["Accept"]


def test_the_plainest_image_for_the_platform_is_chosen():
    def entry(name, system="linux", architecture="amd64", variant=None, **more):
        platform = {"os": system, "architecture": architecture, "variant": variant}
        return descriptor(OCI_MANIFEST, name) | {"platform": platform} | more

    entries = [
        entry(b"attestation", annotations={"vnd.docker.reference.type": "attestation-manifest"}),
        entry(b"signature", artifactType="application/signature"),
        entry(b"windows", system="windows"),
        entry(b"arm", architecture="arm64", variant="v8"),
        entry(b"tuned", variant="v4"),
        entry(b"plain", mediaType=manifests.MEDIA_TYPES[3]),
    ]
    assert manifests.choose_platform({"manifests": entries}, "amd64").digest == entries[5]["digest"]
    assert manifests.choose_platform({"manifests": entries}, "arm64").digest == entries[3]["digest"]


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


@given(st.data(), st.sampled_from([None, True, -1, 1.5, "", "../x", [], [[]], [{}], {}, {"a": []}]))
def test_any_wrong_value_is_refused_or_harmless(data, wrong):
    documents = [json.loads(text) for text in (index_of([IMAGE]), IMAGE.manifest, IMAGE.config)]
    places = list(_places(documents))
    holder, key = places[data.draw(st.integers(0, len(places) - 1))]
    holder[key] = wrong
    index, manifest, config = (json.dumps(document).encode() for document in documents)
    try:
        chosen = manifests.choose_platform(manifests.parse_document(index), ARCHITECTURE)
        _, layers = manifests.parse_contents(manifests.parse_document(manifest))
        (layer,) = manifests.assemble(config, layers, ARCHITECTURE).layers
    except manifests.BadImage:
        return
    assert all(map(is_digest, (chosen.digest, layer.digest, layer.diff_id))) and layer.size == LAYER.size
