"""Drives the runtime with no gateway around it. As a script, it is a host that can be killed."""

import asyncio
import json
import os
import signal
import socket
import ssl
import sys
from pathlib import Path
from typing import NamedTuple

import yaml

from nacre._channel.link import Link
from nacre._gateway.runtime import Command, Host, Plan, Provider, Runtime
from nacre._policy.compose import default_policy
from nacre._policy.load import parse_policy
from nacre._providers.load import parse_profile

KEY = b"made-up key of thirty-two bytes."
IDLE = ("sleep", "600")
# Connects, and hands the socket out. A socket of the host's could not be reached from inside.
DIALLER = """
import json, os, socket
with socket.create_server("dialler", family=socket.AF_UNIX) as listener:
    os.chmod("dialler", 0o777)
    print(open(os.environ["SSL_CERT_FILE"]).read().partition("-----END")[0], flush=True)
    while True:
        with listener.accept()[0] as test:
            try:
                with socket.create_connection(tuple(json.loads(test.recv(4096)))) as sock:
                    socket.send_fds(test, [b"0"], [sock.fileno()])
            except OSError as error:
                test.send(str(error.errno).encode())
"""


def policy(document):
    return parse_policy(yaml.safe_dump(document), "policy.yaml")[0]


def plan(document=None, command=IDLE, **fields):
    chosen = policy(document) if document else default_policy()
    return Plan(os.urandom(8).hex(), "test", chosen, command=command, **fields)


def provider(secret, *endpoints, expires=0, name="lab", **sections):
    key = {"name": "key", "env_vars": ["API_KEY"], "auth_style": "bearer"}
    document = {
        "id": "lab",
        "display_name": "Lab",
        "credentials": [key | {"header_name": "authorization"}],
        "endpoints": [{"port": 443, **endpoint} for endpoint in endpoints],
        "binaries": ["/**"],
        **sections,
    }
    profile = parse_profile(yaml.safe_dump(document), "lab.yaml")[0]
    return Provider(name, profile, {"API_KEY": secret}, {"API_KEY": expires}, {"word": "pearl"})


async def finish(process):
    """(exit code, stdout, stderr)"""
    streams = {1: bytearray(), 2: bytearray()}
    async for fd, data in process.output():
        streams[fd] += data
    return await process.wait(), streams[1].decode(), streams[2].decode()


async def run(box, script, **options):
    process = await box.exec(Command(["sh", "-c", script], **options))
    await process.close_stdin()
    return await finish(process)


async def say(box, script, **options):
    code, out, err = await run(box, script, **options)
    assert code == 0, (out, err)
    return out


async def read_until(process, wanted):
    seen = ""
    async for _, data in process.output():
        if wanted in (seen := seen + data.decode()):
            return seen
    raise AssertionError(f"{wanted!r} never came, only {seen!r}")


async def until(condition):
    async with asyncio.timeout(60):
        while not (result := condition()):
            await asyncio.sleep(0.005)
    return result


def state_of(pid):
    """Its letter, or nothing once it has ended."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0].replace("Z", "")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def children(pid):
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


class Question(NamedTuple):
    sandbox: str
    kind: str
    fields: dict
    answer: asyncio.Future


class Harness:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.events = []
        self.questions = asyncio.Queue()
        self.runtime = Runtime(str(folder), lambda _: KEY, self._store, self._answer)

    async def _answer(self, sandbox_id, kind, fields):
        """The test sets the result of `answer`, which is cancelled if the asker leaves."""
        answer = asyncio.get_running_loop().create_future()
        self.questions.put_nowait(Question(sandbox_id, kind, fields, answer))
        return await answer

    async def _store(self, sandbox_id, epoch, records):
        self.events += [(sandbox_id, epoch, record) for record in records]

    def records(self, wanted):
        """As the gateway keeps them: each once."""
        found = {r["metadata"]["uid"]: r for owner, _, r in self.events if owner == wanted.id}
        return list(found.values())

    def place(self, wanted):
        return self.folder / "sandboxes" / wanted.id

    def pid(self, wanted, role):
        """Of the "launcher", the "supervisor" or "init", as the host numbers them."""
        return int(json.loads((self.place(wanted) / "run.json").read_text())[role].split()[0])

    async def clear(self):
        for sandbox_id in self.runtime.known():
            await self.runtime.remove(sandbox_id)
        self.questions = asyncio.Queue()


class Dialler:
    """A sandbox whose main process connects to whatever the test names."""

    def __init__(self, work, document=None, **fields):
        self._work = work
        self._sockets = []
        command = ("/usr/bin/python3", "-IS", "-c", DIALLER)
        self.plan = plan(document, command, host=Host({}, str(work)), **fields)

    async def use(self, box):
        self.box = box
        viewer = await box.attach(stdin=False)
        text = await read_until(viewer, "\n\n")
        viewer.close()
        self.context = ssl.create_default_context(cadata=text[:-1] + "-----END CERTIFICATE-----\n")
        return self

    async def change(self, document=None, **fields):
        self.plan = self.plan._replace(**fields, **{"policy": policy(document)} if document else {})
        await self.box.update(self.plan)

    def ask(self, host, port):
        sock = self._keep(socket.socket(socket.AF_UNIX))
        sock.connect(str(self._work / "dialler"))
        sock.send(json.dumps([host, port]).encode())
        return sock

    def answer(self, asked):
        code, fds, _, _ = socket.recv_fds(asked, 16, 1)
        if not fds:
            raise OSError(int(code), os.strerror(int(code)))
        return self._keep(socket.socket(fileno=fds[0]))

    def connect(self, host, port):
        return self.answer(self.ask(host, port))

    def tls(self, host):
        return self._keep(self.context.wrap_socket(self.connect(host, 443), server_hostname=host))

    def _keep(self, sock):
        sock.settimeout(30)
        self._sockets.append(sock)
        return sock

    def close(self):
        for sock in self._sockets:
            sock.close()


async def host(folder, sandbox_id, work, document, fatal_message):
    """Start a dialler and wait to be killed, or die on being about to send that message."""
    send = Link.send

    def send_or_die(link, kind, *arguments, **fields):
        if kind == fatal_message:
            os.kill(os.getpid(), signal.SIGKILL)
        send(link, kind, *arguments, **fields)

    Link.send = send_or_die
    runtime = Harness(folder).runtime
    await runtime.open()
    dialler = Dialler(Path(work), json.loads(document))
    await dialler.use(await runtime.start(dialler.plan._replace(id=sandbox_id)))
    await read_until(await dialler.box.exec(Command(["sh", "-c", "echo up; exec sleep 601"])), "up")
    print("ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(host(*sys.argv[1:]))
