"""Commands, attachments, transfers and forwards, through the API of a real gateway."""

import contextlib
import datetime
import io
import queue
import signal
import tarfile

import pytest

from nacre._api import pb
from nacre._sdk.errors import NacreError
from tests.lab.gateway import eventually

SCOPE = pb.WorkspaceSelector(workspace="default")


@pytest.fixture(scope="module", autouse=True)
def box(gateway):
    gateway.create("box")


@contextlib.contextmanager
def talking(gateway, method, *first):
    """Gives a function that sends, and the replies. The caller's side stays open."""
    requests = queue.SimpleQueue()
    for request in first:
        requests.put(request)
    replies = getattr(gateway.connection.rpc, method)(iter(requests.get, None))
    try:
        yield requests.put, replies
    finally:
        replies.cancel()
        requests.put(None)


def execute(*command, **fields):
    return pb.ExecSandboxRequest(sandbox="box", command=command, workspace_scope=SCOPE, **fields)


def attach(name):
    return pb.ProcessInput(attach=pb.AttachMainProcess(sandbox=name, workspace_scope=SCOPE))


def until(replies, wanted):
    seen = b""
    while wanted not in seen:
        seen += next(replies).stdout
    return seen


def test_exec_passes_words_input_and_the_exit_code(gateway):
    script = 'cat; echo "$1 $A $PWD" >&2; exit 7'
    data = "x" * 3_000_000
    fields = {"environment": {"A": "b"}, "workdir": "/tmp", "stdin": data.encode()}
    ran = gateway.run_in("box", "sh", "-c", script, "-", "$(a) 'b'", no_login_shell=False, **fields)
    assert ran == (7, data, "$(a) 'b' b /tmp\n")
    assert gateway.run_in("box", "true", stdin=data.encode()).returncode == 0
    assert gateway.run_in("box", "absent", no_login_shell=False).returncode == 127


def test_the_login_shell_reads_the_profile_and_keeps_the_path(gateway):
    gateway.run_in("box", "sh", "-c", "echo 'export FROM=profile' > ~/.profile")
    show = "box", "sh", "-c", "echo $FROM $PATH"
    plain = gateway.run_in(*show).stdout
    assert gateway.run_in(*show, no_login_shell=False).stdout == f"profile {plain}"
    elsewhere = {"environment": {"PATH": "/sandbox"}, "no_login_shell": False}
    assert gateway.run_in("box", "/usr/bin/printenv", "PATH", **elsewhere).stdout == "/sandbox\n"


def test_an_open_stdin_holds_nothing_up(gateway):
    with talking(gateway, "RunProcess", pb.ProcessInput(exec=execute("true"))) as (_, replies):
        assert [reply.WhichOneof("payload") for reply in replies] == ["started", "exit"]


def test_interactive_exec_has_a_terminal_that_can_be_resized(gateway):
    start = execute("sh", "-c", "stty size; read _; stty size", tty=True, rows=10, cols=20)
    first = pb.ExecSandboxInput(start=start)
    with talking(gateway, "ExecSandboxInteractive", first) as (send, replies):
        assert next(replies).stdout.data.startswith(b"10 20")
        send(pb.ExecSandboxInput(resize=pb.ExecSandboxWindowResize(rows=30, cols=40)))
        send(pb.ExecSandboxInput(stdin=b"\n"))
        assert b"30 40" in b"".join(reply.stdout.data for reply in replies)


def test_a_signal_a_time_out_and_a_caller_who_leaves_each_end_the_command(gateway):
    command = "sh", "-c", "sleep 987 & echo $!; wait"
    with talking(gateway, "RunProcess", pb.ProcessInput(exec=execute(*command))) as (_, replies):
        child = int(until(replies, b"\n"))
        assert gateway.run_in("box", "test", "-e", f"/proc/{child}").returncode == 0
    eventually(lambda: gateway.run_in("box", "test", "-e", f"/proc/{child}").returncode)

    late = execute("sleep", "987", execution_timeout=datetime.timedelta(seconds=0.1))
    with talking(gateway, "RunProcess", pb.ProcessInput(exec=late)) as (_, replies):
        assert list(replies)[-1].exit == pb.ProcessExit(exit_code=124, timed_out=True)

    inputs = pb.ProcessInput(exec=execute("sleep", "987")), pb.ProcessInput(signal=signal.SIGTERM)
    with talking(gateway, "RunProcess", *inputs) as (_, replies):
        assert list(replies)[-1].exit == pb.ProcessExit(exit_code=143)


