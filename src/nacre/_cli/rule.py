"""`nacre rule`: review the network rules that agents propose, or that denials suggest."""

import argparse
import contextlib
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from nacre._api import pb
from nacre._cli import client, commands, output
from nacre._cli.parser import Once
from nacre._sdk.errors import NacreError

if TYPE_CHECKING:
    from nacre._sdk.connection import Connection

_REVIEWED = "reviewed.json"
_MAX_REVIEWED = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    def command(name: str, about: str, handler: commands.Handler) -> argparse.ArgumentParser:
        sub = commands.command(parser, name, about, handler)
        commands.add_sandbox(sub)
        return sub

    sub = command("get", "show the proposals, with what each would grant", _get)
    sub.add_argument("--status", choices=("pending", "approved", "rejected"), default="")
    commands.add_output(sub)
    sub = command("approve", "add a proposal's rule to the running policy", _approve)
    sub.add_argument("--chunk-id", required=True, action=Once, metavar="ID")
    sub = command("reject", "turn a proposal down", _reject)
    sub.add_argument("--chunk-id", required=True, action=Once, metavar="ID")
    sub.add_argument("--reason", action=Once, metavar="TEXT", help="the agent is told")
    sub = command("approve-all", "approve the pending proposals", _approve_all)
    about = "also those with a Security line"
    sub.add_argument("--include-security-flagged", action="store_true", help=about)
    command("clear", "drop the pending proposals", _clear)
    commands.add_output(command("history", "list past decisions", _history))


def _addressed(args: argparse.Namespace) -> tuple["Connection", dict[str, Any]]:
    connection = client.connect(args)
    name = client.sandbox_name(connection, args.name)
    return connection, {"workspace_scope": connection.scope, "sandbox": name}


def _listed(connection: "Connection", at: dict[str, Any], status: str) -> list[pb.Proposal]:
    return list(
        connection.rpc.ListProposals(pb.ListProposalsRequest(status=status, **at)).proposals
    )


def _structured(args: argparse.Namespace, proposals: Iterable[pb.Proposal]) -> bool:
    from google.protobuf.json_format import MessageToDict

    plain = [
        MessageToDict(
            p, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
        for p in proposals
    ]
    return output.structured(args.output, plain)


def _get(args: argparse.Namespace) -> None:
    connection, at = _addressed(args)
    proposals = _listed(connection, at, args.status)
    if not _structured(args, proposals):
        for proposal in proposals:
            _show(proposal)
        if not proposals:
            output.say(f"No {args.status or 'proposed'} rules for sandbox '{at['sandbox']}'.")
    _remember(connection, proposals)


def _show(proposal: pb.Proposal) -> None:
    """The agent's words are kept to their own lines, and come before the gateway's findings."""
    drafted = f", from {proposal.hit_count} denial{'s' * (proposal.hit_count > 1)}"
    output.fields([("Chunk", proposal.id)])
    output.fields(
        [
            ("Status", proposal.status),
            ("Source", proposal.source + (drafted if proposal.hit_count else "")),
            ("Agent says", proposal.intent and json.dumps(proposal.intent, ensure_ascii=False)),
            ("Rule", proposal.rule_name),
        ],
        "  ",
    )
    output.lines(f"  | {line}" for line in proposal.rule.split("\n")[1:-1])
    findings = [
        ("Security" if f.security_flagged else "Finding", f"{f.category}: {f.subject}")
        for f in proposal.findings
    ]
    output.fields(
        [
            *(("Grants", sentence) for sentence in proposal.grants),
            *(findings or [("Findings", "none" if proposal.grants else "")]),
            *(("Cannot apply", line) for line in proposal.application_error.splitlines()),
            ("A request is held until", output.when(proposal.held_until_time)),
            ("Reason", proposal.rejection_reason),
            ("Revision", proposal.policy_version or ""),
        ],
        "  ",
    )
    output.say()


def _reviewed(connection: "Connection") -> dict[str, str]:
    """The token of each proposal as this user last saw it. Others may have looked since."""
    try:
        found = json.loads((connection.target.folder / _REVIEWED).read_bytes())
        return {key: str(token) for key, token in found.items()}
    except (OSError, ValueError, AttributeError):
        return {}


def _remember(connection: "Connection", proposals: Iterable[pb.Proposal]) -> None:
    if seen := {p.id: p.review_token for p in proposals if p.status == "pending"}:
        kept = dict(list((_reviewed(connection) | seen).items())[-_MAX_REVIEWED:])
        with contextlib.suppress(OSError):  # without it, only a first check can be approved
            connection.target.folder.mkdir(0o700, parents=True, exist_ok=True)
            (connection.target.folder / _REVIEWED).write_text(json.dumps(kept))


def _approve(args: argparse.Namespace) -> None:
    connection, at = _addressed(args)
    token = _reviewed(connection).get(args.chunk_id, "")
    request = pb.ApproveProposalRequest(id=args.chunk_id, review_token=token, **at)
    try:
        _approved(connection.rpc.ApproveProposal(request).proposal)
    except NacreError as error:
        if error.code != "ABORTED":
            raise
        again = [p for p in _listed(connection, at, "pending") if p.id == args.chunk_id]
        for proposal in again:
            _show(proposal)
        _remember(connection, again)
        raise output.Failure(f"{error}\nreview it again, then repeat this command") from None


def _approved(proposal: pb.Proposal) -> None:
    output.done(
        f"Approved {proposal.rule_name} ({proposal.id}) as revision {proposal.policy_version}"
    )
    output.lines(f"  {sentence}" for sentence in proposal.grants)


def _reject(args: argparse.Namespace) -> None:
    connection, at = _addressed(args)
    request = pb.RejectProposalRequest(id=args.chunk_id, reason=args.reason, **at)
    proposal = connection.rpc.RejectProposal(request).proposal
    output.done(f"Rejected {proposal.rule_name} ({proposal.id})")


def _approve_all(args: argparse.Namespace) -> None:
    connection, at = _addressed(args)
    flagged = args.include_security_flagged
    request = pb.ApproveAllProposalsRequest(include_security_flagged=flagged, **at)
    reply = connection.rpc.ApproveAllProposals(request)
    for proposal in reply.approved:
        _approved(proposal)
    for proposal in reply.skipped:
        notes = dict.fromkeys(f.category for f in proposal.findings if f.security_flagged)
        why = proposal.application_error or f"flagged for {', '.join(notes)}"
        output.lines([f"Skipped {proposal.rule_name} ({proposal.id}): {why}"])
    output.say(f"{len(reply.approved)} approved, {len(reply.skipped)} skipped")


def _clear(args: argparse.Namespace) -> None:
    connection, at = _addressed(args)
    count = connection.rpc.ClearProposals(pb.ClearProposalsRequest(**at)).cleared
    output.done(f"Cleared {count} pending proposal{'s' * (count != 1)}")


def _history(args: argparse.Namespace) -> None:
    connection, at = _addressed(args)
    decided = [*_listed(connection, at, "approved"), *_listed(connection, at, "rejected")]
    decided.sort(key=lambda p: (p.decided_time.seconds, p.decided_time.nanos))
    if not _structured(args, decided):
        rows = [
            (
                *(output.when(p.decided_time), p.id, p.rule_name, p.status),
                p.decided_by or "(gateway)",
                f"revision {p.policy_version}" if p.policy_version else p.rejection_reason,
            )
            for p in decided
        ]
        header = ("TIME", "CHUNK", "RULE", "DECISION", "BY", "DETAIL")
        output.table(header, rows, "Nothing has been decided.")
