"""One side of a comparison: a policy, with the rules and the secrets of its providers."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from nacre._policy.compose import extend
from nacre._policy.document import read_text
from nacre._policy.load import parse_unvalidated
from nacre._policy.model import Endpoint, Policy, Problem
from nacre._providers.attachment import Host, attach
from nacre._providers.catalog import find_profile
from nacre._providers.keys import bound_endpoints
from nacre._providers.profile import Credential, Profile, provider_rule


class Secret(NamedTuple):
    """Two sides speak of the same secret if they take it from the same `source`."""

    source: str
    provider: str
    endpoints: tuple[Endpoint, ...]  # where it may be sent


class Subject(NamedTuple):
    policy: Policy  # with its providers' rules
    profiles: tuple[Profile, ...] = ()
    secrets: tuple[Secret, ...] = ()
    links: Mapping[str, str] | None = None  # where its paths really lead, if that is known


def subject(policy: Policy, profiles: Sequence[Profile] = ()) -> Subject:
    """`policy` is without the rules of these attached profiles."""
    return effective(extend(policy, [provider_rule(p, p.id) for p in profiles]), profiles)


def effective(policy: Policy, profiles: Sequence[Profile]) -> Subject:
    """`policy` already has the rules of these attached profiles."""
    return Subject(policy, tuple(profiles), tuple(_secrets(policy, profiles)))


def _outside_the_work_folder(path: str) -> bool:
    return not os.path.realpath(path).startswith(os.path.join(os.getcwd(), ""))


def load_profiles(
    providers: Sequence[str],
    config: Sequence[str] = (),
    environ: Mapping[str, str] = os.environ,
    trusted: Callable[[str], bool] = _outside_the_work_folder,
) -> tuple[list[Profile], list[Problem]]:
    """The values of `--provider[-config]` as attached profiles, with their warnings.

    A package registry is taken from this user's `trusted` settings, as in a run. No key is needed:
    every way to sign in that a profile has is kept, whichever this user would take.
    """
    configured = {flag.partition(".")[0] for flag in config}
    profiles, warnings = list[Profile](), list[Problem]()
    for profile, problems in map(find_profile, dict.fromkeys(providers)):
        files = profile.files if profile.id in configured else ()  # they would need config
        profiles.append(profile._replace(files=files, setup=profile.setup._replace(sign_in="")))
        warnings += problems
    home = os.path.realpath(environ.get("HOME") or os.path.expanduser("~"))
    return list(attach(profiles, config, Host(environ, home, trusted))), warnings


def load_subject(
    path: str,
    providers: Sequence[str] = (),
    config: Sequence[str] = (),
    environ: Mapping[str, str] = os.environ,
    trusted: Callable[[str], bool] = _outside_the_work_folder,
) -> Subject:
    """A policy file, parsed and not validated, with its providers."""
    policy = parse_unvalidated(read_text(path), path)
    return subject(policy, load_profiles(providers, config, environ, trusted)[0])


def _secrets(policy: Policy, profiles: Sequence[Profile]) -> Iterator[Secret]:
    """Credentials with one first variable are one key, which any of their sources can fill."""
    keys: dict[str, list[tuple[Profile, Credential]]] = {}
    for profile in profiles:
        for credential in profile.credentials:
            name = next(iter(credential.env_vars), f"{profile.id}'s {credential.name}")
            keys.setdefault(name, []).append((profile, credential))
    for name, users in keys.items():
        sources = [name, *(variable for _, item in users for variable in item.env_vars)]
        sources += [f"{at.field} in {at.file}" for _, item in users if (at := item.stored)]
        for profile, item in users:
            places = tuple(bound_endpoints(profile._replace(credentials=(item,)), policy))
            yield from (Secret(source, profile.id, places) for source in dict.fromkeys(sources))
    # A binding counts even if its provider was not named, since a run could not do without it.
    for endpoint in (endpoint for rule in policy.rules for endpoint in rule.endpoints):
        if name := endpoint.credential_binding:
            yield Secret(f"provider {name}", name, (endpoint,))
