"""Image references, in enroot's syntax and Docker's. A warm start reads one, so nothing is imported."""

DOCKER_HUB = "docker.io"
MAX_LAYERS = 256  # of any image. overlayfs takes 500, and each costs the container a descriptor
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}  # the kernel's names, and images'
_HUB_ALIASES = (DOCKER_HUB, "index.docker.io", "registry-1.docker.io", "registry.hub.docker.com")
_HEX = "0123456789abcdef"
_LOWER = "abcdefghijklmnopqrstuvwxyz0123456789"
_ALPHANUMERIC = _LOWER + _LOWER.upper()
_SYNTAX = "[USER@][REGISTRY#]IMAGE[:TAG][@sha256:HEX]"


class Reference:
    """`tag` is None only beside a digest, which beats it. `user` picks a login, and is not in `str()`."""

    __slots__ = ("digest", "registry", "repository", "tag", "user")

    def __init__(
        self, registry: str, repository: str, tag: str | None, digest: str | None, user: str | None
    ) -> None:
        self.registry = registry
        self.repository = repository
        self.tag = tag
        self.digest = digest
        self.user = user

    def __str__(self) -> str:
        # After a slash, a bare host name would be read back as an account on Docker Hub.
        name = f"{self.registry}{'/' if _looks_like_host(self.registry) else '#'}{self.repository}"
        return name + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")


def is_digest(text: object) -> bool:
    """Whether this is a SHA-256 digest, and so safe in a URL or a path."""
    return isinstance(text, str) and len(text) == 71 and text.startswith("sha256:") and _only(text[7:], _HEX)


def canonical_registry(host: str) -> str:
    return DOCKER_HUB if host.lower() in _HUB_ALIASES else host.lower()


def parse(text: str) -> Reference:
    """Raises UsageError."""
    try:
        return _parse(text.strip())
    except ValueError as error:
        from gpuhealth.core.errors import UsageError

        # What comes before an @ may be a password.
        before, at, after = text.partition("@sha256:")[0].rpartition("@")
        shown = f"...@{after}" if at and ":" in before.replace("://", "", 1) else text
        raise UsageError(f"{shown[:300]!r} is not an image reference: {error}.") from None


def _parse(text: str) -> Reference:
    scheme, separator, rest = text.partition("://")
    if not separator:
        rest = text
    elif scheme in ("dockerd", "podman"):
        raise ValueError("a daemon's images cannot be read. Use `docker save -o image.tar`, then ./image.tar")
    elif scheme != "docker":
        raise ValueError(f"leave out the scheme, and write {_SYNTAX}")
    rest, digest = _split_digest(rest)
    user, at, rest = rest.rpartition("@")
    if ":" in user:
        raise ValueError("a password belongs in a credentials file, and a digest is written @sha256:HEX")
    if at and not _only(user, _ALPHANUMERIC + "_.-+@$!~%|="):
        raise ValueError("the user name before @ is empty or has odd characters")
    registry, rest = _split_registry(rest)
    repository, colon, tag = rest.partition(":")
    if len(repository) > 255 or not all(map(_is_component, repository.split("/"))):
        raise ValueError(f"write {_SYNTAX}, where IMAGE is lower-case words joined by '/', '.', '_' or '-'")
    if colon and (len(tag) > 128 or not _only(tag, _ALPHANUMERIC + "_.-") or tag[0] in ".-"):
        raise ValueError("a tag is up to 128 letters, digits, '_', '.' and '-'")
    if registry == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    return Reference(registry, repository, tag or (None if digest else "latest"), digest, user or None)


def _split_digest(text: str) -> tuple[str, str | None]:
    before, at, after = text.rpartition("@")
    if not at or not after.startswith(("sha256:", "sha384:", "sha512:")):
        return text, None
    if not is_digest(after):
        raise ValueError("a digest is 'sha256:' and 64 lower-case hexadecimal digits")
    return before, after


def _split_registry(text: str) -> tuple[str, str]:
    host, separator, rest = text.partition("#")
    if not separator:
        host, separator, rest = text.partition("/")
        if not separator or not _looks_like_host(host):
            return DOCKER_HUB, text
    # The backslash that #SBATCH lines need survives quotes on a command line.
    host = host.removesuffix("\\")
    if not _is_host(host):
        raise ValueError("a registry is HOST or HOST:PORT")
    return canonical_registry(host), rest


def _looks_like_host(text: str) -> bool:
    return "." in text or ":" in text or text == "localhost"


def _is_host(text: str) -> bool:
    name, colon, port = text.rpartition(":")
    if not colon or text.endswith("]"):
        name, port = text, "443"
    if not (_only(port, "0123456789") and len(port) <= 5 and 0 < int(port) < 65536):
        return False
    if name.startswith("[") and name.endswith("]"):
        return ":" in name and _only(name[1:-1].lower(), _HEX + ":")
    labels = name.split(".")
    return all(_only(x, _ALPHANUMERIC + "-") and x.strip("-") == x and len(x) < 64 for x in labels)


def _is_component(text: str) -> bool:
    if not text or text[0] not in _LOWER or text[-1] not in _LOWER or not _only(text, _LOWER + "._-"):
        return False
    separators = "".join(" " if character in _LOWER else character for character in text).split()
    return all(separator in (".", "_", "__") or _only(separator, "-") for separator in separators)


def _only(text: str, allowed: str) -> bool:
    return bool(text) and not text.strip(allowed)
