"""The errors that are a message for the user, not a fault in Nacre."""

from nacre._channel.message import ChannelError
from nacre._drivers.native.process import unfit
from nacre._drivers.spec import DriverError
from nacre._policy.model import PolicyError
from nacre._supervisor.boundary import BoundaryError
from nacre._supervisor.trust import TrustError
from nacre._workspace.paths import WorkspaceError

EXPECTED = (
    BoundaryError,
    ChannelError,
    DriverError,
    OSError,
    PolicyError,
    TrustError,
    WorkspaceError,
)


def require_fit_python() -> None:
    if reason := unfit():
        raise DriverError(reason)


def describe(error: Exception) -> str:
    if isinstance(error, ChannelError):
        return f"the sandbox ended unexpectedly: {error}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)
