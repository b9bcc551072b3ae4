"""The prover's findings as plain sentences, with programs and methods that go together joined."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nacre._policy import addresses, hosts
from nacre._policy.bodies.operation_rules import operation_rules
from nacre._policy.bodies.values import Call, Operation, Stored
from nacre._policy.decide import Engine
from nacre._policy.dump import matcher_fields
from nacre._policy.flow import flow
from nacre._policy.model import Endpoint, Matcher, Origin
from nacre._prover.findings import Action, FileAccess, Finding, Setting
from nacre._prover.risk import has_method, method_name, route_of
from nacre._prover.subject import Subject

_METHODS = ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE", "any other method")
_SLASHED = "with %2F in the path"
_SYSTEM_FOLDERS = ("/usr/bin", "/bin")  # elsewhere a name alone would pass for the system's
# Any program passes its grants on to those that it starts. These exist to start others.
_LAUNCHERS = re.compile(
    r"((ba|da|z|k|a|c|tc|fi|pw)?sh|busybox|env|xargs|sudo|timeout|nohup|tmux|g?make|g?awk|uvx?"
    r"|python|pypy|node(js)?|np[mx]|deno|bun|perl|ruby|php|lua|java|claude|codex|opencode)[0-9.]*"
)
# Where the body is likely to say what is done, so that a method and a path limit little.
_TAKES_CALLS = re.compile(r"graphql|gql|mcp|rpc|^[^/]*/((api|query|v[0-9]+)/?)*$", re.IGNORECASE)


class Change(NamedTuple):
    sentence: str
    origin: Origin  # of the grant: in the new policy if it is gained, in the old one if lost
    rule: str = ""


class _Deed(NamedTuple):
    verb: str  # empty where the methods are the verb
    rest: str


def sentences(findings: Sequence[Finding], other: Subject, *, gained: bool) -> tuple[Change, ...]:
    """`other` is the policy that lacks what the findings show."""
    engine = Engine(other.policy, other.links or {})
    said = {(id(f.endpoint), f.binary) for f in findings if f.matcher or f.audit}
    changes: list[Change] = []
    by_program: dict[tuple[str, _Deed], tuple[Finding, set[str]]] = {}
    for finding in findings:
        action, endpoint = finding.witness, finding.endpoint
        if not isinstance(action, Action) or endpoint is None:
            changes.append(Change(_local(finding, gained), finding.origin))
            continue
        deed = _deed(finding, endpoint, action)
        if deed.verb == "connect to" and (id(endpoint), finding.binary) in said:
            continue  # it goes without saying
        words, program = _limits(finding, action, engine, gained), _program(finding)
        if gained:
            words += _breadth(finding, endpoint, action)
            program += " (and every program that it starts)" * _is_launcher(finding)
        deed = deed._replace(rest=deed.rest + words)
        _, methods = by_program.setdefault((program, deed), (finding, set()))
        methods |= set() if deed.verb else {method_name(finding, action.method)}
    by_deed: dict[str, tuple[Finding, list[str]]] = {}
    for (program, (verb, rest)), (finding, methods) in by_program.items():
        by_deed.setdefault(f"{verb or _verbs(methods)} {rest}", (finding, []))[1].append(program)
    can = "can now" if gained else "can no longer"
    for words, (finding, programs) in by_deed.items():
        key = finding.rule.key if finding.rule else ""
        changes.append(Change(f"{_listed(programs)} {can} {words}", finding.origin, key))
    return tuple(sorted(dict.fromkeys(changes), key=lambda change: change.origin))


def _listed(items: Iterable[str], word: str = "and") -> str:
    *others, last = items
    return f"{', '.join(others)} {word} {last}" if others else last


def _program(finding: Finding) -> str:
    path = finding.binary.path if finding.binary else "/**"
    if "*" in path:
        return "any program" if path in ("/**", "**") else f"programs matching {flow(path)}"
    folder, _, name = path.rpartition("/")
    return name if folder in _SYSTEM_FOLDERS and flow(name) == name else flow(path)


def _is_launcher(finding: Finding) -> bool:
    return bool(finding.binary and _LAUNCHERS.fullmatch(finding.binary.path.rpartition("/")[2]))


def _breadth(finding: Finding, endpoint: Endpoint, action: Action) -> str:
    """What a grant also takes in, which its method and path do not show."""
    words, matcher = "", finding.matcher
    if matcher and matcher.path and not finding.audit:
        posts = endpoint.protocol == "rest" and matcher.method.upper() in ("POST", "*")
        if posts and _TAKES_CALLS.search(endpoint.host + matcher.path + endpoint.path):
            words += ", with any body"
        wild = set(matcher.path) & set("*?[")
        if wild and endpoint.allow_encoded_slash and _case(finding, action) != _SLASHED:
            words += f", also {_SLASHED}"
    if endpoint.host and endpoint.allowed_ips and finding.kind != "address":
        words += f", at addresses in {_listed(map(_word, endpoint.allowed_ips), 'or')}"
    return words


def _verbs(methods: set[str]) -> str:
    if methods >= set(_METHODS) - {"HEAD"}:
        return "use any method on"
    methods -= {"HEAD"} if "GET" in methods else set()
    ordered = [*sorted(methods - set(_METHODS)), *(m for m in _METHODS if m in methods)]
    if _METHODS[-1] in methods:
        return f"use {_listed(ordered)} on"
    return _listed(ordered) + (" to" if ordered[-1] in ("POST", "PUT") else "")


def _word(text: str) -> str:
    """As it stands, unless it could pass for more of the sentence."""
    return text if text and text.isprintable() and " " not in text else flow(text)


def _place(endpoint: Endpoint, port: int, path: str = "") -> str:
    if not endpoint.host:
        where = f"any host at {_listed(map(_word, endpoint.allowed_ips), 'or')}, port {port}"
        return f"{_word(path)} on {where}" if path else where
    place = hosts.join(endpoint.host, port)
    return _word((place.removesuffix(":443") if path else place) + path)


def _deed(finding: Finding, endpoint: Endpoint, action: Action) -> _Deed:
    matcher, place = finding.matcher, _place(endpoint, action.port)
    at = _place(endpoint, action.port, endpoint.path) if endpoint.path else place
    if finding.kind == "address":
        address = addresses.parse_address(action.address)
        kind = "internal" if address and addresses.is_internal(address) else "public"
        listed = _listed(map(_word, endpoint.allowed_ips or ["any"]), "or")
        unlisted = f"whichever {kind} address its name has"
        where = f"addresses in {listed}" if endpoint.allowed_ips else unlisted
        return _Deed("reach", f"{place} at {where}")
    if finding.middleware:
        return _Deed("reach", f"{place} without the middleware {flow(finding.middleware.key)}")
    if not endpoint.inspected or endpoint.tls == "skip":
        return _Deed("send anything to", f"{place}, uninspected")
    if finding.audit:
        return _Deed("send any request to", f"{at}, whose rules are only logged")
    if action.form == "binary" and finding.kind != "connection":
        return _Deed("send binary WebSocket messages to", at)
    if matcher is None:
        return _Deed("connect to", at)
    if matcher.is_graphql:
        return _Deed("run", f"{_operations(matcher)} at {at}")
    if endpoint.protocol in ("mcp", "json-rpc"):
        return _Deed("call", f"{_calls(matcher, endpoint)} at {at}")
    path = (endpoint.path or "/**") if matcher.path in ("**", "/**") else matcher.path
    rest = _place(endpoint, action.port, path if path.startswith("/") else f"/{path}")
    if endpoint.path and path != endpoint.path:
        rest += f" within {_word(endpoint.path)}"
    if query := matcher_fields(matcher).get("query"):
        rest += f" with {'only ' * matcher.strict_query}the query {flow(query)}"
    elif matcher.strict_query:
        rest += " with no query"
    if endpoint.protocol != "websocket":
        return _Deed("", rest)
    return _Deed("send WebSocket text to" if action.form == "text" else "open a WebSocket to", rest)


def _operations(matcher: Matcher) -> str:
    kind = matcher.operation_type.lower().replace("*", "operation")
    words = f"any GraphQL {kind}"
    words += f" named {_word(matcher.operation_name)}" if matcher.operation_name else ""
    return words + (f" on {_listed(map(_word, matcher.fields), 'or')}" if matcher.fields else "")


def _calls(matcher: Matcher, endpoint: Endpoint) -> str:
    protocol = "MCP" if endpoint.protocol == "mcp" else "JSON-RPC"
    if matcher.is_about_tools or (protocol == "MCP" and matcher.method == "tools/call"):
        tools = matcher.tools and _listed(map(_word, matcher.tools), "or")
        arguments = matcher_fields(matcher).get("arguments")
        words = f"the MCP tool {tools}" if tools else "any MCP tool"
        return words + (f" with the arguments {flow(arguments)}" if arguments else "")
    if matcher.method == "*":
        return f"any {protocol} method"
    if matcher.method:
        return f"the {protocol} method {_word(matcher.method)}"
    named = any(rule.is_about_tools for rule in endpoint.rules)
    return f"MCP's core methods{'' if named else ' and any tool'}"


def _limits(finding: Finding, action: Action, other: Engine, gained: bool) -> str:
    """The rest of the sentence. A witness is one case of many, so it never narrows a gain."""
    words = ""
    if finding.providers:
        words = f" with the {_listed(map(_word, finding.providers))} credential"
        words += "s" * (len(finding.providers) > 1)
    if finding.deny_rule and not finding.audit:
        deny = flow(matcher_fields(finding.deny_rule))
        words += f", even where {deny} was denied" if gained else f" where {deny} is denied"
    elif case := _case(finding, action):
        words += f", {'including' if gained else 'at least'} {case}"
    elif not gained and _may_remain(finding, action, other):
        words += f" in all cases (not {_example(action)}, for one)"
    if len(action.programs or ()) > 1:
        own = finding.binary and finding.binary.path
        others = _listed(_word(path) for path in action.programs or () if path != own)
        words += f", {'including ' * gained}when run together with {others}"
    return words


def _case(finding: Finding, action: Action) -> str:
    """What sets the witness apart, if the rule's own words do not show it."""
    error = finding.denial.error if finding.denial else ""
    if error == "request_too_large":
        return f"with a body of {action.padded_to or len(action.body)} bytes"
    if error == "mcp_protocol_version_not_allowed":
        return f"in revision {dict(action.headers).get('MCP-Protocol-Version')}"
    if finding.kind == "operation" and isinstance(action.asks, Stored):
        return "as a persisted query"
    if "encoded slash" in finding.reason or "allow_encoded_slash" in finding.reason:
        return _SLASHED
    return ""


