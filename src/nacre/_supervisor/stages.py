"""Finds the middleware that a policy names, before the sandbox starts."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from nacre._hints import TYPE_CHECKING, NamedTuple
from nacre._policy.model import Middleware, Policy, PolicyError, Problem

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from nacre.middleware import Message

BUILT_IN = "openshell/regex"
ENTRY_POINTS = "nacre.middleware"
MAX_PAYLOAD_BYTES = 4 << 20
DEFAULT_SECONDS, LEAST_SECONDS, MOST_SECONDS = 0.5, 0.01, 30.0


class Stage(NamedTuple):
    handle: Callable[["Message"], object]
    timeout: float


class Limit(NamedTuple):
    """Of one call."""

    size: int
    seconds: float


class Remote(NamedTuple):
    """A gRPC service that a gateway has registered. It has a limit for each thing that it reads."""

    endpoint: str
    ca: str  # in PEM
    requests: Limit | None = None
    replies: Limit | None = None
    messages: Limit | None = None
    token: str = ""

    def __repr__(self) -> str:
        return f"the middleware at {self.endpoint}"


class Remotes(NamedTuple):
    services: Mapping[str, Remote] = {}  # those that the policy names
    places: Sequence[tuple[str, int]] = ()  # of every service, by name and address: never dialled
    sandbox_id: str = ""
    sandbox: str = ""
    workspace: str = ""


NO_REMOTES = Remotes()


def load_stages(policy: Policy, remotes: Remotes = NO_REMOTES) -> dict[str, Stage]:
    """Those that run in this process."""
    own = (entry for entry in policy.middlewares if entry.middleware not in remotes.services)
    return {entry.key: _load(entry) for entry in own}


def entry_error(entry: Middleware, field: str, message: str, fix: str = "") -> PolicyError:
    at = f"network_middlewares.{entry.key}.{field}"
    return PolicyError(Problem(entry.origin, at, message, fix))


def installed(entry: Middleware) -> "EntryPoint":
    """Runs none of the package's code."""
    from importlib.metadata import entry_points

    found = list(entry_points(group=ENTRY_POINTS, name=entry.middleware))
    if len(found) != 1:
        message = f"{len(found) or 'no'} installed packages offer {entry.middleware!r}"
        fix = (
            f"install one beside Nacre with that entry point in the group {ENTRY_POINTS}, or "
            "register a gRPC service of that name under [[middleware]] in a gateway's settings; "
            "`nacre run` has no gateway, so there a service is not supported"
        )
        raise entry_error(entry, "middleware", message, fix)
    return found[0]


def _load(entry: Middleware) -> Stage:
    refuse = partial(entry_error, entry)
    if entry.middleware == BUILT_IN:
        if dict(entry.config) not in ({}, {"mode": "redact"}):
            raise refuse("config", "openshell/regex takes only mode: redact")
        return Stage(_redact, MOST_SECONDS)
    found = installed(entry)
    try:
        factory: Callable[[Mapping[str, object]], Callable[[Message], object]] = found.load()
        handle = factory(entry.config)
    except ValueError as error:
        raise refuse("config", str(error)) from None
    except Exception as error:
        raise refuse("middleware", f"{entry.middleware} cannot be loaded: {error!r}") from None
    timeout = getattr(handle, "timeout", DEFAULT_SECONDS)
    if not callable(handle):
        raise refuse("middleware", f"{entry.middleware} did not give a function to call")
    if not (isinstance(timeout, int | float) and LEAST_SECONDS <= timeout <= MOST_SECONDS):
        message = f"its timeout is not from {LEAST_SECONDS:g} to {MOST_SECONDS:g} seconds"
        raise refuse("middleware", message)
    return Stage(handle, timeout)


def _redact(message: "Message") -> object:
    from nacre.middleware import Result

    body, count = re.subn(rb"sk-[A-Za-z0-9_-]{16,}", b"[REDACTED]", message.body)
    if count:
        body.decode()  # a shorter text would break a binary format, so that is a failure
    return Result(body=body, findings=["secret_redacted"]) if count else None
