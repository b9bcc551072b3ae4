"""A draft as a whole policy file: the user's own text, comments and all, with the new rules."""

import re
from collections.abc import Iterator, Sequence

from nacre._authoring.draft import Draft
from nacre._policy.dump import dump_policy, endpoint_fields, matcher_fields
from nacre._policy.flow import flow, visible
from nacre._policy.load import parse_policy
from nacre._policy.model import Origin, PathGrant, PolicyError, Rule

_SECTION = re.compile(r"^network_policies:[ \t]*(?:#.*)?\n(?=(?:[ \t]*(?:#.*)?\n)*( +)\S)", re.M)
_LEFT_OUT = re.compile(r"\n# Left out:\n(?:#   .*\n)+\Z")  # by an earlier draft
_EMPTY_SECTION = re.compile(r"^network_policies:[ \t]*(?:\{ *\})?[ \t]*(?=#|$)", re.M)


def blank_policy(readable: Sequence[PathGrant] = ()) -> str:
    """What stands in for the default policy."""
    lines = ["version: 1", "filesystem_policy:", "  include_workdir: true"]
    lines += ["  read_only:"] if readable else []
    lines += [_noted(f"    - {flow(grant.path)}", grant.origin) for grant in readable]
    return "\n".join(lines) + "\n"


def policy_text(base: str, draft: Draft, heading: Sequence[str]) -> str:
    """`base` is the text of a valid policy. Raises PolicyError if the result is too large."""
    base = _LEFT_OUT.sub("", base.replace("\r\n", "\n")).rstrip("\n") + "\n"
    heading = [line for line in heading if _comment([line]) not in base]
    try:
        text = _joined(base, draft.rules)
    except PolicyError:  # JSON, say, into which no lines can be put
        text = _joined(dump_policy(parse_policy(base, "the policy")[0]), draft.rules)
    left_out = [f"  {note}" for note in draft.left_out]
    return (
        _comment(heading) + text + ("\n" + _comment(["Left out:", *left_out]) if left_out else "")
    )


def _joined(base: str, rules: Sequence[Rule]) -> str:
    if not rules:
        return base
    if section := _SECTION.search(base):
        before, indent, after = base[: section.end()], section[1], base[section.end() :]
    else:
        before, indent, after = _EMPTY_SECTION.sub("", base) + "network_policies:\n", "  ", ""
    text = before + "".join(f"{indent}{line}\n" for rule in rules for line in _rule(rule)) + after
    parse_policy(text, "the draft")
    return text


def _rule(rule: Rule) -> Iterator[str]:
    yield f"{flow(rule.key)}:"
    yield f"  binaries: {flow([{'path': binary.path} for binary in rule.binaries])}"
    yield "  endpoints:"
    for endpoint in rule.endpoints:
        first, *rest = (f"{key}: {flow(value)}" for key, value in endpoint_fields(endpoint).items())
        yield _noted(f"    - {first}", endpoint.origin)
        yield from (f"      {line}" for line in rest)
        for name, prefix in (("rules", "allow: "), ("deny_rules", "")):
            if matchers := getattr(endpoint, name):
                yield f"      {name}:"
            for matcher in matchers:
                yield _noted(f"        - {prefix}{flow(matcher_fields(matcher))}", matcher.origin)


def _noted(line: str, origin: Origin) -> str:
    return f"{line}  # {visible(origin.source)}" if origin.source else line


def _comment(lines: Sequence[str]) -> str:
    return "".join(f"# {visible(line)}\n" for line in lines)
