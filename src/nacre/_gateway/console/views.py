"""What the pages about real sandboxes ask for."""

import asyncio
import difflib
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import msgspec

from nacre import __version__
from nacre._api import pb
from nacre._api.placing import driver_in
from nacre._gateway.access.guard import may, refusal
from nacre._gateway.access.table import Need, Role
from nacre._gateway.console import decisions
from nacre._gateway.console.calls import Json, Visit, plain
from nacre._gateway.console.picture import picture
from nacre._gateway.console.proofs import beyond
from nacre._gateway.errors import NotFound
from nacre._gateway.policies.history import GLOBAL
from nacre._gateway.runtime.grants import Grants, compose
from nacre._gateway.sandboxes.plans import planned
from nacre._policy.compose import default_policy
from nacre._policy.live import plain_text
from nacre._policy.model import Policy
from nacre._prover.risk import CATEGORIES
from nacre._prover.subject import subject

View = Callable[[Visit, Any], Awaitable[Json]]  # its `asked` says what the request's JSON must be
PLATFORM_READER = Need(Role.PLATFORM, ("sandbox:read",))


class Asked(msgspec.Struct, forbid_unknown_fields=True):
    pass


class About(Asked):
    sandbox: str = ""  # for revisions, none means the global policy


class Numbered(About):
    version: Annotated[int, msgspec.Meta(ge=1, lt=2**32)] = 1


class Filtered(About):
    status: str = ""


class Approval(Asked):
    sandbox: str
    id: str
    review_token: Annotated[str, msgspec.Meta(min_length=1)]  # only what was seen is approved


class Rejection(Asked):
    sandbox: str
    id: str
    reason: str = ""


async def grants_of(visit: Visit, name: str) -> Grants:
    """For a caller who may read the sandbox's full policy. It holds secrets: show none of them."""
    await visit.invoke("GetPolicy", sandbox=name, full=True)
    gateway = visit.call.gateway
    sandbox = await gateway.sandboxes.require(visit.workspace, name)
    return await asyncio.to_thread(compose, (await planned(gateway, gateway.store, sandbox)).plan)


async def about(visit: Visit, asked: Asked) -> Json:
    """What the page may offer. Each call is checked all the same."""
    call = visit.call
    visible = (
        call.gateway.workspaces.visible(call.caller) if may(call, "ListWorkspaces", "") else []
    )
    return {
        "user": call.caller.display_name or call.caller.subject,
        "subject": call.caller.subject,
        "workspaces": sorted(each.name for each in visible),
        "may": {
            "decide": may(call, "ApproveProposal", visit.workspace),
            "platform": not refusal(call, "", PLATFORM_READER),
        },
        "version": __version__,
        "findings": dict(CATEGORIES),
    }


async def sandboxes(visit: Visit, asked: Asked) -> Json:
    return {"sandboxes": list(map(_sandbox, await visit.every("ListSandboxes", "sandboxes")))}


def _sandbox(sandbox: pb.Sandbox) -> Json:
    """Without its environment, in which people put secrets."""
    status, conditions = sandbox.status, {item.type: item for item in sandbox.status.conditions}
    parent, held = conditions.get("Parent"), conditions.get("Quarantined")
    return {
        "name": sandbox.metadata.name,
        "created": sandbox.metadata.created_time.ToMilliseconds(),
        "labels": dict(sandbox.metadata.labels),
        "command": list(sandbox.spec.command),
        "providers": list(sandbox.spec.providers),
        "driver": driver_in(sandbox.spec.template),
        "image": sandbox.spec.template.image,
        "gpu": sandbox.spec.resource_requirements.HasField("gpu"),
        "phase": pb.SandboxPhase.Name(status.phase).removeprefix("SANDBOX_PHASE_").capitalize(),
        "message": conditions["Ready"].message,
        "parent": parent.message if parent else "",
        "quarantine": {"by": held.reason, "reason": held.message} if held else None,
        "revision": status.current_policy_version,
        "restarts": status.restart_count,
    }


async def reach(visit: Visit, asked: About) -> Json:
    grants = await grants_of(visit, asked.sandbox)
    recent = visit.begin(
        "ListEvents", sandbox=asked.sandbox, limit=decisions.BACKLOG, min_level="warn"
    )
    events = [decisions.row(event) async for batch in recent for event in batch.events]
    return await asyncio.to_thread(picture, grants.policy, grants.keys, events)


async def revisions(visit: Visit, asked: About) -> Json:
    scope = {"sandbox": asked.sandbox, "global": not asked.sandbox}
    found = await visit.every("ListSandboxPolicies", "revisions", **scope)
    latest = await visit.invoke("GetPolicy", sandbox=asked.sandbox) if asked.sandbox else None
    return {
        "overridden": bool(latest and latest.global_policy),
        "revisions": [
            {
                "version": item.version,
                "status": pb.PolicyStatus.Name(item.status).removeprefix("POLICY_STATUS_").lower(),
                "error": item.load_error,
                "created": item.created_time.ToMilliseconds(),
            }
            for item in found
        ],
    }


async def revision(visit: Visit, asked: Numbered) -> Json:
    """Beside the one before it. Both get the providers that the sandbox has now."""
    gateway, name = visit.call.gateway, asked.sandbox
    await visit.invoke("GetPolicy", sandbox=name, global_policy=not name, version=asked.version)
    owner = (await gateway.sandboxes.require(visit.workspace, name)).id if name else GLOBAL
    profiles = (await grants_of(visit, name)).profiles if name else []
    new = (await gateway.policies.stored(gateway.store, owner, asked.version)).policy
    try:
        old = (await gateway.policies.stored(gateway.store, owner, asked.version - 1)).policy
        against = f"revision {asked.version - 1}"
    except NotFound:
        old, against = default_policy(), "the default policy"
    before, after = subject(old, profiles), subject(new, profiles)
    gain, loss = await beyond(before, after, gained=True), await beyond(after, before, gained=False)
    return {
        "against": against,
        "granted": gain.sentences,
        "removed": loss.sentences,
        "findings": [{"category": r.category, "subject": r.subject} for r in gain.risks],
        "undecided": list(dict.fromkeys((*gain.undecided, *loss.undecided))),
    } | await asyncio.to_thread(_text_diff, old, new)


def _text_diff(old: Policy, new: Policy) -> Json:
    text = plain_text(new)
    lines = list(difflib.unified_diff(_placed(plain_text(old)), _placed(text), lineterm=""))[2:]
    return {"lines": [line.partition("\n")[0] for line in lines], "text": text}


def _placed(text: str) -> list[str]:
    """Each line, then the rule that it is in, so that the lines of two rules are never paired."""
    lines, rule = [], ""
    for line in text.split("\n")[:-1]:
        rule = rule if line.startswith("   ") else line
        lines.append(f"{line}\n{rule}")
    return lines


async def proposals(visit: Visit, asked: Filtered) -> Json:
    return plain(await visit.invoke("ListProposals", **msgspec.structs.asdict(asked)))


async def approve(visit: Visit, asked: Approval) -> Json:
    return plain(await visit.invoke("ApproveProposal", **msgspec.structs.asdict(asked)))


async def reject(visit: Visit, asked: Rejection) -> Json:
    return plain(await visit.invoke("RejectProposal", **msgspec.structs.asdict(asked)))


VIEWS: dict[str, View] = {
    "about": about,
    "sandboxes": sandboxes,
    "reach": reach,
    "revisions": revisions,
    "revision": revision,
    "proposals": proposals,
    "approve": approve,
    "reject": reject,
}
