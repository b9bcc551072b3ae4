"""Load a provider profile. Each function raises PolicyError."""

from types import MappingProxyType

from nacre._hints import Any
from nacre._policy.document import parse_document, read_text
from nacre._policy.model import Problem
from nacre._policy.parse import build_binaries, build_endpoints
from nacre._policy.report import Report
from nacre._policy.shapes import Reader
from nacre._providers.profile import (
    Credential,
    HomeFile,
    Profile,
    ProfileFile,
    Setting,
    Setup,
    Stored,
)
from nacre._providers.profile_fields import PROFILE


def load_profile(path: str) -> tuple[Profile, list[Problem]]:
    """The profile in a file, and its warnings."""
    return parse_profile(read_text(path), path)


def parse_profile(text: str, source: str) -> tuple[Profile, list[Problem]]:
    from nacre._providers.profile_checks import check_profile  # built-in profiles need no checks

    report = Report(source)
    profile = read_profile(text, report)
    check_profile(profile, report)
    return profile, report.finish()


def read_profile(text: str, report: Report) -> Profile:
    """What can be read of the text, unvalidated. The rest is in the report."""
    fields = Reader(report).document(PROFILE, parse_document(text, report.source))
    credentials = tuple(map(_credential, fields.get("credentials", ())))
    files = tuple(ProfileFile(**item) for item in fields.get("files", ()))
    in_use = {"token_grant": any(item.token_grant for item in credentials)}
    return Profile(
        id=fields.get("id", ""),
        display_name=fields.get("display_name", ""),
        category=fields.get("category") or "other",
        credentials=credentials,
        endpoints=build_endpoints(fields, "", report),
        binaries=build_binaries(fields, "", report),
        origin=report.origin("id"),
        unsupported=tuple(feature for feature, used in in_use.items() if used),
        description=fields.get("description", ""),
        inference_capable=fields.get("inference_capable", False),
        discovery=fields.get("discovery", {}).get("credentials", ()),
        files=files,
        annotations=MappingProxyType(fields.get("annotations", {})),
        setup=_setup(fields.get("nacre", {})),
        resource_version=fields.get("resource_version", 0),
    )


def _credential(fields: dict[str, Any]) -> Credential:
    own = _with_stored(fields.pop("nacre", {}))
    return Credential(**{"name": "", **fields, **own})


def _setup(fields: dict[str, Any]) -> Setup:
    config = {key: Setting(**_with_stored(item)) for key, item in fields.get("config", {}).items()}
    home = tuple(HomeFile(**item) for item in fields.get("home", ()))
    return Setup(**{**fields, "config": config, "home": home})


def _with_stored(fields: dict[str, Any]) -> dict[str, Any]:
    return {**fields, "stored": Stored(**fields["stored"])} if "stored" in fields else fields
