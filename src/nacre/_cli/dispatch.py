"""Chooses the command, and ends the process as that command asks."""

import _signal as signal  # type: ignore[import-not-found]  # without the enums of `signal`
import argparse
import contextlib
import importlib
import os
import sys

from nacre import __version__
from nacre._audit.text import printable
from nacre._cli.parser import Parser as Parser
from nacre._cli.parser import add_global_flags
from nacre._hints import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from nacre._drivers.native.process import Launcher

_COMMANDS = {
    "run": "run a command in a sandbox",
    "changes": "show, apply or discard what a run with --review changed",
    "policy": "check policy files, and change a sandbox's policy",
    "doctor": "start a sandbox and list each protection in force",
}
_GATEWAY_COMMANDS = {
    "sandbox": "create and use sandboxes that outlive a command",
    "forward": "open a sandbox's ports on this machine",
    "provider": "store credentials for sandboxes to use",
    "profile": "manage the profiles that say where a credential may go",
    "boundary": "set the policy that every sandbox must stay within",
    "rule": "review the network rules that agents propose",
    "logs": "show a sandbox's events",
    "console": "open the gateway's web console",
    "settings": "show or change settings",
    "workspace": "manage workspaces and their members",
    "gateway": "choose, run or stop a gateway",
    "status": "show whether the gateway answers",
    "whoami": "show who the gateway takes you for",
    "completions": "print a shell's completion script",
}
COMMANDS = _COMMANDS | _GATEWAY_COMMANDS
ALIASES = {"sb": "sandbox", "fwd": "forward", "lg": "logs", "pol": "policy", "gw": "gateway"}
ALIASES |= {"dr": "doctor", "rl": "rule", "ws": "workspace"}
# The modules that build a command, where there is more than the one of its name.
_MODULES: dict[str, tuple[str, ...]] = {
    "policy": ("policy", "policy_live"),
}
_NOT_SUPPORTED = "service svc secret term ssh-proxy inference"


def dispatch(argv: list[str], launcher: "Launcher | None") -> NoReturn:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it came ignored, no child could be awaited
    try:
        status = _run(argv, launcher)
        for stream in (sys.stdout, sys.stderr):
            if stream:
                stream.flush()
    except KeyboardInterrupt:
        status = -signal.SIGINT
    except BrokenPipeError:
        status = -signal.SIGPIPE
    except OSError as error:  # such as a full disk under our own output
        with contextlib.suppress(OSError):
            os.write(2, f"nacre: {printable(str(error))}\n".encode())
        status = 125 if argv[:1] == ["run"] else 1
    finally:
        if launcher:
            launcher.stop()
    if status < 0:
        _die_of(-status)
    os._exit(status)  # threads may be waiting for input that never comes


def build(name: str) -> Parser:
    parser = Parser(f"nacre {name}", description=COMMANDS[name], allow_abbrev=False)
    for module in _MODULES.get(name, (name,)):
        importlib.import_module(f"nacre._cli.{module}").configure(parser)
    if name == "doctor":  # as in OpenShell, though it calls no gateway
        add_global_flags(parser)
    return parser


def build_top() -> Parser:
    listing = "\n".join(f"  {name:13} {about}" for name, about in COMMANDS.items())
    parser = Parser(
        "nacre",
        usage="nacre [OPTION]... COMMAND ...",
        description="Run an AI agent under a policy it cannot change, with keys it never holds."
        f"\n\ncommands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("-V", "--version", action="version", version=f"nacre {__version__}")
    add_global_flags(parser)
    parser.add_argument("rest", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _run(argv: list[str], launcher: "Launcher | None") -> int:
    if not argv or argv[0] not in COMMANDS:
        argv = _command_first(argv)
    args = build(argv[0]).parse_args(argv[1:], argparse.Namespace(launcher=launcher))
    return int(args.handler(args))


def _command_first(argv: list[str]) -> list[str]:
    """Spell out an alias, and move global flags behind the command."""
    parser = build_top()
    rest = parser.parse_args(argv).rest
    if not rest:
        parser.error("name a command")
    name, flags = ALIASES.get(rest[0], rest[0]), argv[: -len(rest)]
    if name in _NOT_SUPPORTED.split():
        parser.error(f"'{name}' is not supported")
    if name not in COMMANDS:
        parser.error(f"there is no command '{name}'")
    if name == "run":
        parser.error("'run' must come first: it uses no gateway")
    return [name, *flags, *rest[1:]]


def _die_of(number: int) -> NoReturn:
    """So that a shell or a service manager sees what it would have seen of the command."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our memory holds the secrets
    with contextlib.suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    os._exit(128 + number)
