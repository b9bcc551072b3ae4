"""One sandbox's folder: its kept files, its attach socket, its run record and spooled events.

A process that is not yet named in the record ends with its link to the gateway. So after a crash
at any point, whatever runs can be found. The names are in the clear, so that losing the key leaves
nothing that cannot be removed. Nothing is synced: what a power cut loses, it has also ended.
"""

import contextlib
import json
import os
import re
from typing import NamedTuple

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from nacre._gateway.runtime.plan import Output, SandboxError, Store
from nacre._review.tree import empty
from nacre._supervisor import tally
from nacre._supervisor.outbox import SPOOL_SUFFIX
from nacre._supervisor.trust import Trust
from nacre._workspace.view import View

ID = re.compile(r"[A-Za-z0-9-]{1,64}")
_VERSION = 1
_NONCE_BYTES = 12
_SPOOL_BATCH = 500
_IN_THE_CLEAR = ("launcher", "init", "supervisor", "epoch")


class Run(msgspec.Struct, frozen=True):
    """What was fixed when the sandbox started. Later versions read it, and named tuples are stored
    by position: a new field goes last, and has a default."""

    tokens: dict[str, str]  # for each role in which pid 1 can be attached to
    trust: Trust
    view: View
    texts: list[str]  # the names in its runtime folder
    environment: dict[str, str]  # before providers and the plan add to it
    workdir: str
    tty: bool
    guide: str = ""  # where the advisor's is
    shell: str = ""  # if it has one
    elsewhere: bool = False  # its supervisor runs beside it, on another machine

    def __repr__(self) -> str:
        return "a sandbox's run"


class LastOutput(msgspec.Struct, frozen=True):
    """Of a main process that has ended."""

    tty: bool
    pieces: list[Output]


class Record(NamedTuple):
    launcher: str = ""  # each a `Child.name`
    init: str = ""
    supervisor: str = ""
    epoch: str = ""  # that supervisor's
    run: Run | None = None


class Folder:
    def __init__(self, parent: str, sandbox_id: str, key: bytes) -> None:
        if not ID.fullmatch(sandbox_id):
            raise SandboxError(f"{sandbox_id!r} is not a sandbox's id")
        self.id = sandbox_id
        self.path = f"{parent}/{sandbox_id}"
        self.attach = f"{self.path}/attach.sock"
        self.elsewhere = f"{self.path}/elsewhere.sock"
        self._record = f"{self.path}/run.json"
        self._output = f"{self.path}/output"
        self._cipher = AESGCM(key)

    def kept(self, name: str) -> str:
        """A folder for the agent, who may have closed it in an earlier run."""
        os.makedirs(self.path, 0o700, exist_ok=True)
        os.makedirs(path := f"{self.path}/{name}", 0o755, exist_ok=True)
        os.chmod(path, os.stat(path).st_mode & 0o777 | 0o700)
        return path

    def seal(self, run: Run | None) -> str:
        nonce, plain = os.urandom(_NONCE_BYTES), json.dumps(msgspec.to_builtins(run))
        return (nonce + self._cipher.encrypt(nonce, plain.encode(), self.id.encode())).hex()

    def unseal(self, text: str) -> Run | None:
        with contextlib.suppress(ValueError, InvalidTag):
            sealed = bytes.fromhex(text)
            nonce, rest = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
            plain = json.loads(self._cipher.decrypt(nonce, rest, self.id.encode()))
            return msgspec.convert(plain, Run)
        return None

    def write(self, record: Record) -> None:
        fields = record._asdict() | {"version": _VERSION, "run": self.seal(record.run)}
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        with open(os.open(f"{self._record}.draft", flags, 0o600), "w", encoding="ascii") as file:
            file.write(json.dumps(fields))
        os.rename(f"{self._record}.draft", self._record)

    def read(self) -> Record:
        """As much as can be read."""
        record = Record()
        with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            with open(self._record, "rb") as file:
                fields = json.load(file)
            record = Record(**{name: str(fields[name]) for name in _IN_THE_CLEAR}, run=None)
            if fields["version"] == _VERSION:
                record = record._replace(run=self.unseal(fields["run"]))
        return record

    def keep_output(self, output: LastOutput | None) -> None:
        with contextlib.suppress(OSError), open(self._output, "wb") as file:  # the disk may be full
            file.write(msgspec.msgpack.encode(output) if output else b"")

    def last_output(self) -> LastOutput | None:
        with contextlib.suppress(OSError, ValueError), open(self._output, "rb") as file:
            return msgspec.msgpack.decode(file.read(), type=LastOutput)
        return None

    def clear_run(self) -> None:
        for path in (self.attach, self.elsewhere, self._record):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    async def store_spooled(self, store: Store) -> None:
        """The events that supervisors left when they ended, or the count of those they lost."""
        for name in sorted(os.listdir(self.path)) if os.path.isdir(self.path) else ():
            (epoch, suffix), path, lines = os.path.splitext(name), f"{self.path}/{name}", None
            with contextlib.suppress(FileNotFoundError):  # another call has taken it meanwhile
                if suffix == SPOOL_SUFFIX:
                    with open(path, "rb") as file:
                        lines = file.readlines()
                elif suffix == tally.SUFFIX:
                    lines = tally.losses(path)
            if lines is None:
                continue
            records = []
            with contextlib.suppress(ValueError):  # a power cut may have torn it
                for line in lines:
                    records.append(msgspec.json.decode(line))
            for at in range(0, len(records), _SPOOL_BATCH):
                await store(self.id, epoch, records[at : at + _SPOOL_BATCH])
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    def remove(self) -> None:
        """Only once nothing runs in it."""
        try:
            top = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except FileNotFoundError:
            return
        try:
            empty(top)
        finally:
            os.close(top)
        os.rmdir(self.path)
