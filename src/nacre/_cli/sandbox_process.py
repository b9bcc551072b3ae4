"""`nacre sandbox exec` and `connect`."""

import argparse
import os
import time

from nacre._api import pb
from nacre._cli import client, commands, output, variables
from nacre._cli.parser import refuse_flags
from nacre._cli.session import Detached, Session, window
from nacre._sdk.connection import Connection
from nacre._sdk.errors import NacreError

_REATTACH_SECONDS = 60


def configure(parent: argparse.ArgumentParser) -> None:
    parser = commands.command(parent, "exec", "run a command in a sandbox", _exec)
    parser.takes_command = True
    parser.usage = "nacre sandbox exec [SANDBOX] [OPTION]... -- COMMAND [ARGUMENT]..."
    parser.epilog = "The exit status is the command's, or 124 after a time-out."
    commands.add_sandbox(parser)
    add = parser.add_argument
    add("-n", "--name", dest="named", metavar="SANDBOX", help="another way to name the sandbox")
    add("--workdir", default="", metavar="FOLDER", help="run it in this folder of the sandbox")
    add("--timeout", type=commands.number(0), default=0, metavar="SECONDS", help="default: none")
    add_tty(parser)
    add("--no-login-shell", action="store_true", help="do not read the shell's profile first")
    variables.add_flags(parser)

    parser = commands.command(parent, "connect", "attach to a sandbox's main process", _connect)
    parser.epilog = "Ctrl-D, or Ctrl-P and then Ctrl-Q, detaches and leaves the process running."
    commands.add_sandbox(parser)
    refuse_flags(parser, "--editor")


def add_tty(parser: argparse.ArgumentParser) -> None:
    about = "whether the command gets a terminal; default: if input and output are one"
    parser.add_argument("--tty", action=argparse.BooleanOptionalAction, help=about)


def on_terminal() -> bool:
    return os.isatty(0) and os.isatty(1)


def wants_tty(args: argparse.Namespace) -> bool:
    return on_terminal() if args.tty is None else bool(args.tty)


def _exec(args: argparse.Namespace) -> int:
    if not args.command:
        args.error("name a command, as in: nacre sandbox exec NAME -- ls")
    if args.name is not None and args.named is not None:
        args.error("name the sandbox once")
    environment, tty = variables.given(args), wants_tty(args)
    connection = client.connect(args)
    name = client.sandbox_name(connection, args.name if args.named is None else args.named)
    variables.warn_of_secrets(connection, args, environment)
    request = pb.ExecSandboxRequest(
        sandbox=name,
        workspace_scope=connection.scope,
        command=args.command,
        workdir=args.workdir,
        environment=environment,
        no_login_shell=args.no_login_shell,
    )
    if tty:
        request.tty, (request.cols, request.rows) = True, window()
        if term := os.environ.get("TERM"):
            request.environment.setdefault("TERM", term)
    if args.timeout:
        request.execution_timeout.seconds = args.timeout
    ending = Session(connection, owner=True, detachable=False).run(pb.ProcessInput(exec=request))
    client.remember(connection, name)
    if ending.timed_out:
        output.note(f"nacre: the command was ended after {args.timeout} s")
    return ending.exit_code


def _connect(args: argparse.Namespace) -> int:
    connection = client.connect(args)
    return attach(connection, client.sandbox_name(connection, args.name), owner=False, kept=True)


def attach(connection: Connection, name: str, owner: bool, kept: bool) -> int:
    """An `owner` has just started the main process, which it feeds as if it were a command."""
    session, deadline = Session(connection, owner, detachable=kept), 0.0
    while True:
        cols, rows = window()
        request = pb.AttachMainProcess(
            workspace_scope=connection.scope, sandbox=name, cols=cols, rows=rows
        )
        try:
            return session.run(pb.ProcessInput(attach=request)).exit_code
        except Detached:
            output.note(f"\nDetached. To go back: nacre sandbox connect {name}")
            return 0
        except NacreError as error:
            # Attaching replays output, which a screen can bear, but a file or a pipe cannot.
            if error.code != "UNAVAILABLE" or not os.isatty(1):
                raise
            if session.started:
                output.note("\nThe gateway went away. Attaching again.")
                deadline = time.monotonic() + _REATTACH_SECONDS
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)
        finally:
            if session.started and kept:
                client.remember(connection, name)
