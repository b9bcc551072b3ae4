"""`nacre completions`. The scripts ask `nacre` what may come next, and it reads its own parsers."""

import argparse
import os
import re
from collections.abc import Iterable
from typing import Any

from nacre._cli import client, commands, dispatch, output
from nacre._sdk import registry
from nacre._sdk.errors import NacreError

_FILES = 3  # the exit status that asks the shell to complete a path
_PATHS = ("FILE", "DIR", "PATH")
_SCRIPTS = {
    "bash": r"""_nacre() {
  local words found
  read -ra words <<<"${COMP_LINE:0:COMP_POINT}"
  [[ ${COMP_LINE:COMP_POINT-1:1} == ' ' ]] && words+=('')
  found=$(command nacre completions bash --next -- "${words[@]:1}" 2>/dev/null)
  [ $? = 3 ] && compopt -o default
  COMPREPLY=()
  [ -z "$found" ] || while read -r found; do COMPREPLY+=("$found"); done <<<"$found"
}
complete -F _nacre nacre
""",
    "zsh": r"""#compdef nacre
_nacre() {
  local -a found
  found=(${(f)"$(command nacre completions zsh --next -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $? == 3 )); then _files; else compadd -a found; fi
}
if [[ $funcstack[1] == _nacre ]]; then _nacre "$@"; else compdef _nacre nacre; fi
""",
    "fish": r"""function __nacre_next
    set -l word (commandline -ct)
    set -l words (commandline -opc)[2..] "$word"
    command nacre completions fish --next -- $words 2>/dev/null
    test $status -eq 3; and __fish_complete_path "$word"
end
complete -c nacre -f -a '(__nacre_next)'
""",
}


def configure(parser: dispatch.Parser) -> None:
    parser.takes_command = True
    parser.add_argument("shell", choices=_SCRIPTS, type=_shell)
    parser.add_argument("--next", action="store_true", help=argparse.SUPPRESS)
    commands.handle(parser, _completions)


def _shell(name: str) -> str:
    if name == "powershell":
        raise argparse.ArgumentTypeError("powershell is not supported")
    return name


def _completions(args: argparse.Namespace) -> int:
    if not args.next:
        print(_SCRIPTS[args.shell], end="")
        return 0
    *before, word = args.command or [""]
    if (found := _candidates(before, word)) is None:
        return _FILES
    # A name may come from a gateway, and bash puts it on the command line as it is.
    plain = (each for each in found if re.fullmatch(r"[\w.-]+", each))
    output.lines(each for each in plain if each.startswith(word))
    return 0


def _candidates(before: list[str], word: str) -> Iterable[str] | None:
    """None means paths."""
    if "--" in before:
        return None
    top = parser = dispatch.build_top()
    given = argparse.Namespace()
    operands, words = 0, list(before)
    while words:
        first = words.pop(0)
        if (flag := parser._option_string_actions.get(first)) and flag.nargs != 0:
            if not words:
                return _values(flag, given)
            setattr(given, flag.dest, words.pop(0))
        elif first.startswith("-"):
            continue
        elif parser is top and (name := dispatch.ALIASES.get(first, first)) in dispatch.COMMANDS:
            parser = dispatch.build(name)
        elif first in (subcommands := _subcommands(parser)):
            parser = subcommands[first]
        else:
            operands += 1
    shown = [action for action in parser._actions if action.help != argparse.SUPPRESS]
    if word.startswith("-"):
        return [flag for action in shown for flag in action.option_strings]
    if parser is top:
        return () if operands else dispatch.COMMANDS
    if subcommands := _subcommands(parser):
        return () if operands else [name for name, sub in subcommands.items() if sub.add_help]
    for place, action in enumerate(action for action in shown if not action.option_strings):
        if place == operands or action.nargs in ("*", "+"):
            return _values(action, given)
    return ()


def _subcommands(parser: argparse.ArgumentParser) -> Any:
    return next((a.choices for a in parser._actions if a.nargs == argparse.PARSER), {})


def _values(action: argparse.Action, given: argparse.Namespace) -> Iterable[str] | None:
    if action.choices:
        return map(str, action.choices)
    if action.metavar == "GATEWAY":
        return registry.registered_names(os.environ)
    if action.metavar in ("SANDBOX", "WORKSPACE"):
        return _names(str(action.metavar), given)
    return None if any(kind in str(action.metavar) for kind in _PATHS) else ()


def _names(kind: str, given: argparse.Namespace) -> list[str]:
    """Pressing Tab starts no gateway."""
    from nacre._api import pb

    try:
        connection = client.connect(given, start=False)
        if kind == "WORKSPACE":
            listed = connection.rpc.ListWorkspaces(pb.ListWorkspacesRequest(page_size=1000), 2)
            return [each.metadata.name for each in listed.workspaces]
        request = pb.ListSandboxesRequest(page_size=1000, workspace_scope=connection.scope)
        return [each.metadata.name for each in connection.rpc.ListSandboxes(request, 2).sandboxes]
    except NacreError:
        return []
