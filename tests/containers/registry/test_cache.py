import dataclasses
import errno
import io
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gpuhealth.containers.registry import cache as cache_module
from gpuhealth.containers.registry import lease
from gpuhealth.core.errors import CannotRunError
from tests.containers.registry.servers import BASIC, CONTENT, LAYER, Reply, behind, client, token
from tests.support.images import digest_of

NAME = LAYER.digest.replace(":", "-")
OWN = f"user-{os.geteuid()}"


@pytest.fixture
def cache(tmp_path):
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache"


def fetch(server, cache, environment=()):
    return b"".join(client(environment, cache=str(cache)).blob(server.reference, LAYER))


def files(cache):
    return {str(x.relative_to(cache)): x.stat().st_mode & 0o777 for x in cache.rglob("*") if x.is_file()}


def test_many_nodes_fetch_once_however_slow_the_holder(serve, cache, monkeypatch):
    monkeypatch.setattr(lease, "STALE_SECONDS", 0.6)
    server = serve(lambda request: time.sleep(0.9 if request.method == "GET" else 0) or Reply(200, CONTENT))
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda _: fetch(server, cache) == CONTENT, range(6)))
    assert len(server.gets()) == 1 and files(cache) == {NAME: 0o644}


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(CONTENT[::-1]),
        Path.touch,
        os.mkfifo,
        lambda path: path.symlink_to("absent"),
    ],
)
def test_a_bad_entry_is_replaced(serve, cache, damage):
    damage(cache / NAME)
    assert fetch(serve(), cache) == CONTENT == (cache / NAME).read_bytes()


def test_a_bad_entry_that_cannot_be_removed_is_passed_over(serve, cache):
    (cache / NAME).mkdir()
    server = serve()
    assert fetch(server, cache) == fetch(server, cache) == CONTENT
    assert len(server.gets()) == 1 and files(cache) == {f"{OWN}/{NAME}": 0o600}


@pytest.mark.parametrize("same_node", [True, False])
def test_a_dead_holders_lock_and_leavings_go(serve, cache, monkeypatch, same_node):
    monkeypatch.setattr(lease, "STALE_SECONDS", 600 if same_node else 0.1)
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text()
    (cache / f"{NAME}.lock").write_text(boot_id if same_node else "another")
    (cache / f"{NAME}.0123.partial").write_bytes(CONTENT[:9])
    assert fetch(serve(), cache) == CONTENT
    assert files(cache) == {NAME: 0o644}


def test_a_holder_that_never_ends_is_not_waited_for(serve, cache, monkeypatch):
    server = serve()
    stuck = client(cache=str(cache)).blob(server.reference, LAYER)
    next(stuck)
    monkeypatch.setattr(cache_module, "STALE_SECONDS", 0)
    monkeypatch.setattr(cache_module, "_SLOWEST_BYTES_PER_SECOND", LAYER.size * 10)
    assert fetch(server, cache) == CONTENT
    stuck.close()
    assert files(cache) == {f"{OWN}/{NAME}": 0o600}


def test_a_wrong_download_is_not_kept(serve, cache):
    with pytest.raises(CannotRunError, match="does not match"):
        fetch(serve(lambda _: Reply(200, CONTENT[::-1])), cache)
    assert not files(cache)


def test_a_blob_that_needs_a_login_stays_private(serve, cache, logged_in):
    server = serve(behind(BASIC, "Basic"))
    assert fetch(server, cache, logged_in) == CONTENT
    server.seen.clear()
    assert fetch(server, cache, logged_in) == CONTENT and not server.seen
    assert files(cache) == {f"{OWN}/{NAME}": 0o600} and (cache / OWN).stat().st_mode & 0o077 == 0


def test_a_private_blob_under_a_public_manifest_stays_private(serve, cache, logged_in):
    server, puller = serve(), client(logged_in, cache=str(cache))
    puller.resolve(server.reference)
    server.answer = behind(BASIC, "Basic")
    assert b"".join(puller.blob(server.reference, LAYER)) == CONTENT
    assert set(files(cache).values()) == {0o600}


