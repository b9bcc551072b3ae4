"""`[[interceptors]]` in the gateway's settings."""

import msgspec


class Interceptor(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass
