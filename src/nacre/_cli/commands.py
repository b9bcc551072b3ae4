"""How a command that uses a gateway is declared, and the flags that many of them share."""

import argparse
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, cast

from nacre._cli import output
from nacre._cli.parser import Parser, add_global_flags

Handler = Callable[[argparse.Namespace], int | None]


def handle(parser: argparse.ArgumentParser, handler: Handler) -> None:
    """Make `handler` what `parser` runs. `args.error(message)` reports bad usage."""
    add_global_flags(parser)
    parser.set_defaults(handler=partial(_run, handler), error=parser.error)


def command(parent: argparse.ArgumentParser, name: str, about: str, handler: Handler) -> Parser:
    parser = group(parent, name, about)
    parser.intermixed = True
    handle(parser, handler)
    return parser


def group(parent: argparse.ArgumentParser, name: str, about: str) -> Parser:
    """A subcommand with no handler yet. It becomes a group when it gets subcommands."""
    made = _subcommands(parent).add_parser(name, help=about, description=about, allow_abbrev=False)
    return cast(Parser, made)


def refuse_commands(parent: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        parser = _subcommands(parent).add_parser(name, add_help=False, prefix_chars="\0")
        parser.add_argument("rest", nargs=argparse.REMAINDER)
        parser.set_defaults(handler=lambda _, name=name: parent.error(f"'{name}' is not supported"))


def _subcommands(parent: argparse.ArgumentParser) -> Any:
    found = [action for action in parent._actions if action.nargs == argparse.PARSER]
    commands = found[0] if found else parent.add_subparsers(title="commands", metavar="COMMAND")
    if not parent.get_default("handler"):
        commands.required = False
        handle(parent, lambda _: parent.print_help())
    return commands


def _run(handler: Handler, args: argparse.Namespace) -> int:
    try:
        output.prepare(getattr(args, "color", None))
        return handler(args) or 0
    except BrokenPipeError:
        raise
    except Exception as error:
        if (message := output.explain(error)) is None:
            raise
        output.error(message)
        return error.status if isinstance(error, output.Failure) else 1


def add_output(parser: argparse._ActionsContainer, *choices: str) -> None:
    """`-o`. The first choice is the default."""
    choices = choices or ("table", "yaml", "json")
    about = f"default: {choices[0]}"
    parser.add_argument("-o", "--output", choices=choices, default=choices[0], help=about)


def add_page(parser: argparse.ArgumentParser, size: int = 100) -> None:
    add = parser.add_argument
    add("--page-size", type=number(0), default=size, metavar="N", help=f"default: {size}")
    add("--page-token", default="", metavar="TOKEN", help="go on where a page ended")


def add_wait(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--wait", action="store_true", help="return when the change is in force")
    add("--timeout", type=number(1, 3600), default=30, metavar="SECONDS", help="default: 30")
    add_output(parser)


def add_sandbox(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="SANDBOX", help="default: the one last used")


def add_repeatable(parser: argparse._ActionsContainer, flag: str, metavar: str, about: str) -> None:
    parser.add_argument(
        flag, action="append", default=[], metavar=metavar, help=f"{about}; repeatable"
    )


def number(low: int, high: int = 2**31 - 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,20}", text) or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {low} to {high}")
        return int(text)

    return parse


def duration(text: str) -> float:
    """The seconds in `500ms`, `30s`, `5m`, `1h` or `2d`."""
    if not (match := re.fullmatch(r"([0-9]{1,6})(ms|s|m|h|d)", text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 30s, 5m or 1h")
    return int(match[1]) * {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]]


def pairs(flag: str, given: Iterable[str]) -> dict[str, str]:
    """`KEY=VALUE` words. A bad one is not repeated in the message: it may be a secret."""
    split = [word.partition("=") for word in given]
    if not all(key and equals for key, equals, _ in split):
        raise output.Failure(f"{flag} takes KEY=VALUE")
    return {key: value for key, _, value in split}