def test_a_public_blob_is_shared_though_its_user_is_logged_in(serve, cache, logged_in):
    realm = serve(lambda _: token("good"))
    assert fetch(serve(behind("Bearer good", f'Bearer realm="{realm.url}"')), cache, logged_in) == CONTENT
    assert files(cache) == {NAME: 0o644}


@pytest.mark.parametrize("is_link", [True, False])
def test_an_unsafe_private_directory_is_not_used(serve, cache, logged_in, tmp_path, is_link):
    target = tmp_path / "elsewhere" if is_link else cache / OWN
    target.mkdir()
    target.chmod(0o700 if is_link else 0o777)
    if is_link:
        (cache / OWN).symlink_to(target)
    assert fetch(serve(behind(BASIC, "Basic")), cache, logged_in) == CONTENT
    assert not files(cache) and not files(target)


@pytest.mark.parametrize("room", [1000, LAYER.size - 1000])
def test_a_full_cache_is_no_failure(serve, cache, room, monkeypatch):
    class Filling(io.BufferedWriter):
        def write(self, data):
            if self.tell() + len(data) > room:
                raise OSError(errno.ENOSPC, "full")
            return super().write(data)

    monkeypatch.setattr(cache_module, "open", lambda *x: Filling(io.FileIO(*x)), raising=False)
    server = serve()
    assert fetch(server, cache) == CONTENT
    assert len(server.gets()) == 1 and not files(cache)


def test_an_unusable_cache_is_no_failure(serve, cache):
    assert fetch(serve(), cache / "absent/cache") == CONTENT


def old_blob(cache, name, days, size=LAYER.size):
    (path := cache / f"sha256-{name}").write_bytes(bytes(size))
    os.utime(path, (time.time() - days * 86400,) * 2)


def fetch_within(server, cache, limit, blob=LAYER):
    return b"".join(client(cache=str(cache), cache_size=limit).blob(server.reference, blob))


def test_the_least_recently_used_blobs_make_room(serve, cache):
    for name, days in (("recent", 1), ("old", 9), ("dead.0123.partial", 5)):
        old_blob(cache, name, days)
    (cache / "README").write_bytes(CONTENT)
    assert fetch_within(serve(), cache, 2 * LAYER.size) == CONTENT
    assert set(files(cache)) == {"README", "sha256-recent", NAME}


def test_blobs_that_other_nodes_may_be_reading_stay(serve, cache):
    old_blob(cache, "in-use", 0, 5 * LAYER.size)
    old_blob(cache, "too-small-to-help", 9, 10)
    assert fetch_within(serve(), cache, 5 * LAYER.size) == CONTENT
    assert set(files(cache)) == {"sha256-in-use", "sha256-too-small-to-help", f"{OWN}/{NAME}"}


def test_many_writers_at_once_stay_within_the_size(serve, cache):
    contents = {digest_of(content): content for content in (bytes([n]) * 100_000 for n in range(8))}
    together = threading.Barrier(len(contents))

    def answer(request):
        if request.method == "GET":
            together.wait(60)
        return Reply(200, contents[request.path.rpartition("/")[2]])

    server = serve(answer)
    with ThreadPoolExecutor(len(contents)) as pool:
        blobs = [dataclasses.replace(LAYER, digest=digest, size=100_000) for digest in contents]
        assert list(pool.map(lambda x: fetch_within(server, cache, 350_000, x), blobs)) == [
            *contents.values()
        ]
    assert len(files(cache)) <= 3


def test_a_blob_that_is_evicted_under_its_reader_comes_from_the_registry(serve, cache, monkeypatch):
    (cache / NAME).write_bytes(CONTENT)
    monkeypatch.setattr(cache_module, "_CHUNK_BYTES", 100_001)

    class Stale(io.FileIO):
        def read(self, size):
            if self.closefd and self.tell():  # not the first reading, which only checks it
                raise OSError(errno.ESTALE, "stale")
            return super().read(size)

    monkeypatch.setattr(cache_module, "FileIO", Stale)
    assert fetch(server := serve(), cache) == CONTENT
    assert len(server.gets()) == 1
