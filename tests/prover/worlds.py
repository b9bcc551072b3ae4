"""Small worlds: a maker of policies over a few patterns, and every action that they tell apart."""

import json
from functools import cache
from itertools import combinations, product
from random import Random
from urllib.parse import urlencode

from nacre._policy.model import Origin
from nacre._prover.findings import Action
from nacre._providers.profile import Credential, Profile
from tests.policy.build import HOST, present
from tests.prover.sides import side

PUBLIC, X, Y = "192.88.99.1", "/bin/x", "/bin/y"
JSON = ("Content-Type", "application/json")
OLD, NEW, STATELESS = "2025-03-26", "2025-11-25", "2026-07-28"


class Dice:
    """Each choice has a name, so that a second policy can differ from the first in a few."""

    def __init__(self, seed, changed=(), at="", asked=None):
        self.seed, self.changed, self.at = seed, changed, at
        self.asked = [] if asked is None else asked

    def pick(self, name, *options):
        self.asked.append(name := f"{self.at}.{name}")
        at = Random(f"{self.seed}{name}").randrange(len(options))
        if name in self.changed:
            at += Random(f"{name}{self.seed}").randrange(1, len(options))
        return options[at % len(options)]

    def some(self, name, make, *counts):
        parts = (f"{self.at}.{name}{n}" for n in range(self.pick(name, *counts)))
        return [make(Dice(self.seed, self.changed, at, self.asked)) for at in parts]

    def fields(self, **options):
        return present({name: self.pick(name, *values) for name, values in options.items()})


def pair(world, random):
    first = Dice(random.getrandbits(64))
    one = world(first)
    other = world(Dice(first.seed, random.choices(first.asked, k=random.randint(1, 3))))
    return one, other


def _policy(dice, endpoint, counts=(1, 2), binaries=([X], [X], [Y], [X, Y]), **more):
    def rule(dice):
        paths = dice.pick("binaries", *binaries)
        endpoints = [{"host": HOST, "port": 443} | e for e in dice.some("e", endpoint, 1, 1, 2)]
        return {"binaries": [{"path": path} for path in paths], "endpoints": endpoints}

    rules = {f"r{n}": made for n, made in enumerate(dice.some("rules", rule, *counts))}
    return {"version": 1, "network_policies": rules, **more}


def _inspected(dice, protocol, matcher, paths=(..., ..., "/a"), presets=(), **options):
    fields = dice.fields(
        enforcement=["enforce"] * 5 + [...],
        path=paths,
        access=[..., ..., ..., *presets],
        **options,
    )
    if "access" not in fields:
        fields["rules"] = [{"allow": made} for made in dice.some("allow", matcher, 1, 2, 3)]
    return {"protocol": protocol, "deny_rules": dice.some("deny", matcher, 0, 0, 1), **fields}


def _subsets(*items):
    return [chosen for size in range(len(items) + 1) for chosen in combinations(items, size)]


def _actions(*kinds, callers=((X,), (Y,), (X, Y))):
    kinds = [{}, {"form": "bytes"}, *kinds]
    return [Action(HOST, 443, PUBLIC, who, **kind) for who in callers for kind in kinds]


def _request(method, path, form="request", **more):
    return {"form": form, "method": method, "path": path, **more}


def _post(path, body, *headers, **more):
    return _request("POST", path, headers=(JSON, *headers), body=json.dumps(body), **more)


def connections(dice):
    def endpoint(dice):
        hosts = ["a.b.c", "*.b.c", "**.b.c", "a*.b.c", "", "10.0.0.1", "*.0.0.1", "fd00::1"]
        return dice.pick("kind", {}, {}, {"protocol": "rest", "access": "full"}) | dice.fields(
            host=[*hosts, "host.nacre.internal"],
            ports=[[443], [443], [6443], [443, 6443]],
            allowed_ips=[..., ..., ..., ["10.0.0.0/8"], ["10.0.0.0/9", "fd00::/8"], ["8.0.0.0/6"]],
            tls=[..., ..., ..., "skip"],
        )

    def middleware(dice):
        hosts = dice.fields(include=[["**.b.c"], ["a.b.c"]], exclude=[..., ["ab.b.c"]])
        more = dice.fields(middleware=["m", "m", "n"], on_error=[..., "fail_open"], order=[1, 2])
        return {"endpoints": hosts, **more}

    entries = {f"m{n}": made for n, made in enumerate(dice.some("m", middleware, 0, 0, 1, 2))}
    binaries = [X], [Y], ["/bin/*"], []
    made = side(_policy(dice, endpoint, (1, 2, 3), binaries, network_middlewares=entries))
    first, *rest = made.policy.rules
    first = first._replace(any_program=dice.pick("any", None, None, None, Origin("a flag")))
    return made._replace(policy=made.policy._replace(rules=(first, *rest)))


