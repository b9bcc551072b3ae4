"""`nacre policy set|update|get|list|delete`: the policies that a gateway keeps."""

import argparse
import json
import re
from typing import TYPE_CHECKING, Any

from nacre._cli import client, commands, output, policy_live_edits
from nacre._cli.parser import Once

if TYPE_CHECKING:
    from nacre._api import pb
    from nacre._sdk.connection import Connection

_TIMED_OUT = 124
_SHORT_HASH = 12


def configure(parser: argparse.ArgumentParser) -> None:
    sub = commands.command(parser, "set", "replace a sandbox's policy, as a new revision", _set)
    add_scope(sub, asks=True)
    sub.add_argument("--policy", required=True, metavar="FILE", action=Once)
    _add_wait(sub)

    sub = commands.command(parser, "update", "edit a sandbox's network rules", _update)
    commands.add_sandbox(sub)
    policy_live_edits.add_flags(sub)
    sub.add_argument("--dry-run", action="store_true", help="print the result, and store nothing")
    _add_wait(sub)

    sub = commands.command(parser, "get", "show a revision of a sandbox's policy", _get)
    add_scope(sub)
    sub.add_argument("--rev", type=commands.number(0), default=0, metavar="N", help="0: the latest")
    parts = sub.add_mutually_exclusive_group()
    parts.add_argument("--full", action="store_true", help="print it, with providers' rules")
    parts.add_argument("--base", action="store_true", help="print it, without providers' rules")
    commands.add_output(sub, "table", "json")

    sub = commands.command(parser, "list", "list the revisions of a sandbox's policy", _list)
    add_scope(sub)
    commands.add_page(sub, 20)
    commands.add_output(sub)

    sub = commands.command(parser, "delete", "lift the global policy", _delete)
    sub.add_argument("--global", dest="everywhere", action="store_true", required=True)
    sub.add_argument("--yes", action="store_true", help="do not ask")


def add_scope(parser: argparse.ArgumentParser, asks: bool = False) -> None:
    commands.add_sandbox(parser)
    about = "the whole gateway, instead of one sandbox"
    parser.add_argument("--global", dest="everywhere", action="store_true", help=about)
    if asks:
        parser.add_argument("--yes", action="store_true", help="with --global, do not ask")


def addressed(args: argparse.Namespace) -> tuple["Connection", str]:
    """The sandbox's name is empty for `--global`."""
    if args.everywhere and args.name is not None:
        args.error("name a sandbox or say --global, not both")
    connection = client.connect(args)
    return connection, "" if args.everywhere else client.sandbox_name(connection, args.name)


def _add_wait(parser: argparse.ArgumentParser) -> None:
    add, seconds = parser.add_argument, commands.number(1, 3600)
    add("--wait", action="store_true", help="exit 0 once it is in force, 1 if it fails, or 124")
    add("--timeout", type=seconds, default=60, metavar="SECONDS", help="default: 60")


def _set(args: argparse.Namespace) -> int:
    from nacre._api import pb
    from nacre._policy.document import read_text

    connection, name = addressed(args)
    request = pb.SetPolicyRequest(
        workspace_scope=connection.scope,
        sandbox=name,
        global_policy=args.everywhere,
        policy=pb.Document(text=_unwrapped(read_text(args.policy)), source=args.policy),
        wait=args.wait,
        timeout_seconds=args.timeout,
    )
    if args.everywhere and not args.yes:
        output.confirm("Replace the policy of every sandbox on this gateway?")
    return _report(args, connection.rpc.SetPolicy(request), "Policy" if name else "Global policy")


def _unwrapped(text: str) -> str:
    """The policy within what `get -o json` prints. Any other text stays as it is."""
    try:
        printed = json.loads(text)
    except (ValueError, RecursionError):
        printed = {"hash": ""} if re.match(r"Version: \d+\s+Hash: ", text) else None
    if not isinstance(printed, dict) or "hash" not in printed:
        return text
    if "policy" not in printed:
        raise output.Failure(
            "the file describes a revision, and holds no policy: add --base to `nacre policy get`"
        )
    return json.dumps(printed["policy"], indent=2)


def _update(args: argparse.Namespace) -> int:
    from nacre._api import pb

    if args.dry_run and args.wait:
        args.error("--dry-run changes nothing, so it cannot be used with --wait")
    operations = policy_live_edits.operations(args)
    connection = client.connect(args)
    request = pb.EditPolicyRequest(
        workspace_scope=connection.scope,
        sandbox=client.sandbox_name(connection, args.name),
        operations=operations,
        dry_run=args.dry_run,
        wait=args.wait,
        timeout_seconds=args.timeout,
    )
    reply = connection.rpc.EditPolicy(request)
    if not args.dry_run:
        return _report(args, reply, "Policy")
    for warning in reply.warnings:
        _warn(warning)
    output.document(reply.text)
    output.note("Dry run: nothing was stored.")
    return 0


