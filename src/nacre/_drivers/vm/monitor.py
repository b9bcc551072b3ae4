"""The first process of the namespaces that hold QEMU and virtiofsd, and the bridge's host end.

The kernel ends both when this one ends. It has a channel of its own to the guest:

    → layout, with the caller's channel, or with a resident sandbox's listener
    ← built, or failed(errno, detail). Then it stays open for as long as the sandbox lasts.
"""

import contextlib
import os
import re
import signal

from nacre._channel.bridge import Bridge
from nacre._channel.local import Channel
from nacre._channel.message import ChannelError, Message
from nacre._sandbox import privileges, processes
from nacre._sandbox.linux import PR_SET_PDEATHSIG, prctl
from nacre._sandbox.loop import Loop
from nacre._sandbox.peer import Peer

_BOOT_SECONDS = 300.0
_ANSWER_BYTES = 8192
_KEPT_BYTES = 1 << 14
_LINES_SHOWN = 6


class Monitor:
    def __init__(
        self, caller: Channel, listener: int | None, wire: int, console: int, token: str
    ) -> None:
        self._loop = Loop()
        self._caller: Channel | None = caller
        self._listener = listener
        self._console = console
        self._messages = b""
        self._booting = True
        ours, theirs = Channel.pair()
        self._guest = Peer(self._loop, ours.detach(), self._hear)
        self._guest.limit = _ANSWER_BYTES
        self._bridge = Bridge(
            self._loop,
            (wire, wire),
            theirs.detach(),
            token,
            host=True,
            on_cut=self._power_off,
            on_end=self._loop.stop,
        )

    def serve(self, layout: dict[str, object]) -> None:
        assert self._caller
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        privileges.reduce_to_init()
        privileges.drop_all()
        given = self._caller.fileno() if self._listener is None else self._listener
        self._guest.send("layout", [given], **layout)
        if self._listener is not None:
            os.close(self._listener)
        os.set_blocking(self._console, False)
        self._loop.watch(self._console, self._read_console)
        self._loop.watch(self._caller.fileno(), self._on_hang_up, 0)
        self._loop.later(_BOOT_SECONDS, self._time_out)
        self._loop.run()

    def _hear(self, answer: Message) -> None:
        if not (self._booting and self._caller):
            raise ChannelError("the guest spoke out of turn")
        if answer.kind != "built":
            return self._fail(_printable(answer.get("detail", str)))
        self._booting = False
        self._loop.cancel(self._time_out)
        if self._listener is not None:
            self._caller.send("built", [itself := os.pidfd_open(os.getpid())])
            os.close(itself)
            prctl(PR_SET_PDEATHSIG, 0)
            self._leave_caller()

    def _on_hang_up(self, _events: int) -> None:
        self._leave_caller()
        self._guest.close()
        if self._booting:
            self._loop.stop()

    def _leave_caller(self) -> None:
        if self._caller:
            self._loop.forget(self._caller.fileno())
            self._caller.close()
            self._caller = None

    def _power_off(self) -> None:
        processes.signal_all(signal.SIGKILL)
        if self._booting:
            self._fail(self._bridge.failure or "it stopped")
        self._leave_caller()

    def _time_out(self) -> None:
        self._fail(f"it did not answer in {_BOOT_SECONDS:.0f} seconds")

    def _fail(self, cause: str) -> None:
        self._read_console(0)
        lines = self._messages.decode(errors="replace").partition("Kernel panic")[0].splitlines()
        shown = [_printable(line) for line in lines if line.strip()][-_LINES_SHOWN:]
        detail = "\n  ".join([f"the virtual machine did not start: {cause}", *shown])
        if self._caller:
            with contextlib.suppress(ChannelError):
                self._caller.send("failed", errno=0, detail=detail)
        self._booting = False
        self._loop.stop()

    def _read_console(self, _events: int) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(self._console, 1 << 16):
                self._messages = (self._messages + data)[-_KEPT_BYTES:]
            else:
                self._loop.forget(self._console)


def _printable(text: str) -> str:
    return re.sub(r"[^ -~]", "?", text)[:300]
