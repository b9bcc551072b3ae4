"""`[database]` in the gateway's settings."""

import msgspec


class Storage(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass
