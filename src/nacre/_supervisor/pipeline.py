"""Every request passes here, whatever protocol carried it.

`admit` puts it in canonical form and gets the verdict on its head. If a rule, middleware, a
signature or a rewrite needs the body, `inspect` waits for it. Only `release` adds credentials.
When the settings change, `follow` has what is in flight judged again.
"""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from nacre._audit.event import Event, Flow
from nacre._policy.barred import Barred
from nacre._policy.decide import Denial, Route, Verdict
from nacre._policy.model import Endpoint
from nacre._policy.target import TargetError, canonical_target
from nacre._policy.tripwires import placeholder_trip
from nacre._providers.inject import Binding, CredentialError, Injection
from nacre._providers.keys import Key
from nacre._providers.scrub import Forms, in_order
from nacre._supervisor.message import Fault, Request, is_grpc, values, without
from nacre._supervisor.refusal import Refusal, denial_event
from nacre._supervisor.replies import ReplyFilter, ask_for_readable_reply
from nacre._supervisor.service import Service

if TYPE_CHECKING:
    from nacre._supervisor.chain import Chain

MAX_HELD_BYTES = 128 << 20  # of all bodies and messages that wait to be read whole

ReadBody = Callable[[int], Awaitable[bytes | None]]


class Passage:
    """One request on its way through."""

    def __init__(self, request: Request, path: str, query: str | None, verdict: Verdict) -> None:
        assert verdict.endpoint
        self.request = request
        self.path = path  # canonical, with its placeholders
        self.query = query
        self.verdict = verdict
        self.endpoint: Endpoint = verdict.endpoint
        self.needs_body = False
        self.reads_messages = False  # after an upgrade to WebSocket
        self.altered = False  # middleware has had it
        self.released = False
        self.judged_body: bytes | None = None
        self.forms: Forms = ()  # what to scrub from the reply
        self.filter: ReplyFilter | None = None  # which does that, once the reply has begun


