"""From a reference to a digest, a manifest and verified blobs."""

import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from gpuhealth.containers.reference import Reference, is_digest
from gpuhealth.containers.registry import manifests
from gpuhealth.containers.registry.cache import through_cache
from gpuhealth.containers.registry.download import Stream, download
from gpuhealth.containers.registry.manifests import MAX_MANIFEST_BYTES, BadImage, Descriptor, Manifest
from gpuhealth.containers.registry.repository import Repository, unexpected
from gpuhealth.containers.registry.retries import Backoff, Unreachable
from gpuhealth.containers.registry.transport import Transport, read_at_most
from gpuhealth.core.errors import CannotRunError, UsageError

QUICK_SECONDS = 2.0
_MAX_INDEX_DEPTH = 3
_ACCEPT = {"Accept": ", ".join(manifests.MEDIA_TYPES)}
_Result = TypeVar("_Result")


class Client:
    """Safe for several threads. Logins, proxies and authorities come from `environment` alone.

    Raises UsageError for an image that is missing, denied or unusable, Unreachable for a registry that is
    down, and CannotRunError for one that misbehaves.
    """

    def __init__(self, settings: Mapping[str, Any], environment: Mapping[str, str]) -> None:
        self._settings = settings
        self._timeout: float = settings["timeout"]
        self._environment = dict(environment)
        self._transport = Transport(settings["plain_http"], self._environment)
        self._repositories: dict[tuple[str, str, str | None, bool], Repository] = {}

    def close(self) -> None:
        self._transport.close()

    def resolve(self, reference: Reference, quick: bool = False) -> str:
        """The top digest, which suits every architecture. `quick`: one short try."""
        if reference.digest:
            return _checked(reference.digest)
        if quick:
            return self._resolve_once(reference, min(self._timeout, QUICK_SECONDS))
        return self._retry(partial(self._resolve_once, reference, self._timeout))

    def manifest(self, reference: Reference, digest: str | None = None) -> Manifest:
        """This machine's image, at `digest` if given."""
        try:
            return self._manifest(reference, digest or reference.digest)
        except BadImage as error:
            raise UsageError(f"{reference} {error}.") from None

    def blob(self, reference: Reference, layer: Descriptor) -> Stream:
        """The bytes as stored. They are verified only once the last has come. Close it to stop early."""
        _checked(layer.digest)
        fetch = partial(download, self._repository(reference), reference, layer, self._timeout)
        if not self._settings["cache"]:
            return fetch()
        is_public = partial(self._is_public, reference, layer)
        return through_cache(self._settings["cache"], self._settings["cache_size"], layer, fetch, is_public)

    def _manifest(self, reference: Reference, digest: str | None) -> Manifest:
        architecture = manifests.this_architecture()
        _, data = self._retry(partial(self._document, reference, digest, self._timeout))
        document, depth = manifests.parse_document(data), 0
        while "manifests" in document:
            if (depth := depth + 1) > _MAX_INDEX_DEPTH:
                raise BadImage(f"has indexes nested deeper than the limit of {_MAX_INDEX_DEPTH}")
            chosen = manifests.choose_platform(document, architecture)
            _, data = self._retry(partial(self._document, reference, chosen.digest, self._timeout))
            document = manifests.parse_document(data)
        config, layers = manifests.parse_contents(document)
        if sum(layer.size for layer in layers) > self._settings["max_unpacked"]:
            limit = self._settings["max_unpacked"]
            raise BadImage(f"is larger than the limit of {limit:,} bytes in containers.max_unpacked")
        return manifests.assemble(b"".join(self.blob(reference, config)), layers, architecture)

    def _resolve_once(self, reference: Reference, timeout: float) -> str:
        # Docker Hub does not count a HEAD as a pull.
        path = f"manifests/{reference.tag}"
        with self._repository(reference).open("HEAD", path, reference, _ACCEPT, timeout) as response:
            read_at_most(response, 0)  # Frees the connection for the next request.
            digest = response.headers.get("Docker-Content-Digest", "")
            if response.status_code == 200 and is_digest(digest):
                return digest
        return self._document(reference, None, timeout)[0]

    def _document(self, reference: Reference, digest: str | None, timeout: float) -> tuple[str, bytes]:
        path = f"manifests/{_checked(digest) if digest else reference.tag}"
        with self._repository(reference).open("GET", path, reference, _ACCEPT, timeout) as response:
            if response.status_code == 404:
                missing = f"digest {digest}" if digest else f"tag '{reference.tag}'"
                raise UsageError(f"{reference} was not found: there is no such image, or no such {missing}.")
            if response.status_code != 200:
                raise unexpected(response, reference)
            if response.headers.get("Content-Type", "").startswith("text/html"):
                raise CannotRunError(f"{reference.registry} answered with a web page. Is it a registry?")
            data = read_at_most(response, MAX_MANIFEST_BYTES)
        if data is None:
            raise UsageError(
                f"{reference} has a manifest larger than the limit of {MAX_MANIFEST_BYTES >> 20} MiB."
            )
        actual = f"sha256:{hashlib.sha256(data).hexdigest()}"
        expected = digest or response.headers.get("Docker-Content-Digest")
        # A signed schema 1 manifest never matches. It is refused with a better message when it is read.
        is_signed = not digest and "prettyjws" in response.headers.get("Content-Type", "")
        if is_digest(expected) and actual != expected and not is_signed:
            raise CannotRunError(f"The manifest of {reference} is damaged: it does not match its digest.")
        return actual, data

    def _is_public(self, reference: Reference, blob: Descriptor) -> bool:
        """Whether anyone could fetch it. Many users log in to a registry only for its rate limit."""
        if self._repository(reference).is_known_public:
            return True
        anonymous = self._repository(reference, anonymous=True)
        try:
            with anonymous.open("HEAD", f"blobs/{blob.digest}", reference, {}, self._timeout) as response:
                return response.status_code == 200 and response.headers.get("Content-Length") == str(
                    blob.size
                )
        except (UsageError, CannotRunError):
            return False

    def _repository(self, reference: Reference, anonymous: bool = False) -> Repository:
        key = reference.registry, reference.repository, reference.user, anonymous
        made = Repository(self._transport, reference, {} if anonymous else self._environment)
        return self._repositories.setdefault(key, made)

    def _retry(self, attempt: Callable[[], _Result]) -> _Result:
        backoff = Backoff(self._timeout)
        while True:
            try:
                return attempt()
            except Unreachable as error:
                backoff.wait_or_raise(error)


def _checked(digest: str) -> str:
    if not is_digest(digest):
        raise UsageError(f"{digest[:100]!r} is not a SHA-256 digest.")
    return digest
