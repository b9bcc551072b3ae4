"""One decision. It never holds a secret, a placeholder or a query."""

from nacre._hints import NamedTuple, Protocol


class Flow(NamedTuple):
    """Who connected to what."""

    binary: str
    pid: int
    host: str
    port: int

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Event(NamedTuple):
    flow: Flow
    outcome: str  # allowed, audited (let through), denied, failed, finding or quarantined
    rule: str = ""
    method: str = ""  # with scheme and path, set for a request and empty for a connection
    scheme: str = ""
    path: str = ""
    error: str = ""
    reason: str = ""
    explanation: str = ""
    fix: str = ""
    detail: str = ""  # the operation that a body held, such as an MCP tool's name


class Sink(Protocol):
    def record(self, event: Event) -> None: ...

    def flush(self) -> None:
        """Called soon after each batch of events, and at the end."""
