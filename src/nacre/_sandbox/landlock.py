"""Landlock: one domain, entered by pid 1 and inherited by every command.

With a domain for each command, they could not signal one another or share Unix sockets.
"""

import os
import stat
import struct

from nacre._sandbox.linux import syscall

_EXECUTE = 1 << 0
_WRITE_FILE = 1 << 1
_READ_FILE = 1 << 2
_READ_DIR = 1 << 3
_MAKE_CHAR = 1 << 6
_MAKE_BLOCK = 1 << 11
_REFER = 1 << 13
_TRUNCATE = 1 << 14
_IOCTL_DEV = 1 << 15
_RESOLVE_UNIX = 1 << 16  # granted nowhere, so only sockets made in the sandbox can be reached

_RIGHTS_SINCE = {1: _REFER - 1, 2: _REFER, 3: _TRUNCATE, 5: _IOCTL_DEV, 9: _RESOLVE_UNIX}
_SCOPES_SINCE = 6
_SCOPE_ABSTRACT_UNIX_SOCKET_AND_SIGNAL = 0b11
_OLDEST_USABLE = 2  # without REFER, no file can be renamed from one folder to another

_READ = _EXECUTE | _READ_FILE | _READ_DIR
_WRITE = ~(_MAKE_CHAR | _MAKE_BLOCK | _RESOLVE_UNIX)
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV

_CREATE_RULESET_VERSION = 1
_RULE_PATH_BENEATH = 1


def restrict(paths: list[tuple[str, bool]]) -> int:
    """Confine this process to (path, writable) pairs. Returns the ABI in force, or 0 for none."""
    try:
        abi = syscall("landlock_create_ruleset", None, 0, _CREATE_RULESET_VERSION)
    except OSError:
        return 0
    if abi < _OLDEST_USABLE:
        return 0
    handled = sum(rights for since, rights in _RIGHTS_SINCE.items() if abi >= since)
    scopes = _SCOPE_ABSTRACT_UNIX_SOCKET_AND_SIGNAL if abi >= _SCOPES_SINCE else 0
    attributes = struct.pack("QQQ", handled, 0, scopes)
    ruleset = syscall("landlock_create_ruleset", attributes, len(attributes), 0)
    _allow(ruleset, "/", _READ_DIR)  # only granted paths exist, so their parents may be listed
    for path, writable in paths:
        _allow(ruleset, path, handled & (_WRITE if writable else _READ))
    syscall("landlock_restrict_self", ruleset, 0)
    os.close(ruleset)
    return abi


def _allow(ruleset: int, path: str, rights: int) -> None:
    fd = os.open(path, os.O_PATH)
    if not stat.S_ISDIR(os.fstat(fd).st_mode):
        rights &= _FOR_FILES
    rule = struct.pack("=Qi", rights, fd)
    syscall("landlock_add_rule", ruleset, _RULE_PATH_BENEATH, rule, 0, about=path)
    os.close(fd)
