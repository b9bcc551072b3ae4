"""`[[interceptors]]` in the gateway's settings."""

from typing import Annotated, ClassVar, Literal

import msgspec

from nacre._gateway.extensions import Extension

Phase = Literal["modify_operation", "validate", "post_commit"]
FailurePolicy = Literal["fail_closed", "fail_open"]


class Bound(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    rpc: str
    phases: Annotated[tuple[Phase, ...], msgspec.Meta(min_length=1)]
    failure_policy: FailurePolicy | None = None


class Interceptor(Extension, frozen=True, kw_only=True):
    kind: ClassVar[str] = "interceptor"
    contract: ClassVar[str] = "openshell.gateway-interceptor.contract"

    order: int = 0
    failure_policy: FailurePolicy | None = None
    binding_policy: Literal["dynamic", "allowlist", "exact"] = "dynamic"
    bindings: tuple[Bound, ...] = ()
    max_response_bytes: Annotated[int, msgspec.Meta(ge=1, le=16 << 20)] = 1 << 20
    max_patches: Annotated[int, msgspec.Meta(ge=0, le=1024)] = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.binding_policy != "dynamic" and not self.bindings:
            raise ValueError(f"the binding policy {self.binding_policy} needs `bindings`")
        pairs = [(bound.rpc, phase) for bound in self.bindings for phase in bound.phases]
        if len(set(pairs)) < len(pairs):
            raise ValueError("`bindings` has one phase of one call twice")
