"""A file of requests, each with the verdict that it is expected to get."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from nacre._authoring.explain import VERDICTS, Answer, Explainer
from nacre._authoring.question import Question, QuestionError, read_question
from nacre._policy.document import parse_document, read_text
from nacre._policy.fields import TEXT, TEXTS
from nacre._policy.model import Origin, PolicyError, Problem
from nacre._policy.report import Report
from nacre._policy.shapes import (
    Either,
    Field,
    FreeMap,
    ListOf,
    MapOf,
    Number,
    OneOf,
    Reader,
    Record,
)
from nacre._prover.subject import Subject

_TEST = Record(
    {
        "name": Field(TEXT),
        "request": Field(TEXT, "METHOD URL, or CONNECT HOST:PORT.", required=True),
        "expect": Field(OneOf(*VERDICTS), "It is allow, deny or audit.", required=True),
        "binary": Field(TEXT),
        "parents": Field(TEXTS),
        "headers": Field(MapOf(TEXT)),
        "body": Field(Either(TEXT, FreeMap())),
        "address": Field(TEXT),
        "rule": Field(TEXT),
        "error": Field(TEXT),
    }
)
_FILE = Record(
    {
        "version": Field(Number(1, 1), "It is 1.", required=True),
        "binary": Field(TEXT),
        "tests": Field(ListOf(_TEST, filled=True), "A list of requests.", required=True),
    }
)


class Expectation(NamedTuple):
    origin: Origin
    name: str
    question: Question
    verdict: str
    rule: str
    error: str


class Outcome(NamedTuple):
    expectation: Expectation
    answer: Answer
    failure: str  # empty if it passed


def load_expectations(path: str) -> list[Expectation]:
    """Raises PolicyError, with each fault's line."""
    report = Report(path)
    fields = Reader(report).document(_FILE, parse_document(read_text(path), path))
    report.finish()
    found = []
    for n, test in enumerate(fields["tests"]):
        at = f"tests[{n}]"
        try:
            question = _question(test, fields.get("binary", ""))
        except QuestionError as error:
            report.error(at, *error.args)
            continue
        wanted = test["expect"], test.get("rule", ""), test.get("error", "")
        found.append(Expectation(report.origin(at), test.get("name", ""), question, *wanted))
    report.finish()
    return found


def _question(test: dict[str, Any], default_binary: str) -> Question:
    binary = test.get("binary") or default_binary
    if not binary:
        raise QuestionError("no program is named", "add binary: PATH here, or at the file's top")
    method, _, url = test["request"].strip().partition(" ")
    if not url:
        raise QuestionError("the request is not METHOD URL", "write GET https://HOST/PATH")
    body = test.get("body")
    body = json.dumps(body) if isinstance(body, dict) else body
    return read_question(
        [binary, *test.get("parents", ())],
        method,
        url.strip(),
        [f"{name}: {value}" for name, value in test.get("headers", {}).items()],
        None if body is None else body.encode(errors="replace"),
        test.get("address", ""),
    )


def check(effective: Subject, expectations: list[Expectation]) -> Iterator[Outcome]:
    explainer = Explainer(effective)
    for expectation in expectations:
        try:
            answer = explainer.answer(expectation.question)
        except QuestionError as error:
            raise PolicyError(Problem(expectation.origin, "body", *error.args)) from None
        yield Outcome(expectation, answer, _failure(expectation, answer))


def _failure(wanted: Expectation, answer: Answer) -> str:
    if answer.verdict != wanted.verdict:
        return f"expected {wanted.verdict}, got {answer.verdict}"
    if wanted.rule not in ("", answer.rule):
        return f"expected rule '{wanted.rule}', got '{answer.rule}'"
    if wanted.error not in ("", answer.error):
        return f"expected error {wanted.error}, got {answer.error or 'none'}"
    if answer.status == 400 and not wanted.error:  # or a typing slip would pass as a denial
        return f"the request is malformed, so it tests no rule; if meant, add error: {answer.error}"
    return ""
