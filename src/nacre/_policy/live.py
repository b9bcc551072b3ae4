"""One revision of a policy beside another: whether they are the same, and what cannot change."""

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from nacre._policy.compose import default_policy
from nacre._policy.dump import dump_policy
from nacre._policy.model import (
    PROVIDER_PREFIX,
    Origin,
    PathGrant,
    Policy,
    Problem,
    Quarantine,
    Rule,
)
from nacre._policy.parse import read_policy
from nacre._policy.report import Report, quoted
from nacre._policy.validate import check_policy

_NOWHERE = Origin("")


class Parsed(NamedTuple):
    text: str
    source: str
    policy: Policy
    hash: str
    warnings: list[Problem]
    provided: tuple[Rule, ...]  # providers' rules, in a text that was printed with them


def parse_revision(text: str, source: str) -> Parsed:
    """As `parse_policy`, but providers' rules are set aside for the caller to check."""
    report = Report(source)
    policy = read_policy(text, report)
    provided = provider_rules(policy)
    policy = policy._replace(rules=tuple(rule for rule in policy.rules if rule not in provided))
    check_policy(policy, report)
    return Parsed(text, source, policy, fingerprint(policy), report.finish(), provided)


def provider_rules(policy: Policy) -> tuple[Rule, ...]:
    return tuple(rule for rule in policy.rules if rule.key.startswith(PROVIDER_PREFIX))


def fingerprint(policy: Policy) -> str:
    """The same for two policies that print the same, wherever their parts came from."""
    return hashlib.sha256(dump_policy(bare(policy)).encode()).hexdigest()


def plain_text(policy: Policy) -> str:
    """With no word of the files and lines that it came from."""
    return dump_policy(bare(policy)).replace("  # \n", "\n")


def bare(value: Any) -> Any:
    """A policy, or any part of one, without its origins."""
    if isinstance(value, Origin):
        return _NOWHERE
    if not isinstance(value, tuple):
        return value
    return getattr(value, "_make", tuple)(map(bare, value))


def fixed_sections(policy: Policy) -> Policy:
    return policy._replace(rules=(), middlewares=(), quarantine=Quarantine())


class Difference(NamedTuple):
    field: str
    what: str
    widens: bool = False


def fixed_differences(running: Policy, new: Policy) -> Iterator[Difference]:
    """How `new` differs in the sections that a sandbox takes in only when it starts."""
    # Every sandbox gets these, so one that never had a list of its own loses nothing without them.
    implicit = default_policy().paths
    if bare(running.paths) != bare(implicit):
        implicit = ()
    named = {grant.path for grant in new.paths}
    kept = (*new.paths, *(grant for grant in implicit if grant.path not in named))
    for grant in running.paths:
        if not _covers(kept, grant):
            yield Difference(_list_of(grant), f"{quoted(grant.path)} is removed")
    for grant in new.paths:
        if not _covers(running.paths, grant):
            yield Difference(_list_of(grant), f"{quoted(grant.path)} is added", widens=True)
    before, after = ([grant.path for grant in policy.hidden] for policy in (running, new))
    for path in after:
        if path not in before:
            yield Difference("filesystem_policy.deny", f"{quoted(path)} is added")
    for path in before:
        if path not in after:
            yield Difference("filesystem_policy.deny", f"{quoted(path)} is removed", widens=True)
    for name, field in (
        ("include_workdir", "filesystem_policy.include_workdir"),
        ("landlock", "landlock.compatibility"),
        ("run_as_user", "process.run_as_user"),
        ("run_as_group", "process.run_as_group"),
    ):
        was, now = (str(getattr(policy, name)).lower() or "unset" for policy in (running, new))
        if was != now:
            yield Difference(field, f"this changes from {was} to {now}")


def _covers(grants: tuple[PathGrant, ...], wanted: PathGrant) -> bool:
    return any(grant.path == wanted.path and grant.writable >= wanted.writable for grant in grants)


def _list_of(grant: PathGrant) -> str:
    return f"filesystem_policy.{'read_write' if grant.writable else 'read_only'}"
