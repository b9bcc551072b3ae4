"""`nacre forward`."""

import argparse
import sys

from nacre._api import pb
from nacre._cli import client, commands, forwards, output, phases, tunnel

_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def configure(parser: argparse.ArgumentParser) -> None:
    port = commands.number(1, 65535)

    start = commands.command(parser, "start", "open a sandbox's port under the same number", _start)
    start.add_argument("local", type=forwards.address, metavar="[ADDRESS:]PORT")
    commands.add_sandbox(start)
    start.add_argument("-d", "--background", action="store_true", help="return at once")
    start.set_defaults(target_port=None, target_host=_LOOPBACK[0])

    stop = commands.command(parser, "stop", "end a background forward", _stop)
    stop.add_argument("port", type=port, metavar="PORT")
    stop.add_argument("name", nargs="?", metavar="SANDBOX", help="default: whichever has the port")

    commands.add_output(commands.command(parser, "list", "list background forwards", _list))

    service = commands.command(parser, "service", "open a sandbox's port under any number", _start)
    commands.add_sandbox(service)
    add = service.add_argument
    add("--target-port", type=port, required=True, metavar="PORT", help="the port in the sandbox")
    add("--target-host", choices=_LOOPBACK, default=_LOOPBACK[0], help="default: 127.0.0.1")
    about = "default: the target port; 0 picks a free one"
    add("--local", type=forwards.any_address, metavar="[ADDRESS:]PORT", help=about)
    service.set_defaults(background=False)


def _start(args: argparse.Namespace) -> None:
    connection = client.connect(args)
    name = client.sandbox_name(connection, args.name)
    sandbox = phases.fetch(connection, name)
    phases.require(sandbox, "Ready")
    listener = forwards.listen(*(args.local or (_LOOPBACK[0], args.target_port)))
    if args.background:
        return forwards.start_in_background(connection, sandbox, listener, sys.stdout)
    target = pb.TcpRelayTarget(host=args.target_host, port=args.target_port or args.local[1])
    forwards.announce(listener, name, target.port, sys.stdout)
    tunnel.serve(connection, listener, name, sandbox.metadata.id, target)


def _stop(args: argparse.Namespace) -> None:
    found = [
        forward
        for forward in forwards.of(client.connect(args, start=False))
        if forward.port == args.port and args.name in (None, forward.sandbox)
    ]
    if len({forward.sandbox for forward in found}) > 1:
        raise output.Failure(f"port {args.port} is forwarded to several sandboxes: name one")
    if not found:
        output.note(f"No active forward found for port {args.port}")
    for forward in found:
        forward.end()
        output.done(f"Stopped forward of port {args.port} for sandbox {forward.sandbox}")


def _list(args: argparse.Namespace) -> None:
    found = [(forward, forward.is_alive()) for forward in forwards.tracked()]
    keys = ("workspace", "sandbox", "bind_address", "port", "pid")
    shape = [{key: getattr(f, key) for key in keys} | {"alive": alive} for f, alive in found]
    if not output.structured(args.output, shape):
        rows = [
            (f.sandbox, f.bind_address, f.port, f.pid, "running" if alive else "dead")
            for f, alive in found
        ]
        output.table(("SANDBOX", "BIND", "PORT", "PID", "STATUS"), rows, "No active forwards.")
