"""Makes and checks MUNGE credentials, through the site's libmunge. A call waits for munged, up to 10 s."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from functools import cache

# Of munge_opt_t.
_SOCKET = 8
_UID_RESTRICTION = 9


class MungeError(Exception):
    """There is no MUNGE here, or it has refused."""


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libmunge.so.2")
    except OSError:
        raise MungeError("libmunge is not installed") from None
    library.munge_ctx_create.restype = ctypes.c_void_p
    library.munge_strerror.restype = ctypes.c_char_p
    return library


def _check(status: int) -> None:
    if status:
        raise MungeError(os.fsdecode(_library().munge_strerror(status) or b"unknown error").lower())


@contextlib.contextmanager
def _call(socket: str) -> Iterator[tuple[ctypes.c_void_p, ctypes.c_void_p]]:
    """A context, and a pointer for the memory that the library hands over."""
    library = _library()
    context, result = ctypes.c_void_p(library.munge_ctx_create()), ctypes.c_void_p()
    try:
        if socket:
            _check(library.munge_ctx_set(context, _SOCKET, os.fsencode(socket)))
        yield context, result
    finally:
        library.munge_ctx_destroy(context)
        ctypes.CDLL(None).free(result)


def encode(payload: bytes, socket: str) -> str:
    """A credential that only root can decode. An empty `socket` is munged's usual one."""
    with _call(socket) as (context, result):
        _check(_library().munge_ctx_set(context, _UID_RESTRICTION, 0))
        _check(_library().munge_encode(ctypes.byref(result), context, payload, len(payload)))
        return ctypes.string_at(result).decode()


def decode(credential: str, socket: str) -> tuple[int, bytes]:
    """Its maker's uid, and its payload. munged takes a credential only once, and only while it is fresh."""
    size, uid = ctypes.c_int(), ctypes.c_uint32()
    with _call(socket) as (context, result):
        outputs = map(ctypes.byref, (result, size, uid))
        _check(_library().munge_decode(credential.encode(errors="replace"), context, *outputs, None))
        return uid.value, ctypes.string_at(result, size.value) if result else b""
