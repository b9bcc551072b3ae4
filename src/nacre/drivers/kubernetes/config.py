"""`[kubernetes]` in the gateway's settings."""

import msgspec


class Kubernetes(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass
