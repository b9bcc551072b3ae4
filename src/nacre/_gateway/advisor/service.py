"""The reviewer's calls."""

import asyncio
import contextlib
import time

from msgspec.structs import replace

from nacre._api import pb
from nacre._gateway.advisor.inbox import Inbox
from nacre._gateway.advisor.records import Check, Proposal, message
from nacre._gateway.errors import FailedPrecondition, Invalid, NotFound, Refusal
from nacre._gateway.interceptors.registry import Denial
from nacre._gateway.requests import workspace_of
from nacre._gateway.rpc import Call, Routes
from nacre._gateway.sandboxes.record import SandboxRecord
from nacre._policy.model import PolicyError
from nacre._policy.report import quoted

MAX_REASON_CHARS = 2000

_CHECK_SECONDS = 20  # one agent's hard proofs do not keep the others' proposals from view


async def _inbox(call: Call, scope: pb.WorkspaceSelector, name: str) -> Inbox:
    sandbox = await call.gateway.sandboxes.require(workspace_of(scope), name)
    return call.gateway.advisor.drafter(sandbox).inbox


async def list_proposals(call: Call, request: pb.ListProposalsRequest) -> pb.ListProposalsResponse:
    gateway, workspace = call.gateway, workspace_of(request.workspace_scope)
    if request.status not in ("", "pending", "approved", "rejected"):
        raise Invalid(f"{quoted(request.status)} is no status: use pending, approved or rejected")
    if request.sandbox:
        sandboxes = [await gateway.sandboxes.require(workspace, request.sandbox)]
    else:
        sandboxes = await gateway.store.all(SandboxRecord, workspace)

    async def listed(sandbox: SandboxRecord) -> list[pb.Proposal]:
        drafter = gateway.advisor.drafter(sandbox)
        inbox = drafter.inbox
        if request.status in ("", "pending"):
            await drafter.catch_up()
            found = await _current(inbox, request.status)
        else:
            found = await inbox.all(request.status)
        return [message(p, sandbox.name, inbox.held_until(p.name)) for p in found]

    found = [p for each in await asyncio.gather(*map(listed, sandboxes)) for p in each]
    found.sort(key=lambda p: (p.created_time.seconds, p.created_time.nanos), reverse=True)
    return pb.ListProposalsResponse(proposals=found)


async def _current(inbox: Inbox, status: str) -> list[Proposal]:
    """No pending one is shown with a check that no longer holds."""
    found = await inbox.all(status)
    if not any(p.status == "pending" for p in found):
        return found
    deadline = time.monotonic() + _CHECK_SECONDS
    try:
        basis, why = await inbox.basis(), "it is still being checked"
        while (left := deadline - time.monotonic()) > 0:  # an approval makes the rest stale again
            stale = [p for p in found if p.status == "pending" and basis.token(p) != p.check.token]
            if not stale:
                break
            await asyncio.wait([inbox.review(p.name) for p in stale], timeout=left)
            basis, found = await inbox.basis(), await inbox.all(status)
    except (Refusal, PolicyError) as error:
        basis, why = None, str(error)
    return [
        p
        if p.status != "pending" or (basis and basis.token(p) == p.check.token)
        else replace(p, check=Check(error=why))
        for p in found
    ]


async def approve(call: Call, request: pb.ApproveProposalRequest) -> pb.DecideProposalResponse:
    inbox = await _inbox(call, request.workspace_scope, request.sandbox)
    proposal = await inbox.approve(request.id, request.review_token, call.caller)
    return pb.DecideProposalResponse(proposal=message(proposal, inbox.name))


async def reject(call: Call, request: pb.RejectProposalRequest) -> pb.DecideProposalResponse:
    if len(request.reason) > MAX_REASON_CHARS:
        raise Invalid(f"the reason is over {MAX_REASON_CHARS} characters long")
    inbox = await _inbox(call, request.workspace_scope, request.sandbox)
    proposal = await inbox.reject(request.id, request.reason, call.caller.subject)
    return pb.DecideProposalResponse(proposal=message(proposal, inbox.name))


async def approve_all(
    call: Call, request: pb.ApproveAllProposalsRequest
) -> pb.ApproveAllProposalsResponse:
    inbox = await _inbox(call, request.workspace_scope, request.sandbox)
    reply = pb.ApproveAllProposalsResponse()
    await _unless_quarantined(inbox)
    for waiting in await inbox.all("pending"):
        with contextlib.suppress(NotFound):  # cleared meanwhile
            proposal = await inbox.checked(waiting.name)
            if proposal.status != "pending":
                continue
            check = proposal.check
            flagged = any(finding.flagged for finding in check.findings)
            if check.error or (flagged and not request.include_security_flagged):
                reply.skipped.append(message(proposal, inbox.name))
            else:
                await _unless_quarantined(inbox)
                try:
                    proposal = await inbox.approve(proposal.name, check.token, call.caller)
                    reply.approved.append(message(proposal, inbox.name))
                except Denial as denial:
                    proposal = replace(proposal, check=replace(check, error=str(denial)))
                    reply.skipped.append(message(proposal, inbox.name))
    return reply


async def _unless_quarantined(inbox: Inbox) -> None:
    if held := (await inbox.sandbox()).status.quarantine:
        raise FailedPrecondition(
            f"cannot approve all for sandbox '{inbox.name}', which was {held}\n"
            f"read each with `nacre rule get {inbox.name}`, and approve or clear them"
        )


async def clear(call: Call, request: pb.ClearProposalsRequest) -> pb.ClearProposalsResponse:
    inbox = await _inbox(call, request.workspace_scope, request.sandbox)
    return pb.ClearProposalsResponse(cleared=await inbox.clear(call.caller.subject))


ROUTES: Routes = {
    "ListProposals": list_proposals,
    "ApproveProposal": approve,
    "RejectProposal": reject,
    "ApproveAllProposals": approve_all,
    "ClearProposals": clear,
}
