"""Which gateway holds the database. From here on, secrets are also sealed in a second form."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table("holder", Column("token", Text, primary_key=True))
