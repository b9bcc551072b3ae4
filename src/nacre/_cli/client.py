"""The gateway and the sandbox that a command line means."""

import argparse
import contextlib
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from nacre._cli import output
from nacre._sdk import registry

if TYPE_CHECKING:
    from nacre._api import pb
    from nacre._sdk.connection import Connection

_LAST = "last_sandbox"


def connect(args: argparse.Namespace, start: bool = True) -> "Connection":
    from nacre._sdk.connection import Connection

    connection = Connection(
        getattr(args, "gateway", None),
        endpoint=getattr(args, "gateway_endpoint", None),
        workspace=getattr(args, "workspace", None),
        start=start,
    )
    target = connection.target
    if not target.is_local and registry.switched_on(os.environ, "GATEWAY_INSECURE"):
        raise output.Failure("GATEWAY_INSECURE is not supported: a gateway is always verified")
    if getattr(args, "verbose", 0):
        output.note(f"gateway '{target.name}' at {target.endpoint}")
    return connection


def scope(connection: "Connection", args: argparse.Namespace) -> "pb.WorkspaceSelector":
    """For a list that has `--all-workspaces`."""
    from nacre._api import pb

    if args.all_workspaces:
        return pb.WorkspaceSelector(all_workspaces=pb.AllWorkspaces())
    return connection.scope


def sandbox_name(connection: "Connection", given: str | None) -> str:
    """An empty name, as from an unset shell variable, never stands for another sandbox."""
    if given == "":
        raise output.Failure("the sandbox's name is empty")
    if name := given or _last(connection):
        return name
    raise output.Failure("name a sandbox: none was used last\n`nacre sandbox list` shows them")


def remember(connection: "Connection", name: str) -> None:
    with contextlib.suppress(OSError):  # a convenience, which must not fail the command
        connection.target.folder.mkdir(0o700, parents=True, exist_ok=True)
        (connection.target.folder / _LAST).write_text(f"{connection.scope.workspace}\n{name}\n")


def forget(connection: "Connection", name: str) -> None:
    if _last(connection) == name:
        with contextlib.suppress(OSError):
            (connection.target.folder / _LAST).unlink()


def _last(connection: "Connection") -> str | None:
    try:
        workspace, name = (connection.target.folder / _LAST).read_text("utf-8-sig").split()
    except (OSError, ValueError):
        return None
    return name if workspace == connection.scope.workspace else None


def delete_each(kind: str, names: Iterable[str], delete: Callable[[str], int]) -> int:
    """`delete` gives a DeletionOutcome. Tries every name, and gives the exit status."""
    from nacre._api import pb
    from nacre._sdk.errors import NacreError

    status = 0
    for name in names:
        try:
            absent = delete(name) == pb.DELETION_OUTCOME_ALREADY_ABSENT
        except NacreError as error:
            output.failed(f"Could not delete {kind} {name}: {error}")
            status = 1
        else:
            gone = f"{kind.capitalize()} {name} is already gone"
            output.done(gone if absent else f"Deleted {kind} {name}")
    return status