@pytest.mark.parametrize(
    "inputs",
    [
        [pb.ProcessInput(stdin=b"early")],
        [pb.ProcessInput(exec=execute())],
        [pb.ProcessInput(exec=execute("true", rows=1 << 16))],
        [pb.ProcessInput(exec=execute("cat")), pb.ProcessInput(signal=1000)],
        [pb.ProcessInput(exec=execute("cat"))] * 2,
    ],
)
def test_a_wrong_message_ends_the_call(gateway, inputs):
    with talking(gateway, "RunProcess", *inputs) as (_, replies):
        with pytest.raises(NacreError) as raised:
            list(replies)
        assert raised.value.code == "INVALID_ARGUMENT"


def test_a_reader_who_stalls_holds_up_nobody_and_not_a_delete(gateway):
    gateway.create("loud")
    request = pb.ExecSandboxRequest(sandbox="loud", command=["yes"], workspace_scope=SCOPE)
    with talking(gateway, "RunProcess", pb.ProcessInput(exec=request)) as (_, replies):
        until(replies, b"y\n")
        assert gateway.run_in("loud", "echo", "heard").stdout == "heard\n"
        assert gateway.call("DeleteSandbox", name="loud").outcome == pb.DELETION_OUTCOME_COMPLETED


def test_one_attachment_has_the_input_and_leaving_only_detaches(gateway):
    gateway.create("main", "sh", "-c", "while read line; do echo got $line; done; exit 5")
    with talking(gateway, "RunProcess", attach("main")) as (send, replies):
        assert not next(replies).started.read_only
        send(pb.ProcessInput(stdin=b"one\n"))
        until(replies, b"got one")
        with talking(gateway, "RunProcess", attach("main")) as (meddle, watching):
            assert next(watching).started.read_only
            until(watching, b"got one")
            meddle(pb.ProcessInput(stdin=b"two\n"))
            with pytest.raises(NacreError, match="another attachment has the input"):
                list(watching)

    def finish():
        with talking(gateway, "RunProcess", attach("main")) as (send, replies):
            if not next(replies).started.read_only:
                send(pb.ProcessInput(close_stdin=True))
                return list(replies)

    replies = eventually(finish)
    assert b"".join(reply.stdout for reply in replies) == b"got one\n"
    assert replies[-1].exit.exit_code == 5
    assert gateway.call("GetSandbox", name="main").sandbox.status.exit_code == 5


def test_the_output_of_a_quick_main_process_waits_for_its_creator(gateway):
    spec = pb.SandboxSpec(command=["echo", "quick"])
    gateway.call("CreateSandbox", name="quick", spec=spec, await_main_process_attachment=True)
    eventually(
        lambda: gateway.call("GetSandbox", name="quick").sandbox.status.HasField("exit_code")
    )
    with pytest.raises(NacreError, match="Completed"):
        gateway.run_in("quick", "true")
    with talking(gateway, "RunProcess", attach("quick")) as (_, replies):
        assert b"".join(reply.stdout for reply in replies) == b"quick\n"


def test_a_file_goes_in_and_comes_back(gateway):
    content, packed = bytes(range(256)) * 8000, io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        member = tarfile.TarInfo("file")
        member.size, member.mode = len(content), 0o751
        archive.addfile(member, io.BytesIO(content))
    start = pb.UploadStart(sandbox="box", destination="in", workspace_scope=SCOPE)
    inputs = pb.UploadInput(start=start), pb.UploadInput(data=packed.getvalue())
    assert not gateway.connection.rpc.Upload(inputs).skipped

    pieces = gateway.call("Download", sandbox="box", path="in/file")
    with tarfile.open(fileobj=io.BytesIO(b"".join(piece.data for piece in pieces))) as archive:
        assert archive.getmember("file").mode == 0o751
        assert archive.extractfile("file").read() == content
    with pytest.raises(NacreError):
        list(gateway.call("Download", sandbox="box", path="../etc/passwd"))


def test_a_forward_passes_on_a_half_close(gateway):
    def init(**target):
        where = pb.TcpForwardInit(sandbox="box", workspace="default", tcp=target)
        return pb.TcpForwardFrame(init=where)

    server = (
        "import socket; listener = socket.create_server(('127.0.0.1', 8000)); print(flush=True)\n"
        "peer, _ = listener.accept(); peer.sendall(peer.makefile('rb').read().upper())"
    )
    first = pb.ProcessInput(exec=execute("/usr/bin/python3", "-c", server))
    forward = gateway.connection.rpc.ForwardTcp
    with talking(gateway, "RunProcess", first) as (_, replies):
        until(replies, b"\n")
        for target in ({"port": 8001}, {"port": 0}, {"port": 8000, "host": "other.example"}):
            with pytest.raises(NacreError) as raised:
                list(forward([init(**target)]))
            assert raised.value.code in ("FAILED_PRECONDITION", "INVALID_ARGUMENT")
        frames = forward([init(port=8000), pb.TcpForwardFrame(data=b"a" * 2_000_000)])
        assert b"".join(frame.data for frame in frames) == b"A" * 2_000_000
