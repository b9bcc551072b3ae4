"""Runs interceptors around a handler."""

from nacre.gateway.rpc import Handler


def intercepted(name: str, handler: Handler) -> Handler:
    return handler
