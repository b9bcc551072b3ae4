"""What is stored of providers, profiles, and changes to them."""

from typing import ClassVar, Literal

import msgspec

from nacre._gateway.requests import qualified
from nacre._gateway.store import DEFAULT_WORKSPACE, Record

PLATFORM = ""  # the workspace of a profile that every workspace sees

Action = Literal["retry", "investigate", "fix_configuration", "reauthorize"]
Mutation = Literal["attach", "detach", "update", "observe"]


class Failure(msgspec.Struct, frozen=True):
    action: Action
    code: str
    message: str
    time: float
    count: int  # in a row


class Refresh(msgspec.Struct, frozen=True, kw_only=True):
    """How one credential is renewed. Times are in seconds since 1970."""

    id: str  # new each time that it is configured
    strategy: str
    material: str  # sealed
    keys: tuple[str, ...]  # the variables that it writes
    due: float  # 0 while it waits for a person
    renewed: float = 0
    failure: Failure | None = None
    guest: bool = False  # configured by one


class ProviderRecord(Record, frozen=True, kw_only=True):
    kind: ClassVar[str] = "provider"

    profile: str
    profile_workspace: str  # where the search for the profile begins
    secrets: str = ""  # sealed, by variable name
    keys: tuple[str, ...] = ()  # those names
    expires: dict[str, int] = msgspec.field(default_factory=dict)  # in milliseconds since 1970
    config: str = ""  # sealed, since a URL may hold a password
    local: bool = False  # only the gateway's own user has written the config, on its socket
    guest: bool = False  # one has written it
    refresh: dict[str, Refresh] = msgspec.field(default_factory=dict)  # by the first of its keys

    def owner(self, field: str) -> str:
        """What a sealed field is tied to, so that a secret cannot be moved to one that is shown."""
        return f"{self.id} {field}"


class ProfileRecord(Record, frozen=True, kw_only=True):
    kind: ClassVar[str] = "profile"

    text: str
    source: str
    local: bool  # written by the gateway's own user, on its socket
    guest: bool = False


def cited(record: ProviderRecord | ProfileRecord) -> str:
    """For the gateway's log, in which two workspaces may have the same name."""
    return qualified(record.workspace or DEFAULT_WORKSPACE, record.name)


class Receipt(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    mutation_id: str
    mutation: Mutation
    provider: str
    provider_id: str
    provider_version: int
    time: float


class Receipts(Record, frozen=True, kw_only=True):
    """The last changes to the providers of the sandbox that is its parent, oldest first."""

    kind: ClassVar[str] = "receipts"

    items: tuple[Receipt, ...] = ()
