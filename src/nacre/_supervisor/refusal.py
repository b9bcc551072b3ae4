"""Why something was not carried, in the words for the agent and for the record."""

import json
from http import HTTPStatus
from urllib.parse import quote

from nacre._audit.event import Event, Flow
from nacre._policy.decide import Denial, Route
from nacre._supervisor.advisor import advice
from nacre._supervisor.message import Reply, Request, is_grpc

_GRPC_STATUS = {400: 3, 403: 7, 413: 8, 431: 8, 502: 14, 503: 14}
_GRPC_INTERNAL = 13


class Refusal(Exception):
    def __init__(self, status: int, denial: Denial, operation: str = "", /, **details: str) -> None:
        super().__init__(denial.reason)
        self.operation = operation
        self._details = details
        self.status = status
        self.denial = denial

    @property
    def outcome(self) -> str:
        return "failed" if self.status == 502 else "denied"

    def noting(self, **details: str) -> "Refusal":
        return Refusal(self.status, self.denial, self.operation, **self._details, **details)

    def reply(self, flow: Flow, request: Request, guide: str = "") -> tuple[Reply, bytes]:
        """`guide` is given while the advisor is on."""
        denial = self.denial
        fields = [(b"X-OpenShell-Policy", ascii(denial.rule)[1:-1].encode())]
        if is_grpc(request.headers):  # its clients show this status, and never a body
            message = f"nacre: {denial.reason}; {denial.explanation}; {denial.fix}".replace(
                "; ;", ";"
            )
            fields += [
                (b"Content-Type", b"application/grpc"),
                (b"grpc-status", b"%d" % _GRPC_STATUS.get(self.status, _GRPC_INTERNAL)),
                (
                    b"grpc-message",
                    quote(message.strip("; ")[:2000], " /:;,'(){}*", errors="replace").encode(),
                ),
            ]
            reply, body = Reply(200, b"OK", fields), b""
        else:
            fields.append((b"Content-Type", b"application/json"))
            reply = Reply(self.status, HTTPStatus(self.status).phrase.encode(), fields)
            body = self._body(flow, request.method, request.path, guide)
            reply.length = len(body)
        reply.last = True
        return reply, b"" if request.method == "HEAD" else body

    def _body(self, flow: Flow, method: str, path: str, guide: str) -> bytes:
        """OpenShell's keys, which agents' skills read, and Nacre's explanation and fix."""
        denial = self.denial
        place = {"host": flow.host, "port": flow.port, "binary": flow.binary}
        request = {"layer": "l7", "method": method, "path": path, **place} if method else place
        body: dict[str, object] = {
            "error": denial.error,
            "detail": denial.reason,
            "message": denial.explanation or denial.reason,
            "policy": denial.rule,
            **request,
            **self._details,
        }
        if denial.fix:
            body["fix"] = denial.fix
        if denial.error == "policy_denied":
            body["rule"] = f"{method} {path}"
            body["protocol"] = "rest"
            body["rule_missing"] = {"type": "rest_allow", **request}
            body |= advice(guide) if guide else {"next_steps": []}
        return json.dumps(body).encode() + b"\n"


class Unserved(Refusal):
    outcome = "failed"  # no rule could allow it, so it is no denial


def outdated(route: Route) -> Denial:
    reason = "the policy changed how this is to be carried, after it had begun"
    return Denial("policy_changed", reason, route.rule, fix="connect again")


def denial_event(
    flow: Flow,
    outcome: str,
    denial: Denial,
    method: str = "",
    scheme: str = "",
    path: str = "",
    detail: str = "",
) -> Event:
    return Event(
        flow,
        outcome,
        denial.rule,
        method,
        scheme,
        path,
        denial.error,
        denial.reason,
        denial.explanation,
        denial.fix,
        detail,
    )
