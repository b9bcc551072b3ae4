"""A profile as an `openshell.v1` message, and back."""

from collections.abc import Mapping
from typing import Any

from nacre._api import pb
from nacre._api.fields import fill, plain, present, refusal
from nacre._api.policies import wire_endpoint
from nacre._policy.flow import flow
from nacre._providers.profile import Credential, Profile

# A catalogue must list every profile, so one that the message cannot hold in full is marked with
# this annotation. It is refused if it comes back, as it might bind a key more widely.
PARTIAL = "nacre/partial"


def profile_text(message: pb.ProviderProfile) -> str:
    """Text for `parse_profile`. Raises PolicyError."""
    if PARTIAL in message.annotations:
        lost = message.annotations[PARTIAL]
        raise refusal("", f"this copy of the profile lacks {lost}; use `nacre profile export`")
    for n, endpoint in enumerate(message.endpoints):
        if endpoint.HasField("credential_binding"):
            raise refusal(f"endpoints[{n}].credential_binding", "a profile cannot have this")
    return flow(plain(message)) + "\n"


def profile_message(profile: Profile) -> pb.ProviderProfile:
    fields = {
        "id": profile.id,
        "display_name": profile.display_name,
        "description": profile.description,
        "category": profile.category,
        "inference_capable": profile.inference_capable,
        "credentials": [_credential(credential) for credential in profile.credentials],
        "discovery": present({"credentials": profile.discovery}),
        "endpoints": [wire_endpoint(endpoint) for endpoint in profile.endpoints],
        "binaries": [{"path": binary.path} for binary in profile.binaries],
        "files": [file._asdict() for file in profile.files],
        "annotations": profile.annotations,
        "nacre": any(profile.setup),
    }
    message = pb.ProviderProfile()
    if lost := list(fill(message, present(fields))):
        message.annotations[PARTIAL] = ", ".join(lost)
    return message


def _credential(credential: Credential) -> dict[str, Any]:
    fields = credential._asdict()
    for name in ("refresh", "token_grant"):
        fields[name] = _with_durations(fields[name] or {})
    return present(fields)


def _with_durations(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A file may say `cache_ttl: 30s` or `cache_ttl_seconds: 30`."""
    return {
        name.removesuffix("_seconds"): f"{value}s" if name.endswith("_seconds") else value
        for name, value in present(fields).items()
    }
