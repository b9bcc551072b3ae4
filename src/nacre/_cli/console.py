"""`nacre console`."""

import argparse
import os
import socket
import sys
import webbrowser
from urllib.parse import urlencode, urlsplit

from nacre._api import pb
from nacre._cli import client, commands, output

_SCREENS = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")  # with none, a text browser would be chosen


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--no-browser", action="store_true", help="print the link instead of opening it")
    add("--tunnel", action="store_true", help="print a link and an ssh command for another machine")
    commands.handle(parser, _console)


def has_browser() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, _SCREENS))


def _console(args: argparse.Namespace) -> None:
    rpc = (connection := client.connect(args)).rpc
    query = urlencode({"workspace": connection.scope.workspace}) * connection.named_workspace

    def placed(url: str) -> str:
        return urlsplit(url)._replace(query=query).geturl()

    if not (args.no_browser or args.tunnel) and has_browser():
        link = rpc.OpenConsole(pb.OpenConsoleRequest(same_user=True))
        if webbrowser.open(placed(link.url)):
            output.done("Opened the console in your browser. For a link instead, add --no-browser")
            return
    link = rpc.OpenConsole(pb.OpenConsoleRequest())
    if not link.expires_in_seconds:  # a team's console, with its own sign-in
        return output.say(placed(link.url))
    if args.tunnel:
        at = urlsplit(link.url)
        output.note("On the machine with the browser, run:")
        output.note(f"  ssh -N -L {at.port}:{at.netloc} {socket.gethostname()}")
    output.note(f"This link signs you in once, within {link.expires_in_seconds // 60} minutes:")
    output.say(placed(link.tunnel_url if args.tunnel else link.url))
