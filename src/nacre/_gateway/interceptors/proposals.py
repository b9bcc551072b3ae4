"""Where the advisor meets the interceptors. None of this runs under the gateway's lock."""

from typing import TYPE_CHECKING

from nacre._api import pb
from nacre._gateway.advisor.rules import rule_of
from nacre._gateway.errors import FailedPrecondition, Invalid
from nacre._gateway.interceptors.documents import Json, document
from nacre._gateway.interceptors.forms import Draft, Fixed, present
from nacre._gateway.interceptors.policies import rule_shown
from nacre._gateway.interceptors.registry import Denial, principal_of
from nacre._policy.model import Rule

if TYPE_CHECKING:
    from nacre._gateway.advisor.inbox import Inbox
    from nacre._gateway.advisor.records import Proposal, Source
    from nacre._gateway.rpc import Caller

_SUBMIT, _APPROVE = "SubmitPolicyAnalysis", "ApproveDraftChunk"


def _who(inbox: "Inbox", caller: "Caller | None" = None) -> dict[str, str]:
    return principal_of(caller) if caller else {"kind": "sandbox", "sandbox_id": inbox.id}


def _draft(inbox: "Inbox", method: str, fields: Json) -> Draft:
    return Draft(inbox.gateway, method, {"workspaceScope": {"workspace": inbox.workspace}} | fields)


async def submitting(inbox: "Inbox", rule: Rule, source: "Source", intent: str = "") -> None:
    """Before a proposal is filed. Raises Invalid, with nothing that is only for the operator."""
    interceptors = inbox.gateway.interceptors
    if not interceptors.ask_about(_SUBMIT):
        return
    try:
        chunk = {"ruleName": rule.key, "proposedRule": document(rule_shown(rule))}
        chunk |= {"rationale": intent, "binary": rule.binaries[0].path}
        fields = {"name": inbox.name, "analysisMode": source, "proposedChunks": [present(chunk)]}
        await interceptors.before(_draft(inbox, _SUBMIT, fields), _who(inbox), inbox.id)
    except (Denial, FailedPrecondition):
        raise Invalid("the gateway's interceptors did not accept it") from None


async def submitted(inbox: "Inbox", names: list[str]) -> None:
    if names:
        reply = {"acceptedChunks": len(names), "acceptedChunkIds": names}
        form = _draft(inbox, _SUBMIT, {})
        await inbox.gateway.interceptors.after(form, reply, _who(inbox), inbox.id)


async def approving(inbox: "Inbox", proposal: "Proposal", caller: "Caller | None") -> None:
    """OpenShell's approval names no rule, so the rule is shown as the update that it is too."""
    gateway, who = inbox.gateway, _who(inbox, caller)
    fields = {"sandbox": inbox.name, "chunkId": proposal.name, "reviewToken": proposal.check.token}
    await gateway.interceptors.before(_draft(inbox, _APPROVE, fields), who, inbox.id)
    if gateway.interceptors.ask_about("UpdateConfig"):
        rule = rule_of(proposal.rule)
        added = pb.AddNetworkRule(rule_name=rule.key, rule=rule_shown(rule))
        update = pb.UpdateConfigRequest(
            workspace_scope=pb.WorkspaceSelector(workspace=inbox.workspace),
            sandbox=inbox.name,
            merge_operations=[pb.PolicyMergeOperation(add_rule=added)],
        )
        await gateway.interceptors.before(Fixed(gateway, "UpdateConfig", update), who, inbox.id)


async def approved(inbox: "Inbox", proposal: "Proposal", caller: "Caller | None") -> None:
    reply = {"policyVersion": proposal.policy_version, "policyHash": proposal.check.candidate_hash}
    form = _draft(inbox, _APPROVE, {})
    await inbox.gateway.interceptors.after(form, reply, _who(inbox, caller), inbox.id)
