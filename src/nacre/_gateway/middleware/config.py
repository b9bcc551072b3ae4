"""`[[middleware]]` in the gateway's settings."""

from typing import Annotated

import msgspec

from nacre._gateway.extensions import Extension
from nacre._supervisor.stages import MAX_PAYLOAD_BYTES


class MiddlewareService(Extension, frozen=True, kw_only=True):
    kind = "middleware"
    contract = "openshell.supervisor-middleware.contract"

    max_payload_bytes: Annotated[int, msgspec.Meta(ge=1, le=MAX_PAYLOAD_BYTES)] = MAX_PAYLOAD_BYTES

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name.startswith("openshell/"):
            raise ValueError("a `name` that begins with openshell/ is kept for built-in middleware")
        if self.grpc_endpoint.startswith("unix:"):
            raise ValueError("supervisors reach middleware over TCP, so unix:// is not supported")
