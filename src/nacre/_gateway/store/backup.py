"""A whole database in one file, which either kind of database can take.

It is gzip, of lines of JSON: a `_Header`, then for each table a `_Table` and its rows as arrays.
The last line is an HMAC-SHA-256 of all before it. Secrets are in it as they are stored, sealed.
"""

import gzip
import hmac
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO, Any

import msgspec
from sqlalchemy import Connection, MetaData, Table, insert, select

from nacre._gateway.cipher import Cipher
from nacre._gateway.errors import SetupError
from nacre._gateway.store.schema import known, migrate, revision

_FORMAT = 1
_BATCH = 500
_MAX_LINE = 256 << 20
_TABLES = ("records", "events", "event_heads")  # of every schema that there has been


class _Header(msgspec.Struct):
    nacre_backup: int
    schema: str = ""
    key: str = ""  # tells a wrong key from damage


class _Table(msgspec.Struct):
    table: str
    columns: list[str]


def write(connection: Connection, cipher: Cipher, file: IO[bytes]) -> None:
    mac = _mac(cipher)
    with gzip.GzipFile("", "wb", 1, file) as packed:
        for items in _contents(connection, cipher):
            mac.update(lines := msgspec.json.Encoder().encode_lines(items))
            packed.write(lines)
        packed.write(_last_line(mac))


def check(file: IO[bytes], ciphers: Sequence[Cipher]) -> None:
    """Raises SetupError unless the backup is whole, and was made under one of the keys."""
    lines = _lines(file)
    try:
        header = msgspec.json.decode(last := next(lines, b""), type=_Header)
    except ValueError:
        raise SetupError("this is not a backup that `nacre gateway backup` made") from None
    if header.nacre_backup != _FORMAT:
        raise SetupError("the backup was written by a newer Nacre: install that version again")
    known(header.schema, "the backup")
    cipher = next((each for each in ciphers if _fingerprint(each) == header.key), None)
    if not cipher:
        raise SetupError("the backup was made under another key: name that one in `key_file`")
    mac = _mac(cipher)
    for line in lines:
        mac.update(last)
        last = line
    if not hmac.compare_digest(last, _last_line(mac)):
        raise SetupError("the backup has been cut or altered")


def load(connection: Connection, file: IO[bytes]) -> None:
    """Of a backup that has passed `check`. One from an earlier version is migrated."""
    if revision(connection):
        raise SetupError(
            "the database is not empty: a gateway has used it\n"
            "  restore into a new one, before a gateway starts on it; nothing was changed"
        )
    lines = _lines(file)
    migrate(connection, msgspec.json.decode(next(lines), type=_Header).schema)
    tables, rows = _tables(connection), list[dict[str, Any]]()
    into = _Table("", [])
    for line in lines:
        item = msgspec.json.decode(line, type=list[Any] | _Table | str)
        if isinstance(item, list):
            rows.append(dict(zip(into.columns, item, strict=True)))
        if rows and (len(rows) == _BATCH or not isinstance(item, list)):
            connection.execute(insert(tables[into.table]), rows)
            rows = []
        if isinstance(item, _Table):
            into = item
    migrate(connection)


def _contents(connection: Connection, cipher: Cipher) -> Iterator[list[object]]:
    yield [_Header(_FORMAT, revision(connection), _fingerprint(cipher))]
    for name, table in _tables(connection).items():
        columns = [each for each in table.columns if each is not table.autoincrement_column]
        yield [_Table(str(name), [str(each.name) for each in columns])]
        rows = map(tuple, connection.execute(select(*columns).execution_options(yield_per=_BATCH)))
        while batch := list[object](islice(rows, _BATCH)):
            yield batch


def _tables(connection: Connection) -> dict[str, Table]:
    """As they are in the database, whose schema may be an earlier one."""
    found = MetaData()
    found.reflect(connection, only=lambda name, _: name in _TABLES)
    return dict(found.tables)


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as packed:
            while line := packed.readline(_MAX_LINE):
                yield line
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise SetupError("the file is not a backup, or has been cut or altered") from None


def _mac(cipher: Cipher) -> hmac.HMAC:
    return hmac.new(cipher.derive("backups"), digestmod="sha256")


def _last_line(mac: hmac.HMAC) -> bytes:
    return f'"{mac.hexdigest()}"\n'.encode()


def _fingerprint(cipher: Cipher) -> str:
    return cipher.derive("fingerprint").hex()[:16]
