"""A command that runs in a sandbox."""

import threading
from collections.abc import Iterator
from typing import Literal

from nacre._api import pb
from nacre._api.methods import CHUNK_BYTES
from nacre._sdk.errors import NacreError
from nacre._sdk.streams import Dialogue, Stream
from nacre._sdk.values import Output, Result

MAX_OUTPUT_BYTES = 64 << 20


class Process(Stream[Output]):
    """Iterate over it for its output. Closing it ends the command and all that it started.

    As with a pipe, a command whose output is not read comes to a halt, and so does a write to it.
    """

    def __init__(self, dialogue: Dialogue) -> None:
        self._dialogue = dialogue
        self._ending: list[pb.ProcessExit] = []
        super().__init__(_output(dialogue, self._ending), dialogue.cancel)

    def write(self, data: bytes | str) -> None:
        """What is written after the command has ended is dropped."""
        data = data.encode() if isinstance(data, str) else data
        for at in range(0, len(data), CHUNK_BYTES):
            if not self._dialogue.send(pb.ProcessInput(stdin=data[at : at + CHUNK_BYTES])):
                return

    def close_stdin(self) -> None:
        self._dialogue.send(pb.ProcessInput(close_stdin=True))

    def resize(self, rows: int, columns: int) -> None:
        size = pb.ExecSandboxWindowResize(rows=rows, cols=columns)
        self._dialogue.send(pb.ProcessInput(resize=size))

    def signal(self, number: int) -> None:
        self._dialogue.send(pb.ProcessInput(signal=number))

    def wait(self) -> Result:
        """Waits for the end, and gives the output that has not been read yet."""
        kept, size = {"stdout": bytearray(), "stderr": bytearray()}, 0
        with self:
            for output in self:
                kept[output.stream] += output.data
                if (size := size + len(output.data)) > MAX_OUTPUT_BYTES:
                    why = f"the command wrote over {MAX_OUTPUT_BYTES >> 20} MiB, and was ended"
                    raise NacreError(f"{why}: iterate over spawn() instead", "RESOURCE_EXHAUSTED")
        if not self._ending:
            raise NacreError("the command was cut off before its end", "CANCELLED")
        end = self._ending[0]
        return Result(end.exit_code, bytes(kept["stdout"]), bytes(kept["stderr"]), end.timed_out)


def _output(dialogue: Dialogue, ending: list[pb.ProcessExit]) -> Iterator[Output]:
    for reply in dialogue:
        kind: Literal["stdout", "stderr", "exit", "started"] = reply.WhichOneof("payload")
        if kind == "exit":
            ending.append(reply.exit)
        elif kind in ("stdout", "stderr"):
            yield Output(kind, getattr(reply, kind))


def run(process: Process, stdin: bytes | str) -> Result:
    """Feeds the process while reading from it."""

    def feed() -> None:
        process.write(stdin)
        process.close_stdin()

    with process:
        if len(stdin) * 4 <= CHUNK_BYTES:  # one message, for which there is room
            feed()
        else:
            stdin = stdin.encode() if isinstance(stdin, str) else stdin
            threading.Thread(target=feed, name="nacre-stdin", daemon=True).start()
        return process.wait()
