"""What a proof about two files leaves open, though the proof itself is right."""

from nacre._policy.conflicts import hosts_overlap
from nacre._policy.load import load_policy
from nacre._policy.model import Endpoint, PolicyError, Problem
from nacre._prover.findings import Undecided
from nacre._prover.subject import Subject

_OPTIONS = (
    "request_body_credential_rewrite",
    "websocket_credential_rewrite",
    "allow_uninspected_credentials",
    "credential_signing",
)


def boundary_warnings(path: str) -> list[Problem]:
    """A boundary is never run, so this is the one chance to say that it is not what it seems."""
    try:
        return load_policy(path)[1]
    except PolicyError as error:
        return [problem._replace(warning=True) for problem in error.problems]


def unbound_options(ours: Subject, theirs: Subject) -> tuple[Undecided, ...]:
    """New options for a credential that no named provider supplies. A file may yet meet one."""
    bound = [endpoint for secret in ours.secrets for endpoint in secret.endpoints]
    others = [endpoint for rule in theirs.policy.rules for endpoint in rule.endpoints]
    return tuple(
        Undecided(
            "unsupported",
            "unsupported_policy_shape",
            f"{endpoint.origin}: what {option} allows depends on the credential for that host: "
            "name its provider with --provider",
        )
        for rule in ours.policy.rules
        for endpoint in rule.endpoints
        for option in _OPTIONS
        if getattr(endpoint, option)
        if not any(hosts_overlap(endpoint.host, other.host) for other in bound)
        if not any(_has_too(other, endpoint, option) for other in others)
    )


def _has_too(other: Endpoint, endpoint: Endpoint, option: str) -> bool:
    same = all(getattr(other, name) == getattr(endpoint, name) for name in ("host", "path", option))
    return same and set(endpoint.ports) <= set(other.ports)
