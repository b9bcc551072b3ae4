"""`nacre-prover check`, which is also `nacre policy check`. It needs no sandbox and no Linux."""

import argparse
import json
import os
import re
import sys
import threading
from typing import TYPE_CHECKING, Any, NoReturn

from nacre import __version__
from nacre._audit.text import printable
from nacre._cli.output import allow_ascii
from nacre._cli.parser import Once, Parser
from nacre._policy.model import PolicyError, Problem

if TYPE_CHECKING:
    from nacre._prover.findings import Comparison

ABOUT = "prove that a policy allows nothing beyond a boundary"
_STATUS = {"within_boundary": 0, "exceeds_boundary": 1, "error": 2}  # any other result is 3
_CANCELLED = 130
_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000}


def main() -> NoReturn:
    parser = Parser("nacre-prover", description="Check policy files.", allow_abbrev=False)
    parser.add_argument("-V", "--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    configure_check(commands.add_parser("check", help=ABOUT, description=ABOUT, allow_abbrev=False))
    args = parser.parse_args(sys.argv[1:])
    if "handler" not in args:
        parser.print_help()
        parser.exit()
    try:
        status = args.handler(args)
        sys.stdout.flush()
    except OSError as error:  # an answer that was not written must not pass for one
        print(f"nacre-prover: {error.strerror}", file=sys.stderr, flush=True)
        status = _STATUS["error"]
    os._exit(status)  # a cancelled search may still be running


def configure_check(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("candidate", metavar="CANDIDATE", help="the policy to check")
    add("--boundary", metavar="FILE", required=True, action=Once, help="the most that it may allow")
    for flag, metavar, about in (
        ("--provider", "ID|FILE", "add a profile's rule and credentials to the candidate"),
        ("--provider-config", "ID.KEY=VALUE", "a setting of such a provider, as in nacre run"),
        ("--boundary-provider", "ID|FILE", "add a profile's rule and credentials to the boundary"),
    ):
        add(flag, metavar=metavar, action="append", default=[], help=about)
    add("-o", "--output", choices=("text", "json"), default="text")
    add("--timeout", type=seconds, default=10.0, help="as in 500ms, 10s (the default) or 2m")
    parser.set_defaults(handler=_check, program=parser.prog.split()[0])


def seconds(text: str) -> float:
    found = re.fullmatch(r"([0-9]{1,10})(ms|s|m)", text)
    if not found or not 0 < (milliseconds := int(found[1]) * _MILLISECONDS[found[2]]) < 2**32:
        raise argparse.ArgumentTypeError("write a positive whole number with ms, s or m, as in 10s")
    return milliseconds / 1000


def _check(args: argparse.Namespace) -> int:
    from nacre._prover import output
    from nacre._prover.coverage import DOMAINS
    from nacre._prover.findings import Comparison, Undecided

    allow_ascii()
    try:
        comparison = _compare(args)
        status = _STATUS.get(comparison.result, 3)
    except KeyboardInterrupt:
        stopped = Undecided("inconclusive", "cancelled", "the check was interrupted")
        comparison, status = Comparison(undecided=(stopped,)), _CANCELLED
    except PolicyError as error:
        reason = "\n".join(str(problem) for problem in error.problems if not problem.warning)
        if args.output == "json":
            _print_json(args, "error", 2, reason_code="invalid_input", reason=reason)
        else:
            print(f"{args.program}: {printable(reason)}", file=sys.stderr)
        return _STATUS["error"]
    if args.output == "text":
        print("\n".join(output.lines(comparison)))
        return status
    findings = output.one_per_rule(comparison.findings)
    fields: dict[str, Any] = {
        "coverage": {"domains": DOMAINS},
        "counterexamples": list(map(output.detailed, findings)),
        "undecided": [{"reason_code": u.code, "reason": u.reason} for u in comparison.undecided],
        "assumptions": comparison.assumptions,
    }
    if findings:
        fields["counterexample"] = output.counterexample(findings[0])
    elif comparison.undecided:
        fields |= fields["undecided"][0]
    _print_json(args, comparison.result, status, **fields)
    return status


def _compare(args: argparse.Namespace) -> "Comparison":
    """The main thread stays free for Ctrl-C, which Python cannot act on while Z3 runs."""
    from concurrent.futures import Future

    from nacre._prover.budget import GRACE, timed_out
    from nacre._prover.compare import compare
    from nacre._prover.doubts import boundary_warnings, unbound_options
    from nacre._prover.findings import Comparison
    from nacre._prover.subject import load_subject

    candidate = load_subject(args.candidate, args.provider, args.provider_config)
    boundary = load_subject(args.boundary, args.boundary_provider)
    for grant in (*candidate.policy.paths, *boundary.policy.paths):
        if not grant.path.startswith("/") or ".." in grant.path.split("/"):
            raise PolicyError(Problem(grant.origin, "", "a path must be absolute, and have no .."))
    for warning in boundary_warnings(args.boundary):
        print(f"{args.program}: {printable(str(warning))}", file=sys.stderr)
    answer: Future[Comparison] = Future()

    def work() -> None:
        try:
            answer.set_result(compare(candidate, boundary, timeout=args.timeout))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        found = answer.result(args.timeout + GRACE)
    except TimeoutError:
        return Comparison(undecided=(timed_out(args.timeout),))
    return found._replace(undecided=found.undecided + unbound_options(candidate, boundary))


def _print_json(args: argparse.Namespace, result: str, status: int, **fields: Any) -> None:
    report = {
        "schema_version": 1,
        "prover_version": __version__,
        "check": "boundary",
        "coverage": None,
        "result": result,
        "exit_code": status,
        "inputs": {"candidate": args.candidate, "boundary": args.boundary},
        **dict.fromkeys(("counterexample", "reason_code", "reason")),
        **dict.fromkeys(("counterexamples", "undecided", "assumptions"), ()),
    }
    print(json.dumps(report | fields, indent=2))
