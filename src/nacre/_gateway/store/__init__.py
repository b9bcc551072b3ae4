"""What the gateway keeps. A write that has returned survives a crash, and a loss of power.

`records` holds the typed values, and the `Change` that writes several at once. `database` runs
statements on `sqlite` or `postgres`, and keeps their waits from the event loop. `tables`, `schema`
and `migrations` hold the schema, and `backup` is the format of a copy.
"""

from nacre._gateway.store.records import DEFAULT_WORKSPACE, Change, Record, Store, View

__all__ = ["DEFAULT_WORKSPACE", "Change", "Record", "Store", "View"]
