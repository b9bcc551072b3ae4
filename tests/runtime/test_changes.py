"""New settings, against what is open or in flight when they come."""

import contextlib
import http.client
import json
import os
import queue
import signal
import socket
import threading
import time

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve as serve_websockets

from nacre._gateway.runtime import Command
from nacre._policy.model import PolicyError
from nacre._supervisor.keyring import MAX_RETIRED
from tests.lab import Reply, echo
from tests.lab.inside import rest, rule
from tests.runtime.driving import plan, provider, read_until, say, until

API, RAW, WS = "api.example", "raw.example", "ws.example"
OLD, NEW = "made-up-old-0123456789", "made-up-new-9876543210"
NOTHING = {"version": 1}


def gets(*paths):
    return rule(rest(API, rules=[{"allow": {"method": "GET", "path": path}} for path in paths]))


def get(sock, path="/", **headers):
    client = http.client.HTTPConnection(API)
    client.sock = sock
    client.request("GET", path, headers=headers)
    return client.getresponse()


def parrot(sock):
    while data := sock.recv(100):
        sock.sendall(data)


def carries(sock):
    with contextlib.suppress(ConnectionError):
        sock.sendall(b"\0ping")
        return sock.recv(100) == b"\0ping"
    return False


@pytest.fixture
def feeds(serve):
    """Each reply under /feed goes on with what the test puts in its queue."""
    queues = {}

    def answer(request):
        if not request.path.startswith("/feed"):
            return echo(request)
        queues[request.path] = pieces = queue.Queue()
        pieces.put(b"first")
        return Reply(iter(pieces.get, None))

    serve(API, answer)
    yield queues
    for pieces in queues.values():
        pieces.put(None)


async def test_the_first_rule_can_come_later_and_go_again(harness, dialler, serve):
    serve(API)
    inside = await dialler(NOTHING)
    with pytest.raises(PermissionError):
        inside.connect(API, 443)
    await inside.change(gets("/a"))
    assert json.loads(await say(inside.box, f"curl -sS https://{API}/a"))["target"] == "/a"
    sock = inside.tls(API)
    assert get(sock, "/a").read()
    await inside.change(gets("/b"))
    assert json.load(get(sock, "/b"))["target"] == "/b"
    assert get(sock, "/a").status == 403
    await inside.box.stop()
    records = harness.records(inside.plan)
    assert [record["metadata"]["sequence"] for record in records] == list(range(1, 8))
    assert [records[at]["action"] for at in (0, 2, -1)] == ["Denied", "Allowed", "Denied"]


async def test_open_connections_stay_only_while_a_new_one_would_be_the_same(dialler, serve_raw):
    address = serve_raw(RAW, parrot, 7000).address
    serve_raw(RAW, parrot, 7001)
    kept, other = {"host": RAW, "port": 7000}, {"host": RAW, "port": 7001}
    inside = await dialler(rule(kept, other))
    stays = inside.connect(RAW, 7000)
    for forbidding in ([], [other | {"allowed_ips": ["10.1.0.0/16"]}], [rest(RAW, port=7001)]):
        await inside.change(rule(kept, other))
        goes = inside.connect(RAW, 7001)
        assert carries(stays) and carries(goes)
        await inside.change(rule(kept | {"allowed_ips": [address]}, *forbidding))
        assert carries(stays) and not carries(goes)


async def test_a_request_in_flight_is_judged_again(dialler, feeds):
    inside = await dialler(gets("/feed/*"))
    stays, goes = (get(inside.tls(API), f"/feed/{name}") for name in "ab")
    assert stays.read(5) == goes.read(5) == b"first"
    await inside.change(gets("/feed/a"))
    for pieces in feeds.values():
        pieces.put(b"later")
    assert stays.read(5) == b"later"
    with pytest.raises((http.client.IncompleteRead, OSError)):
        goes.read(5)


async def test_of_one_http2_connection_only_the_forbidden_stream_is_cut(dialler, feeds):
    inside = await dialler(gets("/feed/*"))
    urls = f"-o a https://{API}/feed/a -o b https://{API}/feed/b"
    script = f"curl -sN --http2 -Z {urls} -w '%{{url}} %{{exitcode}} %{{http_version}}\\n' | cat"
    curl = await inside.box.exec(Command(["sh", "-c", script]))
    await say(inside.box, "until [ -s a -a -s b ]; do sleep 0.01; done")
    await inside.change(gets("/feed/a"))
    for piece in (b"later", None):
        for pieces in feeds.values():
            pieces.put(piece)
    assert "/feed/b 0 " not in await read_until(curl, "/feed/a 0 2")
    assert await say(inside.box, "cat a; echo; cat b") == "firstlater\nfirst"


