"""`nacre policy explain`, `test`, `suggest` and `diff`. Each exits 2 on bad input."""

import argparse
import json
import shlex
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from nacre._audit.text import one_line, printable
from nacre._cli.commands import add_repeatable
from nacre._cli.output import allow_ascii
from nacre._cli.prover import seconds
from nacre._policy.model import Origin, PolicyError, Problem

if TYPE_CHECKING:
    from nacre._authoring.explain import Answer
    from nacre._prover.subject import Subject

BAD_INPUT = 2
_DIFF_STATUS = {"same": 0, "narrower": 0, "wider": 1, "undecided": 3}
MAX_BODY_BYTES = 16 << 20

Handler = Callable[[argparse.Namespace], int]


def configure(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    def command(name: str, about: str, handler: Handler) -> argparse.ArgumentParser:
        parser = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        parser.set_defaults(handler=partial(_guarded, handler), error=parser.error)
        add_repeatable(parser, "--provider", "ID|FILE", "add a provider's rule and credential")
        add_repeatable(parser, "--provider-config", "ID.KEY=VALUE", "as for `nacre run`")
        return parser

    about = "say what a policy does with one request, and why: exit 0 if it passes, 1 if not"
    explain = command("explain", about, _explain)
    add = explain.add_argument
    add("file", metavar="FILE")
    add("method", metavar="METHOD", help="an HTTP method, WEBSOCKET_TEXT, or CONNECT")
    add("url", metavar="URL", help="or HOST:PORT, after CONNECT")
    add("--binary", metavar="PATH", required=True, help="the program that connects")
    add_repeatable(explain, "--parent", "PATH", "a program that started it")
    add("--body", metavar="TEXT|@FILE", help="for GraphQL, JSON-RPC, MCP or a WebSocket message")
    add_repeatable(explain, "--header", "'NAME: VALUE'", "send a header")
    add("--address", metavar="IP", default="", help="what the host resolves to")
    add("-o", "--output", choices=("text", "json"), default="text")

    about = "check a policy against a file of expected verdicts: exit 0 if all hold, 1 if not"
    add = command("test", about, _test).add_argument
    add("file", metavar="FILE")
    add("tests", metavar="TESTS", nargs="+")

    about = "print a policy that would allow what a run's log shows as denied"
    add = command("suggest", about, _suggest).add_argument
    add("log", metavar="LOG", help="from `nacre run --log`")
    add("--policy", metavar="FILE", help="the policy of that run, to add to")

    about = "say what a change grants and takes away: exit 0 if it grants nothing, 1 if it does"
    add = command("diff", about, _diff).add_argument
    add("old", metavar="OLD")
    add("new", metavar="NEW")
    add("-o", "--output", choices=("text", "markdown", "json"), default="text")
    add("--timeout", type=seconds, default=10.0, help="as in 500ms, 10s (the default) or 2m")


def _guarded(handler: Handler, args: argparse.Namespace) -> int:
    allow_ascii()
    try:
        return handler(args)
    except PolicyError as error:
        print(printable(str(error)), file=sys.stderr)
        return BAD_INPUT


def _load(path: str | None, args: argparse.Namespace) -> "Subject":
    from nacre._authoring.effective import load_effective

    effective, warnings = load_effective(path, args.provider, args.provider_config)
    for warning in warnings:
        print(printable(str(warning)), file=sys.stderr)
    return effective


def _unreadable(path: str, error: OSError) -> PolicyError:
    return PolicyError(Problem(Origin(path), "", f"cannot read the file: {error.strerror}"))


def _explain(args: argparse.Namespace) -> int:
    from nacre._authoring.explain import Explainer
    from nacre._authoring.question import QuestionError, read_question

    programs, body = [args.binary, *args.parent], _body(args.body)
    try:
        question = read_question(programs, args.method, args.url, args.header, body, args.address)
        answer = Explainer(_load(args.file, args)).answer(question)
    except QuestionError as error:
        args.error("\n  ".join(error.args))
    if args.output == "json":
        fields = {"schema_version": 1, "binary": question.caller.path, **answer._asdict()}
        print(json.dumps(fields, indent=2))
    else:
        print(_shown(question.caller.path, answer))
    return int(answer.verdict == "deny")


def _body(given: str | None) -> bytes | None:
    if given is None or not given.startswith("@"):
        return None if given is None else given.encode(errors="surrogateescape")
    try:
        with open(given[1:], "rb") as file:
            body = file.read(MAX_BODY_BYTES + 1)
    except OSError as error:
        raise _unreadable(given[1:], error) from None
    if len(body) > MAX_BODY_BYTES:
        raise PolicyError(Problem(Origin(given[1:]), "", "the file is larger than 16 MiB"))
    return body


def _shown(binary: str, answer: "Answer") -> str:
    lines = [
        f"{answer.verdict}  {binary} → {answer.request}",
        answer.explanation,
        "enforcement is audit, so it is logged and forwarded" if answer.verdict == "audit" else "",
        answer.nearest and f"nearest: {answer.nearest}",
        answer.fix,
        *(f"it gets the {name} credential" for name in answer.credentials),
        *answer.notes,
    ]
    return "\n  ".join(one_line(line) for line in lines if line)


def _test(args: argparse.Namespace) -> int:
    from nacre._authoring.expectations import check, load_expectations

    expectations = [found for path in args.tests for found in load_expectations(path)]
    outcomes = list(check(_load(args.file, args), expectations))
    failed = [outcome for outcome in outcomes if outcome.failure]
    for wanted, answer, failure in failed:
        print(one_line(f"{wanted.origin}: {wanted.name + ': ' if wanted.name else ''}{failure}"))
        print("  " + _shown(wanted.question.caller.path, answer).replace("\n", "\n  "))
    print(f"{len(outcomes) - len(failed)} passed, {len(failed)} failed")
    return int(bool(failed))


def _suggest(args: argparse.Namespace) -> int:
    from nacre._audit.read import LogReader
    from nacre._authoring.draft import draft
    from nacre._authoring.draft_file import blank_policy, policy_text
    from nacre._authoring.suggest import denials
    from nacre._policy.document import read_text

    effective = _load(args.policy, args)
    try:
        with open(args.log, "rb") as file:
            sightings = denials(log := LogReader(file))
    except OSError as error:
        raise _unreadable(args.log, error) from None
    if log.unreadable and not log.records:
        fix = "name a file that `nacre run --log FILE` wrote, in UTF-8"
        raise PolicyError(Problem(Origin(args.log), "", "no line is a record of a log", fix))
    found = draft(sightings, effective)
    flags = " ".join(f"--provider {shlex.quote(name)}" for name in args.provider)
    heading = [
        "Drafted from denials, so the agent chose these hosts and paths: keep only what you mean.",
        "A host that a rule names exactly may also resolve to an internal address.",
        *([f"It goes with {flags}"] if flags else []),
    ]
    base = blank_policy() if args.policy is None else read_text(args.policy)
    sys.stdout.buffer.write(policy_text(base, found, heading).encode())
    notes = [
        log.unreadable and f"lines of the log that could not be read: {log.unreadable}",
        not found.rules and "no rule was added",
        found.left_out and "the last lines say what was left out",
    ]
    for note in filter(None, notes):
        print(f"nacre: {note}", file=sys.stderr)
    return 0


def _diff(args: argparse.Namespace) -> int:
    from nacre._authoring import diff_report
    from nacre._authoring.diff import diff
    from nacre._prover.subject import load_subject

    old, new = (load_subject(p, args.provider, args.provider_config) for p in (args.old, args.new))
    found = diff(old, new, timeout=args.timeout)
    if args.output == "json":
        print(json.dumps(diff_report.as_json(found), indent=2))
    else:
        show = diff_report.as_text if args.output == "text" else diff_report.as_markdown
        print(show(found), end="")
    return _DIFF_STATUS[found.result]
