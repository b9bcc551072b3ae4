"""What does not leave the machine: files, the process's identity, Landlock and tripwires."""

import re
from collections.abc import Iterator, Mapping

from nacre._policy.globs import path_glob
from nacre._policy.grammar import EVERYTHING, Choice, Glob
from nacre._policy.hidden import split_hidden
from nacre._policy.model import Burst, Origin, PathGrant, Policy
from nacre._prover import languages
from nacre._prover.findings import FileAccess, Finding, Setting, Undecided
from nacre._prover.logic import Logic
from nacre._prover.subject import Subject
from nacre._providers.profile import Profile
from nacre._providers.slots import config_slots, fill

_OR_BELOW = Choice(((), ("/", *EVERYTHING)))
_SOMEWHERE = "/work"  # stands for a work folder whose place is not known


def identity(candidate: Policy, boundary: Policy) -> Iterator[Finding | Undecided]:
    for field in ("run_as_user", "run_as_group"):
        written = Setting(field, getattr(boundary, field), getattr(candidate, field))
        theirs, ours = map(_identity, written[1:])
        if ours == theirs or theirs == "0":
            continue
        if ours == "0" or (ours.isdigit() and theirs.isdigit()):
            yield Finding("process", _file(candidate), written, f"the boundary runs as {theirs}")
        else:
            reason = f"whether {field} {ours} is the boundary's {theirs} depends on the image"
            yield Undecided("unsupported", "unsupported_policy_shape", reason)
    if boundary.landlock == "hard_requirement" != candidate.landlock:
        written = Setting("compatibility", boundary.landlock, candidate.landlock)
        yield Finding("landlock", _file(candidate), written, "the boundary requires Landlock")


def tripwires(candidate: Policy, boundary: Policy) -> Iterator[Finding]:
    """Whatever trips the boundary's must trip the candidate's, no later."""
    wires = zip(boundary.quarantine._fields, boundary.quarantine, candidate.quarantine, strict=True)
    for field, theirs, ours in wires:
        kept = _catches(ours, theirs) if isinstance(ours, Burst) else ours
        if theirs and not kept:
            written = Setting(field, _wire(theirs), _wire(ours))
            reason = f"the boundary has the tripwire {field}"
            reason += f", at {written.boundary}" if isinstance(theirs, Burst) else ""
            yield Finding("quarantine", _file(candidate), written, reason)


