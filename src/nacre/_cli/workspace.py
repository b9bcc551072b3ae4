"""`nacre workspace`, and its members."""

import argparse
from typing import Any

from nacre._api import pb
from nacre._cli import client, commands, output, shapes

_ROLES = {"user": pb.WORKSPACE_ROLE_USER, "admin": pb.WORKSPACE_ROLE_ADMIN}
_KEYS = ("name", "id", "resource_version", "created_at", "labels")


def configure(parser: argparse.ArgumentParser) -> None:
    sub = commands.command(parser, "create", "make a workspace, with no members", _create)
    sub.add_argument("--name", required=True, help="up to 19 lower-case letters, digits and -")
    commands.add_repeatable(sub, "--label", "KEY=VALUE", "cannot be changed later")
    commands.add_output(sub)

    sub = commands.command(parser, "get", "show a workspace, and its use of its quota", _get)
    sub.add_argument("name", metavar="WORKSPACE")
    commands.add_output(sub)

    sub = commands.command(parser, "list", "list those that you may use", _list)
    commands.add_page(sub)
    sub.add_argument("--label-selector", default="", metavar="KEY=VALUE,...", help="by label")
    commands.add_output(sub)

    sub = commands.command(parser, "delete", "delete empty workspaces", _delete)
    sub.add_argument("names", nargs="+", metavar="WORKSPACE")

    member = commands.group(parser, "member", "choose who may use the one that --workspace names")
    add = commands.command(member, "add", "give someone a role in the workspace", _add)
    remove = commands.command(member, "remove", "take it away, and end their streams", _remove)
    for sub in (add, remove):
        sub.add_argument("--subject", required=True, help="as their `nacre whoami` shows it")
    add.add_argument("--role", required=True, type=str.lower, choices=_ROLES)
    sub = commands.command(member, "list", "list its members", _members)
    commands.add_page(sub)
    commands.add_output(sub)


def _create(args: argparse.Namespace) -> None:
    labels = commands.pairs("--label", args.label)
    request = pb.CreateWorkspaceRequest(name=args.name, labels=labels)
    made = client.connect(args).rpc.CreateWorkspace(request).workspace
    if not output.structured(args.output, _shape(made)):
        output.done(f"Created workspace {args.name}")


def _get(args: argparse.Namespace) -> None:
    rpc, scope = client.connect(args).rpc, pb.WorkspaceSelector(workspace=args.name)
    shape = _shape(rpc.GetWorkspace(pb.GetWorkspaceRequest(name=args.name)).workspace)
    uses = rpc.GetQuota(pb.GetQuotaRequest(workspace_scope=scope)).uses
    quota = {use.resource: {"used": use.used, "limit": use.limit or None} for use in uses}
    if not output.structured(args.output, shape | {"quota": quota}):
        output.say("Workspace:")
        lines = [
            ("Name", shape["name"]),
            ("Id", shape["id"]),
            ("Status", shape["status"]),
            ("Created", shape["created_at"]),
            ("Labels", shapes.joined(shape["labels"])),
        ]
        output.fields(lines, "  ")
        output.say("\nIn use:")
        shown = ((use.resource, " of ".join(filter(None, (use.used, use.limit)))) for use in uses)
        output.fields(shown, "  ")


def _list(args: argparse.Namespace) -> None:
    request = pb.ListWorkspacesRequest(
        page_size=args.page_size, page_token=args.page_token, label_selector=args.label_selector
    )
    page = client.connect(args).rpc.ListWorkspaces(request)
    found, token = list(map(_shape, page.workspaces)), page.next_page_token
    if not output.structured(args.output, {"workspaces": found, "next_page_token": token}):
        rows = [
            (each["name"], each["status"], each["created_at"], shapes.joined(each["labels"]) or "-")
            for each in found
        ]
        output.table(("NAME", "STATUS", "CREATED", "LABELS"), rows, "No workspaces found.")
        output.more(token)


def _delete(args: argparse.Namespace) -> int:
    connection = client.connect(args)

    def delete(name: str) -> int:
        request = pb.DeleteWorkspaceRequest(name=name, allow_missing=True)
        return connection.rpc.DeleteWorkspace(request).outcome

    return client.delete_each("workspace", args.names, delete)


def _add(args: argparse.Namespace) -> None:
    connection = client.connect(args)
    request = pb.AddWorkspaceMemberRequest(
        workspace_scope=connection.scope, principal_subject=args.subject, role=_ROLES[args.role]
    )
    connection.rpc.AddWorkspaceMember(request)
    output.done(f"Added {args.subject} to workspace {connection.scope.workspace} as {args.role}")


def _remove(args: argparse.Namespace) -> None:
    """One who is no member is an error: a mistyped subject must not look like access taken away."""
    connection = client.connect(args)
    request = pb.RemoveWorkspaceMemberRequest(
        workspace_scope=connection.scope, principal_subject=args.subject
    )
    connection.rpc.RemoveWorkspaceMember(request)
    output.done(f"Removed {args.subject} from workspace {connection.scope.workspace}")


def _members(args: argparse.Namespace) -> None:
    connection = client.connect(args)
    request = pb.ListWorkspaceMembersRequest(
        workspace_scope=connection.scope, page_size=args.page_size, page_token=args.page_token
    )
    page = connection.rpc.ListWorkspaceMembers(request)
    rows = [
        (each.principal_subject, shapes.word(pb.WorkspaceRole, each.role, "WORKSPACE_ROLE_"))
        for each in page.members
    ]
    found, token = [{"subject": who, "role": role} for who, role in rows], page.next_page_token
    if not output.structured(args.output, {"members": found, "next_page_token": token}):
        output.table(("SUBJECT", "ROLE"), rows, "No members found.")
        output.more(token)


def _shape(workspace: pb.Workspace) -> dict[str, Any]:
    meta = shapes.metadata(workspace.metadata)
    status = shapes.word(pb.WorkspacePhase, workspace.status.phase, "WORKSPACE_PHASE_")
    return {key: meta[key] for key in _KEYS} | {"status": status.capitalize()}
