"""Who the agent is in the container, and on the host.

Only rootless Podman maps ids. Elsewhere an ordinary user's agent has that user's numbers, so that
it owns the work folder. Root's has numbers that no account has, and idmapped mounts.
"""

import grp
import os
import pwd
from collections.abc import Callable
from typing import NamedTuple

from nacre._drivers.container.engine import Engine
from nacre._drivers.native.identity import unused_id

OUTPOST_ID = 65533  # of Nacre's own containers: reserved, and within a rootless engine's range


class Identity(NamedTuple):
    uid: int
    gid: int
    host_uid: int

    @property
    def needs_mapping(self) -> bool:
        return self.host_uid != os.geteuid()


def choose(engine: Engine, uid: int, gid: int) -> Identity:
    if engine.rootless:
        return Identity(uid, gid, os.geteuid())
    if os.geteuid():
        return Identity(os.geteuid(), os.getegid(), os.geteuid())
    uid = _unless_taken(uid, pwd.getpwuid)
    return Identity(uid, _unless_taken(gid, grp.getgrgid), uid)


def _unless_taken(number: int, look_up: Callable[[int], object]) -> int:
    """An account with the agent's number could trace it, and so write root's files."""
    try:
        look_up(number)
    except KeyError:
        return number
    return unused_id()


def renumbered(accounts: str, old: int, *new: int) -> str:
    """The text of `passwd` or `group`, in which the entry for `old` has the `new` numbers."""
    rows = [line.split(":") for line in accounts.splitlines()]
    own = [[*r[:2], *map(str, new), *r[2 + len(new) :]] for r in rows if r[2:3] == [str(old)]]
    others = [row for row in rows if row[2:3] not in ([str(old)], [str(new[0])])]
    return "".join(":".join(row) + "\n" for row in (*others, *own))