def _example(action: Action) -> str:
    if isinstance(action.asks, Operation):
        return f"{action.asks} {{{' '.join(action.asks.fields)}}}"
    if isinstance(action.asks, Call) and action.asks.arguments:
        return f"{action.asks} with {flow(action.asks.arguments)}"
    query = f"?{action.query}" if action.query else ""
    return str(action.asks or action.host + action.path + query)


def _may_remain(finding: Finding, action: Action, other: Engine) -> bool:
    """Whether a part of a lost grant may be left."""
    matcher, endpoint = finding.matcher, finding.endpoint
    assert endpoint
    if finding.kind == "connection":
        return "*" in (endpoint.host or "*")
    if not matcher or finding.kind not in ("request", "operation"):
        return False
    route = route_of(other, action)
    theirs = [grant.endpoint for grant in route.grants] if route else []
    if isinstance(action.asks, Operation):
        kinds = (r.matcher.operation_type for e in theirs for r in operation_rules(e) if not r.deny)
        return any(kind.lower() in ("*", action.asks.type) for kind in kinds)
    if isinstance(action.asks, Call):
        exact = (matcher.method or "tools/call", matcher.tools or ("",)) == (
            action.asks.method,
            (action.asks.tool,),
        )
        return not exact or any(rule.arguments for e in theirs for rule in e.rules)
    return has_method(other, action)


