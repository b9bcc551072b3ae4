"""The routes of http://policy.local. The agent wrote what comes in, and reads what goes out."""

import asyncio
import math
import re
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from nacre._audit.line import line
from nacre._gateway.advisor import checks, rules
from nacre._gateway.advisor.drafts import Drafter
from nacre._gateway.advisor.inbox import Inbox
from nacre._gateway.advisor.records import UNCHECKED, Proposal
from nacre._gateway.errors import Exhausted, Invalid, NotFound, Refusal
from nacre._gateway.interceptors import proposals as intercept
from nacre._policy.live import plain_text
from nacre._policy.load import parse_unvalidated
from nacre._policy.model import PolicyError, Rule
from nacre._policy.report import quoted
from nacre._prover import output
from nacre._prover.isolated import check_boundary
from nacre._prover.subject import subject

Json = dict[str, Any]
Reply = tuple[int, Json]

MAX_BODY_BYTES = 64 << 10

_MAX_LINE_BYTES = 4096
_MAX_COUNTEREXAMPLES = 20
_PROPOSAL = re.compile(r"/v1/proposals/([^/]+)(/wait)?")


class Request(msgspec.Struct):
    method: str
    path: str
    query: str | None = ""
    body: str = ""


class _Child(msgspec.Struct, forbid_unknown_fields=True):
    policy_yaml: str
    providers: list[str] = []


def failure(status: int, code: str, detail: object) -> Reply:
    return status, {"error": code, "detail": str(detail)}


async def serve(drafter: Drafter, request: Request) -> Reply:
    invalid = "invalid_proposal" if request.path == "/v1/proposals" else "invalid_request"
    try:
        if len(request.body.encode(errors="replace")) > MAX_BODY_BYTES:
            raise Invalid("the body is larger than 64 KiB")
        return await _route(drafter, request)
    except Invalid as error:
        return failure(400, invalid, error)
    except NotFound as error:
        return failure(404, "chunk_not_found", error)
    except Exhausted as error:
        return failure(429, "rate_limited", error)
    except (Refusal, PolicyError):  # its text is for the operator, who sees it elsewhere
        return failure(404, "policy_unavailable", "the sandbox's policy cannot be worked out now")


async def _route(drafter: Drafter, request: Request) -> Reply:
    inbox = drafter.inbox
    query, about = dict(parse_qsl(request.query or "")), _PROPOSAL.fullmatch(request.path)
    match request.method, request.path:
        case "GET", "/v1/policy/current":
            text = await asyncio.to_thread(plain_text, (await inbox.basis()).effective.policy)
            return 200, {"format": "yaml", "policy_yaml": text}
        case "GET", "/v1/denials":
            return 200, await _denials(inbox, _number(query, "last", 10, 100))
        case "POST", "/v1/proposals":
            intent, added = await asyncio.to_thread(rules.submitted, request.body)
            inbox.allowance.spend(len(added))
            return 202, await asyncio.shield(inbox.spawn(_propose(drafter, intent, added)))
        case "POST", "/v1/prove":
            inbox.allowance.spend()
            return 200, await _prove(inbox, rules.decoded(request.body, _Child))
        case "GET", _ if about and about[2]:
            proposal, loaded = await inbox.decision(about[1], _number(query, "timeout", 60, 300))
            late = {"timed_out": True} if proposal.status == "pending" else {}
            return 200, _status(proposal, loaded) | late
        case "GET", _ if about:
            proposal = await inbox.get(about[1])
            return 200, _status(proposal, await inbox.loaded(proposal))
    return failure(
        404, "not_found", f"there is no route {quoted(f'{request.method} {request.path}')}"
    )


def _number(query: dict[str, str], key: str, usual: int, most: int) -> int:
    try:
        return math.floor(min(max(float(query.get(key, usual)), 1), most))
    except ValueError:
        return usual


async def _denials(inbox: Inbox, last: int) -> Json:
    def shown(record: Json) -> str:
        return line(record).encode()[:_MAX_LINE_BYTES].decode(errors="ignore")

    found = await inbox.gateway.events.denials(inbox.id, last)
    return {"denials": list(map(shown, found)), "log_available": True}


async def _propose(drafter: Drafter, intent: str, added: list[Rule]) -> Json:
    inbox = drafter.inbox
    await drafter.catch_up()  # so that the drafts which this supersedes are there
    gateway, effective = inbox.gateway, (await inbox.basis()).effective
    fitting, names, reasons = list[Rule](), list[str](), list[str]()
    for rule in added:
        try:
            await asyncio.to_thread(rules.fitted, rule, effective)
            await intercept.submitting(inbox, rule, "agent_authored", intent)
            fitting.append(rule)
        except Invalid as error:
            reasons.append(f"{rule.key}: {checks.told(error, effective)}")
    async with gateway.lock:
        await inbox.sandbox()
        change = gateway.store.change()
        for rule in fitting:
            try:
                names.append((await inbox.file(change, rule, "agent_authored", intent=intent)).name)
            except Exhausted as error:
                reasons.append(f"{rule.key}: {error}")
        await change.commit()
    inbox.stir()
    await intercept.submitted(inbox, names)
    for name in names:
        inbox.review(name)
    return {
        "status": "submitted",
        "accepted_chunks": len(names),
        "rejected_chunks": len(reasons),
        "rejection_reasons": reasons,
        "accepted_chunk_ids": names,
    }


def _status(proposal: Proposal, loaded: bool) -> Json:
    check = proposal.check
    result = "\n".join(map(str, check.findings)) or "no findings"
    return {
        "chunk_id": proposal.name,
        "status": proposal.status,
        "rule_name": proposal.rule_name,
        "binary": proposal.binary,
        "rejection_reason": proposal.reason,
        "validation_result": result if check.candidate_hash else "",
        "application_error": check.error,
        "review_token": "" if check.token == UNCHECKED else check.token,
        "current_effective_policy_hash": check.current_hash,
        "candidate_effective_policy_hash": check.candidate_hash,
    } | ({"policy_reloaded": loaded} if proposal.status == "approved" else {})


async def _prove(inbox: Inbox, child: _Child) -> Json:
    """The parse stage alone: validating would tell the agent about files outside."""
    try:
        policy = await asyncio.to_thread(parse_unvalidated, child.policy_yaml, "policy_yaml")
    except PolicyError as error:
        raise Invalid(str(error)) from None
    async with inbox.turn:
        parent = (await inbox.basis()).effective
        own = {profile.id: profile for profile in parent.profiles}
        if foreign := [name for name in child.providers if name not in own]:
            known = ", ".join(own) or "none"
            raise Invalid(f"{quoted(foreign[0])} is not a provider of this sandbox; it has {known}")
        candidate = subject(policy, [own[name] for name in dict.fromkeys(child.providers)])
        async with inbox.prover:
            answer = await check_boundary(candidate, parent)
    found = output.one_per_rule(answer.findings)[:_MAX_COUNTEREXAMPLES]
    return {
        "result": answer.result,
        "counterexamples": [
            output.counterexample(finding) | {"reason": checks.told(finding.reason, parent)}
            for finding in found
        ],
        "undecided": [checks.told(item.reason, parent) for item in answer.undecided],
    }
