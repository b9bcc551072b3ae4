"""Which service is asked about which call. Anything that would not be enforced stops the start."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from nacre._extensions.client import said
from nacre._gateway.interceptors.config import Interceptor, Phase

SERVICE = "openshell.v1.OpenShell"
INTERCEPTABLE = frozenset(
    {
        *("CreateSandbox", "DeleteSandbox", "AttachSandboxProvider", "DetachSandboxProvider"),
        *("CreateProvider", "UpdateProvider", "DeleteProvider"),
        *("ConfigureProviderRefresh", "RotateProviderCredential", "DeleteProviderRefresh"),
        *("ImportProviderProfiles", "UpdateProviderProfiles", "DeleteProviderProfile"),
        *("UpdateConfig", "SubmitPolicyAnalysis"),
        *("ApproveDraftChunk", "RejectDraftChunk", "ApproveAllDraftChunks", "ClearDraftChunks"),
        # Nothing in Nacre does what these do, so a binding holds and is never asked.
        *("ExposeService", "DeleteService", "EditDraftChunk", "UndoDraftChunk"),
    }
)
_PHASES: dict[int, Phase] = {2: "modify_operation", 3: "validate", 4: "post_commit"}


class Binding(NamedTuple):
    service: Interceptor
    id: str
    method: str
    phase: Phase
    fail_open: bool


def bindings_of(service: Interceptor, manifest: Any) -> list[Binding]:
    """In the manifest's order. Raises SetupError."""
    if manifest.provider_profiles:
        raise service.unusable("provider_profiles is not supported: import the profiles instead")
    trusting = service.binding_policy == "dynamic"
    wanted = {(bound.rpc, phase): bound for bound in service.bindings for phase in bound.phases}
    declared = list(_declared(service, manifest))
    if missing := wanted.keys() - {(rpc, phase) for _, rpc, phase in declared}:
        raise service.unusable(f"it does not offer {' '.join(min(missing))}, which `bindings` has")
    found = []
    for offer, rpc, phase in declared:
        what, bound = said(f"{rpc} {phase}"), wanted.get((rpc, phase))
        if not bound and service.binding_policy == "exact":
            raise service.unusable(f"it asks for {what}, which `bindings` lacks")
        if not bound and (not trusting or any(rpc == other.rpc for other in service.bindings)):
            continue
        owner, _, method = rpc.rpartition("/")
        if owner != SERVICE or method not in INTERCEPTABLE:
            raise service.unusable(
                f"{said(rpc) or 'a call with no name'} cannot be intercepted\n"
                '  to leave that binding out, list the others with binding_policy = "allowlist"'
            )
        policy = (
            (bound and bound.failure_policy)
            or (trusting and offer.failure_policy)
            or service.failure_policy
            or (trusting and manifest.failure_policy)
            or "fail_closed"
        )
        if policy not in ("fail_closed", "fail_open"):
            raise service.unusable(f"the failure policy '{said(policy)}' of {what} is unknown")
        if phase == "post_commit" and policy != "fail_open":
            raise service.unusable(f"{what} cannot undo a change, so it must be fail_open")
        found.append(Binding(service, offer.id, method, phase, policy == "fail_open"))
    return found


def _declared(service: Interceptor, manifest: Any) -> Iterator[tuple[Any, str, Phase]]:
    for offer in manifest.bindings:
        named = offer.selector
        rpc = named.rpc or "/".join(filter(None, (named.service, named.method)))
        if not offer.phases or not set(offer.phases) <= _PHASES.keys():
            raise service.unusable(f"its binding to {said(rpc)} has no phase, or an unknown one")
        yield from ((offer, rpc, _PHASES[number]) for number in dict.fromkeys(offer.phases))
