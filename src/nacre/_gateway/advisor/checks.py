"""The risk check of one proposal, and the token that stands for all that it depended on."""

import asyncio
import hashlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from nacre._gateway.advisor import rules
from nacre._gateway.advisor.records import Check, Finding, Proposal
from nacre._gateway.boundaries.record import boundaries_of
from nacre._gateway.errors import Refusal
from nacre._gateway.policies.history import add_revision
from nacre._gateway.sandboxes.family import ancestors
from nacre._gateway.sandboxes.record import SandboxRecord
from nacre._gateway.store import Change
from nacre._policy.dump import dump_policy
from nacre._policy.live import bare, fingerprint
from nacre._policy.model import Endpoint, PolicyError
from nacre._policy.requests import allows
from nacre._prover.findings import Action, Assessment, Risk
from nacre._prover.findings import Finding as Excess
from nacre._prover.isolated import check_risks
from nacre._prover.subject import Subject

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

REDUNDANT = "redundant: the policy already allows all that it asks for"

_MAX_LINES = 40
_MAX_LINE_CHARS = 1000
_GROWTH = ("capability_expansion", "path_expansion", "operation_expansion")
_READS = ("GET", "HEAD", "OPTIONS")


class Basis(NamedTuple):
    effective: Subject
    hash: str  # of the effective policy
    bounded: bool
    digest: str

    def token(self, proposal: Proposal) -> str:
        return _digest(self.digest, proposal.rule)


class Outcome(NamedTuple):
    check: Check
    refusal: str = ""  # why nobody need look at it


async def basis_of(gateway: "Gateway", sandbox: SandboxRecord) -> Basis:
    store = gateway.store
    family = [sandbox, *await ancestors(store, sandbox)]
    sides = [await gateway.sandboxes.subject(store, each) for each in family]
    is_global = (await gateway.policies.current(store, sandbox)).is_global
    boundaries = [(b.text, b.profiles) for b in await boundaries_of(store, sandbox.workspace)]
    hashes = [await asyncio.to_thread(fingerprint, side.policy) for side in sides]
    secrets = [bare(side.secrets) for side in sides]
    digest = _digest(sandbox.id, hashes, secrets, is_global, boundaries)
    return Basis(sides[0], hashes[0], bool(boundaries), digest)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


async def stage(
    gateway: "Gateway", change: Change, sandbox: SandboxRecord, basis: Basis, proposal: Proposal
) -> int:
    """Puts the revision with the rule into the change, and gives its number."""
    history = await gateway.policies.editable(change, sandbox)
    latest = history.revision(0).number
    own = (await gateway.policies.stored(change, sandbox.id, latest)).policy

    def text() -> str:
        rule = rules.fitted(rules.rule_of(proposal.rule), basis.effective)
        return dump_policy(own._replace(rules=(*own.rules, rule)))

    new = await gateway.policies.parse(await asyncio.to_thread(text), f"revision {latest + 1}")
    return (await add_revision(change, history, new)).revision(0).number


async def examine(
    gateway: "Gateway", sandbox: SandboxRecord, basis: Basis, proposal: Proposal
) -> Outcome:
    from nacre._authoring.sentences import sentences

    old, trial = basis.effective, gateway.store.change()
    check = Check(token=basis.token(proposal), current_hash=basis.hash)
    try:
        await stage(gateway, trial, sandbox, basis, proposal)
        new = await gateway.sandboxes.subject(trial, sandbox)
    except (Refusal, PolicyError) as error:
        return Outcome(replace(check, error=told(error, old)))
    risks, gained = assessment = await check_risks(old, new)
    if not gained.findings and not gained.undecided:
        return Outcome(check, told(await _why_idle(old, new), old))
    refusal = _weakening(assessment)
    endpoints = rules.rule_of(proposal.rule).endpoints
    if not refusal and any(rules.neighbours(old.policy, endpoint) for endpoint in endpoints):
        lost = (await check_risks(new, old)).gained
        risks += tuple(Risk("undecided", u.reason, new.policy.origin) for u in lost.undecided)
        losses = [finding for finding in lost.findings if not _is_shared_strictness(finding)]
        if taken := await asyncio.to_thread(sentences, losses[:1], new, gained=False):
            refusal = f"it would change what another rule allows: {taken[0].sentence}"
    try:
        if not refusal:
            await gateway.sandboxes.admit(trial, sandbox)
    except (Refusal, PolicyError) as error:
        check = replace(check, error=told(error, old))
    if basis.bounded and not check.error:
        risks = tuple(risk for risk in risks if risk.category != "new_host")
    findings = [Finding(r.category, told(r.subject, old), is_flagged(r, endpoints)) for r in risks]
    if any(e.inspected and e.enforcement != "enforce" for e in endpoints):
        audit = Finding("enforcement_dropped", "the rule says enforcement: audit")
        findings += [] if any(f.category == audit.category for f in findings) else [audit]
    said = await asyncio.to_thread(sentences, gained.findings, old, gained=True)
    check = replace(
        check,
        grants=_some([told(change.sentence, old) for change in said]),
        findings=_worst(findings),
        candidate_hash=await asyncio.to_thread(fingerprint, new.policy),
    )
    return Outcome(check, told(refusal, old))


