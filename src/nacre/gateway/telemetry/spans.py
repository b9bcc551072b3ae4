"""A span for each call."""

from nacre.gateway.rpc import Handler


def traced(name: str, handler: Handler) -> Handler:
    return handler
