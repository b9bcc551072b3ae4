"""Search each destination for what the candidate allows and the boundary does not."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from nacre._policy.automaton import GlobSet
from nacre._policy.globs import binary_glob
from nacre._policy.grammar import EVERYTHING, Glob
from nacre._policy.model import Binary, Matcher, Middleware, Rule
from nacre._policy.requests import TEXT
from nacre._policy.verdicts import Grant
from nacre._prover import languages
from nacre._prover.contents import Bodies, Content, Query, unused
from nacre._prover.findings import Action, Finding, Form, GiveUp, Undecided
from nacre._prover.logic import FALSE, TRUE, Formula, Logic, Model
from nacre._prover.places import Local, Place, places
from nacre._prover.replay import Replay, is_for_all, missing_middleware, wider_use
from nacre._prover.side import Cause, Side, View
from nacre._prover.spell import spell
from nacre._prover.subject import Subject

MAX_FINDINGS = 10_000
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
_BODY_METHODS = ("POST", "GET", "DELETE")  # with any other, a body is opaque to every protocol
_ENCODED_SLASH: Glob = (*EVERYTHING, "%2F", *EVERYTHING)
_OPAQUE_REQUEST = Content("request")
_SOCKET = (Content("upgrade"), Content("text"), Content("binary"))


class _Goal(NamedTuple):
    """A way to go beyond the boundary. Each grant that can be blamed for it gets a finding."""

    topic: Hashable  # a grant is reported once for each
    when: Formula
    causes: Sequence[Cause]
    write: Callable[[Action, Model], Action]
    reach: Sequence[tuple[str, Formula]]  # the addresses to choose from
    denies: Sequence[tuple[Matcher, Formula]] = ()
    providers: tuple[str, ...] = ()
    about: Middleware | str | None = None


class Search:
    """What is found stays here, even if `run` gives up."""

    def __init__(
        self, candidate: Subject, boundary: Subject, logic: Logic, any_identity: bool
    ) -> None:
        self.subjects = candidate, boundary
        self.logic = logic
        self.anyone = logic.variable("the any-identity pass") if any_identity else FALSE
        self.replay = Replay(candidate, boundary)
        self.found: dict[Hashable, Finding] = {}
        self.unconfirmed: dict[Hashable, Undecided] = {}
        self.blamed: set[Hashable] = set()  # what has a finding for some program

    def run(self) -> None:
        for place in places(*self.subjects, self.logic):
            ours, theirs = map(_meaning, (place.candidate, place.boundary), self.subjects)
            if ours != theirs:
                site = _Site(self, place)
                for goal in site.goals():
                    site.pursue(goal)


def _meaning(local: Local, subject: Subject) -> object:
    """Sides with the same meaning need no search, however intricate their patterns are."""
    links = subject.links or {}
    grants = [
        (
            [(binary.path, links.get(binary.path)) for binary in rule.binaries],
            bool(rule.any_program),
            Grant(rule, endpoint).editable,  # breaks a tie between endpoints
            endpoint._replace(rules=(), deny_rules=())[1:],  # a record's first field is its origin
            [matcher[1:] for matcher in endpoint.rules],
            [matcher[1:] for matcher in endpoint.deny_rules],
        )
        for rule, endpoint in local.grants
    ]
    middlewares = [(entry.middleware, entry.config, entry.on_error) for entry in local.middlewares]
    return grants, middlewares, {(secret.source, path) for secret, path in local.secrets}


class _Site:
    def __init__(self, search: Search, place: Place) -> None:
        self._search, self._place = search, place
        self._logic = logic = search.logic
        sides = place.candidate, place.boundary
        rules = [{rule.key: rule for rule, _ in side.grants} for side in sides]
        globs = [
            {
                key: [g for b in rule.binaries for g in self._globs(b, at)]
                for key, rule in of.items()
            }
            for at, of in enumerate(rules)
        ]
        listed = (glob for side in globs for of_rule in side.values() for glob in of_rule)
        self._programs = logic.bag("programs", listed, languages.FILE_PATH)
        self._anyone = search.anyone
        lenient = not any(rule.any_program for rule in rules[1].values())
        admitted = [
            {
                key: TRUE
                if rule.any_program or (at and lenient and is_for_all(rule))
                else logic.any((self._anyone, self._programs.some(*globs[at][key])))
                for key, rule in of.items()
            }
            for at, of in enumerate(rules)
        ]
        self._paths = {_ENCODED_SLASH: 0}
        self._ours = Side(logic, place, place.candidate, admitted[0], self._paths)
        self._theirs = Side(logic, place, place.boundary, admitted[1], self._paths)
        self._endpoints = [endpoint for side in sides for _, endpoint in side.grants]
        # Where both reach an address, a witness uses it, so that it shows one difference only.
        reach = [(str(a), self._ours.reaches(a), self._theirs.reaches(a)) for a in place.addresses]
        self._beyond = [(text, logic.all(ours, -theirs)) for text, ours, theirs in reach]
        self._shared = [(text, logic.all(ours, theirs)) for text, ours, theirs in reach]
        self._reach = self._shared + [
            (text, logic.all(ours, -self._theirs.connected)) for text, ours, _ in reach
        ]
        self._refused: set[tuple[int, Binary | None]] = set()  # endpoints shown to be new

    def _globs(self, binary: Binary, side: int) -> list[Glob]:
        real = (self._search.subjects[side].links or {}).get(binary.path)
        return [binary_glob(binary.path), *([(real,)] if real else [])]

    def goals(self) -> Iterator[_Goal]:
        logic, ours, theirs, place = self._logic, self._ours, self._theirs, self._place
        everyone = [Cause(ours.members, None, TRUE)]

        def goal(topic: Hashable, when: Formula, form: Form = "connect") -> _Goal:
            bound = tuple(dict.fromkeys(secret.provider for secret, _ in ours.secrets))
            write = partial(_in_form, form)
            return _Goal(topic, when, everyone, write, self._reach, providers=bound)

        yield goal("relay", logic.all(ours.relays, -ours.skips_tls, -theirs.relays), "bytes")
        sealed = logic.all(theirs.relays, theirs.skips_tls)
        yield goal("relay", logic.all(ours.relays, ours.skips_tls, -sealed), "tls")
        both_read = logic.all(ours.connected, -ours.relays, -theirs.relays)
        if ours.secrets or logic.solve(both_read) is not None:
            yield from self._requests()
        yield goal("connection", -theirs.connected)
        for choice in self._beyond:
            yield goal(("address", choice[0]), theirs.connected)._replace(reach=[choice])
        for entry in missing_middleware(place.candidate.middlewares, place.boundary.middlewares):
            unseen = goal(("middleware", entry.key), -theirs.skips_tls)
            yield unseen._replace(reach=self._shared, about=entry)

    def _requests(self) -> Iterator[_Goal]:
        logic, endpoints = self._logic, self._endpoints
        bodies = Bodies(logic, endpoints)
        # Otherwise both sides treat an upgrade as the request that it is, and pass all messages.
        sockets = any(
            e.protocol == "websocket" or e.allow_uninspected_credentials or e.uses_graphql_rules
            for e in endpoints
        )
        for path, matched in logic.classes(self._paths, languages.REQUEST_PATH).items():
            views = self._ours.view(path, matched), self._theirs.view(path, matched)
            rules = views[0].rules + views[1].rules
            query = Query(logic, rules)
            named = sorted({rule.matcher.method.upper() for rule in rules} - {"", "*", TEXT})
            methods = dict.fromkeys((*_METHODS, *named, unused("PROPFIND", named)))
            contents = [_OPAQUE_REQUEST, *(_SOCKET if sockets else ())]
            readers = (s.endpoint for s in views[0].suppliers if s.selected)
            for protocol in sorted({e.protocol for e in readers if e.body_protocol}):
                contents += bodies.contents(protocol)
            for content in contents:
                logic.budget.left()
                is_body = content.form == "request" and content.syntax != "opaque"
                for method in _BODY_METHODS if is_body else methods:
                    yield from self._request(views, path, method, content, query, bodies)

    def _request(
        self,
        views: tuple[View, View],
        path: str,
        method: str,
        content: Content,
        query: Query,
        bodies: Bodies,
    ) -> Iterator[_Goal]:
        logic, ours, theirs = self._logic, self._ours, self._theirs
        causes = ours.judge(views[0], method, content, query, bodies).causes
        allowed = logic.any(cause.when for cause in causes)
        if allowed == FALSE:
            return
        allowed = logic.all(allowed, bodies.possible(content))
        judged = theirs.judge(views[1], method, content, query, bodies)
        covered = logic.any((theirs.relays, *(cause.when for cause in judged.causes)))
        secrets = [secret for secret, at in ours.secrets if at in views[0].matched]
        providers = tuple(dict.fromkeys(secret.provider for secret in secrets))

        def write(action: Action, model: Model) -> Action:
            return spell(action._replace(method=method, path=path), content, query, bodies, model)

        # A method is a finding of its own where rules speak of methods, and HEAD goes with GET.
        topic = method if content.syntax == "opaque" and method != "HEAD" else "GET"
        beyond = logic.all(allowed, -ours.relays, -covered)
        yield _Goal(topic, beyond, causes, write, self._reach, judged.denies, providers)
        if not secrets:
            return
        permitted = {secret.source for secret, at in theirs.secrets if at in views[1].matched}
        same_use = logic.any(
            logic.all(one.when, other.when)
            for one in views[0].suppliers
            for other in views[1].suppliers
            if not wider_use(one.endpoint, other.endpoint)
        )
        for name in providers:
            bound = all(s.source in permitted for s in secrets if s.provider == name)
            when = logic.all(allowed, covered, -same_use if bound else TRUE)
            yield _Goal("credential", when, causes, write, self._shared, (), (name,), name)

    def pursue(self, goal: _Goal) -> None:
        logic = self._logic
        when = logic.all(goal.when, logic.any(reached for _, reached in goal.reach))
        if logic.solve(when) is None:
            return
        denies: list[tuple[Matcher | None, Formula]] = [
            (None, -logic.any(holds for _, holds in goal.denies)),
            *goal.denies,
        ]
        for cause in goal.causes:
            for deny, denied in denies:
                caused = logic.all(when, cause.when, denied)
                for (rule, endpoint), meant in cause.members if caused != FALSE else ():
                    origin = (cause.matcher or endpoint).origin
                    blank = Action(self._place.host, self._place.port, "", None)
                    draft = Finding("request", origin, blank, "", rule, endpoint, cause.matcher)
                    draft = draft._replace(
                        audit=cause.audit, providers=goal.providers, deny_rule=deny
                    )
                    self._blame(goal, draft, logic.all(caused, meant))

    def _callers(self, rule: Rule) -> Iterator[tuple[Binary | None, Formula]]:
        """Between them, all who are admitted. Those with no binary are tried only as needed."""
        logic, known = self._logic, -self._anyone
        for binary in () if rule.any_program else rule.binaries:
            yield binary, logic.all(known, self._programs.some(*self._globs(binary, 0)))
        if rule.any_program:
            yield None, logic.all(known, self._programs.filled)
            yield None, known
        yield None, self._anyone

    def _blame(self, goal: _Goal, draft: Finding, when: Formula) -> None:
        search, logic = self._search, self._logic
        assert draft.rule
        grant = (id(draft.endpoint), self._place.port, draft.matcher, draft.audit)
        subject = (*grant, goal.topic, draft.providers, draft.deny_rule)
        for binary, calls in self._callers(draft.rule):
            logic.budget.left()
            key, endpoint = (*subject, binary), (id(draft.endpoint), binary)
            if key in search.found or (binary is None and subject in search.blamed):
                continue
            if goal.topic == "connection" and endpoint in self._refused:
                search.blamed.add(subject)
                continue
            for address, reached in goal.reach:
                if (model := logic.solve(logic.all(when, calls, reached))) is not None:
                    if finding := self._confirm(
                        goal, draft._replace(binary=binary), address, model
                    ):
                        search.found[key] = finding
                        search.blamed.add(subject)
                        self._refused |= {endpoint} if finding.kind == "connection" else set()
                    break
        if len(search.found) >= MAX_FINDINGS:
            reason = f"the search stopped at {MAX_FINDINGS:,} findings"
            raise GiveUp(Undecided("inconclusive", "resource_limit", reason))

    def _confirm(self, goal: _Goal, draft: Finding, address: str, model: Model) -> Finding | None:
        programs = None if self._anyone in model else tuple(self._programs.texts(model))
        action = goal.write(Action(self._place.host, self._place.port, address, programs), model)
        for witness in self._variants(action, draft.binary):
            if replayed := self._search.replay.excess(witness, goal.about):
                entry = goal.about if isinstance(goal.about, Middleware) else None
                deny = None if replayed.kind == "connection" else draft.deny_rule
                return draft._replace(
                    witness=witness, middleware=entry, deny_rule=deny, **replayed._asdict()
                )
        reason = (
            f"{draft.origin} may go beyond the boundary, but no real request was found that does"
        )
        undecided = Undecided("inconclusive", "invalid_witness", reason)
        self._search.unconfirmed[draft.origin] = undecided
        return None

    def _variants(self, action: Action, binary: Binary | None) -> Iterator[Action]:
        """The plainest first: with only the rule's own program, if that is enough."""
        if action.programs and len(action.programs) > 1:
            own = GlobSet(self._globs(binary, 0) if binary else [EVERYTHING])
            yield from (action._replace(programs=(p,)) for p in action.programs if own.matches(p))
        yield action
        # With no body, a request that is meant to be unreadable may happen to be valid.
        yield action._replace(body=action.body or "?")


def _in_form(form: Form, action: Action, model: Model) -> Action:
    return action._replace(form=form)
