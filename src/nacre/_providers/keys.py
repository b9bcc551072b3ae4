"""Secrets, the placeholders that stand for them, and the endpoints they are bound to."""

import os
import re
import time
from _blake2 import blake2s
from collections.abc import Mapping, Sequence

from nacre._policy.model import Endpoint, Policy, PolicyError, Problem
from nacre._providers.profile import Credential, Profile

PLACEHOLDER_PREFIX = "openshell:resolve:env:"
SHORTEST_REAL_SECRET = 8  # a shorter one is a dummy, and would be found in ordinary text
NEVER_INSIDE = ("GOOGLE_SERVICE_ACCOUNT_KEY",)  # a profile may list it, but it only gets tokens


class Key:
    """Not a tuple, so that no `repr` or traceback can show the secret."""

    def __init__(
        self, provider: str, credential: Credential, secret: str, endpoints: Sequence[Endpoint]
    ) -> None:
        self.provider = provider
        self.credential = credential
        self.endpoints = endpoints
        self.expires = 0.0  # in seconds since 1970, or never
        # The number comes from the provider's name, so a placeholder outlives rotation.
        # It always ends alike, for a client that remembers a key by its last characters.
        number = int.from_bytes(blake2s(provider.encode(), digest_size=4).digest()) * 100
        self.placeholders = {
            name: f"{PLACEHOLDER_PREFIX}v{number}_{name}" for name in credential.env_vars
        }
        self.placeholder = self.placeholders[credential.env_vars[0]]
        # Each spelling in which the secret may come back, and what to show for it.
        self.forms: dict[bytes, bytes] = {}
        self._take(secret)

    @property
    def expired(self) -> bool:
        return self.expires > 0 and self.expires <= time.time()

    def refresh(self) -> None:
        """Called before each use. A login that cannot be read now keeps its last value."""
        secret = self.credential.read() if self.credential.read else ""
        if secret and secret != self.secret and is_clean(secret):
            self._take(secret)

    def _take(self, secret: str) -> None:
        self.secret = secret
        if len(secret) >= SHORTEST_REAL_SECRET:
            self.forms[os.fsencode(secret)] = self.placeholder.encode()


def discover_keys(
    profiles: Sequence[Profile], policy: Policy, environ: Mapping[str, str], notes: list[str]
) -> list[Key]:
    """Read each profile's secrets from the caller's environment, or else from a stored login.

    Credentials with the same first variable are one key, bound to the endpoints of them all.
    """
    sharing: dict[str, list[tuple[Profile, Credential]]] = {}
    for profile in profiles:
        for credential in profile.credentials:
            if credential.env_vars:
                sharing.setdefault(credential.env_vars[0], []).append((profile, credential))
    keys = (_discover(users, policy, environ, notes) for users in sharing.values())
    return [key for key in keys if key]


def _discover(
    users: Sequence[tuple[Profile, Credential]],
    policy: Policy,
    environ: Mapping[str, str],
    notes: list[str],
) -> Key | None:
    variables = tuple(dict.fromkeys(name for _, item in users for name in item.env_vars))
    profile, credential = users[0]
    if name := next((name for name in variables if environ.get(name)), None):
        secret, credential = environ[name], credential._replace(stored=None, read=None)
    else:
        name, secret = variables[0], ""
        for _, credential in users:
            if credential.read and (secret := credential.read()):
                break
    if not secret:
        for profile, credential in users:
            if credential.required:
                raise _error(profile, f"{' or '.join(credential.env_vars)} is not set",
                             "export it in the shell that runs nacre")  # fmt: skip
        return None
    if not is_clean(secret):
        source = credential.stored.file if credential.stored else name
        raise _error(profile, f"{source} holds a line break, a control character or white "
                     "space at an end", "set it to the secret alone")  # fmt: skip
    if len(secret) < SHORTEST_REAL_SECRET:
        notes.append(f"{name} is too short to be told from other text in a reply")
    endpoints = [place for user, item in users for place in _binding(user, item, policy)]
    if not endpoints:
        notes.append(f"{name} is withheld: no endpoint has a credential_binding for it")
    return Key(profile.id, credential._replace(env_vars=variables), secret, endpoints)


def is_clean(secret: str) -> bool:
    return secret == secret.strip() and secret.isprintable()


def safe_name(word: str) -> str:
    """For a message about a name that is not known, and so may be a secret in the wrong place."""
    return word if re.fullmatch(r"[A-Z_]{1,64}|[a-z_]{1,24}", word) else "of that name"


def placeholder_variables(keys: Sequence[Key]) -> dict[str, str]:
    """A variable that several keys list goes to the one that lists it soonest, among fewest."""
    claims = [
        ((position, len(key.placeholders)), name, text)
        for key in keys
        if key.endpoints
        for position, (name, text) in enumerate(key.placeholders.items())
    ]
    return {name: text for _, name, text in sorted(claims, reverse=True)}


def bound_endpoints(profile: Profile, policy: Policy) -> Sequence[Endpoint]:
    """Where any of the profile's credentials may go."""
    places = (place for item in profile.credentials for place in _binding(profile, item, policy))
    return list({id(place): place for place in places}.values())


def _binding(profile: Profile, credential: Credential, policy: Policy) -> list[Endpoint]:
    endpoints = (
        credential.endpoints
        or profile.endpoints
        or [
            endpoint
            for rule in policy.rules
            for endpoint in rule.endpoints
            if endpoint.credential_binding == profile.id
        ]
    )
    return [place for place in endpoints if not credential.hosts or place.host in credential.hosts]


def check_attachments(profiles: Sequence[Profile], policy: Policy) -> None:
    """Refuse providers that cannot be honoured, alone or together."""
    suppliers: dict[tuple[str, ...], tuple[str, tuple[str, ...]]] = {}
    for profile in profiles:
        if profile.unsupported:
            raise _error(profile, f"{', '.join(profile.unsupported)}: not supported", "")
        for item in (item for item in profile.credentials if item.env_vars):
            style = (item.auth_style, item.header_name.lower(), item.query_param)
            other, theirs = suppliers.setdefault(item.env_vars[:1], (profile.id, style))
            if style != theirs:
                message = f"provider {other} also supplies {item.env_vars[0]}, in another style"
                raise _error(profile, message, "attach only one of the two")
    bindable = {profile.id for profile in profiles if not profile.endpoints}
    for endpoint in (endpoint for rule in policy.rules for endpoint in rule.endpoints):
        if endpoint.credential_binding and endpoint.credential_binding not in bindable:
            raise PolicyError(
                Problem(
                    endpoint.origin,
                    "credential_binding.provider",
                    f"{endpoint.credential_binding!r} is not an attached provider without "
                    "endpoints of its own",
                    "attach such a profile with --provider, or remove the binding",
                )
            )


def with_placeholders(text: str, keys: Sequence[Key]) -> str:
    for key in keys:
        if key.forms:
            text = text.replace(key.secret, key.placeholder)
    return text


def _error(profile: Profile, message: str, fix: str) -> PolicyError:
    return PolicyError(Problem(profile.origin, "", message, fix))
