"""A network rule that awaits a decision, or has had one."""

from dataclasses import dataclass
from datetime import UTC, datetime

from nacre._api import pb


@dataclass(frozen=True)
class Proposal:
    """`rule`, `intent`, `grants` and `findings` can hold any text that an agent chose."""

    id: str
    sandbox: str
    status: str  # pending, approved or rejected
    source: str  # agent_authored, or mechanistic for a draft made from denials
    rule_name: str
    rule: str
    intent: str
    grants: tuple[str, ...]
    findings: tuple[tuple[str, str], ...]  # each a category and its subject
    application_error: str
    review_token: str
    hit_count: int
    created: datetime
    rejection_reason: str
    policy_version: int


def proposal_of(message: pb.Proposal) -> Proposal:
    return Proposal(
        message.id,
        message.sandbox,
        message.status,
        message.source,
        message.rule_name,
        message.rule,
        message.intent,
        tuple(message.grants),
        tuple((finding.category, finding.subject) for finding in message.findings),
        message.application_error,
        message.review_token,
        message.hit_count,
        message.created_time.ToDatetime(UTC),
        message.rejection_reason,
        message.policy_version,
    )
