"""The parser that every command is built on."""

import argparse
import functools
from collections.abc import Sequence

from nacre._audit.text import printable
from nacre._hints import Any, NoReturn

vars(argparse)["_"] = str  # or each start would search for translations that do not exist


class Parser(argparse.ArgumentParser):
    usage_status = 2
    takes_command = False  # what follows `--` becomes `args.command`, untouched
    intermixed = False  # flags may stand between optional operands
    near_secrets = False  # a stray word may be one, so it is not repeated
    _within = False

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        """argparse formats each as a check, and would load `shutil` to measure the terminal."""
        usual = self.formatter_class
        self.formatter_class = functools.partial(usual, width=80)  # type: ignore[call-arg]
        try:
            return super().add_argument(*names, **options)
        finally:
            self.formatter_class = usual

    def error(self, message: str) -> NoReturn:
        if self.near_secrets and message.startswith(stray := "unrecognized arguments: "):
            words = message.removeprefix(stray).split()
            message = stray + " ".join(w.partition("=")[0] if w[:2] == "--" else "…" for w in words)
        self.exit(
            self.usage_status, f"{self.prog}: {printable(message)}\n  see {self.prog} --help\n"
        )

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._within:  # some versions of argparse come back here, once for each pass
            return super().parse_known_args(args, namespace)
        words, command = list(args), []
        if self.takes_command and "--" in words:
            words, command = words[: words.index("--")], words[words.index("--") + 1 :]
        if self.intermixed and "--" not in words:
            self._within = True
            namespace, rest = self.parse_known_intermixed_args(words, namespace)
            self._within = False
        else:
            namespace, rest = super().parse_known_args(words, namespace)
        if self.takes_command:
            namespace.command = command
            if rest and not rest[0].startswith("-"):
                self.error(f"unexpected '{rest[0]}': put `--` before the command to run")
        return namespace, rest


class NotSupported(argparse.Action):
    """A flag of OpenShell's that Nacre does not honour."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[Any] | None,
        option_string: str | None = None,
    ) -> None:
        parser.error(f"{option_string} is not supported")


class Once(argparse.Action):
    """A second value would silently replace the first, and a policy with it."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{option_string} can be given only once")
        setattr(namespace, self.dest, values)


def refuse_flags(parser: argparse.ArgumentParser, *flags: str) -> None:
    for flag in flags:
        hidden = argparse.SUPPRESS
        parser.add_argument(flag, action=NotSupported, nargs="?", help=hidden, default=hidden)


def add_global_flags(parser: argparse.ArgumentParser) -> None:
    """They are accepted at every level, so an absent one must leave no value behind."""
    group = parser.add_argument_group("global options", argument_default=argparse.SUPPRESS)
    add = group.add_argument
    add("-g", "--gateway", metavar="GATEWAY", help="a registered gateway; default: the active one")
    add("--gateway-endpoint", metavar="URL", help="the gateway at this address")
    add("--workspace", metavar="WORKSPACE", help="default: default")
    add("--color", choices=("auto", "always", "never"), help="default: auto")
    add("-v", "--verbose", action="count", help="say which gateway is called")
    add("--gateway-insecure", action=NotSupported, nargs=0, help=argparse.SUPPRESS)
