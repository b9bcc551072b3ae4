"""Put an action to the real decision function of each side, in the order that the supervisor does.

No formula is used here, so a witness that passes is a fact, whatever mistake found it.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from nacre._policy import hosts
from nacre._policy.decide import Denial, Engine, Route, Verdict
from nacre._policy.globs import selects_path
from nacre._policy.identity import Caller
from nacre._policy.model import Endpoint, Middleware, Rule
from nacre._policy.target import MASKED, TargetError, canonical_target
from nacre._prover.findings import Action, Kind
from nacre._prover.places import secrets_at
from nacre._prover.subject import Subject

MAX_PADDING = 16 << 20
_UNIDENTIFIED = Caller("a program", doubt="it cannot be identified")


class Outcome(NamedTuple):
    refusal: tuple[Kind, Denial] | None
    route: Route | None = None
    endpoint: Endpoint | None = None  # that supplies the options, if the traffic is read


def is_for_all(rule: Rule) -> bool:
    """A file cannot say "ask for no identity", so in a boundary this is taken to."""
    return any(binary.path in ("/**", "**") for binary in rule.binaries)


class Judge:
    def __init__(self, subject: Subject, is_boundary: bool) -> None:
        self._subject = subject
        self._is_boundary = is_boundary
        self._exact = Engine(subject.policy, subject.links or {})

    def _opened(self, rules: Iterable[Rule]) -> Engine:
        opened = tuple(rule._replace(any_program=rule.origin) for rule in rules)
        return Engine(self._subject.policy._replace(rules=opened), {})

    @cached_property
    def _anyone(self) -> Engine:
        return self._opened(self._subject.policy.rules)

    @cached_property
    def _for_all(self) -> Engine:
        return self._opened(filter(is_for_all, self._subject.policy.rules))

    def _connect(self, action: Action) -> Route | Denial:
        programs, place = action.programs, (action.host, action.port)
        if programs is None:
            return self._anyone.connect(Caller("any program"), *place)
        if programs:
            return self._exact.connect(Caller(programs[0], programs[1:]), *place)
        route = self._exact.connect(_UNIDENTIFIED, *place)
        if isinstance(route, Denial) and self._is_boundary:
            other = self._for_all.connect(_UNIDENTIFIED, *place)
            return other if isinstance(other, Route) else route
        return route

    def outcome(self, action: Action, credentialed: bool) -> Outcome:
        route = self._connect(action)
        if isinstance(route, Denial):
            return Outcome(("connection", route))
        if denial := route.address(action.address):
            return Outcome(("address", denial))
        if action.form == "connect":
            return Outcome(None, route)
        if action.form == "tls" and not route.skip_tls:
            return Outcome(("uninspected", _denial("TLS is opened here, and not skipped")))
        if action.form in ("tls", "bytes") or route.skip_tls:
            denial = _denial("only HTTP is allowed here, which rules or middleware read")
            return Outcome(("uninspected", denial) if route.strict else None, route)
        verdict = _request(route, action, credentialed)
        # Who may send any bytes can send any request, however Nacre would have read it.
        if verdict.forward or (self._is_boundary and not route.strict):
            return Outcome(None, route, verdict.endpoint)
        assert verdict.denial
        return Outcome(("operation" if action.asks else "request", verdict.denial))

    def secrets(self, action: Action) -> dict[str, str]:
        """The provider of each source that is bound to the action's host, port and path."""
        bound = secrets_at(self._subject, action.host, action.port)
        return {s.source: s.provider for s, path in bound if selects_path(path, action.path)}


def _denial(reason: str) -> Denial:
    return Denial("policy_denied", reason)


