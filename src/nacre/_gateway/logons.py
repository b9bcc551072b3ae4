"""Records who was let in and who was not, within bounds that no caller can exceed."""

import hashlib
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import unquote

from nacre._gateway.rpc import Caller
from nacre._supervisor.bucket import Bucket

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

K = TypeVar("K")
V = TypeVar("V")

BURST = 20  # events about one subject, or about all strangers; then one a minute
_SECONDS = 60
_MAX_REMEMBERED = 10_000


class _Allowance(Bucket):
    def __init__(self) -> None:
        super().__init__(BURST, 1 / _SECONDS)
        self.missed = 0


class Logons:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._seen: dict[bytes, None] = {}
        self._strangers = _Allowance()
        self._subjects: dict[str, _Allowance] = {}

    async def accepted(self, caller: Caller, credential: bytes, peer: str, what: str = "") -> None:
        """The first time. Anyone may have a token with no role, so that counts as a stranger's."""
        if (digest := hashlib.sha256(credential).digest()) in self._seen:
            return
        allowance = self._strangers
        if caller.standing != "none":
            allowance = self._subjects.pop(caller.subject, _Allowance())
            _remember(self._subjects, caller.subject, allowance)
        words = f"user:{caller.subject} {what}from {_place(peer)} [protocol:{caller.provider}]"
        await self._record(allowance, words, caller.subject)
        _remember(self._seen, digest, None)

    async def rejected(self, peer: str, protocol: str, operation: str, reason: str) -> None:
        facts = f"protocol:{protocol} op:{operation} reason:{reason}"
        await self._record(self._strangers, f"user:unknown from {_place(peer)} [{facts}]", "")

    async def _record(self, allowance: _Allowance, message: str, subject: str) -> None:
        if allowance.take():  # the seconds to wait
            allowance.missed += 1
            return
        if allowance.missed:
            message, allowance.missed = f"{message} [unrecorded:{allowance.missed}]", 0
        change = self._gateway.store.change()
        self._gateway.events.emit(change, "", "auth", message, not subject, subject)
        await change.commit()


def _remember(table: dict[K, V], key: K, value: V) -> None:
    table[key] = value
    if len(table) > _MAX_REMEMBERED:
        del table[next(iter(table))]


def _place(peer: str) -> str:
    return unquote(peer).removeprefix("ipv4:").removeprefix("ipv6:")
