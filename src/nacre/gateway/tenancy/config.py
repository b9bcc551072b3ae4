"""`[host]` and `[quota]` in the gateway's settings."""

import msgspec


class HostAccess(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Quotas(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass
