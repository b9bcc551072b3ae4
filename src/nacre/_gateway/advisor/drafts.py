"""Proposals made from denials, and requests that are held for one."""

import asyncio
import contextlib
import hashlib
import io
import time
from collections import Counter, deque
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from nacre._audit.event import Event, Flow
from nacre._audit.read import LogReader
from nacre._authoring.paths import path_pattern
from nacre._authoring.sightings import Sighting, Sightings
from nacre._authoring.suggest import denials
from nacre._gateway.advisor import checks, rules
from nacre._gateway.advisor.inbox import MAX_PENDING, Allowance, Inbox
from nacre._gateway.advisor.records import Proposal
from nacre._gateway.errors import Exhausted, Invalid, NotFound, Refusal
from nacre._gateway.events.log import Wanted
from nacre._gateway.interceptors import proposals as intercept
from nacre._policy import hosts
from nacre._policy.denials import POLICY_DENIED
from nacre._policy.model import PolicyError, Rule
from nacre._prover.subject import Subject

HOLD_SECONDS = 60
MAX_PER_PLACE = 8  # pending drafts for one program, host and port

_BACKLOG = 500
_PAUSE_SECONDS = 1.0
_SHAPES_AT_ONCE = 16
_TRIPS_WITHIN = 2000  # of the newest events: few can follow a trip
_CRITICAL = 5  # the severity of a trip
_ANSWERED_LOCALLY = (80, 443)  # while the advisor is on, so that the request is seen too


class _Held(msgspec.Struct):
    binary: str
    host: str
    port: int
    method: str
    path: str
    operation: str = ""


class Drafter:
    def __init__(self, inbox: Inbox) -> None:
        self.inbox = inbox
        self._allowance = Allowance()
        self._backlog: deque[str] = deque(maxlen=_BACKLOG)
        self._worker: asyncio.Task[None] | None = None
        self._busy = asyncio.Lock()

    def notice(self, lines: Iterable[str]) -> None:
        """Denials, as they were stored. The work is done later, and at most once a second."""
        self._backlog += lines
        if not self._worker or self._worker.done():
            self._worker = self.inbox.spawn(self._work())

    async def _work(self) -> None:
        while self._backlog:
            await self.catch_up()
            await asyncio.sleep(_PAUSE_SECONDS)

    async def catch_up(self) -> None:
        async with self._busy:
            lines = list(self._backlog)
            self._backlog.clear()
            if not lines:
                return
            with contextlib.suppress(Refusal, PolicyError):  # no policy to draft for
                await self._fold("\n".join(await self._without_trips(lines)))

    async def _without_trips(self, lines: list[str]) -> list[str]:
        """A request that trips a tripwire asks for no rule. Its finding is the next event."""
        events, box = self.inbox.gateway.events, self.inbox.id
        start = max(0, (await events.head(box)).last - _TRIPS_WITHIN)
        pages = events.read(box, Wanted(after=start, severity=_CRITICAL), follow=False)
        if trips := {_number(row.body) async for page in pages for row in page.rows}:
            causes = {(epoch, sequence - 1) for epoch, sequence in trips}
            return [line for line in lines if _number(line) not in causes]
        return lines

    async def _fold(self, text: str) -> None:
        inbox, gateway = self.inbox, self.inbox.gateway
        mode = await gateway.advisor.mode(gateway.store, await inbox.sandbox())
        seen = await asyncio.to_thread(lambda: denials(LogReader(io.BytesIO(text.encode()))))
        hits, samples = Counter[str](), dict[str, Sighting]()
        for sighting, count in seen.counts.items():
            if sighting.method or not mode or sighting.port not in _ANSWERED_LOCALLY:
                hits[shape := _shape(sighting)] += count
                samples.setdefault(shape, sighting)
        proposals = await inbox.all()
        known = _by_shape(proposals)
        new = [
            sighting
            for shape, sighting in samples.items()
            if shape not in known and not _crowded(sighting, proposals, asked=False)
        ]
        for sighting in new[:_SHAPES_AT_ONCE]:
            with contextlib.suppress(Invalid, Exhausted):
                proposal = await self._file(sighting, asked=False)
                if mode == "auto":  # otherwise nothing is proved until someone looks
                    inbox.review(proposal.name)
        async with gateway.lock:
            change = gateway.store.change()
            for shape, proposal in _by_shape(await inbox.all()).items():
                if hits[shape]:
                    change.put(replace(proposal, hits=min(proposal.hits + hits[shape], 2**32 - 1)))
            await change.commit()

    async def _file(self, seen: Sighting, *, asked: bool) -> Proposal:
        inbox, gateway = self.inbox, self.inbox.gateway
        rule = await asyncio.to_thread(_drafted, seen, (await inbox.basis()).effective)
        await intercept.submitting(inbox, rule, "mechanistic")
        async with gateway.lock:
            await inbox.sandbox()
            proposals, change = await inbox.all(), gateway.store.change()
            if known := _by_shape(proposals).get(_shape(seen)):
                return known
            if why := _crowded(seen, proposals, asked=asked):
                raise Exhausted(why)
            self._allowance.spend()
            proposal = await inbox.file(change, rule, "mechanistic", shape=_shape(seen))
            await change.commit()
        await intercept.submitted(inbox, [proposal.name])
        return proposal

    async def hold(self, fields: Any) -> dict[str, str]:
        """Waits for the decision about the draft that would allow a denied request."""
        inbox = self.inbox
        try:
            proposal = await asyncio.shield(inbox.spawn(self._draft_for(fields)))
        except (Refusal, PolicyError, msgspec.ValidationError) as error:
            return {"status": "rejected", "id": "", "reason": f"nobody was asked: {error}"}
        inbox.holds.append(hold := (proposal.name, time.time() + HOLD_SECONDS))
        try:
            proposal, loaded = await inbox.decision(proposal.name, HOLD_SECONDS)
        except NotFound:
            return {"status": "rejected", "id": proposal.name, "reason": "it was cleared"}
        finally:
            inbox.holds.remove(hold)
        if loaded or proposal.reason == checks.REDUNDANT:  # the supervisor judges it again
            return {"status": "approved", "id": proposal.name, "reason": ""}
        if proposal.status == "rejected":
            return {"status": "rejected", "id": proposal.name, "reason": proposal.reason}
        reason = proposal.check.error or f"nobody decided within {HOLD_SECONDS} s"
        return {"status": "pending", "id": proposal.name, "reason": reason}

    async def _draft_for(self, fields: Any) -> Proposal:
        held = msgspec.convert(fields, _Held)
        flow = Flow(held.binary, 0, held.host, held.port)
        event = Event(flow, "denied", "", held.method, "", held.path, POLICY_DENIED)
        seen = denials([event._replace(detail=held.operation)])
        if not seen.counts:
            raise Invalid(seen.left_out[0])
        (sighting,) = seen.counts
        if known := _by_shape(await self.inbox.all()).get(_shape(sighting)):
            return known
        return await self._file(sighting, asked=True)


