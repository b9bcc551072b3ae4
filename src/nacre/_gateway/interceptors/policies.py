"""A policy as interceptors see it, and after they have changed it. No I/O.

OpenShell's message lacks Nacre's additions. Those that only take access away are left out of what
is shown and put back afterwards, so a sandbox never gets more than was seen. Any other is refused.
"""

from nacre._api import pb
from nacre._api.policies import policy_message, policy_text
from nacre._gateway.errors import FailedPrecondition
from nacre._gateway.interceptors.documents import Failure, copy_of
from nacre._policy.dump import dump_policy
from nacre._policy.load import parse_unvalidated
from nacre._policy.model import Matcher, Policy, PolicyError, Quarantine, Rule
from nacre._policy.report import quoted

SOURCE = "intercepted policy"


def unseen(what: str, fields: str) -> FailedPrecondition:
    return FailedPrecondition(
        f"this gateway's interceptors must see every {what}, and cannot be shown {fields}\n"
        f"  OpenShell's messages lack that addition: write the {what} without it"
    )


def shown(policy: Policy) -> pb.SandboxPolicy:
    try:
        return policy_message(_widened(policy))
    except PolicyError as error:
        raise unseen("policy", ", ".join(each.field for each in error.problems[:5])) from None


def rule_shown(rule: Rule) -> pb.NetworkPolicyRule:
    return shown(Policy(rule.origin, rules=(rule,))).network_policies[rule.key]


def restored(policy: Policy, before: pb.SandboxPolicy, after: pb.SandboxPolicy) -> pb.Document:
    """`after`, with what `before` left out of `policy`."""
    after, kept = copy_of(after), []
    for rule in policy.rules:
        if rule.key not in after.network_policies:
            continue
        if after.network_policies[rule.key] == before.network_policies[rule.key]:
            del after.network_policies[rule.key]
            kept.append(rule)
        elif _widened_rule(rule) != rule:
            raise Failure(f"the rule {quoted(rule.key)} would lose its arguments or strict_query")
    try:
        new = parse_unvalidated(policy_text(after), SOURCE)
    except PolicyError as error:
        raise Failure(str(error)) from None
    new = new._replace(
        rules=(*kept, *new.rules), hidden=policy.hidden, quarantine=policy.quarantine
    )
    return pb.Document(text=dump_policy(new), source=SOURCE)


def _widened(policy: Policy) -> Policy:
    rules = tuple(map(_widened_rule, policy.rules))
    return policy._replace(rules=rules, hidden=(), quarantine=Quarantine())


def _widened_rule(rule: Rule) -> Rule:
    """Deny rules stay as they are: without a condition, one would seem to deny more."""

    def allow(matcher: Matcher) -> Matcher:
        method = matcher.method or ("tools/call" if matcher.arguments else "")
        return matcher._replace(method=method, arguments=(), strict_query=False)

    endpoints = (
        endpoint._replace(strict_query=False, rules=tuple(map(allow, endpoint.rules)))
        for endpoint in rule.endpoints
    )
    return rule._replace(endpoints=tuple(endpoints))
