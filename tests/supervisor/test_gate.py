"""The supervisor trusts no message from the sandbox."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from nacre._channel.local import Channel
from nacre._channel.message import ChannelError
from nacre._policy.compose import allow_rule, default_policy, extend
from nacre._supervisor import gate
from nacre._supervisor.settings import Settings

CONNECT = {"id": 1, "pid": 2, "host": "a.example", "port": 443, "paths": ["/x"], "hashes": ["0"]}


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("connect", {"host": "a.example\nforged"}),
        ("connect", {"port": 0}),
        ("connect", {"port": "443"}),
        ("connect", {"paths": []}),
        ("connect", {"paths": ["/" * 5000]}),
        ("stream", {"id": 7}),
        ("settings", {}),
    ],
)
def test_a_malformed_message_ends_the_conversation(kind, changes):
    ours, theirs = Channel.pair()
    settings = Settings(extend(default_policy(), [allow_rule("a.example")]), [], None)
    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(gate.serve, theirs, settings, {}, [])
        for host, allowed in (("a.example", True), ("b.example", False)):
            ours.send("connect", **CONNECT | {"host": host})
            assert ours.receive().get("allow", bool) == allowed
        ours.send(kind, **CONNECT | changes)
        assert isinstance(serving.exception(30), ChannelError)
    ours.close(), theirs.close()
