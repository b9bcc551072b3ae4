"""A sandbox and a limit as the prover compares them: with the host's files where they really are.

All of it reads the disk, so it is for a thread.
"""

import os
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from nacre._gateway.boundaries.record import Boundary, Permitted
from nacre._gateway.runtime import Plan
from nacre._gateway.runtime.grants import compose
from nacre._gateway.runtime.prepare import with_grants
from nacre._policy.load import parse_unvalidated
from nacre._policy.model import Origin, PathGrant, Policy
from nacre._prover.subject import Subject, effective, subject
from nacre._providers.attachment import Host, attach, without_host_files
from nacre._providers.catalog import find_profile
from nacre._providers.load import parse_profile
from nacre._providers.profile import Profile
from nacre._runner.assemble import OWN_FOLDER
from nacre._runner.furnish import find_shares
from nacre._runner.within import links_of
from nacre._workspace.allowance import Allowance
from nacre._workspace.gpu import gpu_claims
from nacre._workspace.implicit import (
    STANDARD_DEVICES,
    implicit_grants,
    work_grants,
    writable_folders,
)
from nacre._workspace.paths import Sides, beyond
from nacre._workspace.places import NO_WORKDIR, SPARE_HOME, Places, find_places
from nacre._workspace.view import is_hosts, is_own

_SPECIAL = re.compile(r"[*?[\]{}\\]")


class Side(NamedTuple):
    subject: Subject  # the work folder is among its paths, and each `deny` is as it was written
    added: list[PathGrant]  # the read-only paths that Nacre grants by itself
    places: Places
    writable: list[str]  # the host's folders in which an agent may have written
    inside: Sides = Sides()  # where its programs are
    allowed: Allowance | None = None  # for a guest's: all that it may learn of the host's files

    @property
    def work(self) -> str:
        return OWN_FOLDER if self.places.work == NO_WORKDIR else self.places.work


def sandbox_side(plan: Plan) -> Side:
    grants, places = compose(plan), _places(plan)
    devices = gpu_claims() if plan.gpu else []
    composed, policy = with_grants(plan, grants, places, devices), grants.policy
    asked = {*policy.paths, *devices, *(g for share in composed.shares for g in share.grants)}
    added = [g for g in composed.policy.paths if g not in asked and not g.writable]
    added = [g for g in added if is_hosts(g.path, composed.places)]
    # An image's files are the sandbox's own, like its /tmp.
    named = [g for g in policy.paths if not plan.image or g.path in STANDARD_DEVICES]
    policy = policy._replace(paths=(*named, *devices))
    policy = policy._replace(sandbox="", host_ports=None)  # so that twins share a proof
    writable = writable_folders(policy, places)
    side = Side(effective(policy, grants.profiles), added, places, writable, composed.places.sides)
    return _with_files(side._replace(allowed=plan.allowed), places)


def boundary_side(boundary: Boundary, sandbox: Side) -> Side:
    """Its profiles take the gateway's settings, since a caller chooses a sandbox's."""
    own = find_places("/", os.environ, True)
    permitted = boundary_subject(boundary, own.home, sandbox.writable)
    places = sandbox.places
    if places.shares_home:  # `include_workdir` stands for a project, and not for all the keys
        places = places._replace(work=NO_WORKDIR)
    allowed = None if boundary.local else sandbox.allowed
    return _with_files(Side(permitted, [], places, sandbox.writable, allowed=allowed), own)


def boundary_subject(boundary: Boundary, home: str, writable: Sequence[str] = ()) -> Subject:
    profiles = list(map(_profile, boundary.profiles))
    if boundary.local:
        host = Host(os.environ, home, lambda path: beyond(path, writable))
    else:
        host = Host({}, SPARE_HOME, lambda _: False)
        profiles = list(map(without_host_files, profiles))
    profiles = attach(profiles, (), host)
    return subject(_policy(boundary.text, boundary.source), profiles)


