"""Plays one action against a policy, with the supervisor's own functions and no socket."""

import secrets
from collections.abc import Sequence
from string import Template
from typing import Annotated

import msgspec

from nacre._authoring.explain import Explainer
from nacre._authoring.question import Question, QuestionError, read_question
from nacre._gateway.console.calls import Json
from nacre._policy.identity import Caller
from nacre._policy.model import PathGrant
from nacre._policy.target import canonical_target
from nacre._prover import local
from nacre._prover.subject import Subject
from nacre._providers.inject import Binding, CredentialError, Injection
from nacre._providers.keys import Key, discover_keys, placeholder_variables

Short = Annotated[str, msgspec.Meta(max_length=8192)]


class Action(msgspec.Struct, forbid_unknown_fields=True):
    title: Short
    program: Short
    url: Short
    method: Short = "GET"
    headers: Annotated[list[Short], msgspec.Meta(max_length=32)] = []
    body: str = ""
    reads: Short = ""  # a file that it needs first


class Trial:
    def __init__(self, effective: Subject) -> None:
        self._effective = effective
        self._explainer = Explainer(effective)
        names = (name for p in effective.profiles for c in p.credentials for name in c.env_vars)
        made_up = {name: secrets.token_hex() for name in names}
        self.keys = discover_keys(effective.profiles, effective.policy, made_up, [])
        self._variables = placeholder_variables(self.keys)

    def play(self, action: Action) -> Json:
        """Each step is judged even after one that fails, to show what else stands in the way."""
        try:
            steps = [*([self._read(action.reads)] if action.reads else []), *self._send(action)]
        except QuestionError as error:
            return {"verdict": "invalid", "steps": [], "error": ": ".join(error.args)}
        verdicts = {step["verdict"] for step in steps}
        return {
            "verdict": next(v for v in ("deny", "audit", "allow") if v in verdicts),
            "steps": steps,
        }

    def _read(self, path: str) -> Json:
        policy = self._effective.policy
        wanted = policy._replace(paths=(PathGrant(path, False, policy.origin),))
        if any(local.files(Subject(wanted), Subject(policy), None)):
            return _step("Files", "deny", f"{path} is not granted, so it does not exist inside")
        notes = ["filesystem_policy.deny may still hide it"] if policy.hidden else []
        return _step("Files", "allow", f"filesystem_policy grants {path}", notes=notes)

    def _send(self, action: Action) -> list[Json]:
        url, *headers = (
            Template(text).safe_substitute(self._variables)
            for text in (action.url.strip(), *action.headers)
        )
        body = action.body.encode() or None
        question = read_question([action.program.strip()], action.method, url, headers, body)
        if self._effective.links is None:  # the host's links are not to be told of
            question = question._replace(caller=Caller(action.program.strip(), ()))
        answer = self._explainer.answer(question)
        notes = [*filter(None, [answer.nearest]), *answer.notes]
        step = _step("Network", answer.verdict, answer.explanation, fix=answer.fix, notes=notes)
        is_read = answer.request.startswith(f"{question.method} ")  # and not only relayed
        if answer.verdict == "deny" or not is_read:
            return [step]
        return [step, self._inject(question, url.lower().startswith(("https:", "wss:")))]

    def _inject(self, question: Question, encrypted: bool) -> Json:
        path, query, _ = canonical_target(question.target, True)
        binding = Binding(self.keys, question.host, question.port, encrypted)
        sent = _head(question.method, path, query, question.headers)
        try:
            real = Injection(binding, path, query, list(question.headers))
        except CredentialError as error:
            return _step("Credential", "deny", str(error), sent=sent)
        lines = _head(question.method, real.path, real.query, real.headers)
        received = [_marked(line, self.keys) for line in lines]
        used = sorted({part["key"] for line in received for part in line if "key" in part})
        if not used:
            return _step("Credential", "allow", "no credential goes with this request")
        said = f"the {' and '.join(used)} credential goes in here, outside the sandbox"
        return _step("Credential", "allow", said, sent=sent, received=received, keys=used)


def _step(name: str, verdict: str, explanation: str, **more: object) -> Json:
    return {"name": name, "verdict": verdict, "explanation": explanation, **more}


def _head(
    method: str, path: str, query: str | None, headers: Sequence[tuple[bytes, bytes]]
) -> list[str]:
    fields = (b": ".join(field).decode(errors="replace") for field in headers)
    return [f"{method} {path}{f'?{query}' if query else ''}", *fields]


def _marked(line: str, keys: Sequence[Key]) -> list[Json]:
    """The line in parts: plain text, and whose secret stands there, in any of its spellings."""
    for key in keys:
        for form in key.forms:
            before, found, after = line.partition(form.decode())
            if found and form != key.secret.encode():  # part of a Basic value, which is one word
                before, after = before[: before.rfind(" ") + 1], ""
            if found:
                return [*_marked(before, keys), {"key": key.provider}, *_marked(after, keys)]
    return [{"text": line}] if line else []
