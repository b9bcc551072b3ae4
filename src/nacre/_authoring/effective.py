"""A policy with its providers, checked as `nacre run` would check it."""

import os
from collections.abc import Sequence

from nacre._policy.compose import check_effective, default_policy
from nacre._policy.globs import selects_path
from nacre._policy.learning import covers
from nacre._policy.load import load_policy
from nacre._policy.model import Endpoint, Policy, Problem
from nacre._prover.subject import Subject, load_profiles, subject
from nacre._providers.keys import check_attachments


def load_effective(
    path: str | None, providers: Sequence[str] = (), config: Sequence[str] = ()
) -> tuple[Subject, list[Problem]]:
    """With its warnings. With no path, the default policy. Raises PolicyError."""
    policy, warnings = (default_policy(), []) if path is None else load_policy(path)
    profiles, problems = load_profiles(providers, config)
    effective = subject(policy, profiles)
    check_attachments(effective.profiles, effective.policy)
    check_effective(effective.policy, credentialed(effective))
    return effective._replace(links=links(effective.policy)), warnings + problems


def credentialed(effective: Subject) -> list[Endpoint]:
    return list({id(e): e for secret in effective.secrets for e in secret.endpoints}.values())


def providers_at(effective: Subject, host: str, port: int, path: str | None = None) -> list[str]:
    """Those with a credential that is bound there."""
    return sorted(
        {
            secret.provider
            for secret in effective.secrets
            for endpoint in secret.endpoints
            if covers(endpoint, host, port) and (path is None or selects_path(endpoint.path, path))
        }
    )


def links(policy: Policy) -> dict[str, str]:
    """Where the policy's binaries lead on this machine."""
    paths = {binary.path for rule in policy.rules for binary in rule.binaries}
    return {path: real for path in paths if "*" not in path and (real := resolved(path)) != path}


def resolved(path: str) -> str:
    return os.path.realpath(path) if path.startswith("/") and os.path.exists(path) else path
