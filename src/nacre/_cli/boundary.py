"""`nacre boundary`: the most that any sandbox of the gateway, or of a workspace, may be given."""

import argparse
from typing import Any

from nacre._api import pb
from nacre._cli import client, commands, output
from nacre._cli.parser import Once
from nacre._sdk.connection import Connection
from nacre._sdk.documents import boundary_request


def configure(parser: argparse.ArgumentParser) -> None:
    sub = commands.command(parser, "set", "set it, and list the sandboxes that exceed it", _set)
    about = "a policy file that states the most that a sandbox may get"
    sub.add_argument("--policy", required=True, metavar="FILE", action=Once, help=about)
    commands.add_repeatable(sub, "--provider", "ID|FILE", "permit a profile, as it is now")
    commands.add_output(sub)
    _add_global(sub)

    sub = commands.command(parser, "get", "show it, and the sandboxes that exceed it", _get)
    form = sub.add_mutually_exclusive_group()
    commands.add_output(form)
    form.add_argument("--policy-only", action="store_true", help="print only the policy")
    _add_global(sub)

    sub = commands.command(parser, "delete", "lift it", _delete)
    sub.add_argument("--yes", action="store_true", help="do not ask")
    _add_global(sub)


def _add_global(parser: argparse.ArgumentParser) -> None:
    about = "the gateway's boundary, even if a workspace is named"
    parser.add_argument("--global", dest="everywhere", action="store_true", help=about)


def _connect(args: argparse.Namespace) -> tuple[Connection, bool]:
    """Also whether the boundary meant is a workspace's."""
    connection = client.connect(args)
    return connection, connection.named_workspace and not args.everywhere


def _set(args: argparse.Namespace) -> None:
    connection, own = _connect(args)
    request = boundary_request(args.policy, args.provider)
    request.workspace_scope.CopyFrom(connection.scope)
    request.of_workspace = own
    reply = connection.rpc.SetBoundary(request)
    if not output.structured(args.output, _shape(reply)):
        output.done(f"Set {_title(reply)}")
        _show_exceeding(reply)


def _get(args: argparse.Namespace) -> None:
    connection, own = _connect(args)
    request = pb.GetBoundaryRequest(
        list_exceeding=not args.policy_only, workspace_scope=connection.scope, of_workspace=own
    )
    reply = connection.rpc.GetBoundary(request)
    shape = _shape(reply)
    if args.policy_only:
        output.document(reply.policy.text)
    elif not output.structured(args.output, shape):
        output.say("Boundary:")
        lines = [
            ("Workspace", reply.workspace),
            ("Source", shape["source"]),
            ("Profiles", ", ".join(reply.profile_ids)),
            (
                "Set by",
                reply.set_by + ", a platform admin" * bool(reply.workspace and reply.locked),
            ),
            ("Set at", shape["set_at"]),
        ]
        output.fields(lines, "  ")
        output.say("\nPolicy:")
        output.document(reply.policy.text, "  ")
        _show_exceeding(reply)


def _delete(args: argparse.Namespace) -> None:
    connection, own = _connect(args)
    if not args.yes:
        where = f" in workspace {connection.scope.workspace}" if own else ""
        output.confirm(f"Lift the boundary for every sandbox{where}?")
    request = pb.DeleteBoundaryRequest(workspace_scope=connection.scope, of_workspace=own)
    output.done(f"Deleted {_title(connection.rpc.DeleteBoundary(request))}")


def _title(reply: pb.BoundaryResponse) -> str:
    return f"the boundary of workspace {reply.workspace}" if reply.workspace else "the boundary"


def _show_exceeding(reply: pb.BoundaryResponse) -> None:
    if reply.exceeding:
        output.say("\nThese exceed it. They run on, and can only be narrowed, stopped or deleted:")
    for each in reply.exceeding:
        output.say(each.reason)


def _shape(reply: pb.BoundaryResponse) -> dict[str, Any]:
    return {
        "workspace": reply.workspace or None,
        "locked": reply.locked,
        "source": reply.policy.source,
        "text": reply.policy.text,
        "profiles": list(reply.profile_ids),
        "set_by": reply.set_by,
        "set_at": output.when(reply.set_time),
        "exceeding": [
            {"id": each.id, "workspace": each.workspace, "name": each.name, "reason": each.reason}
            for each in reply.exceeding
        ],
    }