async def test_a_websocket_follows_the_policy(lab, dialler):
    def allowing(*methods):
        rules = [{"allow": {"method": method, "path": "/**"}} for method in methods]
        return rule(rest(WS, protocol="websocket", rules=rules))

    def mirror(peer):
        with contextlib.suppress(ConnectionClosed):
            for text in peer:
                peer.send(text)

    def open_socket():
        return connect(f"wss://{WS}/", sock=inside.connect(WS, 443), ssl=inside.context)

    with serve_websockets(mirror, lab.host(WS), 443, ssl=lab.server_context(WS)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        inside = await dialler(allowing("GET", "WEBSOCKET_TEXT"))
        for narrower in (allowing("GET"), allowing("WEBSOCKET_TEXT"), NOTHING):
            await inside.change(allowing("GET", "WEBSOCKET_TEXT"))
            with open_socket() as peer:
                await inside.change(allowing("WEBSOCKET_TEXT", "GET"))
                peer.send("still here")
                assert peer.recv(30) == "still here"
                await inside.change(narrower)
                with pytest.raises(ConnectionClosed):
                    peer.send("no longer")
                    peer.recv(30)


async def test_a_websocket_never_shows_a_key_that_came_after_it_opened(lab, dialler):
    heard, endpoint = [], rest(WS, protocol="websocket", websocket_credential_rewrite=True)

    def recall(peer):
        with contextlib.suppress(ConnectionClosed):
            for text in peer:
                heard.append(text)
                peer.send(" ".join(heard))

    with serve_websockets(recall, lab.host(WS), 443, ssl=lab.server_context(WS)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        inside = await dialler(rule(endpoint))
        with connect(f"wss://{WS}/", sock=inside.connect(WS, 443), ssl=inside.context) as peer:
            for count, secret in enumerate((OLD, NEW), 1):
                await inside.change(providers=[provider(secret, endpoint)])
                placeholder = await say(inside.box, "printf %s $API_KEY")
                peer.send(placeholder)
                assert peer.recv(30).split() == [placeholder] * count
    assert heard == [OLD, NEW]


async def test_rotation_keeps_the_placeholder_and_scrubs_both_secrets(harness, dialler, serve):
    server = serve(API, lambda _: Reply(f"{OLD} {NEW}"))
    inside = await dialler(NOTHING, providers=[provider(OLD, rest(API))])
    placeholder = await say(inside.box, "printf %s $API_KEY")
    sock = inside.tls(API)
    assert (
        get(sock, Authorization=f"Bearer {placeholder}").read().decode() == f"{placeholder} {NEW}"
    )
    await inside.change(providers=[provider(NEW, rest(API))])
    shown = get(sock, Authorization=f"Bearer {placeholder}").read().decode()
    assert shown == f"{placeholder} {placeholder}"
    sent = [request.headers["Authorization"] for request in server.requests]
    assert sent == [f"Bearer {OLD}", f"Bearer {NEW}"]
    await inside.change(gets("/"), providers=[])
    assert (
        get(sock).read().decode() == shown and server.requests[-1].headers["Authorization"] is None
    )
    assert get(sock, Authorization=f"Bearer {placeholder}").status == 500
    assert await say(inside.box, "printf %s $API_KEY") == ""
    record = (harness.place(inside.plan) / "run.json").read_text()
    assert "PRIVATE KEY" not in record and inside.box._run.tokens["control"] not in record


async def test_earlier_keys_are_scrubbed_by_a_new_supervisor_and_after_a_quarantine(
    harness, dialler, serve
):
    server = serve(API, lambda _: Reply(f"{OLD} {NEW} made-up-never-a-key"))
    inside = await dialler(gets("/"), providers=[provider(OLD, rest(API))])
    placeholder = await say(inside.box, "printf %s $API_KEY")
    scrubbed = f"{placeholder} {placeholder} made-up-never-a-key".encode()
    await inside.change(providers=[provider(NEW, rest(API))])
    for _ in range(MAX_RETIRED):  # the comings and goings of one key push no other out
        await inside.change(providers=[provider(NEW, rest(API))])
        await inside.change(providers=[])
    os.kill(old := harness.pid(inside.plan, "supervisor"), signal.SIGKILL)
    await until(lambda: harness.pid(inside.plan, "supervisor") != old)
    await inside.change()
    assert get(inside.tls(API)).read() == scrubbed
    await inside.change(quarantined=True)
    await inside.change(quarantined=False)
    assert get(inside.tls(API)).read() == scrubbed
    assert get(inside.tls(API), Authorization=f"Bearer {placeholder}").status == 500
    assert [request.headers["Authorization"] for request in server.requests] == [None, None]
    files = [path for path in harness.place(inside.plan).rglob("*") if path.is_file()]
    assert files and not any(OLD.encode() in path.read_bytes() for path in files)


@pytest.mark.parametrize("how", ["detached", "expired"])
async def test_a_credential_that_ends_cuts_what_carried_it(dialler, feeds, how):
    inside = await dialler(gets("/**"), providers=[provider(OLD, rest(API))])
    bearer = "Bearer " + await say(inside.box, "printf %s $API_KEY")
    stream = get(inside.tls(API), "/feed", Authorization=bearer)
    await inside.change(providers=[provider(NEW, rest(API))])
    feeds["/feed"].put(b"later")
    assert stream.read(10) == b"firstlater"
    soon = int(time.time() * 1000) + 100
    await inside.change(providers=[provider(NEW, rest(API), expires=soon)] * (how == "expired"))
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        stream.read(5)
    assert (
        json.load(get(inside.tls(API), Authorization=bearer))["error"] == "credential_unavailable"
    )
    assert "authorization" not in json.load(get(inside.tls(API)))["headers"]


async def test_a_providers_files_come_at_the_start_and_its_variables_at_once(runtime):
    files = [{"path": "word.txt", "content": "{{config.word}}", "env_var": "WORD_FILE"}]
    bare = plan()
    attached = bare._replace(providers=[provider(OLD, rest(API), files=files)])
    box = await runtime.start(bare)
    await box.update(attached)
    assert await say(box, "echo ${API_KEY%%:*} $WORD_FILE") == "openshell\n"
    assert "next starts" in box.notes[-1]
    assert await say(await runtime.start(attached), "cat $WORD_FILE") == "pearl"


async def test_a_plan_that_cannot_be_used_closes_the_network(runtime, dialler, serve_raw):
    serve_raw(RAW, parrot, 7000)
    inside = await dialler(rule({"host": RAW, "port": 7000}))
    sock = inside.connect(RAW, 7000)
    clash = [provider(OLD, rest(API)), provider(NEW, rest(WS), name="other")]
    with pytest.raises(PolicyError, match="also supplies API_KEY"):
        await inside.change(providers=clash)
    assert not carries(sock)
    await inside.change(providers=clash[:1])
    assert carries(inside.connect(RAW, 7000))
    assert [item.key for item in runtime.check(inside.plan).policy.rules] == [
        "lab",
        "_provider_lab",
    ]
    assert len(runtime.check(inside.plan._replace(policy_is_global=True)).policy.rules) == 1


async def test_a_suspended_sandbox_sends_nothing(dialler, serve_raw):
    server = serve_raw(RAW, parrot, 7000)
    inside = await dialler(rule({"host": RAW, "port": 7000}))
    sock = inside.connect(RAW, 7000)  # in our hands, as if its process had escaped the freeze
    assert carries(sock)
    await inside.box.suspend()
    asked = inside.ask(RAW, 7000)
    assert not carries(sock) and server.connections == 1
    await inside.box.resume()
    assert carries(inside.answer(asked))


async def test_the_host_alias_never_reaches_the_gateways_ports(dialler):
    alias = "host.openshell.internal"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        inside = await dialler(rule({"host": alias, "port": port}))
        sock = inside.connect(alias, port)
        with listener.accept()[0]:
            await inside.change(own_ports=[port])
            assert not carries(sock)
        with pytest.raises(PermissionError):
            inside.connect(alias, port)


async def test_a_reply_under_way_never_shows_a_key_that_came_after_it_began(dialler, feeds):
    inside = await dialler(gets("/**"), providers=[provider(OLD, rest(API))])
    placeholder = await say(inside.box, "printf %s $API_KEY")
    stream = get(inside.tls(API), "/feed")
    assert stream.read(5) == b"first"
    await inside.change(providers=[provider(NEW, rest(API))])
    for piece in (f"{OLD} {NEW[:9]}".encode(), NEW[9:].encode(), None):
        feeds["/feed"].put(piece)
    assert stream.read().decode() == f"{placeholder} {placeholder}"
