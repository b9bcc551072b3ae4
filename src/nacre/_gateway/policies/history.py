"""The stored revisions of one policy. The parent of each record is its sandbox, or empty."""

import time
from typing import ClassVar, Literal

import msgspec
from msgspec.structs import replace

from nacre._gateway.errors import NotFound
from nacre._gateway.store import Change, Record, View
from nacre._policy.live import Parsed

GLOBAL = ""  # in place of a sandbox's id
MAX_REVISIONS = 500

Status = Literal["pending", "loaded", "failed", "superseded"]


class Revision(msgspec.Struct, frozen=True):
    number: int
    hash: str
    created: float
    status: Status = "pending"
    loaded: float = 0
    error: str = ""


class Text(Record, frozen=True, kw_only=True):
    """Named by its revision's number. Kept as it was written, so that its lines can be cited."""

    kind: ClassVar[str] = "policy revision"

    text: str
    source: str


class History(Record, frozen=True, kw_only=True):
    kind: ClassVar[str] = "policy history"

    revisions: tuple[Revision, ...] = ()
    started_with: str = ""  # the sections that were fixed when the sandbox last started

    @property
    def latest(self) -> Revision | None:
        """None for a global policy that was never set, or was deleted."""
        last = self.revisions[-1] if self.revisions else None
        return last if last and last.status != "superseded" else None

    @property
    def active(self) -> int:
        return next((item.number for item in self.revisions if item.status == "loaded"), 0)

    def revision(self, number: int) -> Revision:
        """0 means the latest."""
        if not number:
            if not self.latest:
                raise NotFound("no global policy is set")
            return self.latest
        for item in self.revisions:
            if item.number == number:
                return item
        raise NotFound(f"there is no revision {number}: `nacre policy list` shows those kept")

    def marked(self, number: int, status: Status, error: str = "") -> "History":
        """With that revision's new status, and what follows from it for the earlier ones."""
        revisions = []
        for item in self.revisions:
            if item.number == number:
                loaded = item.loaded or (time.time() if status == "loaded" else 0)
                item = replace(item, status=status, error=error, loaded=loaded)
            elif item.number < number and item.status == "loaded" and status != "failed":
                item = replace(item, status="superseded")
            revisions.append(item)
        return replace(self, revisions=tuple(revisions))


async def history_of(view: View, owner: str) -> History:
    found = await view.get(History, "", "history", owner)
    return found or History(name="history", workspace="", parent=owner)


async def text_of(view: View, owner: str, number: int) -> Text:
    return await view.require(Text, "", str(number), owner)


async def add_revision(change: Change, history: History, parsed: Parsed) -> History:
    owner = history.parent
    number = history.revisions[-1].number + 1 if history.revisions else 1
    revisions = [
        replace(item, status="superseded") if item.status == "pending" else item
        for item in history.revisions
    ]
    if len(revisions) >= MAX_REVISIONS:
        change.delete(await text_of(change, owner, revisions.pop(0).number))
    revisions.append(Revision(number, parsed.hash, time.time()))
    change.put(
        Text(name=str(number), workspace="", parent=owner, text=parsed.text, source=parsed.source)
    )
    return change.put(replace(history, revisions=tuple(revisions)))
