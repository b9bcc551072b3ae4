"""`nacre sandbox provider`."""

import argparse
import time
from collections.abc import Iterable
from typing import Any

from nacre._api import pb
from nacre._cli import client, commands, output, shapes
from nacre._sdk.connection import Connection

_POLL_SECONDS = 0.02


def configure(parser: argparse.ArgumentParser) -> None:
    listing = commands.command(parser, "list", "list a sandbox's providers", _list)
    commands.add_sandbox(listing)
    commands.add_page(listing)
    commands.add_output(listing)
    listing.set_defaults(names=False, all_workspaces=False)
    for name, about, handler in (
        ("attach", "let a sandbox use a provider", _attach),
        ("detach", "revoke a provider", _detach),
        ("status", "show whether a change is in force", _status),
    ):
        command = commands.command(parser, name, about, handler)
        command.add_argument("name", metavar="SANDBOX")
        command.add_argument("provider", metavar="PROVIDER")
        commands.add_wait(command)
        if name == "status":
            command.add_argument("--receipt", default="", metavar="ID", help="default: the latest")


def _list(args: argparse.Namespace) -> None:
    from nacre._cli.provider import show_providers

    connection = client.connect(args)
    page = connection.rpc.ListSandboxProviders(
        pb.ListSandboxProvidersRequest(
            sandbox=client.sandbox_name(connection, args.name),
            workspace_scope=connection.scope,
            page_size=args.page_size,
            page_token=args.page_token,
        )
    )
    show_providers(args, page.providers, page.next_page_token)


def _attach(args: argparse.Namespace) -> int:
    connection = client.connect(args)
    reply = connection.rpc.AttachSandboxProvider(
        pb.AttachSandboxProviderRequest(
            sandbox=args.name, provider=args.provider, workspace_scope=connection.scope
        )
    )
    if args.output == "table":
        verb = "Attached provider {} to" if reply.attached else "Provider {} is already attached to"
        output.done(f"{verb.format(args.provider)} sandbox {args.name}")
    return report(connection, args, [reply.receipt] if reply.HasField("receipt") else [])


def _detach(args: argparse.Namespace) -> int:
    connection = client.connect(args)
    reply = connection.rpc.DetachSandboxProvider(
        pb.DetachSandboxProviderRequest(
            sandbox=args.name, provider=args.provider, workspace_scope=connection.scope
        )
    )
    if args.output == "table":
        verb = "Detached provider {} from" if reply.detached else "Provider {} is not attached to"
        output.done(f"{verb.format(args.provider)} sandbox {args.name}")
    return report(connection, args, [reply.receipt] if reply.HasField("receipt") else [])


def _status(args: argparse.Namespace) -> int:
    receipt = pb.ProviderMutationReceipt(
        receipt_id=args.receipt,
        provider=args.provider,
        desired=pb.ProviderDesiredIdentity(sandbox=args.name),
    )
    return report(client.connect(args), args, [receipt])


def report(
    connection: Connection, args: argparse.Namespace, receipts: Iterable[pb.ProviderMutationReceipt]
) -> int:
    """Show how far each change has come. With `--wait`, fail unless all come into force."""
    deadline = time.monotonic() + (args.timeout if args.wait else 0)
    targets = [_progress(connection, receipt, deadline) for receipt in receipts]
    if not output.structured(args.output, {"targets": targets}) and targets:
        keys = ("sandbox", "provider", "state", "reason", "receipt_id")
        rows = [[target[key] or "-" for key in keys] for target in targets]
        output.table(("SANDBOX", "PROVIDER", "STATE", "REASON", "RECEIPT"), rows)
    settled = ("ready", "revoked", "persisted")  # the last is not running, and gets it at its start
    late = [
        f"{each['sandbox']} ({each['state']})" for each in targets if each["state"] not in settled
    ]
    if args.wait and late:
        raise output.Failure(f"the change is stored, but not in force in {', '.join(late)}")
    return 0


def _progress(
    connection: Connection, receipt: pb.ProviderMutationReceipt, deadline: float
) -> dict[str, Any]:
    request = pb.GetSandboxProviderStatusRequest(
        sandbox=receipt.desired.sandbox,
        provider=receipt.provider,
        receipt_id=receipt.receipt_id,
        workspace_scope=connection.scope,
    )
    pause = _POLL_SECONDS
    while True:
        status = connection.rpc.GetSandboxProviderStatus(request).status
        state = shapes.word(pb.ProviderReadinessState, status.state, "PROVIDER_READINESS_STATE_")
        if state != "pending" or time.monotonic() >= deadline:
            break
        time.sleep(pause := min(pause * 1.5, 0.5))
    reason = shapes.word(pb.ProviderReadinessReason, status.reason, "PROVIDER_READINESS_REASON_")
    return {
        "sandbox": request.sandbox,
        "provider": request.provider,
        "workspace": connection.scope.workspace,
        "receipt_id": status.receipt.receipt_id,
        "mutation_id": status.receipt.mutation_id,
        "state": state,
        "reason": reason if status.reason else None,
    }
