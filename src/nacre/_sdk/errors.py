"""The one error that the SDK raises."""


class NacreError(Exception):
    """`code` is the name of a gRPC status, such as `NOT_FOUND`. The message is for a person."""

    code: str

    def __init__(self, message: str, code: str = "FAILED_PRECONDITION") -> None:
        super().__init__(message)
        self.code = code
