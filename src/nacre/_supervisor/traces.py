"""The agent's OTLP traces. The gateway stamps and exports them, and its answer is the agent's."""

import base64
from http import HTTPStatus

from nacre._supervisor.inquiry import Inquiry
from nacre._supervisor.message import Reply, values

MAX_BODY_BYTES = 2 << 20
_PATH = "/v1/traces"
_PROTOBUF = b"application/x-protobuf"


class Traces(Inquiry):
    def _admit(self) -> None:
        request, advisor = self._request, self._pipeline.service.advisor
        if (request.method, request.target) != ("POST", _PATH.encode()):
            raise self._unserved(404, "not_found", f"the relay takes only POST {_PATH}")
        request.path = _PATH
        kinds = [kind.lower() for kind in values(request.headers, b"content-type")]
        if kinds != [_PROTOBUF] or values(request.headers, b"content-encoding"):
            reason = f"the relay takes only {_PROTOBUF.decode()}, with no compression"
            raise self._unserved(415, "unsupported_media_type", reason)
        assert advisor
        if not self._take_place(advisor.traces):
            raise self._unserved(503, "rate_limited", "traces come too often")
        self._wait_for(self._export())

    async def _export(self) -> None:
        advisor, body = self._pipeline.service.advisor, await self._whole(MAX_BODY_BYTES)
        assert advisor
        if advisor.trace_bytes.take(len(body)):
            raise self._unserved(503, "rate_limited", "too many bytes of traces have come")
        answer = await self._gateway_says({"body": base64.b64encode(body).decode()})
        if answer["status"] != HTTPStatus.OK:
            raise self._unserved(answer["status"], "traces_refused", answer["reason"])
        reply = Reply(200, b"OK", [(b"Content-Type", _PROTOBUF)])
        reply.length, reply.last = 0, True
        self._end()
        self._answer(reply, b"")
