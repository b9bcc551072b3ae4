"""What the SDK returns: immutable values, and how each is read from its message."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from nacre._api import pb
from nacre._api.placing import driver_in


@dataclass(frozen=True)
class Result:
    """`exit_code` is 128 plus the number of a fatal signal, and 124 after a time-out."""

    exit_code: int
    stdout_bytes: bytes
    stderr_bytes: bytes
    timed_out: bool

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True)
class Output:
    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass(frozen=True)
class Quarantine:
    by: str  # a user, a tripwire or a parent
    reason: str
    since: datetime


@dataclass(frozen=True)
class Boundary:
    text: str
    profiles: tuple[str, ...]
    exceeding: Mapping[str, str]  # each sandbox's name, and why it is not proven inside


@dataclass(frozen=True)
class SandboxInfo:
    id: str
    name: str
    phase: str  # Ready, Stopped, Completed and so on
    exit_code: int | None  # of the main process
    labels: Mapping[str, str]
    providers: tuple[str, ...]
    created: datetime
    reason: str  # for its phase, as in ParentExceeded
    parent: str | None
    quarantine: Quarantine | None
    driver: str
    image: str | None
    gpu: bool


@dataclass(frozen=True)
class ProviderInfo:
    name: str
    profile: str
    credential_keys: tuple[str, ...]
    config: Mapping[str, str]


@dataclass(frozen=True)
class Event:
    sequence: int
    time: datetime
    source: str
    message: str
    ocsf: Mapping[str, Any]


@dataclass(frozen=True)
class Revision:
    version: int
    hash: str
    text: str


def sandbox_info(sandbox: pb.Sandbox) -> SandboxInfo:
    meta, status = sandbox.metadata, sandbox.status
    conditions = {condition.type: condition for condition in status.conditions}
    ready, parent, held = map(conditions.get, ("Ready", "Parent", "Quarantined"))
    return SandboxInfo(
        meta.id,
        meta.name,
        pb.SandboxPhase.Name(status.phase).removeprefix("SANDBOX_PHASE_").title(),
        status.exit_code if status.HasField("exit_code") else None,
        dict(meta.labels),
        tuple(sandbox.spec.providers),
        meta.created_time.ToDatetime(UTC),
        ready.reason if ready else "",
        parent.message if parent else None,
        Quarantine(held.reason, held.message, held.transition_time.ToDatetime(UTC))
        if held
        else None,
        driver_in(sandbox.spec.template),
        sandbox.spec.template.image or None,
        sandbox.spec.resource_requirements.HasField("gpu"),
    )


def boundary(reply: pb.BoundaryResponse) -> Boundary:
    exceeding = {each.name: each.reason for each in reply.exceeding}
    return Boundary(reply.policy.text, tuple(reply.profile_ids), exceeding)


def provider_info(provider: pb.Provider) -> ProviderInfo:
    keys = tuple(sorted(provider.credentials))
    return ProviderInfo(provider.metadata.name, provider.type, keys, dict(provider.config))


def event(stored: pb.StoredEvent) -> Event:
    """One that the gateway cannot read has no record, and its message says so."""
    time, ocsf = stored.time.ToDatetime(UTC), json.loads(stored.ocsf or "{}")
    return Event(stored.sequence, time, stored.source, stored.message, ocsf)
