"""Ties a database to its key, and moves it to a new one. All within the caller's transaction."""

import contextlib
from pathlib import Path
from typing import Any, ClassVar

import msgspec
from sqlalchemy import Connection, insert, select, update

from nacre._gateway.cipher import Cipher, key_path, load_cipher
from nacre._gateway.errors import FailedPrecondition, SetupError
from nacre._gateway.events.chain import CHAIN_KEY, Chains
from nacre._gateway.store import Record
from nacre._gateway.store.config import Storage
from nacre._gateway.store.tables import records


class KeyCheck(Record, frozen=True, kw_only=True):
    """Opens only under the key that the database's secrets need."""

    kind: ClassVar[str] = "key"

    name: str = "check"
    workspace: str = ""
    sealed: str  # `Cipher.inherited`, or nothing


_PLACE = {"kind": KeyCheck.kind, "workspace": "", "parent": "", "name": "check"}
_CHECK = select(records.c.body).filter_by(**_PLACE)
_ANY = select(records.c.kind).limit(1)
_SANDBOXES = select(records.c.body).filter_by(kind="sandbox")


def settle(connection: Connection, storage: Storage, folder: Path) -> tuple[Cipher, bool]:
    """Leaves the database under the key that the settings name. Says whether that is a change."""
    if connection.scalar(_CHECK) is None:
        cipher = load_cipher(storage, folder, create=not connection.scalar(_ANY))
        connection.execute(insert(records), _PLACE | _check(cipher))
        return cipher, False
    cipher = load_cipher(storage, folder)
    if (old := opener(connection, cipher, key_path(storage, folder))) is not cipher:
        _rotate(connection, old, cipher)
    return cipher, old is not cipher


def opener(connection: Connection, cipher: Cipher, path: Path) -> Cipher:
    """The one that the database is under: `cipher`, or the previous one."""
    sealed = msgspec.json.decode(connection.scalar(_CHECK) or "{}").get("sealed", "")
    for each in filter(None, (cipher, cipher.previous)):
        with contextlib.suppress(FailedPrecondition):
            inherited = each.unseal(sealed, KeyCheck.kind) or "{}"
            each.inherited = msgspec.json.decode(inherited, type=dict[str, bytes])
            return each
    raise SetupError(
        f"{path} is not the key of the database\n"
        "  restore both from the same backup; to change keys, name the old one in "
        "`previous_key_file`"
    )


def _rotate(connection: Connection, old: Cipher, new: Cipher) -> None:
    for body in connection.scalars(_SANDBOXES):
        sandbox_id = msgspec.json.decode(body, type=Record).id
        new.inherited[sandbox_id] = old.sandbox_key(sandbox_id)
    for row in connection.execute(select(records).execution_options(yield_per=200)):
        before = msgspec.json.decode(row.body)
        if (after := _resealed(before, old, new, [before["id"]])) != before:
            at = update(records).filter_by(**{name: getattr(row, name) for name in _PLACE})
            connection.execute(at.values(body=msgspec.json.encode(after).decode()))
    connection.execute(update(records).filter_by(**_PLACE).values(_check(new)))
    Chains(new.derive(CHAIN_KEY), 0).take_over(connection, Chains(old.derive(CHAIN_KEY), 0))


def _resealed(value: Any, old: Cipher, new: Cipher, owners: list[str]) -> Any:
    """In the first format, an owner was the record's id, or that and a field above the secret."""
    if isinstance(value, dict):
        return {
            field: _resealed(inner, old, new, [*owners, f"{owners[0]} {field}"])
            for field, inner in value.items()
        }
    if isinstance(value, list):
        return [_resealed(inner, old, new, owners) for inner in value]
    return new.resealed(value, old, owners) if isinstance(value, str) else value


def _check(cipher: Cipher) -> dict[str, Any]:
    sealed = cipher.seal(msgspec.json.encode(cipher.inherited).decode(), KeyCheck.kind)
    return {"version": 1, "body": msgspec.json.encode(KeyCheck(version=1, sealed=sealed)).decode()}
