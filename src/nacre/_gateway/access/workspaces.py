"""Workspaces and their members. Every call asks about them, so they are also kept in memory."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, Literal

from sqlalchemy import func, select

from nacre._gateway.access.denials import Denials
from nacre._gateway.access.table import Role
from nacre._gateway.boundaries.record import NAME, Boundary
from nacre._gateway.errors import AlreadyExists, Denied, Exhausted, FailedPrecondition, NotFound
from nacre._gateway.rpc import Caller
from nacre._gateway.store import DEFAULT_WORKSPACE, Change, Record
from nacre._gateway.store.tables import records
from nacre._policy.report import quoted

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

MAX_MEMBERS = 1000

log = logging.getLogger(__name__)


class Workspace(Record, frozen=True, kw_only=True):
    kind: ClassVar[str] = "workspace"

    workspace: str = ""


class Member(Record, frozen=True, kw_only=True):
    """Named `mtls:SUBJECT` or `oidc:SUBJECT`, so that a token never passes for the holder of a
    certificate. Its parent is the workspace."""

    kind: ClassVar[str] = "member"

    role: Literal["user", "admin"]

    @property
    def subject(self) -> str:
        return self.name.partition(":")[2]


class _Space:
    def __init__(self, record: Workspace) -> None:
        self.record = record
        self.members: dict[str, Member] = {}
        self.changes = 0  # calls under way that may put something in it
        self.streams: dict[asyncio.Event, str] = {}  # with the subject of each


class Workspaces:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._spaces: dict[str, _Space] = {}
        self._prefix = "oidc:" if gateway.config.oidc else "mtls:"
        self.denials = Denials(gateway)

    async def open(self) -> None:
        store = self._gateway.store
        found = await store.all(Workspace, "")
        for record in found or [await store.put(Workspace(name=DEFAULT_WORKSPACE))]:
            space = self._spaces[record.name] = _Space(record)
            members = await store.all(Member, record.name, record.id)
            space.members = {m.subject: m for m in members if m.name.startswith(self._prefix)}
        quota = self._gateway.config.quota
        for name in sorted(quota.workspaces.keys() - self._spaces.keys()) if quota else ():
            log.warning("`quota.workspaces` names %s, and there is no such workspace", quoted(name))

    def role(self, caller: Caller, workspace: str) -> Role:
        if caller.standing == "admin":
            return Role.PLATFORM
        if caller.standing == "none":
            return Role.SIGNED_IN if caller.subject else Role.STRANGER
        space = self._spaces.get(workspace)
        member = space.members.get(caller.subject) if space else None
        if member and member.name == f"{caller.provider}:{caller.subject}":
            return Role.ADMIN if member.role == "admin" else Role.MEMBER
        return Role.USER

    def get(self, name: str) -> Workspace:
        return self._space(name).record

    def visible(self, caller: Caller) -> list[Workspace]:
        spaces = self._spaces.items()
        return [space.record for name, space in spaces if self.role(caller, name) >= Role.MEMBER]

    def members(self, name: str) -> list[Member]:
        return list(self._space(name).members.values())

    @contextlib.contextmanager
    def changing(self, name: str) -> Iterator[None]:
        """Meanwhile it cannot be deleted."""
        space = self._space(name)
        space.changes += 1
        try:
            yield
        finally:
            space.changes -= 1

    async def removal(self, caller: Caller, name: str) -> None:
        """Raises Denied once the caller is no member. Until then it waits."""
        if self.role(caller, name) >= Role.MEMBER:
            streams, removed = self._space(name).streams, asyncio.Event()
            streams[removed] = caller.subject
            try:
                await removed.wait()
            finally:
                del streams[removed]
        raise Denied(f"you are no longer a member of workspace '{name}'")

    async def create(self, new: Workspace, by: Caller) -> Workspace:
        async with self._gateway.lock:
            change = self._gateway.store.change()
            new = change.put(new)
            await self._commit(change, f"workspace {new.name} created", by)
            self._spaces[new.name] = _Space(new)
            return new

    async def delete(self, name: str, by: Caller) -> None:
        """Its members and its boundary go with it."""
        if name == DEFAULT_WORKSPACE:
            raise FailedPrecondition(f"the workspace '{name}' cannot be deleted")
        async with self._gateway.lock:
            space, change = self._space(name), self._gateway.store.change()
            await self._require_empty(name)
            if space.changes:
                raise FailedPrecondition(f"workspace '{name}' is being changed: try again")
            del self._spaces[name]  # so no new call gets in
            try:
                await self._require_empty(name)  # one may have come and gone
                change.delete(space.record)
                if boundary := await change.get(Boundary, name, NAME):
                    change.delete(boundary)
                await self._commit(change, f"workspace {name} deleted", by)
            except BaseException:
                self._spaces[name] = space
                raise
            for removed in space.streams:
                removed.set()

    async def add(
        self, name: str, subject: str, role: Literal["user", "admin"], by: Caller
    ) -> Member:
        async with self._gateway.lock:
            space, change = self._space(name), self._gateway.store.change()
            if subject in space.members:
                raise AlreadyExists(
                    f"{quoted(subject)} is a member of workspace '{name}' already\n"
                    "  to change the role, remove the member first"
                )
            if len(space.members) >= MAX_MEMBERS:
                raise Exhausted(f"a workspace has at most {MAX_MEMBERS} members")
            key = self._prefix + subject
            new = change.put(Member(name=key, workspace=name, parent=space.record.id, role=role))
            await self._commit(change, f"member {subject} added to workspace {name} as {role}", by)
            space.members[subject] = new
            return new

    async def remove(self, name: str, subject: str, by: Caller) -> None:
        async with self._gateway.lock:
            space, change = self._space(name), self._gateway.store.change()
            if not (member := space.members.get(subject)):
                raise NotFound(f"{quoted(subject)} is not a member of workspace '{name}'")
            if member.role == "admin" and self.role(by, name) < Role.PLATFORM:
                raise Denied("only a platform admin can remove an admin of a workspace")
            change.delete(member)
            await self._commit(change, f"member {subject} removed from workspace {name}", by)
            del space.members[subject]
            for removed, whose in space.streams.items():
                if whose == subject:
                    removed.set()

    def _space(self, name: str) -> _Space:
        if space := self._spaces.get(name):
            return space
        raise NotFound(f"workspace {quoted(name)} not found")

    async def _require_empty(self, name: str) -> None:
        """Any kind of record counts, so that none can be left to a workspace of the same name."""
        kind = records.c.kind
        query = select(kind, func.count()).filter_by(workspace=name, parent="")
        query = query.where(kind != Boundary.kind).group_by(kind).order_by(kind)
        if left := await self._gateway.store.read(lambda db: db.execute(query).all()):
            held = ", ".join(f"{kind} ({count})" for kind, count in left)
            raise FailedPrecondition(f"workspace '{name}' is not empty: it still has {held}")

    async def _commit(self, change: Change, what: str, by: Caller) -> None:
        self._gateway.events.emit(change, "", "config", f"{what} by {by.subject}")
        await change.commit()