def connection_actions():
    names = ["a.b.c", "ab.b.c", "b.b.c", "a.a.b.c", "c", "a.0.0.1"]
    literals = ["10.0.0.1", "10.0.0.2", "10.128.0.1", "8.0.0.1", "8.0.0.2", "1.0.0.1", "1.0.0.2"]
    literals += ["fd00::1", "fd00::2", "fc00::1", "192.168.0.1"]
    resolved = ["10.0.0.1", "10.128.0.1", "8.0.0.1", "fd00::1", "192.168.0.1", PUBLIC]
    targets = [*product(names, resolved), *zip(literals, literals, strict=True)]
    targets.append(("host.nacre.internal", "127.0.0.1"))
    callers = [None, (), (X,), (Y,), (X, Y), ("/bin/z",)]
    return [
        Action(host, port, address, who, **kind)
        for (host, address), port, who in product(targets, (443, 6443), callers)
        for kind in ({}, {"form": "bytes"}, {"form": "tls"}, _request("GET", "/"))
    ]


def _rest(dice):
    def matcher(dice):
        paths = ["/**", "/a", "/a/*", "/a/**", "/*/b", "/**/b", "/{a,b}", "/?", "/[!a]*", "/{"]
        return dice.fields(method=["GET", "GET", "HEAD", "post", "*"], path=paths)

    paths = ..., ..., ..., "/a/**", "/a/*", "/b"
    presets = "read-only", "read-write", "full"
    return _inspected(dice, "rest", matcher, paths, presets, allow_encoded_slash=[..., ..., True])


def rest(dice):
    return side(_policy(dice, _rest))


def rest_actions():
    parts = ["a", "b", "c", "aa", "cc", "a%2F", "%2F"]
    paths = ["/", *(f"/{part}{end}" for part in parts for end in ("", "/b", "/c", "/c/b", "/c/c"))]
    paths += ["/a/%2F", "/a/%2F/b", "/a/%2F/c"]
    methods = "GET", "HEAD", "POST", "PUT", "OPTIONS", "DELETE"
    overridden = (
        _request(method, path, headers=(("X-HTTP-Method-Override", other),))
        for method, other, path in product(("GET", "POST"), ("POST", "DELETE"), ("/a", "/b"))
    )
    return _actions(*(_request(method, path) for method in methods for path in paths), *overridden)


def queries(dice):
    def matcher(dice):
        query = dice.fields(k=[..., "a", "*", "**", {"any": ["a", "b"]}], j=[..., ..., "a"])
        return {"method": "GET", "path": "/", "query": query} | dice.fields(
            strict_query=[..., True]
        )

    def endpoint(dice):
        options = {"strict_query": [..., ..., ..., True]}
        return _inspected(dice, "rest", matcher, (..., "/**"), **options)

    return side(_policy(dice, endpoint, binaries=([X], [X], [Y])))


def query_actions():
    choices = product(_subsets("a", "b", "c", "."), _subsets("a", "b"), _subsets("1"))
    found = (urlencode(dict(zip("kjo", values, strict=True)), True) for values in choices)
    others = _request("POST", "/"), _request("HEAD", "/")
    return _actions(*others, *(_request("GET", "/", query=query or None) for query in found))


def _operation(dice):
    return dice.fields(
        operation_type=["query", "query", "mutation", "*"],
        operation_name=[..., ..., "N"],
        fields=[..., ["a"], ["a", "b"], ["a*"]],
    )


