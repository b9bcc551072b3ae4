"""Chains of events in the database. Each function runs within its caller's transaction.

A row's link is an HMAC of the row and of the link before it, so an edit or a gap shows. The sealed
head says where the chain begins and ends, so a cut at either end shows, while trimming, which moves
the head, does not. Damage that a write would cover up is first noted in the head, for good.
"""

import hmac
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec
from sqlalchemy import Connection, Text, bindparam, delete, func, insert, select, union, update

from nacre._audit.gateway import placed
from nacre._gateway.store.tables import Utf8, event_heads, events, records

GATEWAY = ""  # in place of a sandbox's id
MAX_PROBLEMS = 20
CHAIN_KEY = "event chain"  # the purpose for which the key is derived

_ROW_OVERHEAD = 200  # the other columns, and the index
_EPOCHS = 16  # the supervisors whose repeats are still recognised
_TRIM_SHARE = 20  # trimming frees this part of the limit more than it must, to be needed seldom
_TRIM_BYTES = 1 << 20  # and at most this much more, to be quick

_OF = bindparam("of", type_=Text)
_HEAD = select(Utf8(event_heads.c.body), event_heads.c.seal).filter_by(sandbox=_OF)
_DELETE_HEAD = delete(event_heads).filter_by(sandbox=_OF)
_DELETE_ROWS = delete(events).filter_by(sandbox=_OF)
_DELETE_BEYOND = _DELETE_ROWS.where(events.c.position > bindparam("last"))
_UPDATE_HEAD = update(event_heads).filter_by(sandbox=_OF)
_INSERT_HEAD, _INSERT_ROWS = insert(event_heads), insert(events)
_TOTAL = select(func.sum(event_heads.c.size))
_HEADS = select(event_heads.c.sandbox, event_heads.c.size, *_HEAD.selected_columns)
_EXISTS = select(records.c.name).filter_by(parent=_OF).limit(1)
# Read as bytes, since an edit need not leave valid text.
ROWS = select(
    events.c.position,
    events.c.time,
    events.c.source,
    events.c.severity,
    Utf8(events.c.body).label("body"),
    events.c.link,
).filter_by(sandbox=_OF)
_IN_ORDER = ROWS.order_by(events.c.position).execution_options(yield_per=500)
_LOGS = union(select(event_heads.c.sandbox), select(events.c.sandbox))
_RELINK = update(events).filter_by(sandbox=_OF, position=bindparam("at"))


class Head(msgspec.Struct):
    sandbox: str
    name: str = ""
    trimmed: int = 0  # the position of the last row that was trimmed, and its link
    anchor: str = ""
    last: int = 0
    link: str = ""
    size: int = 0
    dropped: int = 0
    seen: dict[str, int] = {}  # the highest sequence number of each epoch
    damage: list[str] = []