def _catches(ours: Burst, theirs: object) -> bool:
    """Their burst holds so many runs of our length, end to end. Evenly spaced is the worst case."""
    if ours.denials == 1 or not isinstance(theirs, Burst):
        return True
    return theirs.seconds <= ours.seconds * ((theirs.denials - 1) // (ours.denials - 1))


def _wire(value: object) -> str:
    if isinstance(value, Burst):
        return f"{value.denials} in {value.seconds} s"
    return "on" if value else ""


def _file(policy: Policy) -> Origin:
    """For a setting that may be there by being left out."""
    return Origin(policy.origin.source)


def _identity(name: str) -> str:
    if name.isascii() and name.isdigit():
        return name.lstrip("0") or "0"
    return {"": "sandbox", "root": "0"}.get(name, name)


def _holders(path: str) -> list[str]:
    """The path, and each folder above it."""
    return [path, *(path[: slash.start()] or "/" for slash in re.finditer("/", path))]


def _grants(subject: Subject, workdir: str | None) -> list[PathGrant]:
    policy, links = subject.policy, subject.links or {}
    grants = [grant._replace(path=links.get(grant.path, grant.path)) for grant in policy.paths]
    if workdir and policy.include_workdir:
        grants.append(PathGrant(workdir, True, _file(policy)))
    return grants


def files(
    candidate: Subject, boundary: Subject, workdir: str | None
) -> Iterator[Finding | Undecided]:
    """A `deny` hides only what exists at the start, so it never makes up for a wider grant."""
    theirs = _grants(boundary, workdir)
    readable = {grant.path for grant in theirs}
    written = {grant.path for grant in theirs if grant.writable}

    def covered(path: str, writable: bool) -> bool:
        return not (written if writable else readable).isdisjoint(_holders(path))

    for path, writable, origin in _grants(candidate, workdir):
        if not covered(path, writable):
            witness = FileAccess("write" if writable else "read", path)
            reason = "does not grant it" if not covered(path, False) else "grants it read-only"
            yield Finding("files", origin, witness, f"the boundary {reason}")
    if workdir or candidate.policy.include_workdir <= boundary.policy.include_workdir:
        return
    if not written:
        reason = "the boundary does not include the work folder"
        yield Finding("files", _file(candidate.policy), FileAccess("write", "."), reason)
    elif not covered("/", True):
        reason = (
            "the candidate includes the work folder, which could be anywhere, and the boundary "
            "does not; set include_workdir in both"
        )
        yield Undecided("unsupported", "unresolved_workdir", reason)


def furnishings(candidate: Subject, boundary: Subject) -> Iterator[Finding | Undecided]:
    """What profiles take from the user's machine and put inside, where a secret never goes."""
    shared = {path for profile in boundary.profiles for path in _shared(profile)}
    copied = {source for profile in boundary.profiles for source in _copied(profile)}
    for profile in candidate.profiles:
        for path in _shared(profile):
            if path not in shared:
                reason = "no provider of the boundary shares it"
                yield Finding("files", profile.origin, FileAccess("read", path), reason)
        for source in () if profile.builtin else _copied(profile):
            if source not in copied:
                reason = (
                    f"{profile.origin} may show the sandbox {source}, which could be a secret, and "
                    "no provider of the boundary does"
                )
                yield Undecided("unsupported", "unsupported_policy_shape", reason)


def _shared(profile: Profile) -> Iterator[str]:
    own = (file.source or f"~/{file.path}" for file in profile.setup.home if file.content is None)
    return filter(None, (fill(path, config_slots(profile.config)) for path in own))


def _copied(profile: Profile) -> Iterator[str]:
    for setting in profile.setup.config.values():
        yield from setting.env_vars
        if stored := setting.stored:
            yield f"{stored.field} in {fill(stored.file, config_slots(profile.config))}"


def _hidden_glob(pattern: str, workdir: str, links: Mapping[str, str]) -> Glob:
    start, rest = split_hidden(pattern, workdir)
    start = links.get(start, start).rstrip("/")
    if not rest:
        return (start, _OR_BELOW)
    exact = rest.removeprefix("**/")  # a name with a bracket in it is also taken as it stands
    anywhere = path_glob("**/") if exact != rest else ()
    return (f"{start}/", Choice((path_glob(rest), (*anywhere, exact))), _OR_BELOW)


def hidden(
    candidate: Subject, boundary: Subject, workdir: str | None, logic: Logic
) -> Iterator[Finding]:
    """What the boundary hides, and the candidate shows."""
    grants = _grants(candidate, workdir)
    if workdir:
        yield from _shown(candidate, boundary, grants, workdir, ("/", ""), logic)
        return
    # The work folder may hold any path, or lie in any grant.
    policy = candidate.policy
    anywhere = [PathGrant("/", True, _file(policy))] if policy.include_workdir else []
    yield from _shown(candidate, boundary, grants + anywhere, _SOMEWHERE, ("/",), logic)
    holders = [grant._replace(path=_SOMEWHERE) for grant in anywhere + grants][:1]
    for finding in _shown(candidate, boundary, holders, _SOMEWHERE, ("",), logic):
        witness = finding.witness
        assert isinstance(witness, FileAccess)
        relative = "." + witness.path.removeprefix(_SOMEWHERE)
        yield finding._replace(witness=witness._replace(path=relative))


def _shown(
    candidate: Subject,
    boundary: Subject,
    grants: list[PathGrant],
    workdir: str,
    starts: tuple[str, ...],
    logic: Logic,
) -> Iterator[Finding]:
    """`starts` has "/" to take the absolute patterns, and "" for the relative ones."""

    def patterns(subject: Subject) -> Iterator[tuple[Glob, str, Origin]]:
        for path, _, origin in subject.policy.hidden:
            if ("/" if path.startswith("/") else "") in starts:
                yield _hidden_glob(path, workdir, subject.links or {}), path, origin

    kept = dict.fromkeys(glob for glob, _, _ in patterns(candidate))
    for glob, pattern, origin in patterns(boundary):
        if glob in kept:
            continue
        granted = [(grant.path.rstrip("/"), _OR_BELOW) for grant in grants]
        globs = [glob, (Choice(tuple(kept)),), *granted]
        for path, matched in logic.classes(globs, languages.FILE_PATH).items():
            if 0 in matched and 1 not in matched and len(matched) > 1:
                grant = grants[min(matched - {0}) - 2]
                reason = f"the boundary denies {pattern} ({origin}), and the candidate does not"
                yield Finding("files", grant.origin, FileAccess("read", path, pattern), reason)
                break
