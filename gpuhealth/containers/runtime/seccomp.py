"""Filters under which some changes of owner and identity report success, since a container has one id."""

from __future__ import annotations

# The audit architecture; the chown family, each with the place of its group among the arguments; and the
# set*id family and setgroups.
_CALLS = {
    "x86_64": (0xC000003E, {92: 2, 93: 2, 94: 2, 260: 3}, (105, 106, 113, 114, 116, 117, 119, 122, 123)),
    "aarch64": (0xC00000B7, {54: 3, 55: 2}, (143, 144, 145, 146, 147, 149, 151, 152, 159)),
}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_ALLOW, _ERRNO_ZERO = 0x7FFF0000, 0x00050000
_TTY_GROUP = 5


def _instruction(code: int, operand: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return code.to_bytes(2, "little") + bytes((if_true, if_false)) + operand.to_bytes(4, "little")


def program(machine: str, remap_root: bool) -> bytes:
    """Empty for an architecture that is not listed.

    Root's package managers need all the calls. Anyone else should learn that a change failed, except for
    sshd, which ends a login if it cannot give the terminal to the group tty.
    """
    if machine not in _CALLS:
        return b""
    architecture, owners, identities = _CALLS[machine]
    succeed, allow = _instruction(_RETURN, _ERRNO_ZERO), _instruction(_RETURN, _ALLOW)
    body = [_instruction(_LOAD, _NUMBER_OFFSET)]
    for call in [*owners, *identities] if remap_root else owners:
        outcome = [succeed]
        if not remap_root:
            group = _instruction(_LOAD, _ARGUMENTS_OFFSET + 8 * owners[call])
            outcome = [group, _instruction(_JUMP_IF_EQUAL, _TTY_GROUP, if_false=1), succeed, allow]
        body += [_instruction(_JUMP_IF_EQUAL, call, if_false=len(outcome)), *outcome]
    head = _instruction(_LOAD, _ARCHITECTURE_OFFSET), _instruction(_JUMP_IF_EQUAL, architecture, 0, len(body))
    return b"".join([*head, *body, allow])
