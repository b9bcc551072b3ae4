"""`nacre sandbox`: looking at sandboxes, and changing their phase."""

import argparse
import os
from functools import partial

from nacre._api import pb
from nacre._cli import (
    client,
    commands,
    forwards,
    output,
    phases,
    sandbox_create,
    sandbox_files,
    sandbox_process,
    sandbox_provider,
    sandbox_template,
    shapes,
)
from nacre._sdk.connection import Connection

# The command: its help, the phase that it leads to, and its word when it is done.
_CHANGES = {
    "stop": ("end a sandbox's processes, and keep its files", "Stopped", "Stopped"),
    "start": ("run a sandbox's main process afresh", "Ready", "Started"),
    "suspend": ("freeze a sandbox's processes", "Suspended", "Suspended"),
    "resume": ("let a suspended sandbox go on", "Ready", "Resumed"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    sandbox_create.configure(parser)

    get = commands.command(parser, "get", "show a sandbox and its policy", _get)
    commands.add_sandbox(get)
    form = get.add_mutually_exclusive_group()
    commands.add_output(form)
    form.add_argument("--policy-only", action="store_true", help="print only the policy")

    listing = commands.command(parser, "list", "list sandboxes", _list)
    commands.add_page(listing)
    listing.add_argument("--selector", default="", metavar="KEY=VALUE,...", help="by label")
    listing.add_argument("--all-workspaces", action="store_true", help="in every workspace")
    form = listing.add_mutually_exclusive_group()
    form.add_argument("--ids", action="store_true", help="print only ids")
    form.add_argument("--names", action="store_true", help="print only names")
    commands.add_output(form)

    sandbox_process.configure(parser)
    sandbox_files.configure(parser)
    for name, (about, *_) in _CHANGES.items():
        commands.add_sandbox(commands.command(parser, name, about, partial(_change, name)))

    about = "freeze a sandbox, cut its connections and revoke its placeholders"
    quarantine = commands.command(parser, "quarantine", about, _quarantine)
    commands.add_sandbox(quarantine)
    quarantine.add_argument("--reason", default="", metavar="TEXT", help="why, for the record")
    commands.add_sandbox(commands.command(parser, "release", "end a quarantine", _release))

    delete = commands.command(parser, "delete", "delete sandboxes and their own files", _delete)
    delete.add_argument("names", nargs="*", metavar="SANDBOX")
    delete.add_argument("--all", action="store_true", help="every sandbox in the workspace")

    sandbox_provider.configure(commands.group(parser, "provider", "attach and detach providers"))
    sandbox_template.configure(commands.group(parser, "template", "keep settings for sandboxes"))
    commands.refuse_commands(parser, "ssh-config")


def _get(args: argparse.Namespace) -> None:
    connection = client.connect(args)
    name = client.sandbox_name(connection, args.name)
    sandbox = phases.fetch(connection, name)
    request = pb.GetPolicyRequest(workspace_scope=connection.scope, sandbox=name, full=True)
    policy = connection.rpc.GetPolicy(request)
    if args.policy_only:
        return output.document(policy.text)
    shape = shapes.detail(sandbox) | {
        "policy_source": "global" if policy.global_policy else "sandbox",
        "revision": policy.revision.version,
    }
    if args.output != "table":
        import yaml

        output.structured(args.output, shape | {"policy": yaml.safe_load(policy.text)})
        return
    output.say("Sandbox:")
    conditions = [c for c in shapes.readiness(sandbox) if c.reason not in ("", shape["phase"])]
    reasons = [": ".join(filter(None, (c.reason, c.message))) for c in conditions]
    held = shapes.quarantine(sandbox) or {}
    lines = [
        ("Id", shape["id"]),
        ("Name", name),
        ("Phase", shape["phase"]),
        ("Exit code", shape["exit_code"]),
        *(("Reason", output.Paragraph(reason)) for reason in reasons),
        ("Quarantined by", held.get("by")),
        ("Quarantined at", held.get("since")),
        ("Quarantined for", held.get("reason")),
        ("Parent", shape["parent"]),
        ("Driver", shape["driver"]),
        ("Image", shape["image"]),
        ("GPUs", "all" if shape["gpu"] else None),
        ("Created", shape["created_at"]),
        ("Labels", shapes.joined(shape["labels"])),
        ("Annotations", shapes.joined(shape["annotations"])),
        ("Template", sandbox.created_from_workload_template.name),
        ("Providers", ", ".join(sandbox.spec.providers)),
        ("Restart policy", shape["restart_policy"]),
        ("Restart count", shape["restart_count"]),
        ("Next restart", output.when(sandbox.status.next_restart_time)),
        ("Policy source", shape["policy_source"]),
        ("Revision", shape["revision"]),
    ]
    output.fields(lines, "  ")
    output.say("\nPolicy:")
    output.document(policy.text, "  ")


def _list(args: argparse.Namespace) -> None:
    connection = client.connect(args)
    page = connection.rpc.ListSandboxes(
        pb.ListSandboxesRequest(
            page_size=args.page_size,
            page_token=args.page_token,
            label_selector=args.selector,
            workspace_scope=client.scope(connection, args),
        )
    )
    found = [shapes.summary(sandbox) for sandbox in page.sandboxes]
    shape = {"sandboxes": found, "next_page_token": page.next_page_token}
    if output.structured(args.output, shape):
        return
    if args.ids:
        output.lines(each["id"] for each in found)
    else:
        columns = {"NAME": "name", "CREATED": "created_at", "PHASE": "phase"}
        for each in found:
            each["quarantine"] = each["quarantine"] and each["quarantine"]["by"]
        if any(each["driver"] not in ("", "native") for each in found):
            columns["DRIVER"] = "driver"
        more = {
            "IMAGE": "image",
            "PARENT": "parent",
            "QUARANTINED BY": "quarantine",
        }
        columns |= {title: key for title, key in more.items() if any(each[key] for each in found)}
        shapes.show_list(args, found, columns, "No sandboxes found.")
    output.more(page.next_page_token)


def _change(verb: str, args: argparse.Namespace) -> None:
    connection = client.connect(args)
    name = client.sandbox_name(connection, args.name)
    _, goal, done = _CHANGES[verb]
    patience = phases.patience(os.environ, "LIFECYCLE_TIMEOUT")
    call = f"{verb.capitalize()}Sandbox"
    request = getattr(pb, f"{call}Request")(name=name, workspace_scope=connection.scope)
    sandbox = getattr(connection.rpc, call)(request).sandbox
    if verb == "stop":
        forwards.end_all(connection, name)
    sandbox = phases.settled(connection, sandbox, patience)
    if not (verb == "start" and phases.has_run(sandbox)):
        phases.require(sandbox, goal)
    output.done(f"{done} sandbox {name}")


def _quarantine(args: argparse.Namespace) -> None:
    connection = client.connect(args)
    name = client.sandbox_name(connection, args.name)
    connection.rpc.QuarantineSandbox(
        pb.QuarantineSandboxRequest(name=name, workspace_scope=connection.scope, reason=args.reason)
    )
    output.done(f"Quarantined sandbox {name}")


def _release(args: argparse.Namespace) -> None:
    connection = client.connect(args)
    name = client.sandbox_name(connection, args.name)
    request = pb.ReleaseSandboxRequest(name=name, workspace_scope=connection.scope)
    sandbox = connection.rpc.ReleaseSandbox(request).sandbox
    output.done(f"Released sandbox {name}, whose phase is {shapes.phase(sandbox)}")


def _delete(args: argparse.Namespace) -> int:
    if args.all == bool(args.names):
        args.error("name the sandboxes to delete, or give --all, but not both")
    connection = client.connect(args)
    names = args.names or _all_names(connection)
    if not names:
        output.say("No sandboxes to delete.")
    return client.delete_each("sandbox", names, lambda name: phases.delete(connection, name))


def _all_names(connection: Connection) -> list[str]:
    from nacre._sdk.client import pages

    request = pb.ListSandboxesRequest(workspace_scope=connection.scope)
    listed = pages(connection.rpc.ListSandboxes, request)
    return [sandbox.metadata.name for page in listed for sandbox in page.sandboxes]
