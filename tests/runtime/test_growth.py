"""A supervisor that lives long keeps nothing of what is over."""

import os
from pathlib import Path

from tests.lab import Reply
from tests.lab.inside import rest
from tests.runtime.driving import provider, say
from tests.runtime.test_changes import API, get, gets


def kilobytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("RssAnon:")[2].split()[0])


async def test_memory_stays_level_through_new_policies_and_keys(harness, dialler, serve):
    def providers():
        return [provider(f"made-up-{os.urandom(12).hex()}", rest(API))]

    async def change_and_use(times):
        for _ in range(times):
            door = f"/{os.urandom(4).hex()}"
            paths = (f"{door}/{number}/*" for number in range(200))
            await inside.change(gets(*paths), providers=providers())
            with inside.tls(API) as sock:
                assert get(sock, f"{door}/0/a", Authorization=bearer).status == 200
        return kilobytes(harness.pid(inside.plan, "supervisor"))

    serve(API, lambda _: Reply(b""))
    inside = await dialler(gets("/**"), providers=providers())
    bearer = "Bearer " + await say(inside.box, "printf %s $API_KEY")
    before = await change_and_use(4)
    assert await change_and_use(16) - before < 1000  # each policy takes 400
