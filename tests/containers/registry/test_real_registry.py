import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuhealth.containers.reference import parse
from gpuhealth.containers.registry import Unreachable
from gpuhealth.core.errors import CannotRunError, UsageError
from tests.containers.registry.servers import BASIC, CONTENT, IMAGE, SECRET, client, pull
from tests.support.images import Image, digest_of, index_of, layer
from tests.support.registry import Registry

pytestmark = pytest.mark.vendor
FOREIGN = Image([layer({"a": "foreign"})], architecture="s390x")


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.mark.parametrize("compression", ["gzip", "zstd", None])
def test_layers_arrive_side_by_side(registry, compression):
    image = Image([layer({"n": str(n)}) for n in range(6)], env={"A": "b"}, compression=compression)
    reference, puller = parse(registry.push(image, f"team/app:{compression}")), client()
    manifest = puller.manifest(reference)
    with ThreadPoolExecutor(6) as pool:
        blobs = list(pool.map(lambda x: b"".join(puller.blob(reference, x)), manifest.layers))
    assert blobs == image.compressed
    assert [x.diff_id for x in manifest.layers] == image.diff_ids
    assert "A=b" in manifest.config["config"]["Env"]


def test_an_index_resolves_by_one_head_and_stays_pinned_when_the_tag_moves(registry):
    reference = parse(registry.push_index([FOREIGN, IMAGE], "multi:1"))
    digest = client().resolve(reference)
    assert [x.method for x in registry.requests() if "/multi/" in x.path] == ["HEAD"]
    registry.push(FOREIGN, "multi:1")
    assert digest == digest_of(index_of([FOREIGN, IMAGE]))
    assert pull(client(), parse(f"{reference}@{digest}")) == CONTENT


def test_a_missing_tag_and_a_wrong_architecture_are_named(registry):
    for name in (registry.push(FOREIGN, "other:1"), registry.push_index([FOREIGN], "other:2")):
        with pytest.raises(UsageError, match="another architecture: it has linux/s390x"):
            client().manifest(parse(name))
    with pytest.raises(UsageError, match="no such tag '3'"):
        client().resolve(parse(f"{registry.address}/other:3"))


def test_a_damaged_layer_is_refused(registry):
    image = Image([b"whole"], compression=None)
    reference = parse(registry.push(image, "damaged:1"))
    registry.blob_path(image.layer_digests[0]).write_bytes(b"wrong")
    with pytest.raises(CannotRunError, match="does not match its digest"):
        pull(client(), reference)


def test_basic_logins_and_a_registry_that_stops(tmp_path, logged_in, monkeypatch):
    (tmp_path / ".netrc").write_text(f"machine 127.0.0.1 login ada password {SECRET}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    with Registry(tmp_path / "registry", auth=("ada", SECRET)) as registry:
        reference = parse(registry.push(IMAGE, "private:1"))
        (tmp_path / "config.json").write_text(json.dumps({"auths": {registry.address: {"auth": BASIC[6:]}}}))
        assert pull(client(logged_in), reference) == CONTENT
        assert pull(client({"DOCKER_CONFIG": str(tmp_path)}), reference) == CONTENT
        with pytest.raises(UsageError, match=rf"needs a login.*{tmp_path}/.config/enroot/.credentials"):
            pull(client({"HOME": str(tmp_path)}), reference)
        (tmp_path / ".credentials").write_text("machine 127.0.0.1 login ada password stale\n")
        with pytest.raises(UsageError, match=r"denied .* to the login from"):
            pull(client(logged_in), reference)
    with pytest.raises(Unreachable, match="connection refused"):
        client().resolve(reference, quick=True)
