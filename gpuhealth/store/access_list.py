"""Lets one more user read a file, by a POSIX ACL. As its owner they could also change it."""

import contextlib
import os
import pwd
import struct
from pathlib import Path

_VERSION = 2
_OWNER, _USER, _GROUP, _MASK, _OTHERS = 0x01, 0x02, 0x04, 0x10, 0x20
_NO_ID = 2**32 - 1


def let_read(path: Path, user: str) -> None:
    """`user` is a name or a uid. It does nothing for an unknown one, or on a file system with no ACLs."""
    with contextlib.suppress(KeyError, ValueError, OSError, struct.error):
        uid = int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid
        entries = (
            (_OWNER, 6, _NO_ID),
            (_USER, 4, uid),
            (_GROUP, 0, _NO_ID),
            (_MASK, 4, _NO_ID),
            (_OTHERS, 0, _NO_ID),
        )
        packed = struct.pack("<I", _VERSION) + b"".join(struct.pack("<HHI", *each) for each in entries)
        os.setxattr(path, "system.posix_acl_access", packed)
