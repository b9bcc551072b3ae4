"""Why a call is refused. The message goes to the caller, so it never holds a secret."""

from grpc import StatusCode


class SetupError(Exception):
    """The gateway cannot start, for a reason that its operator can mend."""


class Refusal(Exception):
    code = StatusCode.UNKNOWN


class Invalid(Refusal):
    code = StatusCode.INVALID_ARGUMENT


class NotFound(Refusal):
    code = StatusCode.NOT_FOUND


class AlreadyExists(Refusal):
    code = StatusCode.ALREADY_EXISTS


class FailedPrecondition(Refusal):
    code = StatusCode.FAILED_PRECONDITION


class Conflict(Refusal):
    code = StatusCode.ABORTED


class Unauthenticated(Refusal):
    code = StatusCode.UNAUTHENTICATED


class Denied(Refusal):
    code = StatusCode.PERMISSION_DENIED


class Exhausted(Refusal):
    code = StatusCode.RESOURCE_EXHAUSTED


class Unavailable(Refusal):
    code = StatusCode.UNAVAILABLE


class DatabaseFailed(Unavailable):
    """As on a full disk. What it cut short is tried again."""


class NotSupported(Refusal):
    code = StatusCode.UNIMPLEMENTED

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} is not supported")
