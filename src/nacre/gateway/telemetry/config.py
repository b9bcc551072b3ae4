"""`[otlp]` in the gateway's settings."""

import msgspec


class Otlp(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass
