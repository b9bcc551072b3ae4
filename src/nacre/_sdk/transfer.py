"""Files to and from a sandbox. Each function returns what it skipped, with the reasons."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from nacre._api import pb
from nacre._api.methods import CHUNK_BYTES
from nacre._channel.archive import ArchiveError, Tally, pack, unpack
from nacre._sdk.connection import Connection
from nacre._sdk.errors import NacreError

Write = Callable[[bytes], None]


def upload(connection: Connection, sandbox: str, source: str, folder: str) -> list[str]:
    start = pb.UploadStart(workspace_scope=connection.scope, sandbox=sandbox, destination=folder)
    return send(connection, start, partial(pack, source))


def download(connection: Connection, sandbox: str, source: str, folder: str) -> list[str]:
    def take(pieces: Iterator[bytes]) -> Tally:
        pieces = chain([next(pieces, b"")], pieces)  # a refusal comes before the folder is made
        return unpack(folder, lambda _: next(pieces, b""), spare_git=True)

    return receive(connection, sandbox, source, take)


def send(
    connection: Connection, start: pb.UploadStart, fill: Callable[[Write], Tally]
) -> list[str]:
    dialogue, pending = connection.dialogue("Upload"), bytearray()

    def flush() -> None:
        if not dialogue.send(pb.UploadInput(data=bytes(pending))):
            list(dialogue)  # raises the gateway's reason
        pending.clear()

    def write(data: bytes) -> None:
        if len(pending) + len(data) > CHUNK_BYTES:
            flush()
        pending.extend(data)

    try:
        dialogue.send(pb.UploadInput(start=start))
        tally = fill(write)
        flush()
        dialogue.finish()
        return tally.skipped + [entry for reply in dialogue for entry in reply.skipped]
    finally:
        dialogue.cancel()


def receive(
    connection: Connection, sandbox: str, source: str, take: Callable[[Iterator[bytes]], Tally]
) -> list[str]:
    request = pb.DownloadRequest(workspace_scope=connection.scope, sandbox=sandbox, path=source)
    replies, skipped = connection.rpc.Download(request), list[str]()

    def pieces() -> Iterator[bytes]:
        for reply in replies:
            if reply.data:
                yield reply.data
            elif reply.skipped:
                skipped.append(reply.skipped)

    try:
        tally = take(rest := pieces())
        for _ in rest:
            pass
        return skipped + tally.skipped
    except ArchiveError as error:
        raise NacreError(str(error), "DATA_LOSS") from None
    finally:
        replies.cancel()
