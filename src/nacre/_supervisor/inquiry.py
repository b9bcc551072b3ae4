"""A request to http://policy.local. The gateway answers it, and nothing is dialled."""

import asyncio
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from nacre._audit.event import Event
from nacre._policy.decide import Denial
from nacre._policy.target import TargetError, canonical_target
from nacre._supervisor.advisor import BURST, HOST, MAX_OPEN, PER_SECOND
from nacre._supervisor.exchange import Exchange
from nacre._supervisor.message import Reply
from nacre._supervisor.questions import Unanswered
from nacre._supervisor.refusal import Refusal, Unserved

MAX_BODY_BYTES = 64 << 10
BODY_SECONDS = 15.0
_NO_GATEWAY = (
    "`nacre run` has no advisor: ask the user to change the policy and run again, "
    "or to use `nacre sandbox create`"
)
_OFF = "the advisor is off: ask the user to set agent_policy_proposals_enabled to true"


class Inquiry(Exchange):
    def _admit(self) -> None:
        request, service = self._request, self._pipeline.service
        try:
            path, query, _ = canonical_target(request.target, False)
        except TargetError as error:
            raise self._unserved(400, "invalid_request_target", str(error)) from None
        request.path = self._pipeline.binding.mask(path)
        if not (service.advisor and service.settings.advisor):
            raise self._unserved(404, "feature_disabled", _OFF if service.advisor else _NO_GATEWAY)
        if self._upstream.encrypted:
            raise self._unserved(
                400, "invalid_policy_local_scheme", f"use http://{HOST}, with no TLS"
            )
        if not self._take_place(service.advisor.routes):
            limits = f"{MAX_OPEN} requests at once, and {PER_SECOND} a second after {BURST}"
            raise self._unserved(429, "rate_limited", f"the limits are {limits}")
        self._wait_for(self._relay(path, query or ""))

    async def _relay(self, path: str, query: str) -> None:
        request, pipeline = self._request, self._pipeline
        try:
            body = (await self._whole(MAX_BODY_BYTES)).decode()
        except UnicodeDecodeError:
            raise self._unserved(400, "invalid_request", "the body is not UTF-8") from None
        pipeline.service.record(
            Event(pipeline.flow, "allowed", HOST, request.method, "http", request.path)
        )
        fields = {"method": request.method, "path": path, "query": query, "body": body}
        answer = await self._gateway_says(fields | {"binary": pipeline.flow.binary})
        text, status = str(answer["body"]).encode(errors="replace"), HTTPStatus(answer["status"])
        reply = Reply(status, status.phrase.encode(), [(b"Content-Type", b"application/json")])
        reply.length, reply.last = len(text), True
        self._end()
        self._answer(reply, b"" if request.method == "HEAD" else text)

    async def _gateway_says(self, fields: Mapping[str, object]) -> dict[str, Any]:
        try:
            return await self._ask(fields)
        except Unanswered:
            reason = "the gateway does not answer"
            raise self._unserved(503, "gateway_unavailable", reason) from None

    async def _whole(self, limit: int) -> bytes:
        try:
            async with asyncio.timeout(BODY_SECONDS):
                body = await self._hold_body().read(limit)
        except TimeoutError:
            reason = f"the body did not come within {BODY_SECONDS:.0f} s"
            raise self._unserved(408, "request_timeout", reason) from None
        if body is None:
            raise self._unserved(413, "request_too_large", f"the body is over {limit} bytes")
        return body

    def _unserved(self, status: int, error: str, reason: str) -> Refusal:
        return Unserved(status, Denial(error, reason, self._pipeline.flow.host))
