"""The Lab: a policy to play with. The page holds its state, and nothing is stored or sent.

It keeps the prover busy, so it is for platform admins. Links would tell a guest of the host's
files, so only the gateway's own user has them followed.
"""

import asyncio
import functools
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from nacre._api import pb
from nacre._authoring.effective import credentialed, links
from nacre._gateway.access.guard import admitted
from nacre._gateway.advisor.checks import is_flagged
from nacre._gateway.console import picture
from nacre._gateway.console.calls import Json, Visit, plain
from nacre._gateway.console.proofs import beyond
from nacre._gateway.console.trial import Action, Trial
from nacre._gateway.console.views import PLATFORM_READER, About, View, grants_of
from nacre._gateway.policies.revisions import MAX_TEXT_BYTES
from nacre._policy.compose import check_effective, extend
from nacre._policy.live import parse_revision, plain_text
from nacre._policy.load import parse_policy
from nacre._policy.model import PolicyError, Problem, Rule
from nacre._prover.subject import Subject, subject
from nacre._providers.catalog import find_profile
from nacre._providers.keys import check_attachments
from nacre._providers.profile import Profile, provider_rule

_SOURCE = "policy.yaml"


class _Proposal(msgspec.Struct):
    name: str
    intent: str
    rule: str

    def parsed(self) -> Rule:
        text = (
            f"version: 1\nnetwork_policies:\n  {self.name}:\n{textwrap.indent(self.rule, '    ')}"
        )
        return parse_policy(text, "proposal")[0].rules[0]


class _Samples(msgspec.Struct):
    policy: str
    disabled: tuple[str, ...]
    providers: list[str]
    actions: tuple[Action, ...]
    proposals: list[_Proposal]


class State(About):
    """With a sandbox, the providers are that sandbox's. Their keys are made up all the same."""

    policy: Annotated[str, msgspec.Meta(max_length=MAX_TEXT_BYTES)] = ""
    disabled: tuple[str, ...] = ()  # keys of rules; a provider goes with its rule
    approved: tuple[str, ...] = ()  # names of sample proposals
    actions: Annotated[tuple[Action, ...], msgspec.Meta(max_length=64)] = ()


_SAMPLES = msgspec.yaml.decode(Path(__file__).with_name("lab.yaml").read_bytes(), type=_Samples)
_PROFILES = [find_profile(name)[0] for name in _SAMPLES.providers]
_RULES = {proposal.name: proposal.parsed() for proposal in _SAMPLES.proposals}


class _Bench:
    def __init__(self, state: State, profiles: Sequence[Profile], guest: bool) -> None:
        """Raises PolicyError."""
        written, self.warnings = parse_policy(state.policy, _SOURCE)
        self._guest = guest
        approved = [rule for name, rule in _RULES.items() if name in state.approved]
        self.whole = extend(written, approved)
        self.provided = [(profile, provider_rule(profile, profile.id)) for profile in profiles]
        rules = tuple(rule for rule in self.whole.rules if rule.key not in state.disabled)
        self._policy = self.whole._replace(rules=rules)
        self._profiles = [p for p, rule in self.provided if rule.key not in state.disabled]

    def effective(self, *added: Rule) -> Subject:
        """Checked as a sandbox's would be. Raises PolicyError."""
        whole = subject(extend(self._policy, added), self._profiles)
        check_attachments(whole.profiles, whole.policy)
        check_effective(whole.policy, credentialed(whole))
        return whole._replace(links=None if self._guest else links(whole.policy))


def _reserved(view: View) -> View:
    @functools.wraps(view)
    async def guarded(visit: Visit, asked: object) -> Json:
        async with admitted(visit.call, "page", PLATFORM_READER):
            return await view(visit, asked)

    return guarded


@_reserved
async def start(visit: Visit, asked: About) -> Json:
    state = State(asked.sandbox, _SAMPLES.policy, _SAMPLES.disabled, (), _SAMPLES.actions)
    if asked.sandbox:
        text = (await visit.invoke("GetPolicy", sandbox=asked.sandbox)).text
        parsed = await asyncio.to_thread(parse_revision, text, _SOURCE)
        state.policy, state.disabled = plain_text(parsed.policy), ()
    return {"state": msgspec.to_builtins(state)}


@_reserved
async def play(visit: Visit, asked: State) -> Json:
    profiles = await _profiles(visit, asked)
    return await asyncio.to_thread(_play, asked, profiles, visit.call.caller.guest)


@_reserved
async def review(visit: Visit, asked: State) -> Json:
    profiles = await _profiles(visit, asked)
    bench = await asyncio.to_thread(_Bench, asked, profiles, visit.call.caller.guest)
    current = await asyncio.to_thread(bench.effective)
    cards = []
    for sample in _SAMPLES.proposals:
        card = pb.Proposal(
            id=sample.name,
            status="approved" if sample.name in asked.approved else "pending",
            source="agent_authored",
            rule_name=sample.name,
            rule=sample.rule,
            intent=sample.intent,
        )
        if card.status == "pending":
            try:
                wider = await asyncio.to_thread(bench.effective, _RULES[sample.name])
            except PolicyError as error:
                card.application_error = str(error)
            else:
                proof = await beyond(current, wider, gained=True)
                card.grants.extend(proof.sentences)
                for risk in proof.risks:
                    card.findings.add(
                        category=risk.category,
                        subject=risk.subject,
                        security_flagged=is_flagged(risk, _RULES[sample.name].endpoints),
                    )
        cards.append(plain(card))
    return {"proposals": cards}


async def _profiles(visit: Visit, state: State) -> Sequence[Profile]:
    return (await grants_of(visit, state.sandbox)).profiles if state.sandbox else _PROFILES


def _play(state: State, profiles: Sequence[Profile], guest: bool) -> Json:
    """A policy with errors has no results. It has its rules, if it could be parsed."""
    reply: Json = {}
    try:
        bench = _Bench(state, profiles, guest)
        reply["rules"] = [
            *(_rule(rule, rule.key, rule.origin.source) for rule in bench.whole.rules),
            *(_rule(rule, profile.id, "provider") for profile, rule in bench.provided),
        ]
        effective = bench.effective()
        trial = Trial(effective)
    except PolicyError as error:
        return reply | {"problems": list(map(_problem, error.problems))}
    return reply | {
        "problems": list(map(_problem, bench.warnings)),
        "results": list(map(trial.play, state.actions)),
        "picture": picture.picture(effective.policy, trial.keys),
    }


def _rule(rule: Rule, title: str, source: str) -> Json:
    places: dict[str, list[str]] = {}
    for endpoint in rule.endpoints:
        where = ", ".join(picture.place(endpoint.host or "*", port) for port in endpoint.ports)
        places.setdefault(where, []).append(picture.access(endpoint))
    return {
        "key": rule.key,
        "title": title,
        "source": source,
        "line": rule.origin.line if source == _SOURCE else 0,
        "programs": picture.programs(rule),
        "places": [{"place": where, "access": "; ".join(all_)} for where, all_ in places.items()],
    }


def _problem(problem: Problem) -> Json:
    line = problem.origin.line if problem.origin.source == _SOURCE else 0
    return {"text": str(problem), "line": line, "warning": problem.warning}


VIEWS: dict[str, View] = {"lab/start": start, "lab/play": play, "lab/review": review}
