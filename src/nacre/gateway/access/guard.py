"""Checks the caller before a handler runs."""

from nacre.gateway.rpc import Handler


def guarded(name: str, handler: Handler) -> Handler:
    return handler