class Chains:
    def __init__(self, key: bytes, limit: int) -> None:
        self._keyed = hmac.new(key, digestmod="sha256")
        self.limit = limit
        self._room = 0  # what may be added before the logs' sizes, which are many, are added up

    def begin(self, connection: Connection, sandbox: str, name: str) -> None:
        self._save(connection, Head(sandbox, name))

    def forget(self, connection: Connection, sandbox: str) -> None:
        connection.execute(_DELETE_ROWS, {"of": sandbox})
        connection.execute(_DELETE_HEAD, {"of": sandbox})

    def head(self, connection: Connection, sandbox: str) -> Head:
        return self._opened(connection, sandbox, connection.execute(_HEAD, {"of": sandbox}).first())

    def _opened(self, connection: Connection, sandbox: str, row: Sequence[Any] | None) -> Head:
        if row:
            body, seal = row
            if seal == self._mac("head", sandbox, body):
                return msgspec.json.decode(body, type=Head)
        how = "altered" if row else "removed"
        head = Head(sandbox, damage=[f"the record of where the log begins and ends was {how}"])
        for n, kept in enumerate(connection.execute(_IN_ORDER, {"of": sandbox})):
            if n == 0 and kept.position > 1:
                head.trimmed, head.anchor = kept.position, str(kept.link)
            head.last, head.link = kept.position, str(kept.link)
            head.size += len(kept.body) + _ROW_OVERHEAD
        return head

    def append(
        self,
        connection: Connection,
        sandbox: str,
        epoch: str | None,
        batch: Sequence[dict[str, Any]],
    ) -> tuple[list[str], int]:
        """A supervisor's records, or with no epoch the gateway's. Gives those that were new, as
        stored, and how many drops they report."""
        head = self.head(connection, sandbox)
        if head.damage and sandbox and not connection.scalar(_EXISTS, {"of": sandbox}):
            return [], 0  # the sandbox was deleted meanwhile
        source = "gateway" if epoch is None else "sandbox"
        rows, dropped, size = list[dict[str, Any]](), 0, head.size
        for record in batch:
            if epoch is not None:
                if record["metadata"]["sequence"] <= head.seen.get(epoch, 0):
                    continue
                head.seen[epoch] = record["metadata"]["sequence"]
            dropped += record.get("unmapped", {}).get("dropped", 0)
            body = msgspec.json.encode(placed(record, sandbox, head.name) if sandbox else record)
            head.last += 1
            head.size += len(body) + _ROW_OVERHEAD
            facts = (head.last, record["time"], source, record["severity_id"])
            head.link = self._mac("row", (sandbox, head.link, *facts), body)
            row = dict(zip(("position", "time", "source", "severity"), facts, strict=True))
            rows.append(row | {"sandbox": sandbox, "body": body.decode(), "link": head.link})
        if rows:
            last = head.last - len(rows)
            if connection.execute(_DELETE_BEYOND, {"of": sandbox, "last": last}).rowcount:
                _note(head, f"events were added after event {last}")
            connection.execute(_INSERT_ROWS, rows)
            head.dropped += dropped
            head.seen = dict(list(head.seen.items())[-_EPOCHS:])
            self._save(connection, head)
            self._room -= head.size - size
            if self._room < 0:
                self._trim(connection)
        return [row["body"] for row in rows], dropped

    def verify(self, connection: Connection, sandbox: str) -> tuple[Head, list[str]]:
        head = self.head(connection, sandbox)
        found = (problem for *_, problem in self._walk(connection, head) if problem)
        return head, list(dict.fromkeys([*head.damage, *islice(found, MAX_PROBLEMS)]))

    def take_over(self, connection: Connection, old: "Chains") -> None:
        """Links every log again, under this key. What was wrong with one stays in its head."""
        for sandbox in connection.scalars(_LOGS).all():
            head, problems = old.verify(connection, sandbox)
            head.damage, head.link = problems[:MAX_PROBLEMS], head.anchor
            for rows in connection.execute(_IN_ORDER, {"of": sandbox}).partitions():
                links = []
                for *facts, body, _ in rows:
                    head.link = self._mac("row", (sandbox, head.link, *facts), body)
                    links.append({"of": sandbox, "at": facts[0], "link": head.link})
                connection.execute(_RELINK, links)
            self._save(connection, head)

    def _walk(self, connection: Connection, head: Head) -> Iterator[tuple[int, str, int, str]]:
        """Each row's position, link and size, and what is wrong with it or just before it."""
        position, link = head.trimmed, head.anchor
        with connection.execute(_IN_ORDER, {"of": head.sandbox}) as rows:
            for *facts, body, stored in rows:
                at, problem = facts[0], ""
                if not isinstance(at, int) or not position < at <= head.last:
                    yield position, link, 0, f"event {at!r} was added"
                    continue
                if at != position + 1:
                    problem = _missing(position + 1, at - 1)
                elif stored != self._mac("row", (head.sandbox, link, *facts), body):
                    problem = f"event {at} was altered"
                position, link = at, str(stored)
                yield position, link, len(body) + _ROW_OVERHEAD, problem
        if position < head.last:
            cut = f"the end was cut off: {_missing(position + 1, head.last)}"
            yield head.last, head.link, 0, cut

    @property
    def _slack(self) -> int:
        return min(self.limit // _TRIM_SHARE, _TRIM_BYTES)

    def _trim(self, connection: Connection) -> None:
        """The largest log loses its oldest events, so that a noisy sandbox cannot clear others'."""
        free = self.limit - int(connection.scalar(_TOTAL) or 0)
        self._room = min(free, self._slack)  # what freed more may yet be rolled back
        if free >= 0:
            return
        # The size column is not sealed, so the sizes that decide on a loss are those in the heads.
        heads = []
        for sandbox, claimed, *row in connection.execute(_HEADS).all():
            heads.append(head := self._opened(connection, sandbox, row))
            if claimed != head.size:
                self._save(connection, head)
        if sum(head.size for head in heads) <= self.limit:
            return
        goal = self.limit - self._slack
        while (excess := sum(head.size for head in heads) - goal) > 0:
            head = max(heads, key=lambda head: head.size)
            keep = head.size - min(excess, head.size // 4)
            for position, link, size, problem in self._walk(connection, head):
                _note(head, problem)
                head.trimmed, head.anchor, head.size = position, link, head.size - size
                if head.size <= keep:
                    break
            if head.trimmed >= head.last:
                head.size = 0
            old = _DELETE_ROWS.where(events.c.position <= head.trimmed)
            connection.execute(old, {"of": head.sandbox})
            self._save(connection, head)

    def _save(self, connection: Connection, head: Head) -> None:
        body = msgspec.json.encode(head)
        seal = self._mac("head", head.sandbox, body)
        row = {"size": head.size, "body": body.decode(), "seal": seal}
        if not connection.execute(_UPDATE_HEAD, row | {"of": head.sandbox}).rowcount:
            connection.execute(_INSERT_HEAD, row | {"sandbox": head.sandbox})

    def _mac(self, what: str, facts: object, body: bytes) -> str:
        mac = self._keyed.copy()  # quicker than `hmac.digest`, which also gives up the GIL
        mac.update(msgspec.json.encode((what, facts)) + body)
        return mac.hexdigest()


def _missing(first: int, last: int) -> str:
    return f"event {first} is missing" if first == last else f"events {first} to {last} are missing"


def _note(head: Head, problem: str) -> None:
    if problem and len(head.damage) < MAX_PROBLEMS:
        head.damage.append(problem)
