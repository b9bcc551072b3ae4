"""All that a rule can know about a body."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

MAX_NAME = 256  # characters in the name of a method, tool, operation or root field


class Malformed(ValueError):
    """The message cannot be read in exactly one way. Neither text quotes it."""

    def __init__(
        self, fault: str, fix: str = "correct the request", status: int = 400, error: str = ""
    ) -> None:
        super().__init__(fault)
        self.fix = fix
        self.status = status
        self.error = error  # the code for the client, if not the protocol's usual one


class Operation(NamedTuple):
    """A GraphQL operation."""

    type: str  # query, mutation or subscription
    name: str
    fields: tuple[str, ...]  # at the root, fragments spread and aliases removed

    def __str__(self) -> str:
        return f"{self.type} {self.name}".rstrip()


class Stored(NamedTuple):
    """A GraphQL operation that the server is to look up by its hash or id."""

    key: str
    name: str  # of the operation that the client picks from the stored document, if it does

    def __str__(self) -> str:
        return f"persisted query {self.name}".rstrip()


class Call(NamedTuple):
    """A JSON-RPC or MCP request or notification. Only MCP's `tools/call` has the last two."""

    method: str
    tool: str = ""
    arguments: Mapping[str, object] = MappingProxyType({})

    def __str__(self) -> str:
        return f"{self.method} {self.tool}".rstrip()
