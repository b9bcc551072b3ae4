"""Sides of a comparison from dictionaries, and an oracle that is the supervisor's own pipeline."""

import asyncio
from functools import cache
from types import SimpleNamespace

from nacre._audit.event import Flow
from nacre._policy.decide import Denial, Engine
from nacre._policy.identity import Caller
from nacre._policy.load import parse_unvalidated
from nacre._prover.compare import compare
from nacre._prover.subject import subject
from nacre._providers.keys import discover_keys
from nacre._supervisor.message import Request
from nacre._supervisor.pipeline import Pipeline
from nacre._supervisor.refusal import Refusal
from nacre._supervisor.service import Service
from nacre._supervisor.settings import Settings
from nacre._supervisor.websocket import WebSocket
from tests.policy.build import text

WITHIN, EXCEEDS = "within_boundary", "exceeds_boundary"


def side(document, *profiles, name="policy.yaml"):
    return subject(parse_unvalidated(text(document), name), profiles)


def check(candidate, boundary, **options):
    """Each witness is also put to the oracle."""
    ours, theirs = (s if hasattr(s, "policy") else side(s) for s in (candidate, boundary))
    answer = compare(ours, theirs, **{"timeout": 100} | options)
    oracle = Oracle(ours, theirs)
    for finding in answer.findings:
        assert not finding.rule or oracle.exceeds(finding.witness), finding
    return answer


def _keys(of):
    environ = {v: f"made-up-{v}" for p in of.profiles for c in p.credentials for v in c.env_vars}
    return discover_keys(of.profiles, of.policy, environ, [])


async def _service(settings):
    return Service(settings, ())


class _Supervisor:
    def __init__(self, of, keys):
        policy = of.policy
        opened = tuple(rule._replace(any_program=rule.origin) for rule in policy.rules)
        self.engine = Engine(policy, of.links or {})
        self.anyone = Engine(policy._replace(rules=opened), {})
        self.service = asyncio.run(_service(Settings(policy, keys, None)))
        self.pipeline = cache(self._pipeline)

    def _pipeline(self, programs, host, port, address):
        if programs is None:
            route = self.anyone.connect(Caller("/any"), host, port)
        else:
            caller = Caller(programs[0], programs[1:]) if programs else Caller("", doubt="unknown")
            route = self.engine.connect(caller, host, port)
        if isinstance(route, Denial) or route.address(address):
            return None
        return Pipeline(self.service, route, Flow("", 0, host, port), True)

    def at(self, action):
        return self.pipeline(action.programs, action.host, action.port, action.address)


def _relays(route):
    return not route.inspected and all(e.on_error == "fail_open" for e in route.middlewares)


def _carry(pipeline, action):
    """False if it is refused. Otherwise the endpoint whose options apply, or True."""
    route = pipeline.route
    if action.form == "connect":
        return True
    if action.form in ("tls", "bytes") or route.skip_tls:
        return _relays(route) and (route.skip_tls or action.form != "tls")
    path = action.path.replace("[CREDENTIAL]", "openshell:resolve:env:KEY")
    target = path if action.query is None else f"{path}?{action.query}"
    headers = [(name.encode(), value.encode()) for name, value in action.headers]
    request = Request(action.method, target.encode(), headers)
    request.upgrade = "" if action.form == "request" else "websocket"
    body = action.body.ljust(action.padded_to)
    try:
        passage = pipeline.admit(request)
        if passage.verdict.needs_body:
            pipeline._judge_body(passage, body.encode())
        if action.form == "text" and passage.endpoint.protocol == "websocket":
            pipeline.enforce(route.websocket_text(request.path, passage.query, body))
        if action.form == "binary" and passage.reads_messages:
            carrier = SimpleNamespace(_passage=passage, _pipeline=pipeline, _chain=None)
            WebSocket._check_binary(carrier)
    except Refusal:
        return False
    return passage.endpoint


class Oracle:
    def __init__(self, candidate, boundary):
        keys = _keys(candidate)
        self.ours, self.theirs = _Supervisor(candidate, keys), _Supervisor(boundary, keys)
        self.permitted = _Supervisor(boundary, _keys(boundary))

    def exceeds(self, action, as_other=None):
        """`as_other` is the same action by another program, for the boundary to judge."""
        ours = self.ours.at(action)
        if not ours or not (used := _carry(ours, action)):
            return False
        if not (theirs := self.theirs.at(as_other or action)):
            return True
        if action.form in ("connect", "tls", "bytes") or used is True:
            form = "tls" if action.form != "connect" and ours.route.skip_tls else action.form
            return not _carry(theirs, action._replace(form=form)) or _unfiltered(ours, theirs)
        if not (allowed := _carry(theirs, action)) and not _relays(theirs.route):
            return True
        sent = _variables(ours, action)
        if sent and (
            allowed is True or not sent <= _variables(self.permitted.at(as_other or action), action)
        ):
            return True
        return bool(sent and allowed and _uses(used) - _uses(allowed))


def _unfiltered(ours, theirs):
    running = iter(ours.route.middlewares)
    return not theirs.route.skip_tls and not all(
        any(
            (entry.middleware, entry.config) == (wanted.middleware, wanted.config)
            and entry.on_error in ("fail_closed", wanted.on_error)
            for entry in running
        )
        for wanted in theirs.route.middlewares
    )


def _variables(pipeline, action):
    return {name for key in pipeline.binding.keys_at(action.path) for name in key.placeholders}


def _uses(endpoint):
    rewrites = ("request_body_credential_rewrite", "websocket_credential_rewrite")
    signing = endpoint.credential_signing, endpoint.signing_service, endpoint.signing_region
    return {signing, *(name for name in rewrites if getattr(endpoint, name))}