class Pipeline:
    """For the requests of one connection."""

    answered = False  # the refusal of one has been recorded

    def __init__(self, service: Service, route: Route, flow: Flow, encrypted: bool) -> None:
        self.service = service
        self.route = route
        self.flow = flow
        # Each with the way to refuse it alone, which an upgrade has given up.
        self.in_flight: dict[Request, tuple[Passage, Callable[[Refusal], None] | None]] = {}
        self.scheme = "https" if encrypted else "http"
        self._bind()
        host = flow.authority.rpartition(":")[0]
        default_port = route.port == (443 if encrypted else 80)
        self._authority = (host if default_port else flow.authority).encode()
        # A name with no port means this connection's: it is never used to choose a server.
        names = (host, host + ".", flow.authority, f"{host}.:{route.port}")
        self._authorities = {name.encode() for name in names}

    def _bind(self) -> None:
        settings, place = self.service.settings, (self.route.host, self.route.port)
        self.binding = Binding(settings.keys, *place, self.scheme == "https")
        self._retired = Binding(settings.retired, *place, True).forms() if settings.retired else ()

    def follow(self, route: Route) -> Denial | None:
        """Go on under new settings. Returns why the whole connection cannot, if so."""
        from nacre._supervisor.rejudge import Change

        before = self.route, self.binding
        self.route = route
        self._bind()
        change = Change(*before, route, self.binding)
        refused, bound = [], (*change.old_binding.forms(), *self.binding.forms())
        for passage, refuse in self.in_flight.values():
            if denial := change.objection(passage):
                if not refuse:
                    return denial
                refused.append((passage.request, refuse, Refusal(403, denial)))
            elif passage.forms or passage.reads_messages:  # any key bound meanwhile may come back
                passage.forms = in_order({*passage.forms, *bound})
                if passage.filter:
                    passage.filter.widen(passage.forms)
        for request, refuse, refusal in refused:
            if request in self.in_flight:
                refuse(refusal)
        return None

    def admit(self, request: Request) -> Passage:
        route = self.route
        try:
            path, query, authority = canonical_target(request.target, route.allow_encoded_slash)
        except TargetError as error:
            raise self.refusal(400, "invalid_request_target", str(error)) from None
        request.path = self.binding.mask(path)
        verdict = route.request(request.method, request.path, query)
        if authority:
            self._check_authority(authority.encode())
        if request.authority is None:
            request.authority = self._authority
        elif request.authority != self._authority:
            self._check_authority(request.authority)
        for method in request.overrides:
            if verdict.needs_body:
                raise self.refusal(400, "invalid_request", "a method override is ambiguous here")
            if verdict.denial is None:
                verdict = route.request(method, request.path, query)
        if verdict.denial:
            self.enforce(verdict)
        passage = Passage(request, path, query, verdict)
        endpoint = passage.endpoint
        if request.upgrade:
            self._check_upgrade(passage)
        elif endpoint.protocol == "websocket" and self.route.inspected:
            reason = "this endpoint takes only WebSocket, and the request is not an upgrade"
            fix = "for plain requests, add an endpoint with protocol: rest and another path"
            raise self.refusal(403, "unsupported_l7_protocol", reason, fix)
        if (
            verdict.needs_body
            or route.middlewares
            or endpoint.credential_signing
            or endpoint.request_body_credential_rewrite
        ):
            passage.needs_body = True
        return passage

    def _check_authority(self, named: bytes) -> None:
        if not named or named.lower() not in self._authorities:
            reason = f"the request names another host than {self.flow.authority}"
            raise self.refusal(403, "request_authority_mismatch", reason)

    async def inspect(
        self, passage: Passage, read: ReadBody, chain: "Chain | None"
    ) -> bytes | None:
        """Ends with `release`. Returns the body to send, or None to send it as it comes."""
        endpoint, body = passage.endpoint, None
        if passage.verdict.needs_body:
            body = await read(endpoint.max_body_bytes)
            self._judge_body(passage, body)
        if chain:
            judged = body, passage.request.headers
            changed = await chain.filter_request(body, read)
            passage.altered = True
            differs = (changed, passage.request.headers) != judged
            if passage.verdict.endpoint and body is not None and differs:
                self._judge_body(passage, changed)
            body = changed
        try:
            if endpoint.credential_signing:
                return await self._sign(passage, body, read)
            if endpoint.request_body_credential_rewrite:
                body = await self._rewrite(passage, body, read)
        except CredentialError as error:
            raise self.refusal(error.status, error.code, str(error)) from None
        self.release(passage)
        return body

    def release(self, passage: Passage) -> None:
        request = passage.request
        try:
            outgoing = Injection(self.binding, passage.path, passage.query, request.headers)
        except CredentialError as error:
            raise self.refusal(error.status, error.code, str(error)) from None
        self._let_go(passage, outgoing.path, outgoing.query, outgoing.forms)

    def _let_go(self, passage: Passage, path: str, query: str | None, forms: Forms) -> None:
        request = passage.request
        request.target = (path if query is None else f"{path}?{query}").encode()
        passage.released = True
        if self._retired:
            forms = in_order((*forms, *self._retired))
        if forms:
            passage.forms = forms
            ask_for_readable_reply(request)
        self.record(request, request.method, passage.verdict)

    def _judge_body(self, passage: Passage, body: bytes | None) -> None:
        request, limit = passage.request, passage.endpoint.max_body_bytes
        if body is None or len(body) > limit:
            reason = f"the body is over the {limit} bytes that this endpoint inspects"
            option = _BODY_LIMITS[passage.endpoint.protocol]
            raise self.refusal(413, "request_too_large", reason, f"to allow it, raise {option}")
        passage.judged_body = body
        passage.verdict = self.route.request_with_body(
            request.method, request.path, passage.query, request.headers, body
        )
        self.enforce(passage.verdict)

    async def _rewrite(self, passage: Passage, body: bytes | None, read: ReadBody) -> bytes | None:
        from nacre._providers.rewrite import MAX_BODY_BYTES, BodyRewrite

        headers = passage.request.headers
        rewrite = BodyRewrite(
            values(headers, b"content-type"), values(headers, b"content-encoding")
        )
        if body is None and not is_grpc(headers):
            body = await read(MAX_BODY_BYTES)
        return rewrite.apply(self.binding, passage.path, body)

    async def _sign(self, passage: Passage, body: bytes | None, read: ReadBody) -> bytes | None:
        from nacre._providers.sigv4 import MAX_SIGNED_BYTES, Signer

        request = passage.request
        if key := self._stray(request):  # which `release` would find
            reason = f"the {key.provider} credential is not bound to this endpoint"
            raise self.refusal(403, "credential_endpoint_mismatch", reason)
        signer = Signer(self.binding, passage.endpoint, self.route.host, passage.path)
        if body is None and signer.hashes_body(request.headers, request.streamed):
            body = await read(MAX_SIGNED_BYTES)
            if body is None:
                reason = f"a body over {MAX_SIGNED_BYTES >> 20} MiB cannot be signed"
                fix = "to send it unsigned, set credential_signing: sigv4:no_body"
                raise self.refusal(413, "request_too_large", reason, fix)
        request.authority = self._authority
        path, query, request.headers = signer.sign(
            request.method, self._authority, passage.query, request.headers, body
        )
        self._let_go(passage, path, query, self.binding.forms())
        return body

    def _check_upgrade(self, passage: Passage) -> None:
        request, endpoint = passage.request, passage.endpoint
        watched = self.binding.credentialed or bool(self.route.middlewares or self._retired)
        if passage.verdict.needs_body:
            reason = f"an upgrade would hide requests from the {endpoint.protocol} rules"
            raise self.refusal(403, "unsupported_l7_protocol", reason)
        if request.upgrade == "websocket":
            passage.reads_messages = watched or endpoint.protocol == "websocket"
            if passage.reads_messages:  # so that there is one way to read a frame
                request.headers = without(request.headers, b"sec-websocket-extensions")
        elif self.route.inspected:
            reason = "an upgrade to anything but WebSocket is not supported, as it hides requests"
            raise self.refusal(403, "unsupported_l7_protocol", reason, "send it with no Upgrade")
        elif watched or "h2" in request.upgrade:
            request.upgrade = ""  # an offer that a server is free to ignore
        if request.upgrade and request.has_body:
            raise self.refusal(400, "invalid_request", "an upgrade cannot have a body")

    def hold(self, size: int) -> None:
        """Count bytes that wait in memory, or with a negative size that no longer do."""
        if size > 0 and self.service.held_bytes + size > MAX_HELD_BYTES:
            reason = f"{MAX_HELD_BYTES >> 20} MiB of bodies are already waiting to be inspected"
            raise self.refusal(503, "overloaded", reason, "send fewer at once")
        self.service.held_bytes += size

    @staticmethod
    def enforce(verdict: Verdict) -> None:
        if verdict.denial and not verdict.forward:
            raise Refusal(verdict.denial.status, verdict.denial, verdict.detail)

    def record(self, request: Request, method: str, verdict: Verdict) -> None:
        """Of something that is let through."""
        flow, scheme, path, detail = self.flow, self.scheme, request.path, verdict.detail
        if verdict.denial:
            event = denial_event(flow, "audited", verdict.denial, method, scheme, path, detail)
        else:
            event = Event(flow, "allowed", verdict.rule, method, scheme, path, detail=detail)
        self.service.record(event)

    def report(
        self, request: Request, refusal: Refusal, method: str = "", outcome: str = ""
    ) -> None:
        place = method or request.method, self.scheme, request.path
        outcome = outcome or refusal.outcome
        event = denial_event(self.flow, outcome, refusal.denial, *place, refusal.operation)
        self.answered = True
        stray = self._stray(request) if outcome == "denied" else None
        if stray:  # before the denial is counted, as this says more
            self.service.record(event)
            self.service.watch.spring(placeholder_trip(stray.provider, self.flow.authority), event)
        else:
            self.service.watch.record(event)

    def _stray(self, request: Request) -> Key | None:
        """Such a request is always refused: by the policy, or else when it is released."""
        service = self.service
        if not (service.settings.policy.quarantine.misdirected_placeholder and service.watch.alert):
            return None
        return self.binding.stray(request.target, request.headers)

    def question(self, request: Request, refusal: Refusal) -> dict[str, object]:
        """What the advisor is asked about a request that is held."""
        return {
            "binary": self.flow.binary,
            "host": self.flow.host,
            "port": self.flow.port,
            "scheme": self.scheme,
            "method": request.method,
            "path": request.path,
            "rule": "" if isinstance(self.route, Barred) else refusal.denial.rule,
            "operation": refusal.operation,
        }

    def refusal(self, status: int, error: str, reason: str, fix: str = "") -> Refusal:
        return Refusal(status, Denial(error, reason, self.route.rule, fix=fix))

    def malformed(self, fault: Fault) -> Refusal:
        reason = f"the request is malformed or ambiguous: {fault.reason}"
        return self.refusal(431 if fault.too_large else 400, "invalid_request", reason)


_BODY_LIMITS = {
    "graphql": "graphql_max_body_bytes",
    "json-rpc": "json_rpc.max_body_bytes",
    "mcp": "mcp.max_body_bytes",
}
