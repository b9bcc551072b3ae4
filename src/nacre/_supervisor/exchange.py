"""One request and its reply, streamed both ways between two sides. No clock runs on it."""

import asyncio
import contextlib
from collections.abc import Coroutine, Mapping
from typing import TYPE_CHECKING, Any

from nacre._supervisor.advisor import AskerGone, Desk
from nacre._supervisor.decoding import DecodingError
from nacre._supervisor.held import HeldBody
from nacre._supervisor.message import End, Fault, Front, Link, Reply, Request, Side, values
from nacre._supervisor.pipeline import Passage, Pipeline
from nacre._supervisor.questions import Unanswered
from nacre._supervisor.refusal import Refusal
from nacre._supervisor.relay import relay
from nacre._supervisor.replies import ReplyFilter, filter_reply
from nacre._supervisor.upstream import Upstream

if TYPE_CHECKING:
    from nacre._supervisor.chain import Chain

_OUTCOME = {"chunk_id": "id", "status": "status", "rejection_reason": "reason"}


class Exchange:
    _passage: Passage
    _asked = False  # it has been held, which happens once
    _repeated = False  # it has been sent again, likewise
    _outcome: Mapping[str, str] = {}  # of its proposal
    _reported = ""  # the reason for which it was held

    def __init__(
        self, pipeline: Pipeline, upstream: Upstream, request: Request, front: Front
    ) -> None:
        self._pipeline = pipeline
        self._upstream = upstream
        self._request = request
        self._front = front
        self._back: Side | None = None
        self._started = self._done = self._replying = False
        self._body_due = False  # the reply's head is one that a body may follow
        self._sent = False  # the whole request has been passed on
        self._filter: ReplyFilter | None = None
        self._chain: Chain | None = None
        self._reviewed = False  # the reply comes through middleware, and has been scrubbed
        self._task: asyncio.Task[None] | None = None  # waits for a body, middleware or a dial
        self._desk: Desk | None = None  # where it has a place
        self._body: HeldBody | None = None

    def advance(self) -> None:
        """Move all that can move. Whatever happens, on either side, leads here."""
        if self._done:
            return
        try:
            if not self._started:
                self._start()
            if self._back:
                self._move(self._front, self._back)
            elif self._body and self._body.arrival:
                self._body.arrival.set()
            else:
                self._front.flush()
        except Refusal as refusal:
            self._hold_or_give_up(refusal)
        except DecodingError as error:
            self.give_up(self._bad_reply(str(error)))

    def abort(self) -> None:
        self._end()
        if self._back:
            self._back.cut(code=8)  # CANCEL

    def _start(self) -> None:
        self._started = True
        request = self._request
        if request.fault:
            raise self._pipeline.malformed(Fault(request.fault))
        if not request.method:
            fault = self._front.events[0]
            assert isinstance(fault, Fault)
            raise self._pipeline.malformed(fault)
        self._admit()

    def _admit(self) -> None:
        request = self._request
        offered = request.upgrade
        self._passage = passage = self._pipeline.admit(request)
        self._pipeline.in_flight[request] = passage, self.give_up
        if offered and not request.upgrade:
            self._front.decline_upgrade()
        if passage.needs_body:
            self._wait_for(self._inspect())
        else:
            self._pipeline.release(passage)
            self._connect()

    def _wait_for(self, step: Coroutine[None, None, None]) -> None:
        async def take() -> None:
            try:
                await step
            except Refusal as refusal:
                self._task = None
                self._hold_or_give_up(refusal)
            except Exception as error:  # or the agent would wait for ever
                self._task = None
                self.abort()
                self._front.cut()
                if not isinstance(error, AskerGone):
                    raise
            else:
                self._task = None if self._task is task else self._task
                self.advance()

        self._task = task = self._pipeline.service.spawn(take())
        task.add_done_callback(lambda _: step.close())

    def _hold_or_give_up(self, refusal: Refusal) -> None:
        pipeline, request = self._pipeline, self._request
        service, judged = pipeline.service, pipeline.in_flight.get(request)
        if not (
            refusal.denial.lacks_rule
            and service.advisor
            and service.settings.advisor == "ask"
            and not (self._asked or request.overrides or (judged and judged[0].altered))
            and self._take_place(service.advisor.holds)
        ):
            return self.give_up(refusal)
        self._asked = True
        pipeline.in_flight.pop(request, None)
        pipeline.report(request, refusal)
        if service.watch.isolated:
            return self._end()
        self._reported = refusal.denial.reason
        self._wait_for(self._hold(pipeline.question(request, refusal)))
        self._front.flush()

    async def _hold(self, question: Mapping[str, object]) -> None:
        """Whatever the answer is, only the policy then in force lets the request go."""
        with contextlib.suppress(Unanswered):
            answer = await self._ask(question)
            self._outcome = {name: str(answer.get(key, "")) for name, key in _OUTCOME.items()}
        self._give_back()
        self._started, self._chain = False, None

    def _take_place(self, desk: Desk) -> bool:
        self._desk = desk if desk.enter() else None
        return bool(self._desk)

    async def _ask(self, fields: Mapping[str, object]) -> dict[str, Any]:
        assert self._desk
        return await self._desk.ask(fields, self._front.abandoned)

    async def _inspect(self) -> None:
        if self._pipeline.route.middlewares:
            from nacre._supervisor.chain import Chain

            self._chain = Chain(self._pipeline, self._passage)
        held = self._hold_body()
        body = await self._pipeline.inspect(self._passage, held.read, self._chain)
        if body is not None:
            held.replace(body)
        self._connect()

    def _hold_body(self) -> HeldBody:
        self._body = HeldBody(self._pipeline, self._request, self._front)
        return self._body

    def _connect(self) -> None:
        if link := self._upstream.ready(self._request):
            self._begin(link)
        else:
            self._wait_for(self._dial())

    async def _dial(self) -> None:
        self._begin(await self._upstream.link(self._request))

    def _begin(self, link: Link) -> None:
        if self._chain and self._chain.awaits_reply:
            from nacre._supervisor.remote.review import Review

            self._back, self._reviewed = Review(self._chain, link, self, self.give_up), True
        else:
            self._back = link.begin(self._request, self)

    def _move(self, front: Front, back: Side) -> None:
        events = front.events
        while events and not self._sent:
            event = events[0]
            if type(event) is bytes:  # in half the time that `isinstance` takes to say no
                if back.congested:
                    break
                back.send_data(event)
            elif isinstance(event, End):
                self._sent = True
                back.send_end(event.trailers)
            elif isinstance(event, Fault):
                raise self._pipeline.malformed(event)
            events.popleft()
        if back.events:
            self._pass_reply(front, back)
        if self._back is back and not self._done:
            back.flush()
            front.flush()

    def _pass_reply(self, front: Front, back: Side) -> None:
        events = back.events
        while events:
            event = events[0]
            if type(event) is bytes:
                if event and not self._body_due:  # it would pass unscrubbed, as the next reply
                    raise self._bad_reply("it has a body where none may be")
                if front.congested:
                    return
                events.popleft()
                if self._filter:
                    event, rest = self._filter.body(event)
                    if rest is not None:
                        events.appendleft(rest)
                front.send_data(event)
                continue
            events.popleft()
            if type(event) is Reply:
                if event.status == 101:
                    return self._switch(event, front, back)
                self._pass_head(event, front, back)
            elif isinstance(event, End):
                trailers = event.trailers
                if self._filter:
                    tail, trailers = self._filter.end(trailers)
                    if tail:
                        front.send_data(tail)
                front.send_end(trailers)
                self._end()
                back.finish()
                return front.finish()
            elif isinstance(event, Fault):
                return self._on_fault(event, back)

    def _pass_head(self, reply: Reply, front: Front, back: Side) -> None:
        if reply.fault:
            raise self._bad_reply(reply.fault)
        if 200 <= reply.status < 300 and self._passage.endpoint.protocol == "websocket":
            raise self._bad_reply("it answers an upgrade as a plain request, which no rule allows")
        if (forms := self._passage.forms) and not self._reviewed:
            self._filter = filter_reply(forms, reply, self._request.method, back.events)
            self._passage.filter = self._filter
        if reply.status >= 200:
            self._replying, self._body_due = True, reply.has_body(self._request.method)
            reply.last = not self._sent  # where the next request begins is no longer agreed
        front.send_reply(reply)

    def _switch(self, reply: Reply, front: Front, back: Side) -> None:
        passage = self._passage
        asked = self._request.upgrade
        if not asked or (asked == "websocket" and reply.upgrade.lower() != b"websocket"):
            raise self._bad_reply("it switches to a protocol that was not asked for")
        if passage.reads_messages and values(reply.headers, b"sec-websocket-extensions"):
            raise self._bad_reply("it turns on a WebSocket extension that was not asked for")
        self._pass_head(reply, front, back)
        chain, self._chain = self._chain, None
        self._end()
        self._pipeline.in_flight[self._request] = passage, None
        legs = front.take_over(), back.take_over()
        if passage.reads_messages:
            from nacre._supervisor.websocket import WebSocket

            carrier = WebSocket(self._pipeline, passage, chain, *legs)
            self._pipeline.service.spawn(carrier.carry(reply))
        else:
            relay(*legs)

    def _on_fault(self, fault: Fault, back: Side) -> None:
        back.cut()
        self._back = None
        again = self._request.repeatable and not self._repeated
        if fault.stale and again and self._sent and not self._replying:
            self._sent, self._repeated = False, True
            self._front.events.appendleft(End([]))
            self._wait_for(self._redial())
        elif fault.stale and not self._replying:
            self._end()
            self._front.cut(fault.code)
        else:
            self.give_up(self._bad_reply(fault.reason), fault.code)

    async def _redial(self) -> None:
        self._begin(await self._upstream.new_link())

    def give_up(self, refusal: Refusal, code: int | None = None) -> None:
        request, front = self._request, self._front
        if self._chain:
            self._chain.end(refusal)
        self.abort()
        if refusal.denial.reason != self._reported:
            self._pipeline.report(request, refusal)
        if self._replying:
            return front.cut(code)
        settings = self._pipeline.service.settings
        guide = settings.guide if settings.advisor else ""
        self._answer(*refusal.noting(**self._outcome).reply(self._pipeline.flow, request, guide))

    def _answer(self, reply: Reply, body: bytes) -> None:
        front = self._front
        front.send_reply(reply)
        front.send_data(body)
        front.send_end([])
        front.finish()

    def _end(self) -> None:
        self._done = True
        self._pipeline.in_flight.pop(self._request, None)
        if self._task:
            self._task.cancel()
        if self._chain:
            self._chain.end("DOWNSTREAM_DISCONNECT")
        if self._body or self._desk:
            self._give_back()

    def _give_back(self) -> None:
        if self._desk:
            self._desk.leave()
            self._desk = None
        if self._body:
            self._body.give_back()

    def _bad_reply(self, reason: str) -> Refusal:
        reason = f"the reply cannot be passed on: {reason}"
        return self._pipeline.refusal(502, "upstream_unreachable", reason)