def _graphql(dice):
    stored = [{"k": {"operation_type": "query", **more}} for more in ({}, {"fields": ["a"]})]
    stored.append({"k": {"operation_type": "mutation", "operation_name": "N", "fields": ["b"]}})
    return _inspected(
        dice,
        "graphql",
        _operation,
        presets=("read-only", "full"),
        persisted_queries=[..., "allow_registered"],
        graphql_persisted_queries=stored,
        graphql_max_body_bytes=[..., ..., ..., 1000],
    )


def graphql(dice):
    return side(_policy(dice, _graphql))


def _documents():
    kinds, fields = ("query", "mutation", "subscription"), _subsets("a", "aa", "b", "c")[1:]
    texts = (f"{k} {n} {{ {' '.join(f)} }}" for k, n, f in product(kinds, ("", "N"), fields))
    stored = ({"id": key, "operationName": name} for key in "ku" for name in ("", "N", "M"))
    return [*({"query": text} for text in texts), *stored]


def _graphql_requests():
    sizes = (0, 1001)
    paths, documents = ("/a", "/b"), _documents()
    return [
        *(_post(p, d, padded_to=n) for p in paths for d in documents for n in sizes),
        *(_request("GET", p, query=urlencode(d)) for p in paths for d in documents[::7]),
        *(_post(p, list(two)) for p in paths for two in combinations(documents[::16], 2)),
    ]


def graphql_actions():
    return _actions(*_graphql_requests(), _request("PUT", "/a"), _request("PUT", "/b"))


def _json_rpc(dice):
    return _inspected(dice, "json-rpc", lambda d: d.fields(method=["a", "ping", "tools/call", "*"]))


def json_rpc(dice):
    return side(_policy(dice, _json_rpc))


