"""Records and events."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "records",
        Column("kind", Text, primary_key=True),
        Column("workspace", Text, primary_key=True),
        Column("parent", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("version", BigInteger, nullable=False),
        Column("body", Text, nullable=False),
    )
    op.create_index("records_by_parent", "records", ["parent"])
    op.create_table(
        "events",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("sandbox", Text, nullable=False),
        Column("position", BigInteger, nullable=False),
        Column("time", BigInteger, nullable=False),
        Column("source", Text, nullable=False),
        Column("severity", Integer, nullable=False),
        Column("body", Text, nullable=False),
        Column("link", Text, nullable=False),
    )
    op.create_index("events_by_sandbox", "events", ["sandbox", "position"], unique=True)
    op.create_table(
        "event_heads",
        Column("sandbox", Text, primary_key=True),
        Column("size", BigInteger, nullable=False),
        Column("body", Text, nullable=False),
        Column("seal", Text, nullable=False),
    )
