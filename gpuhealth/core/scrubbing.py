"""The second line of defence, for text that an allow-list has let through."""

import ipaddress
import re

REMOVED = "[removed]"

_NEVER = re.compile(
    r"\b[a-z][a-z0-9+]{1,15}://\S+"
    r"|[\w.+-]{1,64}@[A-Za-z][\w.-]*"  # not SERIAL@0000:3b:00.0
    r"|(?<![0-9a-f])[0-9a-f]{2}([:-])[0-9a-f]{2}(?:\1[0-9a-f]{2}){4,}"  # a MAC address, or IPoIB's longer one
    r"|\b[0-9a-f]{4}(?::[0-9a-f]{4}){3,}\b"  # a GUID, which is made from one
    r"|\b(?:enx|wlx)[0-9a-f]{12}"
    r"|(?<![0-9.])(?:[0-9]{1,3}\.){3}[0-9]{1,3}(?!\.?[0-9])",  # not a VBIOS version, which has five parts
    re.IGNORECASE,
)
_MAYBE_IPV6 = re.compile(r"(?<![0-9a-f])(?:[0-9a-f]{0,4}:){2,8}[0-9a-f]{0,4}", re.IGNORECASE)
_PATH = re.compile(r"(?<![\w/.)\]])/[\w.-]+/[^\s'\"`,;:)]+")
_SYSTEM_PATHS = re.compile(r"/(?:dev/(?!shm)|sys/|proc/|opt/rocm|usr/lib|(?:etc|run|var/lib)/gpuhealth)")


def _without_ipv6(found: re.Match[str]) -> str:
    for candidate in (found[0], found[0].removeprefix(":"), found[0].rpartition(":")[0]):
        try:
            if candidate != "::" and ipaddress.IPv6Address(candidate):
                return REMOVED
        except ValueError:
            continue
    return found[0]


def shortened_path(path: str) -> str:
    """Its first part: what follows can name a user or a project."""
    top, _, rest = path[1:].partition("/")
    return f"/{top}/..." if rest and not _SYSTEM_PATHS.match(path) else path


def scrubbed(text: str) -> str:
    """Without URLs, mail, IP and MAC addresses, and the site's paths."""
    text = _NEVER.sub(REMOVED, _MAYBE_IPV6.sub(_without_ipv6, text))
    return _PATH.sub(lambda found: shortened_path(found[0]), text)
