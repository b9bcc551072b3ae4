"""What the gateway asks of the runtime, and what it hears back. Plain values."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from nacre._drivers.kubernetes.config import PodChoices
from nacre._drivers.table import NATIVE
from nacre._images.image import Image
from nacre._policy.model import Policy
from nacre._providers.profile import Profile
from nacre._supervisor.stages import NO_REMOTES, Remotes
from nacre._workspace.allowance import Allowance

# (sandbox id, epoch, OCSF records). A record may come twice, with the same `metadata.sequence`.
Store = Callable[[str, str, list[dict[str, Any]]], Awaitable[None]]
# (sandbox id, kind, fields): a supervisor's question, and the answer to it.
Answer = Callable[[str, str, Mapping[str, Any]], Awaitable[dict[str, Any]]]


class Provider(NamedTuple):
    name: str
    profile: Profile
    secrets: Mapping[str, str] = MappingProxyType({})  # by variable name
    expires: Mapping[str, int] = MappingProxyType({})  # likewise, in milliseconds since 1970
    config: Mapping[str, str] = MappingProxyType({})
    guest: bool = False  # a guest wrote its config or its profile

    def __repr__(self) -> str:
        return f"the provider {self.name}"


class Host(NamedTuple):
    """Facts about the machine of a caller who is the gateway's own user."""

    environ: Mapping[str, str] = MappingProxyType({})  # PATH, HOME and other allow-listed ones
    workdir: str = ""
    allow_broad_workdir: bool = False
    inputs: Sequence[str] = ()  # the files that it was made from, which its agent must not change


class Plan(NamedTuple):
    id: str  # letters, digits and hyphens
    name: str
    policy: Policy  # the sandbox's own, or the global one
    policy_is_global: bool = False
    command: Sequence[str] = ()  # with none, a login shell
    tty: bool = False
    environment: Mapping[str, str] = MappingProxyType({})
    providers: Sequence[Provider] = ()
    host: Host | None = None
    cpu: str | None = None  # quantities, as in 500m and 2Gi
    memory: str | None = None
    own_ports: Sequence[int] = ()  # the gateway's, which the host alias never reaches
    awaited: bool = False  # someone is about to attach, so early output is held for them
    advisor: str = ""  # the approval mode, or empty while the advisor is off
    quarantined: bool = False
    driver: str = NATIVE
    image: Image | None = None
    gpu: bool = False
    workspace: str = ""
    relay: bool = False  # of the agent's traces
    remotes: Remotes = NO_REMOTES  # middleware services
    allowed: Allowance | None = None  # all that it may have of the host's files, if it is a guest's
    private: Sequence[str] = ()  # more of the gateway's own files, to hide
    limits_required: bool = False  # a quota counts on them, so it does not start without
    pod: PodChoices | None = None

    @property
    def outside(self) -> Mapping[str, str]:
        """Where the roots and the company's proxy are named, and the driver's settings."""
        return {**os.environ, **(self.host.environ if self.host else {})}


class Command(NamedTuple):
    argv: Sequence[str]
    environment: Mapping[str, str] = MappingProxyType({})  # on top of the sandbox's
    workdir: str = ""
    tty: bool = False
    size: tuple[int, int] = (24, 80)  # rows, columns
    timeout: float = 0  # seconds, or 0 for none
    login: bool = False  # after the user's profile, if the sandbox has a shell to read it


class Output(NamedTuple):
    fd: int  # 1, or 2 if there is no terminal
    data: bytes


class Transferred(NamedTuple):
    files: int
    size: int
    skipped: list[str]  # each "path: reason"


class SandboxError(Exception):
    """Its message is for the user."""


class Gone(SandboxError):
    """The sandbox has ended."""


class NotStarted(SandboxError):
    """The main command could not be executed. `code` is what a shell would exit with."""

    def __init__(self, reason: str, code: int) -> None:
        super().__init__(reason)
        self.code = code


class Refused(SandboxError):
    """The request cannot be met as it stands: a missing path, a closed port, stdin taken."""
