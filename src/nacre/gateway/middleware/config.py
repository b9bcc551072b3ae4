"""`[[middleware]]` in the gateway's settings."""

import msgspec


class MiddlewareService(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass
