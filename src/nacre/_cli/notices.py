"""Tells whoever is attached to a sandbox why it has gone quiet."""

import contextlib
import os
import threading
from collections.abc import Iterator

from nacre._api import pb
from nacre._audit.text import one_line
from nacre._cli import shapes
from nacre._runner.output import start_thread, write_all
from nacre._sdk.connection import Connection
from nacre._sdk.errors import NacreError

_QUICK_SECONDS = 0.5  # a command that ends sooner costs no second call


@contextlib.contextmanager
def quarantine_notices(connection: Connection, name: str) -> Iterator[None]:
    request = pb.WatchSandboxRequest(
        workspace_scope=connection.scope, sandbox=name, follow_status=True
    )
    over, lock, calls = threading.Event(), threading.Lock(), contextlib.ExitStack()

    def watch() -> None:
        over.wait(_QUICK_SECONDS)
        with contextlib.suppress(NacreError, OSError):  # the session reports what matters
            with lock:
                if over.is_set():
                    return
                events = connection.rpc.WatchSandbox(request)
                calls.callback(events.cancel)
            told = None
            for event in events:
                if (held := shapes.quarantine(event.sandbox)) != told:
                    _tell(name, told := held)

    start_thread(watch)
    try:
        yield
    finally:
        with lock:
            over.set()
            calls.close()


def _tell(name: str, held: dict[str, str] | None) -> None:
    lines = [f"nacre: sandbox {name} was released"]
    if held:
        cause = ": ".join(filter(None, (held["by"], held["reason"])))
        owner = held["by"].removeprefix("parent ") if held["by"].startswith("parent ") else name
        lines = [
            f"nacre: sandbox {name} is frozen, as it was quarantined by {cause}",
            f"  to let it go on: nacre sandbox release {owner}",
        ]
    end = "\r\n" if os.isatty(2) else "\n"  # the terminal may be raw
    write_all(2, "".join(one_line(line) + end for line in ("", *lines)).encode())
