"""The parts of a reply that every kind of record has."""

from collections.abc import Awaitable

from nacre._api import pb
from nacre._gateway.errors import NotFound
from nacre._gateway.store import Record


def stamp(seconds: float) -> pb.Timestamp | None:
    return pb.Timestamp(seconds=int(seconds), nanos=int(seconds % 1 * 1e9)) if seconds else None


def meta(record: Record) -> pb.ObjectMeta:
    return pb.ObjectMeta(
        id=record.id,
        name=record.name,
        workspace=record.workspace,
        labels=record.labels,
        annotations=record.annotations,
        resource_version=record.version,
        created_time=stamp(record.created),
    )


async def deletion(work: Awaitable[None], allow_missing: bool) -> int:
    """Gives the DeletionOutcome."""
    try:
        await work
    except NotFound:
        if not allow_missing:
            raise
        return pb.DELETION_OUTCOME_ALREADY_ABSENT
    return pb.DELETION_OUTCOME_COMPLETED