async def _why_idle(old: Subject, new: Subject) -> str:
    """Of a rule that adds nothing: all of it is allowed already, or another rule still refuses."""
    keys = {rule.key for rule in old.policy.rules}
    added = tuple(rule for rule in new.policy.rules if rule.key not in keys)
    alone = new._replace(policy=new.policy._replace(rules=added))
    refused = (await check_risks(new, alone)).gained
    for finding in refused.findings:
        denial = finding.denial
        if denial and denial.rule in keys and not _takes_several(finding):
            return (
                f"rule '{denial.rule}' would still refuse it, and no added rule overrides that "
                f"one: the user must edit it. {denial.explanation}; {denial.fix}"
            )
    if refused.undecided:
        return "it would change nothing: it is allowed already, or another rule still refuses it"
    return REDUNDANT


def _takes_several(finding: Excess) -> bool:
    """Whether it shows only where one listed program starts another."""
    return isinstance(finding.witness, Action) and len(finding.witness.programs or ()) > 1


def _is_shared_strictness(loss: Excess) -> bool:
    """Beside a built-in profile that takes %2F and a user's rule that does not, no rule can agree
    with both. It is then the stricter, also for the profile's programs when they run its own."""
    return _takes_several(loss) and "encoded slash" in loss.reason


def is_flagged(risk: Risk, endpoints: Sequence[Endpoint]) -> bool:
    """Whether a risk of a rule with these endpoints is a matter of security."""
    plain = (*_GROWTH, "new_host") if all(map(_only_reads, endpoints)) else _GROWTH
    return risk.category not in plain or bool(risk.providers)


def _only_reads(endpoint: Endpoint) -> bool:
    return endpoint.protocol == "rest" and all(m.method.upper() in _READS for m in allows(endpoint))


def _weakening(assessment: Assessment) -> str:
    """A more specific endpoint is chosen in place of another, and so could undo its limits."""
    for finding in assessment.gained.findings:
        if finding.deny_rule or finding.middleware:
            return "it would get round another rule's deny rule or middleware"
        if finding.audit and finding.kind not in ("connection", "address", "credential"):
            return "it would switch off the enforcement of another rule"
    return ""


def _some(lines: Sequence[str]) -> tuple[str, ...]:
    more = len(lines) - _MAX_LINES
    return (*lines[:_MAX_LINES], *([f"and {more} more: read the rule"] if more > 0 else []))


def _worst(findings: list[Finding]) -> tuple[Finding, ...]:
    """Too many to list still leaves one of each kind, flagged if any was."""
    firsts = {(f.category, f.flagged): f for f in reversed(findings)}.values()
    return tuple(dict.fromkeys((*findings[:_MAX_LINES], *firsts)))


def told(what: object, effective: Subject) -> str:
    """Short, and without the folder of the user's file: the agent reads it too."""
    source = effective.policy.origin.source
    text = str(what).replace(source, os.path.basename(source))
    return text if len(text) <= _MAX_LINE_CHARS else f"{text[:_MAX_LINE_CHARS]}..."
