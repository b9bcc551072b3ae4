import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from nacre._sdk import process
from nacre.sdk import Client, NacreError, Output, Result, Sandbox


def test_a_command_gives_its_output_and_its_code(box):
    script = 'cat; printf "$1 $A $PWD\\377"; echo bad >&2; exit 124'
    command = ["sh", "-c", script, "sh", "$HOME *"]
    result = box.exec(command, stdin="é ", env={"A": "a"}, cwd="/tmp")
    assert result == Result(124, "é $HOME * a /tmp".encode() + b"\xff", b"bad\n", timed_out=False)
    assert result.stdout == "é $HOME * a /tmp\ufffd"


def test_input_and_output_larger_than_any_buffer_flow_together(box):
    data = os.urandom(20 << 20)
    assert box.exec(["cat"], stdin=data).stdout_bytes == data
    assert box.exec(["head", "-c1"], stdin=data).stdout_bytes == data[:1]


def test_a_time_out_is_a_result(box):
    result = box.exec(["sleep", "1000"], timeout=0.05)
    assert (result.exit_code, result.timed_out) == (124, True)


def test_endless_output_is_refused(box, monkeypatch):
    monkeypatch.setattr(process, "MAX_OUTPUT_BYTES", 1 << 20)
    assert len(box.exec(["head", "-c1M", "/dev/zero"]).stdout) == 1 << 20
    with pytest.raises(NacreError, match="wrote over 1 MiB"):
        box.exec(["yes"])


def test_mistakes_are_named(box, client):
    assert box.exec(["no-such-program"]).exit_code == 127
    with pytest.raises(TypeError, match="list of strings"):
        box.exec("ls -l")
    with pytest.raises(ValueError, match="above 0"):
        box.exec(["true"], timeout=0)
    with pytest.raises(NacreError, match="not created yet"):
        Sandbox(client=client).exec(["true"])
    for method in (Sandbox.exec, Sandbox.spawn):
        with pytest.raises(NacreError, match="nowhere") as refused:
            method(Sandbox("nowhere", client=client), ["true"])
        assert refused.value.code == "NOT_FOUND"


def test_a_process_streams_both_ways_and_takes_signals(box):
    with box.spawn(["cat"]) as cat:
        for line in (b"one\n", b"two\n"):
            cat.write(line)
            assert next(cat) == Output("stdout", line)
        cat.signal(signal.SIGTERM)
        assert cat.wait().exit_code == 128 + signal.SIGTERM
        cat.write("dropped")


def test_a_terminal_can_be_resized(box):
    with box.spawn(["sh", "-c", "read line; stty size"], tty=True) as shell:
        shell.resize(33, 111)
        shell.write("\n")
        assert shell.wait().stdout.strip() == "33 111"


def test_closing_a_process_ends_it_and_wakes_its_reader(box):
    holder = box.spawn(["flock", "/tmp/held", "sh", "-c", "echo held; sleep 1000"])
    assert next(holder).data == b"held\n"
    with ThreadPoolExecutor() as pool:
        rest = pool.submit(list, holder)
        holder.close()
        assert rest.result() == []
    assert box.exec(["flock", "/tmp/held", "true"], timeout=60).exit_code == 0
    with pytest.raises(NacreError, match="cut off"):
        holder.wait()


def test_threads_share_a_client_and_a_sandbox(box, client):
    def work(number):
        if number % 20:
            return box.exec(["cat"], stdin=str(number)).stdout
        with Sandbox(client=client, env={"N": str(number)}) as own:
            return own.exec(["printenv", "N"]).stdout.strip()

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(work, range(40))) == list(map(str, range(40)))


def test_closing_a_client_ends_its_commands(box, user):
    with Client(environ=user.env) as other:
        same = Sandbox(box.name, client=other)
        cat = same.spawn(["cat"])
    with pytest.raises(NacreError) as ended:
        cat.wait()
    assert ended.value.code == "CANCELLED"
    with pytest.raises(NacreError, match="closed"):
        same.info()
    assert box.info().phase == "Ready"
