"""What a request can carry beside its method and path: a query, and a body or a message.

A batch is allowed if each of its entries is, so single entries are enough. The parts are treated as
independent of each other, which can only add actions that do not exist.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import permutations
from typing import Literal, NamedTuple

from nacre._policy.automaton import GlobSet
from nacre._policy.bodies.call_rules import CallRule, CallRules, call_rules
from nacre._policy.bodies.mcp import CORE_METHODS, STATELESS
from nacre._policy.bodies.operation_rules import OperationRule, OperationRules, operation_rules
from nacre._policy.bodies.values import Call, Operation, Stored
from nacre._policy.bodies.wire import fold
from nacre._policy.globs import value_glob
from nacre._policy.grammar import ANY_CHAR, EVERYTHING, Glob, Repeat
from nacre._policy.model import Endpoint, Matcher, McpOptions
from nacre._policy.requests import RequestRule
from nacre._prover import languages
from nacre._prover.findings import Form
from nacre._prover.logic import FALSE, TRUE, Bag, Formula, Logic

TOOL_CALL = "tools/call"
_STRICT_TOOL: Glob = (languages.TOOL_CHARS, Repeat(languages.TOOL_CHARS))
_LONG_TOOL: Glob = (*[ANY_CHAR] * 129, *EVERYTHING)


class Content(NamedTuple):
    form: Form
    # `opaque` is what no protocol can read. `control` asks for nothing: MCP's stream and
    # responses, and the messages that manage a GraphQL connection. `json-rpc` is not valid MCP.
    syntax: Literal["opaque", "graphql", "json-rpc", "mcp", "control"] = "opaque"
    asks: Operation | Stored | Call | None = None  # without its fields or arguments
    revision: str = ""
    strict_tool: bool = True


class Query:
    """The query of a request that these rules bear on."""

    def __init__(self, logic: Logic, rules: Iterable[RequestRule]) -> None:
        self._logic = logic
        globs: dict[str, list[Glob]] = {}
        for rule in rules:
            for key, patterns in rule.matcher.query:
                globs.setdefault(key, []).extend(value_glob(p, rule.malformed) for p in patterns)
        self.values = {
            key: logic.bag(("query", key), globs[key], languages.ANY_TEXT) for key in globs
        }
        self.other_key = logic.variable("a query key that no rule names")
        some_key = logic.any((self.other_key, *(bag.filled for bag in self.values.values())))
        self.disputing = logic.variable("a server may read GraphQL in the query")
        self.disputed = logic.all(self.disputing, some_key)

    def taken_by(self, rule: RequestRule) -> Formula:
        if not rule.reads_query:
            return TRUE
        named, parts = dict(rule.matcher.query), []
        for key, patterns in named.items():
            enough = self.values[key].some if rule.deny else self.values[key].only
            parts.append(enough(*(value_glob(pattern, rule.malformed) for pattern in patterns)))
        if rule.strict:
            parts += [-bag.filled for key, bag in self.values.items() if key not in named]
            parts.append(-self.other_key)
        return self._logic.all(*parts)


class Argument(NamedTuple):
    texts: Bag
    missing: Formula  # one item of its list is null
    doubtful: Formula


class Bodies:
    """The bodies and messages that the endpoints of one place, on both sides, can tell apart."""

    def __init__(self, logic: Logic, endpoints: Iterable[Endpoint]) -> None:
        self._logic = logic
        self._endpoints = [endpoint for endpoint in endpoints if endpoint.body_protocol]
        limits = sorted({endpoint.max_body_bytes for endpoint in self._endpoints})
        self.sizes = {limit: logic.variable("one byte over", limit) for limit in limits}
        self._calls: dict[tuple[int, str], CallRules] = {}
        self._operations: dict[int, tuple[list[OperationRule], GlobSet, OperationRules]] = {}
        for endpoint in self._endpoints:
            if endpoint.body_protocol == "graphql":
                rules = list(operation_rules(endpoint))
                names = GlobSet(rule.name for rule in rules)
                self._operations[id(endpoint)] = rules, names, OperationRules(endpoint)

    def contents(self, protocol: str) -> Iterator[Content]:
        """Those that an endpoint of this protocol can read."""
        if protocol in ("graphql", "websocket"):
            form: Form = "request" if protocol == "graphql" else "text"
            yield from (Content(form, "graphql", asked) for asked in self._graphql)
            if form == "text":
                yield Content(form, "control")
        elif protocol == "json-rpc":
            yield from (Content("request", "json-rpc", Call(name)) for name in self._methods)
        else:
            listed = {v for e in self._endpoints for v in (e.mcp or McpOptions()).versions}
            for revision in sorted(listed & CORE_METHODS.keys()):
                for name in self._methods:
                    for tool, strict in self._tools if name == TOOL_CALL else [("", True)]:
                        yield Content("request", "mcp", Call(name, tool), revision, strict)
                yield Content("request", "control", None, revision)

    def readable(self, endpoint: Endpoint, method: str, content: Content) -> Formula:
        """Whether the endpoint takes it as well formed. If not, even `audit` refuses it."""
        if content.form == "text":
            fits = content.syntax != "opaque"
        elif endpoint.protocol == "graphql":
            fits = content.syntax == "graphql" and method in ("GET", "POST")
        elif endpoint.protocol == "json-rpc":
            fits = content.syntax in ("json-rpc", "mcp") and method == "POST"
        else:
            methods = ("POST", "GET", "DELETE") if content.syntax == "control" else ("POST",)
            fits = method in methods and bool(revision_at(endpoint, content))
        if not fits or (content.form == "request" and method != "POST"):
            return TRUE if fits else FALSE
        over = (size for limit, size in self.sizes.items() if limit >= endpoint.max_body_bytes)
        return -self._logic.any(over)

    def matches(
        self, endpoint: Endpoint, content: Content, revision: str
    ) -> Iterator[tuple[Matcher, bool, Formula]]:
        """The endpoint's rules that may take it: each, whether it denies, and when it does."""
        asked = content.asks
        if isinstance(asked, Call):
            key = id(endpoint), revision
            if key not in self._calls:
                self._calls[key] = CallRules(endpoint, revision)
            for call, _ in self._calls[key].matches(asked):
                yield call.matcher, call.deny, self._arguments_taken(call)
        elif isinstance(asked, Stored):
            judge = self._operations[id(endpoint)][2]
            if operation := judge.registered(asked):
                yield from ((rule.matcher, rule.deny, TRUE) for rule in judge.matches(operation))
        elif asked:
            rules, names, _ = self._operations[id(endpoint)]
            for rule in (rules[at] for at in sorted(names.matches(asked.name))):
                if rule.type in (EVERYTHING, (asked.type,)):
                    enough = self.fields.some if rule.deny else self.fields.only
                    yield rule.matcher, rule.deny, enough(rule.field) if rule.field else TRUE

    def possible(self, content: Content) -> Formula:
        """What holds of every real body of this kind."""
        if isinstance(content.asks, Operation):
            return self.fields.filled
        return self._related if isinstance(content.asks, Call) and content.asks.tool else TRUE

    @cached_property
    def fields(self) -> Bag:
        globs = (rule.field for rules, _, _ in self._operations.values() for rule in rules)
        return self._logic.bag("fields", filter(None, globs), languages.GRAPHQL_FIELD)

    @cached_property
    def _graphql(self) -> list[Operation | Stored]:
        globs = [rule.name for rules, _, _ in self._operations.values() for rule in rules]
        names = self._logic.classes(dict.fromkeys(globs), languages.GRAPHQL_NAME)
        kinds = ("query", "mutation", "subscription")
        asked: list[Operation | Stored] = [Operation(k, name, ()) for k in kinds for name in names]
        entries = [entry for e in self._endpoints for entry in e.graphql_persisted_queries]
        globs += [("",), *((entry.operation_name,) for _, entry in entries)]
        names = self._logic.classes(dict.fromkeys(globs), languages.ANY_TEXT)
        keys = dict.fromkeys(key for key, _ in entries if key)
        self._logic.budget.keep(len(keys) * len(names))
        asked += [Stored(key, name) for key in keys for name in names]
        return [*asked, Stored(unused("unregistered", keys), "")]

    @cached_property
    def _call_rules(self) -> list[CallRule]:
        return [
            rule
            for endpoint in self._endpoints
            if endpoint.protocol in ("mcp", "json-rpc")
            for revision in (CORE_METHODS if endpoint.protocol == "mcp" else [""])
            for rule in call_rules(endpoint, revision)
        ]

    @cached_property
    def _methods(self) -> Sequence[str]:
        globs = [(TOOL_CALL,), ("initialize",), *(rule.method for rule in self._call_rules)]
        return list(self._logic.classes(dict.fromkeys(globs), languages.SOME_TEXT))

    @cached_property
    def _tools(self) -> list[tuple[str, bool]]:
        """Each with whether `strict_tool_names` takes it. Length matters only if that is off."""
        lax = any(e.mcp and not e.mcp.strict_tool_names for e in self._endpoints)
        globs = dict.fromkeys(rule.tool for rule in self._call_rules)
        found = self._logic.classes(
            [_STRICT_TOOL, _LONG_TOOL if lax else ("",), *globs], languages.SOME_TEXT
        )
        return [(tool, 0 in matched and 1 not in matched) for tool, matched in found.items()]

    @cached_property
    def arguments(self) -> dict[str, Argument]:
        logic, globs = self._logic, dict[str, list[Glob]]()
        for name, glob in (pair for rule in self._call_rules for pair in rule.arguments):
            globs.setdefault(name, []).append(glob)
        return {
            name: Argument(
                logic.bag(("argument", name), globs[name], languages.ANY_TEXT),
                logic.variable("missing", name),
                logic.variable("doubtful", name),
            )
            for name in sorted(globs)
        }

    @cached_property
    def _related(self) -> Formula:
        """A text under `a` puts `a.b` and `A` in doubt, and one under `a.b` does so to `a`."""
        facts, families = [], dict[str, list[str]]()
        for name in self.arguments:
            families.setdefault(fold(name.partition(".")[0]), []).append(name)
        for one, other in (pair for names in families.values() for pair in permutations(names, 2)):
            steps = zip(one.split("."), other.split("."), strict=False)
            ours, theirs = next(((a, b) for a, b in steps if a != b), ("", ""))
            if fold(ours) == fold(theirs):
                text, doubt = self.arguments[one].texts.filled, self.arguments[other].doubtful
                facts.append(-self._logic.all(text, -doubt))
        return self._logic.all(*facts)

    def _arguments_taken(self, rule: CallRule) -> Formula:
        parts = []
        for name, glob in rule.arguments:
            texts, missing, doubtful = self.arguments[name]
            if rule.deny:
                parts.append(self._logic.any((texts.some(glob), doubtful)))
            else:
                parts += [texts.only(glob), -missing, -doubtful]
        return self._logic.all(*parts)


def revision_at(endpoint: Endpoint, content: Content) -> str:
    """The revision by which an MCP endpoint judges it, or nothing if it refuses to."""
    options = endpoint.mcp or McpOptions()
    if not content.revision or (options.strict_tool_names and not content.strict_tool):
        return ""
    if content.revision == STATELESS and content.syntax == "control":
        return ""
    agreeable = [listed for listed in options.versions if listed != STATELESS]
    if agreeable and isinstance(content.asks, Call) and content.asks.method == "initialize":
        return "" if content.revision == STATELESS else agreeable[0]
    return content.revision if content.revision in options.versions else ""


def unused(word: str, taken: Iterable[str]) -> str:
    taken = set(taken)
    while word in taken:
        word += word[-1]
    return word