def _call(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def _json_rpc_requests():
    calls = [_call(method) | {"params": []} for method in ("a", "b", "ping", "tools/call")]
    bodies = [*calls, *map(list, combinations(calls, 2))]
    return [_post(path, body) for path in ("/a", "/b") for body in bodies]


def json_rpc_actions():
    return _actions(*_json_rpc_requests(), _request("PUT", "/a"), _request("PUT", "/b"))


def _mcp(dice):
    def matcher(dice):
        if dice.pick("about", "method", "tool", "tool") == "method":
            return dice.fields(method=["ping", "initialize", "tools/*", "a"])
        return {"method": "tools/call"} | dice.fields(tool=[..., "t", "t*"])

    options = dice.fields(
        versions=[..., ..., [OLD, NEW], [STATELESS], [NEW, STATELESS]],
        allow_all_known_mcp_methods=[..., True],
        strict_tool_names=[..., ..., False],
    )
    return _inspected(dice, "mcp", matcher) | {"mcp": options}


def mcp(dice):
    return side(_policy(dice, _mcp))


def _mcp_requests():
    meta = "io.modelcontextprotocol/"
    methods = ["ping", "initialize", "tools/list", "prompts/list", "tasks/get", "a", "b"]
    calls = [*map(_call, methods), _call("server/discover")]
    calls += [_call("tools/call", name=name) for name in ("t", "tt", "u", "t!", "u!")]
    for path, revision in product(("/a", "/b"), (OLD, NEW, STATELESS)):
        version = ("MCP-Protocol-Version", revision)
        yield from (_request(method, path, headers=(version,)) for method in ("GET", "DELETE"))
        yield _post(path, {"jsonrpc": "2.0", "id": 1, "result": {}}, version)
        if revision == OLD:  # needs no header, and has batches
            yield from (_post(path, call) for call in (calls[1], [calls[0], calls[8]]))
        for call in calls:
            params, headers = dict(call["params"]), [version, ("Mcp-Method", call["method"])]
            headers += [("Mcp-Name", params["name"])] if params else []
            if revision == STATELESS:
                params["_meta"] = {
                    f"{meta}protocolVersion": revision,
                    f"{meta}clientCapabilities": {},
                }
            yield _post(path, call | {"params": params}, *headers)


def mcp_actions():
    return _actions(*_mcp_requests(), _request("PUT", "/a"), _request("PUT", "/b"))


def arguments(dice):
    def matcher(dice):
        named = dice.fields(
            **{"a": [..., "x", "*", "true"], "a.b": [..., ..., "x"], "c": [..., "1"]}
        )
        return {"method": "tools/call", "tool": "t", "arguments": named}

    def endpoint(dice):
        return _inspected(dice, "mcp", matcher, (..., "/**")) | {"enforcement": "enforce"}

    return side(_policy(dice, endpoint, binaries=([X], [X], [Y])))


def argument_actions():
    values = ["x", "y", "x.y", True, False, None, {"b": "x"}, {"b": "y"}, {}]
    firsts = [*values, *map(list, combinations(values, 2)), 2**53]
    version = ("MCP-Protocol-Version", NEW)
    calls = (
        _call("tools/call", name="t", arguments={"a": a, "c": c})
        for a, c in product(firsts, (None, 1, 2, "01", [1, 2]))
    )
    stream = _request("GET", "/", headers=(version,))
    return _actions(stream, *(_post("/", call, version) for call in calls))


def _websocket(dice):
    def matcher(dice):
        if dice.pick("about", "http", "http", "graphql") == "graphql":
            return _operation(dice)
        return dice.fields(method=["GET", "GET", "WEBSOCKET_TEXT", "*"], path=["/a", "/**"])

    presets = "read-only", "read-write", "full"
    return _inspected(dice, "websocket", matcher, presets=presets)


def websocket(dice):
    return side(_policy(dice, _websocket))


def _socket_traffic():
    texts = [{"type": "subscribe", "payload": d} for d in _documents()] + [{"type": "ping"}, "?"]
    for path in ("/a", "/b"):
        yield from (_request("GET", path, "text", body=json.dumps(text)) for text in texts)
        yield from (
            _request(m, path, form) for m in ("GET", "PUT") for form in ("upgrade", "binary")
        )
        yield _request("GET", path, "upgrade", query="query=1")


def websocket_actions():
    return _actions(*_socket_traffic())


def mixed(dice):
    def endpoint(dice):
        make = dice.pick("protocol", _rest, _rest, _graphql, _json_rpc, _mcp, _websocket, None)
        return make(dice) if make else {}

    return side(_policy(dice, endpoint))


def mixed_actions():
    bodies = *_graphql_requests()[::6], *_json_rpc_requests(), *_mcp_requests()
    return _actions(*bodies, *_socket_traffic()) + rest_actions()[::5]


def credentials(dice):
    def endpoint(dice):
        kind = dice.pick("protocol", "rest", "rest", "websocket", None)
        return ({"protocol": kind, "enforcement": "enforce", "access": "full"} if kind else {}) | (
            dice.fields(
                host=[HOST, "*.example.org"],
                path=[..., "/a/**"],
                request_body_credential_rewrite=[..., ..., True],
                allow_uninspected_credentials=[..., ..., True],
                credential_signing=[..., ..., ..., "sigv4"],
            )
        )

    def profile(dice):
        rule = side(_policy(dice, endpoint, (1, 1))).policy.rules[0]
        variables = dice.pick("variables", ("A",), ("A", "B"), ("B",))
        only_for = dice.pick("hosts", (), (), (HOST,))
        key = Credential("key", variables, hosts=only_for)
        return Profile(dice.at, "", "", (key,), rule.endpoints, rule.binaries, rule.origin)

    return side(_policy(dice, endpoint, (0, 1)), *dice.some("providers", profile, 0, 1, 1, 2))


def credential_actions():
    forms = "request", "upgrade", "text", "binary"
    actions = _actions(*(_request("GET", p, form) for p in ("/", "/a", "/a/b") for form in forms))
    hosts, addresses = (HOST, "b.example.org"), (PUBLIC, "10.0.0.1")
    return [a._replace(host=h, address=ip) for a, h, ip in product(actions, hosts, addresses)]


# Each world with its actions. Those of `mixed` are only a sample.
WORLDS = {
    make.__name__: (make, cache(actions))
    for make, actions in (
        (connections, connection_actions),
        (rest, rest_actions),
        (queries, query_actions),
        (graphql, graphql_actions),
        (json_rpc, json_rpc_actions),
        (mcp, mcp_actions),
        (arguments, argument_actions),
        (websocket, websocket_actions),
        (credentials, credential_actions),
        (mixed, mixed_actions),
    )
}