def _warn(warning: str) -> None:
    (output.note if ": warning: " in warning else output.warn)(warning)


def _report(args: argparse.Namespace, reply: "pb.SetPolicyResponse", what: str) -> int:
    for warning in reply.warnings:
        _warn(warning)
    revision, status = reply.revision, _status(reply.revision)
    version, short = f"{what} version {revision.version}", revision.policy_hash[:_SHORT_HASH]
    if reply.unchanged:
        output.done(f"{what} unchanged (version {revision.version}, hash: {short})")
    else:
        output.done(f"{version} submitted (hash: {short})")
    if not args.wait or (reply.unchanged and status == "loaded"):
        return 0
    if status == "failed":
        output.failed(f"{version} failed to load: {revision.load_error}")
        output.note("The sandbox has no network until a version loads.")
        return 1
    if status != "pending":
        output.done(f"{version} {status} (active version: {reply.active_version})")
    elif reply.idle:
        output.note("The sandbox is not running. It loads this version when it starts.")
    else:
        output.failed(f"{version} was not loaded within {args.timeout} s, and is still pending")
        return _TIMED_OUT
    return 0


def _status(revision: "pb.SandboxPolicyRevision") -> str:
    from nacre._api import pb

    return pb.PolicyStatus.Name(revision.status).removeprefix("POLICY_STATUS_").lower()


def _fields(revision: "pb.SandboxPolicyRevision", name: str) -> dict[str, Any]:
    return {
        "scope": "sandbox" if name else "global",
        "sandbox": name or None,
        "version": revision.version,
        "hash": revision.policy_hash,
        "status": _status(revision),
        "created_at_ms": revision.created_time.ToMilliseconds(),
        "loaded_at_ms": revision.loaded_time.ToMilliseconds() or None,
        "load_error": revision.load_error or None,
        "provenance": dict(revision.provenance),
    }


def _get(args: argparse.Namespace) -> None:
    import yaml

    from nacre._api import pb

    connection, name = addressed(args)
    request = pb.GetPolicyRequest(
        workspace_scope=connection.scope,
        sandbox=name,
        global_policy=args.everywhere,
        version=args.rev,
        full=args.full,
    )
    reply = connection.rpc.GetPolicy(request)
    if name and reply.global_policy and not (args.full or args.base or args.rev):
        request.full = True  # which gives the revision that applies
        reply = connection.rpc.GetPolicy(request)
    revision, with_text = reply.revision, args.full or args.base
    is_global = not name or (reply.global_policy and not args.base and not args.rev)
    if reply.global_policy and not is_global:
        output.note("A global policy is set, and applies in place of this one.")
    if args.output == "json":
        fields = _fields(revision, name) | {"scope": "global" if is_global else "sandbox"}
        fields["active_version"] = reply.active_version
        policy = {"policy": yaml.safe_load(reply.text)} if with_text else {}
        output.structured("json", fields | policy)
        return
    facts = [
        ("Version", revision.version),
        ("Hash", revision.policy_hash),
        ("Status", _status(revision).title()),
        ("Source", "global" if is_global else "sandbox"),
        ("Active", reply.active_version),
        ("Created", output.when(revision.created_time)),
        ("Loaded", output.when(revision.loaded_time)),
        ("Error", revision.load_error),
    ]
    output.fields(facts, "# " if with_text else "")  # as comments, so that the whole is a policy
    if with_text:
        output.document(f"---\n{reply.text}")


def _list(args: argparse.Namespace) -> None:
    from nacre._api import pb

    connection, name = addressed(args)
    request = pb.ListSandboxPoliciesRequest(
        workspace_scope=connection.scope,
        sandbox=name,
        page_size=args.page_size,
        page_token=args.page_token,
    )
    setattr(request, "global", args.everywhere)
    reply = connection.rpc.ListSandboxPolicies(request)
    revisions = [_fields(revision, name) for revision in reply.revisions]
    page = {"revisions": revisions, "next_page_token": reply.next_page_token}
    if not output.structured(args.output, page):
        rows = [
            (
                each.version,
                each.policy_hash[:_SHORT_HASH],
                _status(each).title(),
                output.when(each.created_time),
                each.load_error,
            )
            for each in reply.revisions
        ]
        output.table(("VERSION", "HASH", "STATUS", "CREATED", ""), rows, "No revisions found.")
        output.more(reply.next_page_token)


def _delete(args: argparse.Namespace) -> None:
    from nacre._api import pb

    if not args.yes:
        output.confirm("Lift the global policy, so that each sandbox's own applies again?")
    reply = client.connect(args).rpc.DeleteGlobalPolicy(pb.DeleteGlobalPolicyRequest())
    for warning in reply.warnings:
        _warn(warning)
    output.done(f"Deleted global policy (version {reply.revision.version})")
