"""What is stored of a proposal. Its parent is its sandbox."""

from typing import ClassVar, Literal

import msgspec

from nacre._api import pb
from nacre._gateway.store import Record
from nacre._gateway.wire import stamp

Status = Literal["pending", "approved", "rejected"]
Source = Literal["agent_authored", "mechanistic"]

UNCHECKED = "unchecked"  # in place of a token


class Finding(msgspec.Struct, frozen=True):
    category: str
    subject: str
    flagged: bool = True

    def __str__(self) -> str:
        return f"{self.category}: {self.subject}"


class Check(msgspec.Struct, frozen=True, kw_only=True):
    token: str = UNCHECKED
    grants: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    error: str = ""  # why it cannot be approved as things stand
    current_hash: str = ""
    candidate_hash: str = ""


class Proposal(Record, frozen=True, kw_only=True):
    """Its name is the id that people and agents use. Its rule never changes."""

    kind: ClassVar[str] = "proposal"

    source: Source
    rule_name: str
    rule: str
    binary: str
    places: tuple[str, ...]
    intent: str = ""
    shape: str = ""  # of a draft: what its denials have in common
    hits: int = 0
    check: Check = Check()
    first_token: str = ""
    status: Status = "pending"
    decided: float = 0
    decided_by: str = ""  # empty for the gateway
    reason: str = ""
    policy_version: int = 0


def message(proposal: Proposal, sandbox: str, held_until: float = 0) -> pb.Proposal:
    check = proposal.check
    return pb.Proposal(
        id=proposal.name,
        sandbox=sandbox,
        status=proposal.status,
        source=proposal.source,
        rule_name=proposal.rule_name,
        rule=proposal.rule,
        intent=proposal.intent,
        grants=check.grants,
        findings=[
            pb.ProposalFinding(category=f.category, subject=f.subject, security_flagged=f.flagged)
            for f in check.findings
        ],
        application_error=check.error,
        review_token=check.token,
        hit_count=max(proposal.hits, proposal.source == "mechanistic"),
        created_time=stamp(proposal.created),
        held_until_time=stamp(held_until if proposal.status == "pending" else 0),
        decided_time=stamp(proposal.decided),
        decided_by=proposal.decided_by,
        rejection_reason=proposal.reason,
        policy_version=proposal.policy_version,
    )
