"""From the API's merge operations to edits."""

from collections.abc import Sequence
from typing import Any

from nacre._api import pb
from nacre._api.policies import matcher_fields, rule_fields
from nacre._gateway.errors import Invalid
from nacre._policy.edit import ORIGIN, Editor, Target
from nacre._policy.flow import flow
from nacre._policy.model import Policy, Rule
from nacre._policy.parse import read_policy
from nacre._policy.report import Report

MAX_OPERATIONS = 256


def edited(policy: Policy, operations: Sequence[pb.PolicyMergeOperation]) -> Editor:
    if not 0 < len(operations) <= MAX_OPERATIONS:
        raise Invalid(f"an update has from 1 to {MAX_OPERATIONS} edits")
    editor = Editor(policy)
    for operation in operations:
        _apply(editor, operation)
    return editor


def _apply(editor: Editor, operation: pb.PolicyMergeOperation) -> None:
    match operation.WhichOneof("operation"):
        case "add_rule":
            added = operation.add_rule
            editor.add_rule(_rule(added.rule_name, rule_fields(added.rule)))
        case "remove_endpoint":
            gone = operation.remove_endpoint
            editor.remove_endpoint(gone.host, gone.port, gone.rule_name)
        case "remove_rule":
            editor.remove_rule(operation.remove_rule.rule_name)
        case "remove_binary":
            binary = operation.remove_binary
            editor.remove_binary(binary.rule_name, binary.binary_path)
        case "add_allow_rules":
            allow = operation.add_allow_rules
            rules = [{"allow": matcher_fields(rule.allow)} for rule in allow.rules]
            parsed = _rule("edit", {"endpoints": [{"rules": rules}]}).endpoints[0]
            editor.add_request_rules(_target(allow.target), parsed.rules, deny=False)
        case "add_deny_rules":
            deny = operation.add_deny_rules
            rules = [matcher_fields(rule) for rule in deny.deny_rules]
            parsed = _rule("edit", {"endpoints": [{"deny_rules": rules}]}).endpoints[0]
            editor.add_request_rules(_target(deny.target), parsed.deny_rules, deny=True)
        case _:
            raise Invalid("a merge operation is empty")


def _rule(key: str, fields: dict[str, Any]) -> Rule:
    report = Report(ORIGIN.source, numbered=False)
    policy = read_policy(flow({"version": 1, "network_policies": {key: fields}}), report)
    report.finish()
    return policy.rules[0]


def _target(target: pb.L7RuleTarget) -> Target:
    path = target.path if target.HasField("path") else None
    binaries = [binary.path for binary in target.binaries]
    return Target(target.rule_name, target.host, target.ports, path, binaries, target.any_binary)
