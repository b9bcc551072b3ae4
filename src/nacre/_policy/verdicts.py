"""What the decision function answers, and the grants that its answers rest on."""

from typing import NamedTuple

from nacre._policy.flow import flow
from nacre._policy.globs import escape, selects_path, specificity
from nacre._policy.model import PROVIDER_PREFIX, Endpoint, Origin, Rule

REQUEST = "REQUEST"  # stands for an allow rule, until the method and the path are known


class Denial(NamedTuple):
    error: str  # the code that the client sees
    reason: str
    rule: str = ""
    explanation: str = ""
    fix: str = ""
    status: int = 403
    lacks_rule: bool = False  # nothing forbids it, so one more rule could allow it
    # Of a connection whose requests are read all the same: a fix for each endpoint's `path`.
    request_fixes: tuple[tuple[str, str], ...] = ()

    def fitted(self, method: str, path: str) -> "Denial":
        """With the fix for this request, in place of that for its connection."""
        fixes = (row for row in self.request_fixes if selects_path(row[0], path))
        _, fix = max(fixes, key=lambda row: specificity(row[0]), default=("", self.fix))
        if fix.endswith(end := f"[{REQUEST}]}}]}}"):
            allow = flow({"allow": {"method": method, "path": escape(path)}})
            fix = fix.removesuffix(end) + end.replace(REQUEST, allow)
        return self._replace(fix=fix)


class Verdict(NamedTuple):
    """A violation under `audit` has a denial, and is forwarded all the same."""

    denial: Denial | None
    forward: bool
    rule: str
    endpoint: Endpoint | None
    needs_body: bool = False  # nothing is decided yet: ask `Route.request_with_body`
    detail: str = ""  # for the log: what the body asks for, in names alone


class Grant(NamedTuple):
    """An endpoint with the rule that holds it."""

    rule: Rule
    endpoint: Endpoint

    @property
    def editable(self) -> bool:
        """Whether it is in the user's policy file."""
        return bool(self.rule.origin.line) and not self.rule.key.startswith(PROVIDER_PREFIX)

    def cite(self, origin: Origin | None = None) -> str:
        return f"rule '{self.rule.key}' ({origin or self.rule.origin})"

    def change(self, change: str, advice: str = "") -> str:
        """The fix for what no other rule can make up for."""
        if self.endpoint.origin.line:
            return f"to allow it, {change}"
        fix = f"to allow it, use a profile file of your own, and there {change}"
        return f"{advice}; otherwise, {fix}" if advice else fix

    def refuses(self, denial: Denial) -> Verdict:
        """Under `audit` too."""
        return Verdict(denial, False, self.rule.key, self.endpoint)

    def violated(self, denial: Denial, detail: str = "") -> Verdict:
        forward = self.endpoint.enforcement in ("", "audit")
        return Verdict(denial, forward, denial.rule, self.endpoint, False, detail)
