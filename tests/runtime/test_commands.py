"""The main process and `exec`: streams, terminals, endings, and peers that misbehave."""

import os
import signal

import pytest

from nacre._channel.link import Link, connect_to
from nacre._channel.message import ChannelError
from nacre._gateway.runtime import Command, Refused
from tests.runtime.driving import finish, plan, read_until, run, say

SLEEPERS = "cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' ' | grep -o 'sleep 70[0-9]' | sort"
SCATTER = "(setsid sleep $((700+1)) &); sleep $((700+2)) & echo started; sleep $((700+3))"


@pytest.fixture
def box(loop, runtime):
    return loop.run(runtime.start(plan(environment={"COLOUR": "blue", "SIZE": "1"})))


async def test_exec_gives_streams_code_variables_and_folder(box):
    script = "echo $COLOUR $SIZE $PWD; echo oops >/dev/stderr; exit 3"
    result = await run(box, script, environment={"SIZE": "2"}, workdir="/tmp")
    assert result == (3, "blue 2 /tmp\n", "oops\n")
    assert await run(box, "pwd; kill -9 $$") == (137, "/sandbox\n", "")
    missing = await finish(await box.exec(Command(["no-such"])))
    assert missing == (127, "", "nacre: no-such: No such file or directory\n")
    code, _, err = await run(box, "true", workdir="/nowhere")
    assert code == 125 and "/nowhere" in err
    for bad in (Command([]), Command(["a\0b"]), Command(["true"], {"A=B": ""})):
        with pytest.raises(Refused):
            await box.exec(bad)


async def test_a_slow_reader_holds_up_its_command_and_nothing_else(box):
    process = await box.exec(Command(["sh", "-c", "head -c 9000000 /dev/zero; touch done"]))
    await say(box, "until grep -qs pipe_write /proc/[0-9]*/wchan; do sleep 0.01; done")
    assert await say(box, "ls") == ""
    code, out, _ = await finish(process)
    assert (code, len(out), await say(box, "ls")) == (0, 9_000_000, "done\n")


async def test_a_terminal_resizes_interrupts_and_ends_its_input(box):
    script = "stty size; read x; stty size; echo again; exec sleep 600"
    process = await box.exec(Command(["sh", "-c", script], tty=True, size=(30, 100)))
    await read_until(process, "30 100")
    await process.resize(40, 120)
    await process.write(b"\n")
    assert "40 120" in await read_until(process, "again")
    await process.write(b"\x03")
    assert (await finish(process))[0] == 128 + signal.SIGINT
    process = await box.exec(Command(["wc", "-c"], tty=True))
    await process.write(b"abc")
    await process.close_stdin()
    assert await finish(process) == (0, "abc3\r\n", "")
    assert await say(box, "kill -TSTP $$; echo on", tty=True) == "on\r\n"


async def test_a_time_out_or_a_lost_client_ends_its_descendants_alone(box):
    await say(box, "setsid sleep $((700+9)) >/dev/null 2>&1 &")
    only_the_bystander = f'until [ "$({SLEEPERS})" = "sleep $((700+9))" ]; do sleep 0.01; done'
    process = await box.exec(Command(["sh", "-c", SCATTER]))
    await say(box, f"until [ $({SLEEPERS} | wc -l) = 4 ]; do sleep 0.01; done")
    process.close()
    await say(box, only_the_bystander)
    for tty in (False, True):
        assert (await run(box, SCATTER, timeout=0.2, tty=tty))[0] == 124
        await say(box, only_the_bystander)


async def test_a_background_child_neither_hangs_exec_nor_loses_its_pipes(box):
    child = "until [ -e go ]; do sleep 0.01; done; echo late && touch survived"
    assert await say(box, f"({child}) & echo early") == "early\n"
    await say(box, "touch go; until [ -e survived ]; do sleep 0.01; done")


async def test_the_replay_is_the_last_mebibyte_unless_a_reader_is_awaited(runtime):
    whole = "".join(f"{number}\n" for number in range(1, 600_001))
    box = await runtime.start(plan(command=["seq", "600000"]))
    assert await box.wait() == 0
    assert (await finish(await box.attach()))[1] == whole[-(1 << 20) :]
    box = await runtime.start(plan(command=["seq", "600000"], awaited=True))
    await say(box, "until grep -qs pipe_write /proc/[0-9]*/wchan; do sleep 0.01; done")
    assert (await finish(await box.attach()))[1] == whole


async def test_with_no_command_there_is_a_shell_whose_job_outlasts_a_suspension(runtime):
    box = await runtime.start(plan(command=()))
    shell = await box.attach()
    await shell.write(b"sh -c 'echo $((6*7)); read x; echo got-$x'\n")
    await read_until(shell, "42")
    await box.suspend()
    with pytest.raises(Refused, match="suspended"):
        await box.exec(Command(["true"]))
    await box.resume()
    await shell.write(b"it\n")
    assert "Stopped" not in await read_until(shell, "got-it")
    await shell.write(b"exit 9\n")
    assert box.tty and await box.wait() == 9


async def test_resuming_wakes_nacres_own_processes_and_no_job_that_was_stopped(box):
    stopped = int(await say(box, "sleep 600 >/dev/null 2>&1 & kill -STOP $!; echo $!"))
    is_stopped = f"until grep -q '^State:.T' /proc/{stopped}/status; do sleep 0.01; done"
    await say(box, is_stopped)
    process = await box.exec(Command(["sh", "-c", "echo up; read x; exit 4"], tty=True))
    await read_until(process, "up")
    await box.suspend()
    await box.resume()
    await process.write(b"\n")
    assert (await finish(process))[0] == 4
    await say(box, is_stopped)


async def test_pid_1_admits_only_a_role_with_its_own_token(harness, runtime):
    wanted = plan()
    box = await runtime.start(wanted)
    address, tokens = str(harness.place(wanted) / "attach.sock"), box._run.tokens
    silent = [connect_to(address) for _ in range(20)]
    os.write(silent[-1], b"\0\0")  # and never the rest
    for role, token in (("control", "wrong"), ("control", tokens["supervisor"]), ("king", "")):
        link = Link(connect_to(address))
        link.send("hello", role=role, token=token)
        with pytest.raises(ChannelError):
            await link.next()
        link.close()
    link = Link(connect_to(address))
    link.send("hello", role="control", token=tokens["control"])
    assert (await link.next()).kind == "attached"
    link.close()
    assert await say(box, "echo alive") == "alive\n"
    for fd in silent:
        os.close(fd)
