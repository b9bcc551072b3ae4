"""Proves a run inside a boundary before it starts, with this machine's links followed."""

import os
from collections.abc import Mapping, Sequence

from nacre._policy.hidden import split_hidden
from nacre._policy.model import Origin, PathGrant, Policy, PolicyError, Problem
from nacre._prover.compare import compare
from nacre._prover.doubts import boundary_warnings
from nacre._prover.output import example, one_per_rule, why
from nacre._prover.subject import effective, load_subject
from nacre._runner.compose import Composed
from nacre._runner.furnish import find_shares
from nacre._workspace.implicit import implicit_grants, writable_folders
from nacre._workspace.paths import Resolved, Sides, beyond
from nacre._workspace.view import is_own

MAX_SHOWN = 10
_HOST = Sides()


def prove_within(
    composed: Composed,
    boundary_file: str,
    providers: Sequence[str] = (),
    environ: Mapping[str, str] = os.environ,
    inside: Sides = _HOST,
) -> None:
    """Raises PolicyError unless it is proven. `providers` are the boundary's. `inside` is
    where programs are."""
    places = composed.places
    writable = writable_folders(composed.policy, places)
    boundary = load_subject(boundary_file, providers, (), environ, lambda p: beyond(p, writable))
    composed.warnings.extend(boundary_warnings(boundary_file))

    def on_host(policy: Policy, grants: Sequence[PathGrant]) -> Policy:
        """The sandbox's own /tmp or home is no grant of the host's, nor of anything in it."""
        return policy._replace(paths=tuple(g for g in grants if not is_own(g.path, places)))

    # What Nacre grants by itself, both sides get. The boundary's `deny` still holds in there.
    granted = [*composed.policy.paths, *composed.path_flags]
    asked = {*composed.path_flags, *(grant for share in composed.shares for grant in share.grants)}
    free = [g for g in granted if not (g.writable or g.origin.line or g in asked)]
    free += implicit_grants(boundary.policy, places, (), environ, toolchains=False)
    free += [g for share in find_shares(boundary.profiles, places, writable) for g in share.grants]
    ours = on_host(composed.policy._replace(include_workdir=False), granted)
    theirs = on_host(boundary.policy, [*boundary.policy.paths, *free])
    # A link that an agent could have made widens nothing in the boundary.
    ours_lead = {path: found.real for path, found in _links(ours, places.work, inside).items()}
    theirs_lead = {
        path: found.real
        for path, found in _links(theirs, places.work, inside).items()
        if path in _denied(theirs, places.work) or not found.link_in(writable)
    }
    # What they share is among the granted paths.
    profiles = [p._replace(setup=p.setup._replace(home=())) for p in composed.profiles]
    answer = compare(
        effective(ours, profiles)._replace(links=ours_lead),
        boundary._replace(policy=theirs, links=theirs_lead),
        workdir=places.work,
    )
    problems = [
        Problem(
            finding.origin,
            "",
            f"this goes beyond {boundary_file}: {why(finding)}",
            f"counterexample: {example(finding)}",
        )
        for finding in one_per_rule(answer.findings)
    ]
    problems += [
        Problem(Origin(boundary_file), "", f"the run is not proven within it: {undecided.reason}")
        for undecided in answer.undecided
    ]
    if len(problems) > MAX_SHOWN:
        rest = Problem(Origin(boundary_file), "", f"and {len(problems) - MAX_SHOWN} more")
        problems[MAX_SHOWN:] = [rest]
    if problems:
        raise PolicyError(*problems)


def _denied(policy: Policy, work: str) -> list[str]:
    return [split_hidden(grant.path, work)[0] for grant in policy.hidden]


def _links(policy: Policy, work: str, inside: Sides) -> dict[str, Resolved]:
    return links_of(policy, _denied(policy, work), inside)


def links_of(policy: Policy, denied: Sequence[str], inside: Sides) -> dict[str, Resolved]:
    """Where its names lead: programs in the image if there is one, and files on the host."""
    programs = [b.path for rule in policy.rules for b in rule.binaries if "*" not in b.path]
    files = [*(grant.path for grant in policy.paths), *denied]
    return {
        path: side.resolve(path)
        for side, paths in ((inside, programs), (_HOST, files))
        for path in paths
        if path.startswith("/") and "\0" not in path
    }
