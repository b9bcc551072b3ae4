"""`nacre policy`: work on policy files. Nothing here needs a sandbox."""

import argparse
import sys

from nacre._audit.text import printable
from nacre._cli import authoring, prover
from nacre._cli.parser import add_global_flags
from nacre._policy.model import PolicyError


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    about = "check a policy file: exit 0 if it is valid, warnings or not, and 1 otherwise"
    lint = commands.add_parser("lint", help=about, description=about)
    lint.add_argument("file", metavar="FILE")
    add_global_flags(lint)
    lint.set_defaults(handler=_lint)
    about = "print the JSON Schema of policy files, for editors"
    commands.add_parser("schema", help=about, description=about).set_defaults(handler=_schema)
    authoring.configure(commands)
    about = prover.ABOUT
    check = commands.add_parser("check", help=about, description=about, allow_abbrev=False)
    prover.configure_check(check)


def _lint(args: argparse.Namespace) -> int:
    from nacre._policy.load import load_policy

    try:
        _, warnings = load_policy(args.file)
    except PolicyError as error:
        print(printable(str(error)), file=sys.stderr)
        return 1
    for warning in warnings:
        print(printable(str(warning)), file=sys.stderr)
    print("Policy is valid (offline)")
    return 0


def _schema(args: argparse.Namespace) -> int:
    import json

    from nacre._policy.fields import json_schema

    print(json.dumps(json_schema(), indent=2))
    return 0
