"""Edits to a policy's network rules. Each gives a new policy, which still has to be validated.

A rule lets every one of its programs reach every one of its endpoints, so an edit to a rule can
reach further than it says. One that would is refused, or is made in a rule of its own.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, NoReturn

from nacre._policy import hosts
from nacre._policy.compose import extend
from nacre._policy.conflicts import hosts_overlap
from nacre._policy.merge import Overreach, merge_rule, same_place, spelled_out, united
from nacre._policy.model import (
    PROVIDER_PREFIX,
    Endpoint,
    Matcher,
    Origin,
    Policy,
    PolicyError,
    Problem,
    Rule,
)
from nacre._policy.report import quoted

ANY_BINARY = "/**"
ORIGIN = Origin("policy update")


class Target(NamedTuple):
    """An endpoint, named with all the ports and programs that an edit to it reaches."""

    rule: str
    host: str
    ports: Sequence[int]
    path: str | None = None
    binaries: Sequence[str] = ()
    any_binary: bool = False


class Editor:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.notes: list[str] = []
        self._removed: list[tuple[str, int]] = []

    def add_rule(self, added: Rule) -> None:
        """Joins the rule with its key, or else one with its host and port, or else stands alone."""
        _check_key(added.key)
        if not added.endpoints:
            _refuse(f"the rule {quoted(added.key)} has no endpoints to add")
        rules = sorted(self.policy.rules, key=lambda rule: (rule.key != added.key, rule.key))
        for endpoint in added.endpoints:
            _check_mcp(endpoint, (old for rule in rules for old in rule.endpoints))
        first = added.endpoints[0]
        named = added.key not in [hosts.rule_key(first.host, port) for port in first.ports]
        for rule in rules:
            shares = any(same_place(old, new) for old in rule.endpoints for new in added.endpoints)
            if not shares and not (named and rule.key == added.key):
                continue
            try:
                merged, notes = merge_rule(rule, added)
            except Overreach as error:
                if named and rule.key == added.key:
                    fix = "name all of the rule's programs and endpoints, or use a new --rule-name"
                    _refuse(f"in the rule {quoted(rule.key)}, {error}", fix)
                continue
            if rule.key != added.key and merged != rule:
                notes.append(f"this was added to the rule {quoted(rule.key)}, which has that host")
            self.notes += notes
            return self._put(rule.key, merged)
        self.policy = extend(self.policy, [added])._replace(paths=self.policy.paths)

    def remove_endpoint(self, host: str, port: int, key: str = "") -> None:
        """From one rule, or from all. What is left empty goes too."""
        before, gone = self.policy, Endpoint(ORIGIN, host, (port,))
        for rule in [self._rule(key)] if key else before.rules:
            if any(same_place(old, gone) for old in rule.endpoints):
                kept = tuple(
                    old._replace(ports=tuple(other for other in old.ports if other != port))
                    if same_place(old, gone)
                    else old
                    for old in rule.endpoints
                )
                kept = tuple(old for old in kept if old.ports)
                self._put(rule.key, rule._replace(endpoints=kept) if kept else None)
        if self.policy == before:
            fix = "write the host as the rule does; a provider's hosts go when it is detached"
            _refuse(f"no rule of this policy has the endpoint {hosts.join(host, port)}", fix)
        self._removed.append((host, port))

    def remove_rule(self, key: str) -> None:
        self._removed += [(e.host, port) for e in self._rule(key).endpoints for port in e.ports]
        self._put(key, None)

    def remove_binary(self, key: str, path: str) -> None:
        rule = self._rule(key)
        kept = tuple(binary for binary in rule.binaries if binary.path != path)
        if kept == rule.binaries:
            _refuse(f"the rule {quoted(key)} does not list {quoted(path)}")
        self._put(key, rule._replace(binaries=kept) if kept else None)

    def add_request_rules(self, target: Target, matchers: Sequence[Matcher], deny: bool) -> None:
        rule = self._rule(target.rule)
        _check_programs(rule, target)
        old = _endpoint(rule, target)
        if not matchers:
            _refuse("there is no request rule to add")
        if old.protocol not in ("rest", "websocket"):
            _refuse(
                f"{_place(old)} has {f'protocol {old.protocol}' if old.protocol else 'no protocol'}"
                ", and request rules can be added only to rest and websocket endpoints"
            )
        if deny and not (old.access or old.rules):
            _refuse(f"{_place(old)} allows nothing yet, so there is nothing to deny")
        if deny:
            new = old._replace(deny_rules=united(old.deny_rules, matchers))
        else:
            new = old._replace(access="", rules=united(spelled_out(old), matchers))
        if old.enforcement != "enforce":
            self.notes.append(f"{_place(old)} only audits: it lets every request through")
        endpoints = tuple(new if each is old else each for each in rule.endpoints)
        self._put(rule.key, rule._replace(endpoints=endpoints))

    def still_open(self, provided: Iterable[Rule]) -> list[str]:
        """For each removed destination, the rules that go on allowing it."""
        rules = (*self.policy.rules, *provided)
        return [
            f"{hosts.join(host, port)} is still allowed by the rule {quoted(rule.key)}"
            for host, port in dict.fromkeys(self._removed)
            for rule in rules
            if any(port in e.ports and hosts_overlap(host, e.host) for e in rule.endpoints)
        ]

    def _rule(self, key: str) -> Rule:
        _check_key(key)
        for rule in self.policy.rules:
            if rule.key == key:
                return rule
        keys = ", ".join(sorted(rule.key for rule in self.policy.rules)[:20]) or "none"
        _refuse(f"there is no rule {quoted(key)}", f"the policy's rules: {keys}")

    def _put(self, key: str, new: Rule | None) -> None:
        rules = (new if rule.key == key else rule for rule in self.policy.rules)
        self.policy = self.policy._replace(rules=tuple(filter(None, rules)))


def _refuse(message: str, fix: str = "") -> NoReturn:
    raise PolicyError(Problem(ORIGIN, "", message, fix)) from None


def _place(endpoint: Endpoint) -> str:
    return f"{endpoint.host}:{','.join(map(str, endpoint.ports))}{endpoint.path}"


def _check_key(key: str) -> None:
    if not key:
        _refuse("the rule's name is missing")
    if key.startswith(PROVIDER_PREFIX):
        _refuse(f"{quoted(key)} is a provider's rule", "attach or detach the provider instead")


def _check_mcp(new: Endpoint, others: Iterable[Endpoint]) -> None:
    for old in others:
        if (
            same_place(old, new)
            and old.inspected
            and new.inspected
            and "mcp" in (old.protocol, new.protocol)
            and (old.protocol, old.mcp, old.max_body_bytes)
            != (new.protocol, new.mcp, new.max_body_bytes)
        ):
            _refuse(f"{_place(new)} cannot have MCP beside another protocol or other MCP options")


def _check_programs(rule: Rule, target: Target) -> None:
    listed = {binary.path for binary in rule.binaries}
    if target.any_binary and target.binaries:
        _refuse("name the rule's programs or say --any-binary, not both")
    if listed <= {ANY_BINARY} if target.any_binary else listed and listed == set(target.binaries):
        return
    flags = " ".join(f"--binary {quoted(path)}" for path in sorted(listed)) or "--any-binary"
    _refuse(
        f"the edit reaches every program of the rule {quoted(rule.key)}, so it must name them all",
        f"give exactly: {flags}",
    )


def _endpoint(rule: Rule, target: Target) -> Endpoint:
    wanted = Endpoint(ORIGIN, target.host, tuple(target.ports), target.path or "")
    found = [e for e in rule.endpoints if same_place(e, wanted) and target.path in (None, e.path)]
    if not found:
        _refuse(f"the rule {quoted(rule.key)} has no endpoint {_place(wanted)}")
    if len(found) > 1:
        paths = ", ".join(quoted(endpoint.path) for endpoint in found)
        _refuse(
            f"several endpoints match {_place(wanted)}", f"choose with --endpoint-path: {paths}"
        )
    if set(found[0].ports) != set(target.ports):
        _refuse(
            "the edit reaches every port of the endpoint, so it must name them all",
            f"write {_place(found[0]._replace(path=''))}",
        )
    return found[0]
