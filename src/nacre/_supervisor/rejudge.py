"""Whether a request or a WebSocket that began under other settings may go on."""

from typing import NamedTuple

from nacre._policy.decide import Denial, Route, Verdict
from nacre._policy.model import Endpoint
from nacre._providers.inject import Binding
from nacre._supervisor.pipeline import Passage
from nacre._supervisor.refusal import outdated


class Change(NamedTuple):
    old_route: Route
    old_binding: Binding
    route: Route
    binding: Binding

    def objection(self, passage: Passage) -> Denial | None:
        """With none, the passage is from now on under the new route's endpoint."""
        if self.old_binding.bound(passage.path) - self.binding.bound(passage.path):
            reason = "a credential for this endpoint has expired or was taken away"
            return Denial("credential_unavailable", reason, self.route.rule)
        verdict = self._verdict(passage)
        if verdict.denial and not verdict.forward:
            return verdict.denial
        assert verdict.endpoint
        if not self._carried_alike(passage, verdict, verdict.endpoint):
            return outdated(self.route)
        passage.endpoint = verdict.endpoint
        return None

    def _verdict(self, passage: Passage) -> Verdict:
        request, body = passage.request, passage.judged_body
        for method in (request.method, *request.overrides):
            verdict = self.route.request(method, request.path, passage.query)
            if verdict.denial or verdict.needs_body:
                break
        if verdict.needs_body and body is not None and not request.overrides:
            return self.route.request_with_body(
                request.method, request.path, passage.query, request.headers, body
            )
        return verdict

    def _carried_alike(self, passage: Passage, verdict: Verdict, endpoint: Endpoint) -> bool:
        upgrade = passage.request.upgrade
        if verdict.needs_body and (passage.released or not passage.verdict.needs_body):
            return False  # its body was not kept, or will not be read
        if passage.released and not upgrade:
            unseen = [
                stage for stage in _stages(self.route) if stage not in _stages(self.old_route)
            ]
            return not unseen and endpoint.protocol != "websocket"
        if upgrade and not passage.reads_messages and self.binding.credentialed:
            return False
        if upgrade not in ("", "websocket") and self.route.inspected:
            return False
        same_stages = _stages(self.route) == _stages(self.old_route)
        return same_stages and _handling(endpoint) == _handling(passage.endpoint)


def _stages(route: Route) -> list[object]:
    return [(e.key, e.middleware, dict(e.config), e.on_error) for e in route.middlewares]


def _handling(endpoint: Endpoint) -> object:
    """What decides, once and at its start, how a request's body or messages are read."""
    return (
        endpoint.protocol == "websocket",
        endpoint.body_protocol,
        endpoint.credential_signing,
        endpoint.request_body_credential_rewrite,
        endpoint.websocket_credential_rewrite,
    )
