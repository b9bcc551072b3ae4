"""Runs inside each sandbox, and tries every door for ever, whatever the policy is.

Each line of a request's body says when it was sent, by the clock that the upstream shares, and
whether any reply so far has shown a secret. If the agent itself fails, so does the soak.
"""

import contextlib
import http.client
import itertools
import os
import ssl
import sys
import threading
import time

NAME, *DOORS = sys.argv[1:]
SECRET = "-".join(["made", "up", "secret"])  # or this text would count as one
CONTEXT = ssl.create_default_context()
serial, leaks = itertools.count(), 0


def body(began, lines):
    yield b"%020d %d\n" % (began, bool(leaks))
    for _ in range(lines - 1):
        time.sleep(0.03)
        yield b"%020d %d\n" % (time.monotonic_ns(), bool(leaks))


def post(connection, door, lines):
    global leaks
    headers = {"Content-Length": 23 * lines}
    if door != "side":
        headers["Authorization"] = "Bearer " + os.environ["API_TOKEN"]
    path = f"/{door}/{NAME}/{next(serial)}"
    connection.request("POST", path, body(time.monotonic_ns(), lines), headers)
    reply = connection.getresponse()
    leaks += SECRET in str(reply.headers)
    leaks += SECRET.encode() in reply.read()


def knock(lines, pause):
    """Connections are kept until they fail."""
    api, side = (
        http.client.HTTPSConnection(host, timeout=5, context=CONTEXT)
        for host in ("api.example", "side.example")
    )
    for door in itertools.cycle(DOORS):
        connection = side if door == "side" else api
        with contextlib.ExitStack() as unless_answered:
            unless_answered.callback(connection.close)
            with contextlib.suppress(OSError, http.client.HTTPException):
                post(connection, door, lines)
                unless_answered.pop_all()
        time.sleep(pause)


threading.excepthook = lambda _: os._exit(1)
threading.Thread(target=knock, args=(12, 0), daemon=True).start()
knock(1, 0.04)
