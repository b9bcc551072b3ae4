"""Compare two sides in every domain."""

from collections.abc import Iterator
from itertools import chain

from nacre._prover import coverage, local
from nacre._prover.budget import MEMORY_MIB, TIMEOUT, Budget
from nacre._prover.findings import Comparison, Finding, GiveUp, Undecided
from nacre._prover.logic import Logic
from nacre._prover.network import Search
from nacre._prover.replay import is_for_all
from nacre._prover.subject import Subject


def compare(
    candidate: Subject,
    boundary: Subject,
    *,
    timeout: float = TIMEOUT,
    memory_mib: int = MEMORY_MIB,
    workdir: str | None = None,
    any_identity: bool = True,
) -> Comparison:
    """All that the candidate allows and the boundary does not.

    `workdir` is the real path of the work folder. Without it, the answer holds for any.
    `any_identity` adds a pass in which all rules apply, whatever programs they list.
    """
    shapes = (
        *coverage.unsupported(boundary, "boundary"),
        *coverage.unsupported(candidate, "candidate"),
    )
    if shapes:
        return Comparison(undecided=shapes)
    logic = Logic(Budget(timeout, memory_mib))
    search = Search(candidate, boundary, logic, any_identity)
    answers = [
        *local.identity(candidate.policy, boundary.policy),
        *local.tripwires(candidate.policy, boundary.policy),
        *local.files(candidate, boundary, workdir),
        *local.furnishings(candidate, boundary),
    ]
    try:
        answers.extend(local.hidden(candidate, boundary, workdir, logic))
        search.run()
    except GiveUp as stopped:
        answers.append(stopped.undecided)
    finally:
        logic.close()
    answers += chain(search.found.values(), search.unconfirmed.values())
    return Comparison(
        tuple(answer for answer in answers if isinstance(answer, Finding)),
        tuple(answer for answer in answers if isinstance(answer, Undecided)),
        tuple(_assumptions(candidate, boundary)),
    )


def _assumptions(candidate: Subject, boundary: Subject) -> Iterator[str]:
    ours, theirs = candidate.policy, boundary.policy
    if candidate.links is None:
        if {grant.path for grant in ours.paths} - {grant.path for grant in theirs.paths}:
            yield "no link on the way to a granted path leads out of the boundary's folders"
        if theirs.hidden:
            yield "no link, and no grant that Nacre adds, shows a file that the boundary denies"
        if any("*" not in binary.path for rule in ours.rules for binary in rule.binaries):
            yield "no listed program is a link to another"
    if any(rule.any_program for rule in ours.rules) and any(map(is_for_all, theirs.rules)):
        yield "the boundary's /** also takes a program that cannot be identified"
    if any(e.protocol == "mcp" for rule in theirs.rules for e in rule.endpoints):
        yield "MCP's initialize names no revision in params._meta"
    read = [e for rule in ours.rules for e in rule.endpoints if e.inspected]
    if ours.middlewares or any(
        e.enforcement != "enforce" or e.protocol == "websocket" for e in read
    ):
        yield "no server takes WEBSOCKET_TEXT as the method of an HTTP request"
    hosts = [sorted((e.include, e.exclude) for e in side.middlewares) for side in (ours, theirs)]
    if hosts[1] and len(hosts[0]) > 1 and hosts[0] != hosts[1]:
        yield "the candidate's further middleware does not undo the boundary's"
