"""The calls that run a command in a sandbox, or attach to its main process."""

import contextlib
import signal
import time
from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial

from nacre._api import pb
from nacre._api.methods import CHUNK_BYTES
from nacre._gateway.errors import FailedPrecondition, Invalid, NotSupported
from nacre._gateway.requests import workspace_of
from nacre._gateway.rpc import Call, Routes
from nacre._gateway.runtime import Command, Process, Refused, SandboxError
from nacre._gateway.sandboxes.record import Phase
from nacre._gateway.sandboxes.spec import checked_command, checked_environment, checked_path
from nacre._gateway.sandboxes.streams import Send, sent

_TIMED_OUT = 124
_MAX_CELLS = 0xFFFF

Inputs = AsyncIterator[pb.ProcessInput]
Outputs = AsyncGenerator[pb.ProcessOutput, None]


async def run_process(call: Call, inputs: Inputs) -> Outputs:
    first = await anext(inputs, pb.ProcessInput())
    if first.HasField("exec"):
        outputs = _exec(call, first.exec, inputs)
    elif first.HasField("attach"):
        outputs = _attach(call, first.attach, inputs)
    else:
        raise Invalid("the first message must be `exec` or `attach`")
    async with contextlib.aclosing(outputs):
        async for output in outputs:
            yield output


def exec_once(call: Call, request: pb.ExecSandboxRequest) -> AsyncIterator[pb.ExecSandboxEvent]:
    return _events(_exec(call, request, None))


async def exec_interactive(
    call: Call, inputs: AsyncIterator[pb.ExecSandboxInput]
) -> AsyncIterator[pb.ExecSandboxEvent]:
    first = await anext(inputs, pb.ExecSandboxInput())
    if not first.HasField("start"):
        raise Invalid("the first message must be `start`")
    rest = (_converted(message) async for message in inputs)
    async with contextlib.aclosing(_events(_exec(call, first.start, rest))) as events:
        async for event in events:
            yield event


def _converted(message: pb.ExecSandboxInput) -> pb.ProcessInput:
    if message.HasField("stdin"):
        return pb.ProcessInput(stdin=message.stdin)
    return pb.ProcessInput(resize=message.resize if message.HasField("resize") else None)


async def _events(outputs: Outputs) -> AsyncGenerator[pb.ExecSandboxEvent, None]:
    async with contextlib.aclosing(outputs):
        async for output in outputs:
            match output.WhichOneof("payload"):
                case "stdout":
                    yield pb.ExecSandboxEvent(stdout=pb.ExecSandboxStdout(data=output.stdout))
                case "stderr":
                    yield pb.ExecSandboxEvent(stderr=pb.ExecSandboxStderr(data=output.stderr))
                case "exit":
                    code = output.exit.exit_code
                    yield pb.ExecSandboxEvent(exit=pb.ExecSandboxExit(exit_code=code))


async def _exec(call: Call, request: pb.ExecSandboxRequest, inputs: Inputs | None) -> Outputs:
    command = _command(request)
    life = call.gateway.sandboxes.life(workspace_of(request.workspace_scope), request.sandbox)
    box, began = await life.ready(), time.monotonic()
    with contextlib.closing(await box.exec(command)) as process:

        async def feed(_: object) -> None:
            await _write(process, request.stdin)
            if inputs:
                await _obey(process, inputs)
            with contextlib.suppress(SandboxError):
                await process.close_stdin()

        yield pb.ProcessOutput(started=pb.ProcessStarted(tty=command.tty))
        async with contextlib.aclosing(sent(partial(_output, process), feed)) as outputs:
            async for output in outputs:
                yield output
        code = await process.wait()
    late = code == _TIMED_OUT and 0 < command.timeout <= time.monotonic() - began
    yield pb.ProcessOutput(exit=pb.ProcessExit(exit_code=code, timed_out=late))


async def _attach(call: Call, request: pb.AttachMainProcess, inputs: Inputs) -> Outputs:
    life = call.gateway.sandboxes.life(workspace_of(request.workspace_scope), request.sandbox)
    if ended := await life.last_output():
        last, code = ended
        yield pb.ProcessOutput(started=pb.ProcessStarted(tty=last.tty))
        for fd, data in last.pieces:
            yield pb.ProcessOutput(stdout=data) if fd == 1 else pb.ProcessOutput(stderr=data)
        yield pb.ProcessOutput(exit=pb.ProcessExit(exit_code=code))
        return
    box = await life.ready(Phase.COMPLETED, Phase.ERROR, Phase.STARTING)  # for its last output
    with life.readers.attached():
        try:
            process, read_only = await box.attach(stdin=True), False
        except Refused:
            process, read_only = await box.attach(stdin=False), True
        with contextlib.closing(process):

            async def feed(_: object) -> None:
                if read_only:
                    async for message in inputs:
                        if not message.HasField("resize"):
                            raise FailedPrecondition("another attachment has the input")
                    return
                if box.tty and request.rows and request.cols:
                    with contextlib.suppress(SandboxError):
                        await process.resize(*_size(request.rows, request.cols))
                await _obey(process, inputs)

            yield pb.ProcessOutput(started=pb.ProcessStarted(tty=box.tty, read_only=read_only))
            async with contextlib.aclosing(sent(partial(_output, process), feed)) as outputs:
                async for output in outputs:
                    yield output
            code = await process.wait()
    await life.exit_recorded(box)
    yield pb.ProcessOutput(exit=pb.ProcessExit(exit_code=code))


def _command(request: pb.ExecSandboxRequest) -> Command:
    if request.request_id:
        raise NotSupported("request_id")
    if not request.command:
        raise Invalid("the command is empty")
    timeout = request.execution_timeout.seconds + request.execution_timeout.nanos / 1e9
    if timeout < 0:
        raise Invalid("the time-out cannot be negative")
    return Command(
        argv=checked_command(request.command),
        environment=checked_environment(request.environment),
        workdir=checked_path(request.workdir),
        tty=request.tty,
        size=_size(request.rows, request.cols),
        timeout=timeout,
        login=not request.no_login_shell,
    )


def _size(rows: int, columns: int) -> tuple[int, int]:
    if max(rows, columns) > _MAX_CELLS:
        raise Invalid(f"a terminal has at most {_MAX_CELLS} rows and columns")
    return rows or 24, columns or 80


async def _output(process: Process, send: Send[pb.ProcessOutput]) -> None:
    async for fd, data in process.output():
        await send(pb.ProcessOutput(stdout=data) if fd == 1 else pb.ProcessOutput(stderr=data))


async def _write(process: Process, data: bytes) -> None:
    with contextlib.suppress(SandboxError):  # it has ended, as its output will show
        for at in range(0, len(data), CHUNK_BYTES):
            await process.write(data[at : at + CHUNK_BYTES])


async def _obey(process: Process, inputs: Inputs) -> None:
    async for message in inputs:
        with contextlib.suppress(SandboxError):
            match message.WhichOneof("payload"):
                case "stdin":
                    await _write(process, message.stdin)
                case "close_stdin":
                    await process.close_stdin()
                case "resize":
                    await process.resize(*_size(message.resize.rows, message.resize.cols))
                case "signal" if 0 < message.signal < signal.NSIG:
                    await process.signal(message.signal)
                case _:
                    raise Invalid("only input, a size or a signal can follow the first message")


ROUTES: Routes = {
    "RunProcess": run_process,
    "ExecSandbox": exec_once,
    "ExecSandboxInteractive": exec_interactive,
}
