"""Which policy applies to a sandbox, and how a new revision is checked and stored."""

import asyncio
from collections import OrderedDict
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from nacre._gateway.errors import FailedPrecondition, Invalid
from nacre._gateway.policies.history import GLOBAL, History, add_revision, history_of, text_of
from nacre._gateway.sandboxes.record import AT_REST, Phase, SandboxRecord
from nacre._gateway.store import Change, View
from nacre._policy.compose import default_policy
from nacre._policy.dump import dump_policy
from nacre._policy.live import (
    Difference,
    Parsed,
    fingerprint,
    fixed_differences,
    fixed_sections,
    parse_revision,
    provider_rules,
)
from nacre._policy.model import Origin, Policy, PolicyError, Problem, Rule
from nacre._policy.report import child

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

FULL_MARK = "# With the rules that providers add."
MAX_TEXT_BYTES = 1 << 20

_CACHED = 64
_STARTING = (Phase.PROVISIONING, Phase.STARTING)
_DEFAULT = parse_revision(dump_policy(default_policy()), "default policy")._replace(
    policy=default_policy()  # whose origins cite no line, since there is no file to open
)


class Current(NamedTuple):
    policy: Policy
    revision: int
    is_global: bool


class Policies:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._parsed: OrderedDict[tuple[str, str], Parsed] = OrderedDict()

    async def parse(self, text: str | None, source: str) -> Parsed:
        """No text means the default policy."""
        key = (text or "", source[:256] or "policy")
        if text is None or key == _DEFAULT[:2]:
            return _DEFAULT
        if len(text.encode()) > MAX_TEXT_BYTES:
            raise Invalid("the policy is larger than 1 MiB, which is the most that a gateway takes")
        parsed = self._parsed.pop(key, None) or await asyncio.to_thread(parse_revision, *key)
        self._parsed[key] = parsed
        if len(self._parsed) > _CACHED:
            self._parsed.popitem(last=False)
        return parsed

    async def stored(self, view: View, owner: str, number: int) -> Parsed:
        kept = await text_of(view, owner, number)
        return await self.parse(kept.text, kept.source)

    async def current(self, view: View, sandbox: SandboxRecord) -> Current:
        history = await history_of(view, GLOBAL)
        if not history.latest:
            history = await history_of(view, sandbox.id)
        number = history.revision(0).number
        parsed = await self.stored(view, history.parent, number)
        return Current(parsed.policy, number, history.parent == GLOBAL)

    async def first(
        self, change: Change, sandbox: SandboxRecord, text: str | None, source: str
    ) -> list[str]:
        """Revision 1, and the start of the sandbox's log. Gives the warnings."""
        parsed = await self.parse(text, source)
        self._gateway.events.begin(change, sandbox.id, sandbox.name)
        await add_revision(change, await history_of(change, sandbox.id), parsed)
        warnings = [*map(str, parsed.warnings), *await self.check_provided(change, sandbox, parsed)]
        if (await history_of(change, GLOBAL)).latest:
            warnings.append("a global policy is set: it applies in place of this sandbox's own")
        return warnings

    async def settled(
        self, change: Change, sandbox: SandboxRecord, current: Current, error: str
    ) -> None:
        """Notes what came of a start or a push. `sandbox` has the phase that it had before."""
        history = before = await history_of(change, sandbox.id)
        if not error and sandbox.status.phase in _STARTING:
            fixed = dump_policy(fixed_sections(current.policy))
            history = replace(history, started_with=fixed)
        if not current.is_global:
            history = history.marked(current.revision, "failed" if error else "loaded", error)
        if history != before:
            change.put(history)
        if error or history.revisions != before.revisions:
            what = f"{'global ' if current.is_global else ''}policy revision {current.revision}"
            events = self._gateway.events
            if error:
                events.emit(change, sandbox.id, "config", f"{what} failed to load: {error}", True)
            else:
                events.config(change, sandbox.id, "Loaded", f"{what} loaded", {})
        self._gateway.advisor.revised(sandbox.id)

    async def editable(self, view: View, sandbox: SandboxRecord) -> History:
        if (await history_of(view, GLOBAL)).latest:
            raise FailedPrecondition(
                "a global policy is set, so a sandbox's own policy cannot be changed\n"
                "  to lift it: nacre policy delete --global"
            )
        return await history_of(view, sandbox.id)

    async def waiting_for_a_start(
        self, view: View, sandbox: SandboxRecord, new: Policy, own: Policy
    ) -> list[Difference]:
        """Where `new` differs from what the sandbox runs under, and cannot be put in force."""
        if sandbox.status.phase in AT_REST:
            return []
        history = await history_of(view, sandbox.id)
        if sandbox.status.phase not in _STARTING and history.started_with:
            own = (await self.parse(history.started_with, "")).policy
        return list(fixed_differences(own, new))

    async def check_fixed(
        self, view: View, sandbox: SandboxRecord, new: Parsed, own: Policy
    ) -> list[str]:
        """Refuses to seem to take away what a running sandbox keeps. Gives the warnings."""
        origin = Origin(new.source)
        found = await self.waiting_for_a_start(view, sandbox, new.policy, own)
        # A sandbox that started under a global policy differs from its own policy as it is.
        already = await self.waiting_for_a_start(view, sandbox, own, own)
        fix = (
            f"keep this as `nacre policy get {sandbox.name} --base` prints it, "
            "or stop the sandbox, set the policy, and start it again"
        )
        refused = [
            Problem(origin, field, f"{what}, but the section is fixed when a sandbox starts", fix)
            for field, what, widens in found
            if not widens and (field, what, widens) not in already
        ]
        if refused:
            raise PolicyError(*refused)
        later = "which has no effect until the sandbox is stopped and started"
        return [str(Problem(origin, f, f"{what}, {later}", warning=True)) for f, what, _ in found]

    async def check_provided(self, view: View, sandbox: SandboxRecord, new: Parsed) -> list[str]:
        """A text may repeat the rules of the sandbox's providers, but cannot change them."""
        if not new.provided and FULL_MARK not in new.text:
            return []
        actual = provider_rules(await self._gateway.sandboxes.effective(view, sandbox))
        known = {_print_of(rule) for rule in actual}
        refuse_provided([rule for rule in new.provided if _print_of(rule) not in known])
        listed = {rule.key for rule in new.provided}
        return [
            f"the rule {rule.key} is not in the file, but stays while its provider is attached\n"
            f"  to remove it: nacre sandbox provider detach {sandbox.name} PROVIDER"
            for rule in actual
            if rule.key not in listed
        ]


def refuse_provided(rules: list[Rule]) -> None:
    message = "only an attached provider adds such a rule, and none adds it like this"
    fix = "delete it from the file; to change it, attach a provider with another profile"
    if rules:
        raise PolicyError(
            *(Problem(r.origin, child("network_policies", r.key), message, fix) for r in rules)
        )


def _print_of(rule: Rule) -> str:
    return fingerprint(Policy(rule.origin, rules=(rule,)))