def _number(event: str) -> tuple[str, int]:
    metadata = msgspec.json.decode(event)["metadata"]
    return metadata.get("correlation_uid", ""), metadata.get("sequence", 0)


def _shape(seen: Sighting) -> str:
    """The same for requests that differ only in an id."""
    alike = tuple(seen._replace(path=path_pattern(seen.path)))
    return hashlib.sha256(ascii(alike).encode()).hexdigest()[:32]


def _by_shape(proposals: list[Proposal]) -> dict[str, Proposal]:
    """Repeats fold into a draft that waits, or that a person has turned down."""
    return {
        p.shape: p
        for p in proposals
        if p.shape and (p.status == "pending" or (p.status == "rejected" and p.decided_by))
    }


def _crowded(seen: Sighting, proposals: list[Proposal], *, asked: bool) -> str:
    """Why there is no room for its draft. `asked`: a request is held for it."""
    pending = [p for p in proposals if p.status == "pending"]
    beside = [p for p in pending if rules.place(seen.host, seen.port, seen.binary) in p.places]
    if sum(p.source == "mechanistic" for p in pending) >= MAX_PENDING:
        return f"{MAX_PENDING} drafts are waiting already"
    if len(beside) >= MAX_PER_PLACE:
        return f"{MAX_PER_PLACE} proposals for this host are waiting already"
    if not asked and any(p.source == "agent_authored" for p in beside):
        return "the agent has said what it needs there"
    return ""


def _drafted(seen: Sighting, effective: Subject) -> Rule:
    from nacre._authoring.draft import draft

    sightings = Sightings()
    sightings.add(seen)
    found = draft(sightings, effective)
    if not found.rules:
        raise Invalid(checks.told(next(iter(found.left_out), "the policy allows it"), effective))
    endpoints = tuple(e._replace(allowed_ips=()) for e in found.rules[0].endpoints)
    rule = found.rules[0]._replace(key=hosts.rule_key(seen.host, seen.port), endpoints=endpoints)
    if fault := next(rules.faults(rule), ""):
        raise Invalid(fault)
    if len(rules.rule_text(rule)) > rules.MAX_RULE_CHARS:
        raise Invalid(f"its rule would be over {rules.MAX_RULE_CHARS} characters long")
    return rule