def _tripwire(witness: Setting, gained: bool) -> str:
    cause = {
        "misdirected_placeholder": "a placeholder sent to the wrong host",
        "metadata_address": "a connection to a metadata address",
        "denial_burst": f"a burst of denials ({witness.boundary})",
    }[witness.field]
    words = f"{cause} {'no longer' if gained else 'now'} quarantines the sandbox"
    if witness.candidate:
        words += f": it {'now takes' if gained else 'took'} {witness.candidate}"
    return words


def _local(finding: Finding, gained: bool) -> str:
    witness = finding.witness
    if isinstance(witness, Setting):
        if finding.kind == "quarantine":
            return _tripwire(witness, gained)
        if finding.kind == "landlock":
            return f"the sandbox can {'now' if gained else 'no longer'} start without Landlock"
        who = f"{witness.field.removeprefix('run_as_')} {_word(witness.candidate or 'sandbox')}"
        return f"programs {'now' if gained else 'no longer'} run as {who}"
    assert isinstance(witness, FileAccess)
    can = "programs can now" if gained else "programs can no longer"
    if witness.hidden_by:
        return f"{can} see files matching {_word(witness.hidden_by)}"
    path = "the work folder" if witness.path == "." else _word(witness.path)
    return f"{can} {witness.access} {path}"
