"""What is stored of a boundary."""

from typing import ClassVar

import msgspec

from nacre._gateway.store import Record, View

GATEWAY = ""  # the workspace of the boundary that holds for all
NAME = "boundary"


class Permitted(msgspec.Struct, frozen=True):
    """A copy of a profile, so that changing the profile does not move the boundary."""

    id: str
    text: str = ""  # none if it is built in


class Boundary(Record, frozen=True, kw_only=True):
    kind: ClassVar[str] = "boundary"

    text: str
    source: str
    profiles: tuple[Permitted, ...] = ()
    set_by: str = ""
    set_at: float = 0
    local: bool = True  # all of it is from the gateway's own user, so it may read the host
    locked: bool = False  # a platform admin set it
    excused: tuple[str, ...] = ()  # ids of the sandboxes that exceeded it then, and may run on

    @property
    def title(self) -> str:
        return f"boundary of workspace '{self.workspace}'" if self.workspace else "boundary"


async def boundaries_of(view: View, workspace: str) -> list[Boundary]:
    found = [await view.get(Boundary, at, NAME) for at in dict.fromkeys((GATEWAY, workspace))]
    return [boundary for boundary in found if boundary]
