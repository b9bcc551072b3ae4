"""What a policy says to one request, and why. Every verdict is the decision function's own."""

from difflib import SequenceMatcher, get_close_matches
from typing import NamedTuple

from nacre._authoring.effective import providers_at
from nacre._authoring.question import CONNECT, Question, QuestionError
from nacre._policy import hosts
from nacre._policy.automaton import GlobSet
from nacre._policy.decide import Engine, Route
from nacre._policy.denials import POLICY_DENIED, UNSUPPORTED
from nacre._policy.dump import matcher_fields
from nacre._policy.flow import flow
from nacre._policy.globs import path_glob
from nacre._policy.model import Endpoint, Matcher, McpOptions
from nacre._policy.requests import TEXT, allows
from nacre._policy.target import TargetError, canonical_target
from nacre._policy.verdicts import Denial, Grant, Verdict
from nacre._prover.subject import Subject

VERDICTS = ("allow", "audit", "deny")  # audit: it breaks a rule, and is forwarded all the same


class Answer(NamedTuple):
    verdict: str
    request: str  # as it was judged: canonical, and with no query
    explanation: str
    rule: str = ""
    error: str = ""  # the code that the client would get
    status: int = 0  # of the reply that it would get; 0 if the connection fails
    fix: str = ""
    nearest: str = ""  # the grant that comes closest, if that is not in the explanation
    credentials: tuple[str, ...] = ()  # the providers whose keys go with it
    notes: tuple[str, ...] = ()


class Explainer:
    def __init__(self, effective: Subject) -> None:
        self._effective = effective
        self._links = effective.links or {}
        self._engine = Engine(effective.policy, self._links)

    def answer(self, question: Question) -> Answer:
        """Raises QuestionError if the verdict depends on a body that was not given."""
        place = hosts.join(question.host, question.port)
        route = self._engine.connect(question.caller, question.host, question.port)
        if isinstance(route, Denial):
            answer = _denied(place, route._replace(status=0), self._similar_host(question.host))
            if question.host in ("localhost", "127.0.0.1", "::1"):
                note = "this is about the machine outside: the sandbox's own loopback needs no rule"
                return answer._replace(notes=(note,))
            return answer
        address = question.address or hosts.literal(question.host)
        if address and (denial := route.address(address)):
            return _denied(place, denial)
        if question.method == CONNECT or route.skip_tls:
            grant = route.grants[0]
            what = "the connection, and judges each request" if route.inspected else "any traffic"
            explanation = f"{grant.cite(grant.endpoint.origin)} allows {what}"
            answer = Answer("allow", place, explanation, route.rule)
        else:
            answer = self._request(route, question, place)
        if answer.verdict == "deny":
            return answer
        return answer._replace(notes=tuple(_conditions(route, bool(address))))

    def _request(self, route: Route, question: Question, place: str) -> Answer:
        try:
            path, query, _ = canonical_target(question.target, route.allow_encoded_slash)
        except TargetError as error:
            denial = Denial("invalid_request_target", str(error), route.rule, status=400)
            return _denied(f"{question.method} {place}", denial)
        verdict = _judge(route, question, path, query)
        request = f"{question.method} {place}{path} {verdict.detail}".rstrip()
        bound = tuple(providers_at(self._effective, question.host, question.port, path))
        if verdict.denial:
            answer = _denied(request, verdict.denial, _similar_rule(route, verdict, question, path))
            if not verdict.forward:
                return answer
            return answer._replace(verdict="audit", status=0, credentials=bound)
        explanation = self._allowing(route, verdict, question, path, query)
        return Answer("allow", request, explanation, verdict.rule, credentials=bound)

    def _allowing(
        self, route: Route, verdict: Verdict, question: Question, path: str, query: str | None
    ) -> str:
        """Cites the first line that would be enough alone."""
        grants = [grant for grant in route.grants if grant.rule.key == verdict.rule]
        if not route.inspected:
            return f"{grants[0].cite(grants[0].endpoint.origin)} allows any request to this host"
        for grant in grants:
            endpoint = grant.endpoint
            for rules in ((), *((matcher,) for matcher in endpoint.rules)):
                if self._is_enough(grant, rules, question, path, query):
                    if rules:
                        return f"{grant.cite(rules[0].origin)} allows {_written(rules[0])}"
                    what = f"gives {endpoint.access} access" if endpoint.access else "allows it"
                    return f"{grant.cite(endpoint.origin)} {what}"
        return f"{grants[0].cite()} allows it, with several request rules together"

    def _is_enough(
        self,
        grant: Grant,
        rules: tuple[Matcher, ...],
        question: Question,
        path: str,
        query: str | None,
    ) -> bool:
        endpoint = grant.endpoint
        if endpoint.protocol == "websocket" and question.method == TEXT:
            rules += (Matcher(endpoint.origin, "GET", "**"),)  # a message comes after an upgrade
        if endpoint.mcp and any(matcher.is_about_tools for matcher in endpoint.rules):
            rules += (Matcher(endpoint.origin, tool=("{}",)),)  # so that it still limits tools
        alone = grant.rule._replace(endpoints=(endpoint._replace(rules=rules),))
        engine = Engine(self._effective.policy._replace(rules=(alone,)), self._links)
        route = engine.connect(question.caller, question.host, question.port)
        if isinstance(route, Denial) or not route.inspected:
            return False
        try:
            return _judge(route, question, path, query).denial is None
        except QuestionError:
            return False

    def _similar_host(self, host: str) -> str:
        named = {
            endpoint.host.lower(): Grant(rule, endpoint)
            for rule in self._effective.policy.rules
            for endpoint in rule.endpoints
        }
        close = [] if host in named else get_close_matches(host, named, n=1, cutoff=0.75)
        if not close:
            return ""
        grant = named[close[0]]
        return f"{grant.cite(grant.endpoint.origin)} names {grant.endpoint.host}"


def _denied(request: str, denial: Denial, nearest: str = "") -> Answer:
    explanation = denial.explanation or denial.reason
    if denial.error != POLICY_DENIED and denial.explanation:
        explanation = f"{denial.reason}: {explanation}"
    return Answer(
        "deny", request, explanation, denial.rule, denial.error, denial.status, denial.fix, nearest
    )


def _judge(route: Route, question: Question, path: str, query: str | None) -> Verdict:
    """Asks in the order in which the supervisor does."""
    verdict = route.request("GET" if question.upgrade else question.method, path, query)
    endpoint = verdict.endpoint
    if not endpoint or not (verdict.forward or verdict.needs_body) or not route.inspected:
        return verdict
    if verdict.needs_body if question.upgrade else endpoint.protocol == "websocket":
        reason = f"this endpoint takes {'no' if question.upgrade else 'only'} WebSocket"
        return Verdict(Denial(UNSUPPORTED, reason, verdict.rule), False, verdict.rule, endpoint)
    if question.body is None and endpoint.body_protocol and question.method in ("POST", TEXT):
        fault = f"this is a {endpoint.body_protocol} endpoint, so the verdict depends on the body"
        raise QuestionError(fault, "give the JSON that the client would send")
    body = question.body or b""
    if question.method == TEXT:
        return route.websocket_text(path, query, body.decode(errors="replace"))
    return route.request_with_body(question.method, path, query, _headers(question, endpoint), body)


def _headers(question: Question, endpoint: Endpoint) -> list[tuple[bytes, bytes]]:
    """Those given, and what any client of the endpoint would add."""
    usual = {b"content-type": b"application/json"}
    if endpoint.protocol == "mcp":
        usual[b"mcp-protocol-version"] = min((endpoint.mcp or McpOptions()).versions).encode()
    given = {name.lower() for name, _ in question.headers}
    return [*question.headers, *(row for row in usual.items() if row[0] not in given)]


def _similar_rule(route: Route, verdict: Verdict, question: Question, path: str) -> str:
    """The allow rule that misses by least: the same path if possible, then the same method."""
    assert verdict.denial
    if not verdict.denial.reason.endswith("not permitted by policy") or verdict.detail:
        return ""

    def closeness(row: tuple[Grant, Matcher]) -> float:
        matcher = row[1]
        takes_path = bool(GlobSet([path_glob(matcher.path)]).matches(path))
        alike = 2 if takes_path else SequenceMatcher(None, matcher.path[:200], path[:200]).ratio()
        return alike + (0.25 if matcher.method.upper() in ("*", question.method) else 0)

    rows = [
        (grant, matcher)
        for grant in route.grants
        if not grant.endpoint.access
        for matcher in allows(grant.endpoint)
        if matcher.path
    ]
    if not rows:
        return ""
    grant, matcher = max(rows, key=closeness)
    return f"{grant.cite(matcher.origin)} allows {_written(matcher)}"


def _written(matcher: Matcher) -> str:
    return flow(matcher_fields(matcher))


def _conditions(route: Route, address_known: bool) -> list[str]:
    """What could still refuse it."""
    notes = []
    listed = next((grant.endpoint.allowed_ips for grant in route.grants), ())
    if not (address_known or route.host_alias or route.any_address):
        where = f"an address in {', '.join(listed)}" if listed else "a public address"
        notes.append(f"the name must resolve to {where}")
    if route.middlewares:
        names = ", ".join(entry.key for entry in route.middlewares)
        notes.append(f"middleware may still change or refuse it, or its reply: {names}")
    return notes
