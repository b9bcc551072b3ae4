"""A provider profile: which credentials exist, where they belong and who may go there."""

import re
from collections.abc import Callable, Mapping
from types import MappingProxyType

from nacre._hints import Any, NamedTuple
from nacre._policy.model import PROVIDER_PREFIX, Binary, Endpoint, Origin, Rule

ADVICE = "nacre/advice"  # the annotation shown when the profile's rule refuses a request
# The refresh strategies with which a gateway gets tokens.
MINTED = (
    "oauth2_refresh_token",
    "oauth2_client_credentials",
    "google_service_account_jwt",
    "aws_sts_assume_role",
)


class Stored(NamedTuple):
    """A value in a JSON file on the host. Fields are keys joined by dots."""

    file: str = ""
    field: str = ""
    expires: str = ""  # the field that says when, in milliseconds since 1970


class Credential(NamedTuple):
    name: str
    env_vars: tuple[str, ...] = ()  # aliases of one value, in order of preference
    required: bool = False
    auth_style: str = ""
    header_name: str = ""
    query_param: str = ""
    path_template: str = ""
    description: str = ""
    stable_placeholder: bool = False
    refresh: Mapping[str, Any] | None = None  # validated, in the file's own field names
    token_grant: Mapping[str, object] | None = None  # likewise
    hosts: tuple[str, ...] = ()  # those of the profile's that it is bound to; all, if none
    stored: Stored | None = None
    read: Callable[[], str] | None = None  # once attached: the value, if no variable has it
    endpoints: tuple[Endpoint, ...] = ()  # of a registry's login, in place of the profile's


class ProfileFile(NamedTuple):
    path: str = ""
    content: str = ""
    env_var: str = ""


class Setting(NamedTuple):
    """Where a config value comes from when no flag gives it, in this order."""

    env_vars: tuple[str, ...] = ()
    stored: Stored | None = None
    default: str = ""


class HomeFile(NamedTuple):
    """Something in the sandbox's home: this text or, with none, the user's own file or folder."""

    path: str = ""
    content: str | None = None
    writable: bool = False
    source: str = ""  # where the user's is, if not at the same path


class Setup(NamedTuple):
    """The `nacre` block: what makes a client work with no flags."""

    sign_in: str = ""  # required or optional: the credentials are alternatives
    registry: str = ""  # pip or npm: the endpoints come from that tool's settings
    config: Mapping[str, Setting] = MappingProxyType({})
    environment: Mapping[str, str] = MappingProxyType({})
    commands: Mapping[str, tuple[str, ...]] = MappingProxyType({})  # name: its first arguments
    home: tuple[HomeFile, ...] = ()


class Profile(NamedTuple):
    id: str
    display_name: str
    category: str
    credentials: tuple[Credential, ...]
    endpoints: tuple[Endpoint, ...]
    binaries: tuple[Binary, ...]
    origin: Origin
    builtin: bool = False
    unsupported: tuple[str, ...] = ()  # features in use that `nacre run` cannot honour
    description: str = ""
    inference_capable: bool = False
    discovery: tuple[str, ...] = ()  # names of credentials
    files: tuple[ProfileFile, ...] = ()
    annotations: Mapping[str, str] = MappingProxyType({})
    setup: Setup = Setup()
    config: Mapping[str, str] = MappingProxyType({})  # once attached: the values
    resource_version: int = 0  # of the stored profile that this is an edit of


def renewed_with(profile: Profile, credential: Credential) -> list[Credential]:
    """The credential and those that its refresh also writes, or none if it has no such refresh."""
    refresh = credential.refresh or {}
    if refresh.get("strategy") not in MINTED:
        return []
    names = [output["credential"] for output in refresh.get("additional_outputs", ())]
    return [credential, *(item for item in profile.credentials if item.name in names)]


def provider_rule(profile: Profile, name: str) -> Rule:
    """The network rule that attaching the profile under this name adds."""
    key = PROVIDER_PREFIX + (re.sub(r"[^a-z0-9_]", "_", name.lower()).strip("_") or "unnamed")
    # An agent's executable has no fixed path, and a model's API is what the command is run for.
    # Nor has an SDK's or a package manager's, so their profiles list no binaries.
    for_command = profile.builtin and (
        profile.category in ("agent", "inference") or not profile.binaries
    )
    return Rule(
        key,
        profile.origin,
        key,
        profile.endpoints,
        profile.binaries,
        Origin("the command being run, and all it starts") if for_command else None,
        profile.annotations.get(ADVICE, ""),
    )
