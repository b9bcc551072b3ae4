"""Load a policy file: parse it, then validate it. Each function raises PolicyError."""

from nacre._policy.document import read_text
from nacre._policy.model import Policy, Problem
from nacre._policy.parse import read_policy
from nacre._policy.report import Report
from nacre._policy.validate import check_policy


def load_policy(path: str) -> tuple[Policy, list[Problem]]:
    """The policy in a file, and its warnings."""
    return parse_policy(read_text(path), path)


def parse_policy(text: str, source: str) -> tuple[Policy, list[Problem]]:
    """The policy in a text, and its warnings. `source` names the text in origins."""
    report = Report(source)
    policy = read_policy(text, report)
    check_policy(policy, report)
    return policy, report.finish()


def parse_unvalidated(text: str, source: str) -> Policy:
    """The parse stage alone: a policy to reason about, which may not be fit to run."""
    report = Report(source, validating=False)
    policy = read_policy(text, report)
    report.finish()
    return policy
