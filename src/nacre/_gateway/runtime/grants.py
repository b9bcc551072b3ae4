"""From a plan to what can change while its sandbox runs: rules, keys and variables."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nacre._gateway.runtime.plan import Plan, Provider
from nacre._policy.compose import check_effective, extend
from nacre._policy.globs import host_matches
from nacre._policy.model import Origin, Policy, PolicyError, Problem
from nacre._providers.attachment import Host, check_sign_in, fit, without_host_files, without_logins
from nacre._providers.keys import (
    NEVER_INSIDE,
    Key,
    bound_endpoints,
    check_attachments,
    discover_keys,
)
from nacre._providers.profile import Credential, Profile, provider_rule
from nacre._supervisor.stages import load_stages
from nacre._workspace.implicit import writable_folders
from nacre._workspace.paths import beyond
from nacre._workspace.places import NO_WORKDIR, SPARE_HOME, Places


class Grants(NamedTuple):
    policy: Policy  # with the providers' rules
    profiles: list[Profile]  # each with its provider's name as its id
    keys: list[Key]
    notes: list[str]


class _Supply(NamedTuple):
    """A credential's value. It is filed under the first of the credential's variables."""

    providers: list[Provider]
    value: str
    expires: int

    def __repr__(self) -> str:
        return "a secret"


def compose(plan: Plan) -> Grants:
    supplies = _supplies(plan.providers)
    secrets = {name: supply.value for name, supply in supplies.items()}
    profiles = _profiles(plan, secrets)
    rules = [] if plan.policy_is_global else [provider_rule(p, p.id) for p in profiles]
    policy = extend(plan.policy, rules)
    check_attachments(profiles, policy)
    check_effective(policy, [e for p in profiles for e in bound_endpoints(p, policy)])
    load_stages(policy, plan.remotes)
    notes: list[str] = []
    try:
        check_sign_in(profiles, secrets, notes)
    except PolicyError as error:  # logging out on the host must not cut the sandbox off
        notes.append(f"{error.problems[0].origin} has no key, and no login was found")
    keys = discover_keys([_usable(p, supplies) for p in profiles], policy, secrets, notes)
    for key in keys:
        if supply := supplies.get(key.credential.env_vars[0]):
            key.expires = supply.expires / 1000
        for name in key.placeholders.keys() & plan.environment.keys():
            message = f"the sandbox's environment sets {name}, a secret of provider {key.provider}"
            raise _error(key.provider, message, "leave it out: inside, it holds a placeholder")
    return Grants(policy, profiles, keys, notes)


def _supplies(providers: Sequence[Provider]) -> dict[str, _Supply]:
    """Profiles that list the same variable share its key, so it must have one value. An agent's
    own key gives way to another provider's."""
    supplies: dict[str, _Supply] = {}
    for provider in sorted(providers, key=lambda each: bool(each.profile.setup.sign_in)):
        for credential in provider.profile.credentials:
            held = next(filter(provider.secrets.get, credential.env_vars), None)
            if not held or held in NEVER_INSIDE:
                continue
            name = credential.env_vars[0]
            own = _Supply([], provider.secrets[held], provider.expires.get(held, 0))
            known = supplies.setdefault(name, own)
            if known.value == own.value:
                expires = min(filter(None, (known.expires, own.expires)), default=0)
                supplies[name] = _Supply([*known.providers, provider], own.value, expires)
            elif known.providers[0].profile.setup.sign_in or not provider.profile.setup.sign_in:
                message = f"provider {known.providers[0].name} also supplies {name}"
                raise _error(provider.name, message, "attach only one of the two")
    return supplies


def _usable(profile: Profile, supplies: Mapping[str, _Supply]) -> Profile:
    """Without the credentials that it lacks, or another provider's would be sent to its hosts.

    That is only for an agent, whose profile lists the keys that it can borrow.
    """

    def has(credential: Credential) -> bool:
        if supply := supplies.get(credential.env_vars[0]):
            owners = [provider.name for provider in supply.providers]
            return profile.id in owners or bool(profile.setup.sign_in)
        return bool(credential.read) and not any(map(supplies.get, credential.env_vars))

    usable = (item for item in profile.credentials if item.env_vars and has(item))
    return profile._replace(credentials=tuple(item._replace(required=False) for item in usable))


def _profiles(plan: Plan, secrets: Mapping[str, str]) -> list[Profile]:
    if not plan.providers:
        return []
    profiles = list(map(_profile, plan.providers))
    if plan.host:
        home = os.path.realpath(plan.host.environ.get("HOME") or os.path.expanduser("~"))
        work = os.path.realpath(plan.host.workdir or NO_WORKDIR)
        of_host = plan.policy._replace(paths=()) if plan.image else plan.policy
        writable = writable_folders(of_host, Places(work, home, ""))
        host = Host({**plan.host.environ, **secrets}, home, lambda path: beyond(path, writable))
    else:
        profiles = list(map(without_host_files, profiles))
        host = Host(secrets, SPARE_HOME, lambda _: False)
    return fit(profiles, {p.name: p.config for p in plan.providers}, host)


def _profile(provider: Provider) -> Profile:
    profile = provider.profile._replace(id=provider.name)
    if profile.setup.sign_in and provider.secrets:
        profile = without_logins(profile)  # it was given a key, so that is the way in
    for key, url in provider.config.items():
        if re.fullmatch(r"[A-Z][A-Z0-9_]*_BASE_URL", key):
            environment = {**profile.setup.environment, key: f"{{{{config.{key}}}}}"}
            profile = profile._replace(setup=profile.setup._replace(environment=environment))
            named = re.match(r"https?://([^/:?#@]+)(?::[0-9]+)?(?:[/?#]|$)", url.lower())
            if not (named and any(host_matches(e.host, named[1]) for e in profile.endpoints)):
                profile = profile._replace(endpoints=())  # the key is for another service
    return profile


def _error(provider: str, message: str, fix: str) -> PolicyError:
    return PolicyError(Problem(Origin(f"provider {provider}"), "", message, fix))
