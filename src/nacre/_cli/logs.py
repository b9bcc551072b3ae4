"""`nacre logs`: show, follow, export or verify a sandbox's events."""

import argparse
import json
import time
from collections.abc import Iterator

from nacre._api import pb
from nacre._audit.text import one_line
from nacre._cli import client, commands, output
from nacre._cli.policy_live import add_scope, addressed
from nacre._sdk.connection import Connection
from nacre._sdk.errors import NacreError

_LINES = 200
_RETRY_SECONDS = 0.25


def configure(parser: argparse.ArgumentParser) -> None:
    commands.handle(parser, _logs)
    add_scope(parser)
    add = parser.add_argument
    about = f"the newest N, or 0 for all; default: {_LINES}, or all with -o json"
    add("-n", dest="lines", type=commands.number(0), metavar="N", help=about)
    add("--tail", action="store_true", help="go on showing new events")
    add("--since", type=commands.duration, metavar="AGE", help="such as 30s, 5m or 1h")
    add("--source", action="append", default=[], choices=("gateway", "sandbox", "all"))
    levels = ("error", "warn", "info", "debug", "trace")
    add("--level", type=str.lower, choices=levels, help="warn shows denials and failures")
    about = "json prints one OCSF record a line"
    add("-o", "--output", choices=("text", "json"), help=about)
    add("--verify", action="store_true", help="check that no event was edited or removed")


def _logs(args: argparse.Namespace) -> int:
    if args.verify:
        return _verify(args)
    connection, name = addressed(args)
    as_json = args.output == "json"
    request = pb.ListEventsRequest(
        workspace_scope=connection.scope,
        sandbox=name,
        gateway_log=not name,
        limit=(0 if as_json else _LINES) if args.lines is None else args.lines,
        sources=args.source,
        min_level=args.level,
        follow=args.tail,
    )
    if args.since is not None:
        request.since.FromMilliseconds(max(0, int((time.time() - args.since) * 1000)))
    status = 0
    read = _followed(args, connection, request) if args.tail else connection.rpc.ListEvents(request)
    for batch in read:
        if batch.missed:
            output.warn(f"{batch.missed} events were trimmed for size before they could be shown")
        for event in batch.events:
            if not event.ocsf:
                output.warn(event.message)
                status = 1
            else:
                print(_json(event) if as_json else _text(event))
    return status


def _followed(
    args: argparse.Namespace, connection: Connection, request: pb.ListEventsRequest
) -> Iterator[pb.EventBatch]:
    """Goes on with the next gateway. It starts none, so that it cannot undo `gateway stop`."""
    connection.rpc.Health(pb.HealthRequest())
    connection, told = client.connect(args, start=False), False
    while True:
        try:
            for batch in connection.rpc.ListEvents(request):
                request.after = batch.events[-1].sequence if batch.events else request.after
                told = False
                yield batch
            return
        except NacreError as error:
            if error.code not in ("UNAVAILABLE", "CANCELLED"):
                raise
        if not told:
            output.note("The gateway does not answer: waiting for it.")
        request.limit, told = 0, True
        time.sleep(_RETRY_SECONDS)


def _json(event: pb.StoredEvent) -> str:
    if event.ocsf.isprintable():
        return event.ocsf
    return json.dumps(json.loads(event.ocsf), separators=(",", ":"))


def _text(event: pb.StoredEvent) -> str:
    seconds, milliseconds = divmod(event.time.ToMilliseconds(), 1000)
    head = f"[{seconds}.{milliseconds:03}] [{event.source}] [{event.level:5}] [ocsf]"
    return one_line(f"{head} {event.message}")


def _verify(args: argparse.Namespace) -> int:
    chosen = (args.lines, args.since, args.level, args.output)
    if args.tail or args.source or any(value is not None for value in chosen):
        args.error("--verify checks the whole log, and takes no other option")
    connection, name = addressed(args)
    reply = connection.rpc.VerifyEvents(
        pb.VerifyEventsRequest(workspace_scope=connection.scope, sandbox=name, gateway_log=not name)
    )
    for problem in reply.problems:
        output.failed(problem)
    if reply.problems:
        raise output.Failure("the log was changed outside the gateway")
    output.done(f"The log is intact: {reply.checked} events verified")
    if reply.trimmed:
        output.say(f"{reply.trimmed} older events were trimmed to keep within the size limit.")
    if reply.dropped:
        output.say(f"{reply.dropped} events were dropped, by overload or as a supervisor ended.")
    return 0
