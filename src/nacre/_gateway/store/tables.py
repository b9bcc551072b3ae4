"""The schema as it is now. Each change to it needs a migration, and a new `REVISION`."""

from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, MetaData, Table, Text
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

REVISION = "0002"

metadata = MetaData()

records = Table(
    "records",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("workspace", Text, primary_key=True),
    Column("parent", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("body", Text, nullable=False),
    Index("records_by_parent", "parent"),
)

events = Table(
    "events",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("sandbox", Text, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("source", Text, nullable=False),
    Column("severity", Integer, nullable=False),
    Column("body", Text, nullable=False),
    Column("link", Text, nullable=False),
    Index("events_by_sandbox", "sandbox", "position", unique=True),
)

event_heads = Table(
    "event_heads",
    metadata,
    Column("sandbox", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),
    Column("body", Text, nullable=False),
    Column("seal", Text, nullable=False),
)

holder = Table("holder", metadata, Column("token", Text, primary_key=True))


class Utf8(FunctionElement[bytes]):
    """A text column as bytes."""

    type = LargeBinary()
    inherit_cache = True


@compiles(Utf8)
def _cast(element: Utf8, compiler: SQLCompiler, **options: Any) -> str:
    return f"CAST({compiler.process(element.clauses, **options)} AS BLOB)"


@compiles(Utf8, "postgresql")
def _convert(element: Utf8, compiler: SQLCompiler, **options: Any) -> str:
    """A cast would read backslashes as escapes."""
    return f"convert_to({compiler.process(element.clauses, **options)}, 'UTF8')"