def _request(route: Route, action: Action, credentialed: bool) -> Verdict:
    path, query = action.path, action.query
    verdict = route.request(action.method, path, query)
    endpoint = verdict.endpoint
    assert endpoint

    def refused(reason: str) -> Verdict:
        return verdict._replace(denial=_denial(reason), forward=False)

    written = path.replace(MASKED, "a")
    try:
        if canonical_target(written.encode(), route.allow_encoded_slash).path != written:
            return refused("the path is not canonical")
    except TargetError as error:
        return refused(str(error))
    websocket, body = endpoint.protocol == "websocket", action.body.ljust(action.padded_to)
    if not (verdict.forward or verdict.needs_body):
        return verdict
    if action.form == "request":
        if websocket and route.inspected:
            return refused("this endpoint takes only WebSocket, and the request is not an upgrade")
        headers = [(name.encode(), value.encode()) for name, value in action.headers]
        return route.request_with_body(action.method, path, query, headers, body.encode())
    if verdict.needs_body:
        return refused(f"an upgrade would hide requests from the {endpoint.protocol} rules")
    if action.form == "text":
        return route.websocket_text(path, query, body)._replace(endpoint=endpoint)
    if action.form == "binary":
        if endpoint.uses_graphql_rules and (websocket or credentialed or route.middlewares):
            return refused("a binary message would hide an operation from the GraphQL rules")
        if credentialed and not endpoint.allow_uninspected_credentials:
            return refused("a binary message cannot be inspected, and a credential is bound here")
    return verdict


def wider_use(ours: Endpoint, theirs: Endpoint) -> str:
    """The option, if any, with which the first endpoint does more with a secret than the second."""
    for name in ("credential_signing", "signing_service", "signing_region"):
        if getattr(ours, name) != getattr(theirs, name):
            return name
    for name in ("request_body_credential_rewrite", "websocket_credential_rewrite"):
        if getattr(ours, name) > getattr(theirs, name):
            return name
    return ""


def missing_middleware(
    ours: Sequence[Middleware], theirs: Sequence[Middleware]
) -> list[Middleware]:
    """Those of the boundary's entries that the candidate does not run as strictly and in order."""

    def work(entry: Middleware) -> tuple[str, dict[str, object]]:
        defaults = {"mode": "redact"} if entry.middleware == "openshell/regex" else {}
        return entry.middleware, {**defaults, **entry.config}

    missing, start = [], 0
    for required in theirs:
        for at, entry in enumerate(ours[start:], start):
            strict = entry.on_error != "fail_open" or required.on_error == "fail_open"
            if strict and work(entry) == work(required):
                start = at + 1
                break
        else:
            missing.append(required)
    return missing


class Replayed(NamedTuple):
    kind: Kind
    reason: str
    denial: Denial | None = None


class Replay:
    def __init__(self, candidate: Subject, boundary: Subject) -> None:
        self._candidate = candidate
        self._ours, self._theirs = Judge(candidate, False), Judge(boundary, True)

    def excess(self, action: Action, about: Middleware | str | None = None) -> Replayed | None:
        """Why the action goes beyond the boundary, if it does.

        `about` asks after one of the boundary's middleware entries, or one provider's secrets.
        """
        if action.padded_to > MAX_PADDING:
            return None
        credentialed = bool(secrets_at(self._candidate, action.host, action.port))
        ours, theirs = (side.outcome(action, credentialed) for side in (self._ours, self._theirs))
        if ours.refusal:
            return None
        if theirs.refusal:
            kind, denial = theirs.refusal
            return Replayed(kind, denial.reason, denial)
        assert ours.route and theirs.route
        if isinstance(about, Middleware):
            if about in missing_middleware(ours.route.middlewares, theirs.route.middlewares):
                how = f"{about.middleware}, {about.on_error}, in this order and with its config"
                return Replayed("middleware", f"'{about.key}' ({about.origin}) requires {how}")
        elif about and ours.endpoint:
            place = hosts.join(action.host, action.port) + action.path
            permitted = self._theirs.secrets(action) if theirs.endpoint else {}
            for source, provider in self._ours.secrets(action).items():
                if source not in permitted:
                    reason = f"no provider of the boundary binds {source} to {place}"
                    return Replayed("credential", f"{reason}, as {provider} does")
                if theirs.endpoint and (option := wider_use(ours.endpoint, theirs.endpoint)):
                    return Replayed("credential", f"{source} is used with another {option}")
        return None
