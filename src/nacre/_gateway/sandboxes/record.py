"""What is stored of a sandbox."""

import enum
from typing import ClassVar, Literal

import msgspec

from nacre._drivers.kubernetes.config import PodChoices
from nacre._drivers.table import NATIVE
from nacre._gateway.cipher import Cipher
from nacre._gateway.store import Record
from nacre._images.image import Image

Restart = Literal["never", "on-failure", "always"]
MAX_PROVIDERS = 32


class Phase(enum.StrEnum):
    """One that ends in -ing is work that a gateway finishes, also after a crash."""

    PROVISIONING = "Provisioning"
    STARTING = "Starting"
    READY = "Ready"
    SUSPENDED = "Suspended"
    STOPPING = "Stopping"
    STOPPED = "Stopped"
    COMPLETED = "Completed"
    ERROR = "Error"
    DELETING = "Deleting"


AT_REST = (Phase.STOPPED, Phase.COMPLETED, Phase.ERROR)


class HostFacts(msgspec.Struct, frozen=True):
    environ: dict[str, str]
    workdir: str
    allow_broad_workdir: bool
    inputs: tuple[str, ...] = ()


class Spec(msgspec.Struct, frozen=True, kw_only=True):
    """Fixed when the sandbox is created."""

    command: tuple[str, ...] = ()
    tty: bool = False
    environment: str = ""  # sealed JSON: people put secrets in it, though they are warned
    cpu: str = ""
    memory: str = ""
    restart: Restart = "never"
    keep: bool = True  # after the main process has ended
    await_attachment: bool = False
    host: HostFacts | None = None
    template: tuple[str, int] | None = None  # its name and version
    parent: str = ""  # the name of the sandbox that it must stay within
    driver: str = NATIVE
    image: Image | None = None
    gpu: bool = False
    pod: PodChoices | None = None
    guest: bool = False  # made by somebody else than the gateway's own user
    default_image: bool = False  # the gateway chose it


class Quarantine(msgspec.Struct, frozen=True):
    by: str  # a caller, a tripwire or an ancestor
    reason: str
    since: float
    inherited: bool = False

    def __str__(self) -> str:
        return ": ".join(filter(None, (f"quarantined by {self.by}", self.reason)))


class Status(msgspec.Struct, frozen=True, kw_only=True):
    phase: Phase = Phase.PROVISIONING
    since: float = 0
    reason: str = ""
    message: str = ""
    policy_version: int = 0  # the revision in force
    exit_code: int | None = None
    instance: str = ""  # new for each run of the main process
    started: float = 0
    restarts: int = 0
    quick_exits: int = 0
    next_restart: float = 0
    quarantine: Quarantine | None = None  # in any phase
    lifting: bool = False  # it is released, and the runtime may not know yet


class SandboxRecord(Record, frozen=True, kw_only=True):
    kind: ClassVar[str] = "sandbox"

    providers: tuple[str, ...] = ()
    spec: Spec = Spec()
    status: Status = Status()


class GatewayId(Record, frozen=True, kw_only=True):
    """Its `id` labels what this database's gateway makes in a cluster."""

    kind: ClassVar[str] = "gateway id"


def sealed(cipher: Cipher, environment: dict[str, str], owner: str) -> str:
    return cipher.seal(msgspec.json.encode(environment).decode(), owner) if environment else ""


def unsealed(cipher: Cipher, text: str, owner: str) -> dict[str, str]:
    return msgspec.json.decode(cipher.unseal(text, owner), type=dict[str, str]) if text else {}
