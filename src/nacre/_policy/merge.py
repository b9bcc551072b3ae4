"""Merges an added rule into one that is there, granting nothing that the added one does not."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any, TypeVar

from nacre._policy import hosts
from nacre._policy.conflicts import hosts_overlap
from nacre._policy.live import bare
from nacre._policy.model import Endpoint, Matcher, Rule
from nacre._policy.report import quoted
from nacre._policy.requests import allows

T = TypeVar("T")

_UNSET = Endpoint._field_defaults
_PLACE = ("origin", "host", "ports", "path")
_REQUESTS = ("protocol", "enforcement", "access", "rules", "deny_rules", "strict_query")
_OPTIONS = tuple(name for name in Endpoint._fields if name not in (*_PLACE, *_REQUESTS))
_ACCESS = ("read-only", "read-write", "full")  # each holds those before it


class Overreach(Exception):
    """Says what the merge would grant that was not named."""


def same_place(first: Endpoint, second: Endpoint) -> bool:
    same_host = hosts.normal(first.host) == hosts.normal(second.host)
    return same_host and not set(first.ports).isdisjoint(second.ports)


def united(old: Iterable[T], new: Iterable[T]) -> tuple[T, ...]:
    kept = list(old)
    seen = set(map(bare, kept))
    for item in new:
        if bare(item) not in seen:
            seen.add(bare(item))
            kept.append(item)
    return tuple(kept)


def spelled_out(endpoint: Endpoint) -> tuple[Matcher, ...]:
    """Its allow rules, with those of its preset."""
    return allows(endpoint._replace(strict_query=False))


def merge_rule(rule: Rule, added: Rule) -> tuple[Rule, list[str]]:
    """The merged rule, and notes on what the old one kept. Raises Overreach."""
    for first, second in combinations(added.endpoints, 2):
        shared = set(first.ports) & set(second.ports) and hosts_overlap(first.host, second.host)
        if shared and first.inspected != second.inspected:
            raise Overreach("one added endpoint limits another, and a merge could undo that")
    endpoints, notes = list(rule.endpoints), list[str]()
    for new in added.endpoints:
        at = [n for n, old in enumerate(endpoints) if same_place(old, new) and old.path == new.path]
        if at:
            endpoints[at[0]] = _merge_endpoint(endpoints[at[0]], new, notes)
        else:
            endpoints.append(new)
    listed, named = ({binary.path for binary in each.binaries} for each in (rule, added))
    if (others := listed - named) and tuple(endpoints) != rule.endpoints:
        raise Overreach(f"this would also change what {quoted(min(others))} may reach")
    for endpoint in endpoints if named - listed else ():
        if not any(_within(endpoint, new) for new in added.endpoints):
            place = f"{endpoint.host}:{','.join(map(str, endpoint.ports))}"
            raise Overreach(
                f"{quoted(min(named - listed))} would get more at {place} than is named"
            )
    binaries = united(rule.binaries, added.binaries)
    return rule._replace(endpoints=tuple(endpoints), binaries=binaries), notes


def _merge_endpoint(old: Endpoint, new: Endpoint, notes: list[str]) -> Endpoint:
    """What is set stays, what is unset is filled, and lists are united."""
    place = hosts.join(old.host, min(set(old.ports) & set(new.ports)))
    if old.protocol and new.protocol and old.protocol != new.protocol:
        notes.append(f"{place} keeps its protocol {old.protocol}, with its access and rules")
        new = new._replace(**{name: _UNSET[name] for name in _REQUESTS})
    if old.rules and new.access:
        notes.append(f"{place} keeps its request rules: the preset {new.access} is not added")
        new = new._replace(access="")
    if new.rules and new.strict_query and not old.strict_query:
        new = new._replace(rules=allows(new), strict_query=False)
    values: dict[str, Any] = {}
    for name in (*_REQUESTS, *_OPTIONS):
        was, now = getattr(old, name), getattr(new, name)
        if name in ("rules", "deny_rules", "allowed_ips"):
            values[name] = united(was, now)
        elif was == _UNSET[name]:
            values[name] = now
        elif now not in (was, _UNSET[name]):
            notes.append(f"{place} keeps its {name} {was}: to change it, use `nacre policy set`")
    merged = old._replace(**values)
    if merged.access and merged.rules:
        if merged.protocol == "graphql":
            raise Overreach(f"{place} has a preset, to which no rule can be added")
        merged = merged._replace(access="", rules=united((), spelled_out(merged)))
    if merged != old and (others := set(old.ports) - set(new.ports)):
        raise Overreach(f"this would also change port {min(others)} of {old.host}")
    if (more := set(new.ports) - set(old.ports)) and not _within(
        merged._replace(ports=new.ports), new
    ):
        raise Overreach(f"port {min(more)} of {old.host} would get more than is named")
    return merged._replace(ports=united(old.ports, new.ports))


def _within(endpoint: Endpoint, named: Endpoint) -> bool:
    """Whether it surely allows no more than `named` does."""
    if not (
        same_place(endpoint, named)
        and set(endpoint.ports) <= set(named.ports)
        and endpoint.path == named.path
        and all(getattr(endpoint, name) == getattr(named, name) for name in _OPTIONS)
    ):
        return False
    if not named.inspected:
        return True
    if endpoint.protocol != named.protocol or named.strict_query > endpoint.strict_query:
        return False
    if named.enforcement != "enforce":
        return True
    if endpoint.enforcement != "enforce":
        return False
    if not set(bare(named.deny_rules)) <= set(bare(endpoint.deny_rules)):
        return False
    if named.access in _ACCESS and endpoint.access in _ACCESS:
        return _ACCESS.index(endpoint.access) <= _ACCESS.index(named.access)
    return not endpoint.access and set(bare(endpoint.rules)) <= set(bare(spelled_out(named)))
