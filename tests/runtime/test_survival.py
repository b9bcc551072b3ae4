"""`kill -9` of supervisors, of zygotes, and of the process that hosts the runtime."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from nacre._channel.link import Link, connect_to
from nacre._channel.message import ChannelError
from nacre._drivers.native.cgroups import cgroup_of
from nacre._gateway.runtime import launch
from nacre._supervisor.orders import DIALECT
from tests.lab import need
from tests.lab.inside import rest, rule
from tests.runtime import driving
from tests.runtime.driving import Dialler, Harness, children, plan, run, say, state_of, until

API = "api.example"
OPEN = rule(rest(API))


def fetch(inside):
    sock = inside.tls(API)
    sock.sendall(b"GET / HTTP/1.1\r\nHost: api.example\r\n\r\n")
    return sock.recv(12)


@contextlib.asynccontextmanager
async def after_a_crash(lab, folder, work, fatal_message=""):
    """Gives a harness that is not yet open, and the dialler of a host that has been killed."""
    inside, harness = Dialler(work, OPEN), Harness(folder)
    arguments = (folder, inside.plan.id, work, json.dumps(OPEN), fatal_message)
    command, env = [sys.executable, driving.__file__, *arguments], {"SSL_CERT_FILE": lab.ca_file}
    try:
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as host:
            assert host.stdout.readline() == (b"" if fatal_message else b"ready\n")
            host.kill()
        assert host.returncode == -signal.SIGKILL
        yield harness, inside
    finally:
        inside.close()
        await harness.clear()
        with contextlib.suppress(AttributeError):  # it was never opened
            await harness.runtime.close()


async def test_a_new_supervisor_has_the_same_authority_links_and_pins(harness, runtime, serve):
    serve(API)
    document = rule(rest(API))
    document["network_policies"]["lab"]["binaries"] = [{"path": "/sandbox/tool"}]
    wanted = plan(document)
    box = await runtime.start(wanted)
    await say(box, f"cp {need('curl')} tool")
    assert (await run(box, f"./tool -sS https://{API}"))[0] == 0

    async def replace_supervisor():
        os.kill(old := harness.pid(wanted, "supervisor"), signal.SIGKILL)
        await until(lambda: harness.pid(wanted, "supervisor") != old)

    await replace_supervisor()
    assert (await run(box, f"./tool -sS https://{API}"))[0] == 0
    await say(box, f"mv tool first; cp first tool; echo >>tool; ln -s {need('curl')} link")
    await replace_supervisor()
    assert (await run(box, f"./tool -sS https://{API}"))[0] == 7
    await say(box, "mv link tool")
    await replace_supervisor()
    assert (await run(box, f"./tool -sS https://{API}"))[0] == 7
    await say(box, f"mv first tool; ./tool -sS https://{API}")


async def test_a_sandbox_outlives_its_host_and_then_its_supervisor(
    loop, lab, tmp_path, work, serve
):
    serve(API)
    async with after_a_crash(lab, tmp_path, work) as (harness, inside):
        init = harness.pid(inside.plan, "init")
        await until(lambda: len(children(init)) == 1)  # the host's exec has gone with it
        assert inside.connect(API, 443)
        with pytest.raises(PermissionError):
            inside.connect("other.example", 443)
        supervisor = harness.pid(inside.plan, "supervisor")
        await harness.runtime.open()
        await inside.use(await harness.runtime.recover(inside.plan))
        assert harness.pid(inside.plan, "supervisor") == supervisor
        await until(lambda: len(harness.records(inside.plan)) == 2)
        assert [r["action"] for r in harness.records(inside.plan)] == ["Allowed", "Denied"]
        assert fetch(inside) == b"HTTP/1.1 200"

        await harness.runtime.close()
        os.kill(supervisor, signal.SIGKILL)
        await until(lambda: state_of(children(init)[0]) == "T")
        os.kill(children(init)[0], signal.SIGCONT)  # as an agent's own timer could
        asked = inside.ask(API, 443)
        asked.settimeout(0.1)
        with pytest.raises(TimeoutError):
            inside.answer(asked)
        await harness.runtime.open()
        await harness.runtime.recover(inside.plan)
        asked.settimeout(30)
        assert inside.answer(asked) and fetch(inside) == b"HTTP/1.1 200"


@pytest.mark.parametrize("victim", ["main", "init"])
async def test_an_ending_while_the_host_is_down_loses_nothing(loop, lab, tmp_path, work, victim):
    async with after_a_crash(lab, tmp_path, work) as (harness, inside):
        with pytest.raises(PermissionError):
            inside.connect("other.example", 443)
        init, supervisor = (harness.pid(inside.plan, role) for role in ("init", "supervisor"))
        os.kill(target := children(init)[0] if victim == "main" else init, signal.SIGKILL)
        await until(lambda: not state_of(target if victim == "main" else supervisor))
        await harness.runtime.open()
        box = await harness.runtime.recover(inside.plan)
        assert await box.wait() == 137 if victim == "main" else box is None
        await harness.runtime.stop(inside.plan.id)
        assert [record["action"] for record in harness.records(inside.plan)] == ["Denied"]


@pytest.mark.parametrize("message", ["start", "orders", "main"])
async def test_a_crash_while_starting_can_be_settled(loop, lab, tmp_path, work, message):
    async with after_a_crash(lab, tmp_path, work, message) as (harness, inside):
        pids = [harness.pid(inside.plan, role) for role in ("launcher", "supervisor")]
        await harness.runtime.open()
        assert await harness.runtime.recover(inside.plan) is None
        assert not any(map(state_of, pids)) and not (work / "dialler").exists()


async def test_a_start_can_be_cancelled_at_each_step(harness, runtime, monkeypatch):
    send, receive, left = Link.send, Link.next, 0

    async def after_a_turn(link):
        await asyncio.sleep(0)  # or an answer that is there already leaves no moment to cancel in
        return await receive(link)

    def count(link, *arguments, **fields):
        nonlocal left
        send(link, *arguments, **fields)
        if (left := left - 1) == 0:
            starting.cancel()

    monkeypatch.setattr("nacre._gateway.runtime.children.RESTOCK_SECONDS", 3600)
    await (await runtime.start(plan())).stop()  # takes the spare processes
    monkeypatch.setattr(Link, "send", count)
    monkeypatch.setattr(Link, "next", after_a_turn)
    zygotes = (runtime._zygote("native")._process.pid, runtime._shared.zygote._process.pid)
    for step in range(1, 9):
        left, starting = step, asyncio.create_task(runtime.start(plan()))
        with pytest.raises(asyncio.CancelledError):
            await starting
        await until(lambda: not any(map(children, zygotes)))


async def test_zygotes_are_replaced_and_hold_nothing(harness, runtime):
    box = await runtime.start(first := plan())
    await until(lambda: not state_of(harness.pid(first, "launcher")))
    assert Path(f"/proc/{harness.pid(first, 'supervisor')}/environ").read_bytes() == b""
    for zygote in (runtime._zygote("native"), runtime._shared.zygote):
        await until(lambda zygote=zygote: len(children(zygote._process.pid)) == 2)
        used = {harness.pid(first, role) for role in ("init", "supervisor")}
        (spare,) = {*children(zygote._process.pid)} - used
        os.kill(spare, signal.SIGKILL)
        zygote._process.signal(signal.SIGKILL)
        await until(lambda spare=spare: not state_of(spare))
    assert await say(await runtime.start(plan()), "echo new") == "new\n"
    assert await say(box, "echo old") == "old\n"


async def test_a_suspension_is_remembered_and_a_damaged_record_is_no_obstacle(harness, runtime):
    await (await runtime.start(wanted := plan())).suspend()
    box, main = await runtime.recover(wanted), children(harness.pid(wanted, "init"))[0]
    assert box.suspended and await until(lambda: state_of(main) == "T")
    await box.resume()
    assert state_of(main) != "T"
    record = harness.place(wanted) / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"run": "00" * 40}))
    assert await runtime.recover(wanted) is None and not state_of(main)


async def test_a_sandbox_that_nobody_supervises_ends_after_its_grace(harness, runtime, monkeypatch):
    monkeypatch.setattr(launch, "GRACE_SECONDS", 3.0)  # which also bounds the start
    await runtime.start(wanted := plan())
    init = harness.pid(wanted, "init")
    await runtime._release(wanted.id)
    os.kill(harness.pid(wanted, "supervisor"), signal.SIGKILL)
    await until(lambda: not state_of(init))


async def test_a_supervisors_token_is_good_for_one_sandbox_and_generation(harness, runtime):
    async def admitted(sandbox, token):
        address = str(harness.folder / "supervisors.sock")
        with contextlib.closing(Link(connect_to(address))) as link:
            link.send("hello", sandbox=sandbox.id, token=token, dialect=DIALECT)
            with contextlib.suppress(ChannelError):
                return (await link.next()).kind == "orders"
        return False

    one, other = plan(), plan()
    box, _ = await runtime.start(one), await runtime.start(other)
    token = box.supervision._token()
    assert not await admitted(other, token) and await admitted(one, token)
    os.kill(old := harness.pid(one, "supervisor"), signal.SIGKILL)
    await until(lambda: harness.pid(one, "supervisor") != old)
    assert not await admitted(one, token)


async def test_limits_last_as_long_as_the_sandbox_and_not_its_host(harness, runtime):
    box = await runtime.start(wanted := plan(memory="64Mi"))
    if any("not enforced" in note for note in box.notes):
        pytest.skip("this user can make no cgroup")
    box = await runtime.recover(wanted)
    assert (await run(box, "python3 -c 'b\"x\" * (16 << 20)'"))[0] == 0
    assert (await run(box, "python3 -c 'b\"x\" * (128 << 20)'"))[0] == 137
    group = cgroup_of(str(children(harness.pid(wanted, "init"))[0]), "memory")
    await box.stop()
    await until(lambda: not os.path.exists(group[0]))