def pair(sandbox: Side, limit: Side) -> tuple[Subject, Subject]:
    """What Nacre grants by itself, both sides get. The limit's `deny` still holds in there."""
    nothing = Policy(Origin(""), include_workdir=False)
    free = [PathGrant(OWN_FOLDER, True, Origin("its own folder")), *sandbox.added, *limit.added]
    usual = implicit_grants(nothing, sandbox.places, (), {}, toolchains=False)
    free += [grant for grant in usual if not is_own(grant.path, sandbox.places)]
    ours = _placed(sandbox, sandbox.added, [sandbox.work], (), sandbox.inside)
    writable = [*sandbox.writable, *limit.writable]
    return ours, _placed(limit, free, [sandbox.work, limit.work], writable, sandbox.inside)


def _with_files(side: Side, owner: Places) -> Side:
    """A sandbox's own /tmp or home is no grant of the host's, nor of anything in it."""
    policy, profiles, places = side.subject.policy, side.subject.profiles, side.places
    paths = [grant for grant in policy.paths if not is_own(grant.path, places)]
    paths += work_grants(policy, places)
    if places.work == NO_WORKDIR and policy.include_workdir:
        paths.append(PathGrant(OWN_FOLDER, True, Origin("its own folder")))
    paths += [g for share in find_shares(profiles, owner, side.writable) for g in share.grants]
    return side._replace(
        subject=side.subject._replace(
            policy=policy._replace(paths=tuple(paths), include_workdir=False),
            profiles=tuple(map(_plain, profiles)),
        )
    )


def _placed(
    side: Side,
    more: Sequence[PathGrant],
    works: Iterable[str],
    distrusted: Sequence[str],
    inside: Sides,
) -> Subject:
    """A link in a `distrusted` folder widens nothing: an agent could have made it. One that
    is wholly outside what is `allowed` leads to nothing in the sandbox, and is not told of."""
    policy, allowed = side.subject.policy, side.allowed
    hidden = [
        grant._replace(path=_anchored(grant.path, work))
        for work in dict.fromkeys(works)
        for grant in policy.hidden
    ]
    policy = policy._replace(paths=(*policy.paths, *more), hidden=tuple(dict.fromkeys(hidden)))
    denied = [_named_outright(grant.path) for grant in policy.hidden]
    links = {
        path: found.real
        for path, found in links_of(policy, denied, inside).items()
        if not found.link_in(distrusted) or path in denied
        if not allowed
        or inside.in_image(path)
        or any(allowed.holds(end, False) for end in (path, found.real))
    }
    return side.subject._replace(policy=policy, links=links)


def _anchored(pattern: str, work: str) -> str:
    if pattern.startswith(("/", "~")):
        return pattern
    start = _SPECIAL.sub(r"\\\g<0>", work.rstrip("/"))
    return f"{start}/{pattern}" if "/" in pattern else f"{start}/**/{pattern}"


def _named_outright(pattern: str) -> str:
    wild = _SPECIAL.search(pattern)
    return os.path.normpath(os.path.dirname(pattern[: wild.start()]) if wild else pattern)


def _plain(profile: Profile) -> Profile:
    """What it shares is among the granted paths, and a proof needs no secret."""
    credentials = tuple(item._replace(read=None) for item in profile.credentials)
    return profile._replace(credentials=credentials, setup=profile.setup._replace(home=()))


def _places(plan: Plan) -> Places:
    """The work folder need not exist any more."""
    if not plan.host:
        return Places(NO_WORKDIR, SPARE_HOME, "")
    work = os.path.realpath(plan.host.workdir or NO_WORKDIR)
    return find_places("/", plan.host.environ, True)._replace(work=work)


@lru_cache(8)
def _policy(text: str, source: str) -> Policy:
    return parse_unvalidated(text, source)


@lru_cache(64)
def _profile(permitted: Permitted) -> Profile:
    """With every way to sign in, and without the files that would need config."""
    name, text = permitted.id, permitted.text
    profile = (parse_profile(text, f"profile {name}") if text else find_profile(name))[0]
    return profile._replace(setup=profile.setup._replace(sign_in=""), files=())
