"""HTTP/2 on either side, and gRPC, under the same rules as HTTP/1.1."""

import contextlib
import json
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from hyperframe.frame import GoAwayFrame

from tests.lab import Reply, echo, need
from tests.lab.inside import SECRET, rest, rule, with_key
from tests.lab.wire import Http2, Http2Site, ask, http2_context, message, read_all, read_until

HOST = "api.example"


@pytest.fixture
def serve2(serve_raw, lab):
    return lambda handler: serve_raw(HOST, handler, 443, tls=http2_context(lab, HOST))


@pytest.fixture(params=["HTTP/1.1 upstream", "HTTP/2 upstream"])
def site(request, serve, serve2):
    def start(handler=echo):
        if request.param.startswith("HTTP/1.1"):
            return serve(HOST, handler)
        serve2(handler := Http2Site(handler))
        return handler

    return start


def client(box):
    sock = box.tls(HOST, protocols=("h2", "http/1.1"))
    assert sock.selected_alpn_protocol() == "h2"
    return Http2(sock)


def test_each_stream_has_its_own_verdict_credential_and_scrubbing(inside, site, nacre):
    server = site()
    box = inside(None, *with_key(nacre, rest(HOST, access="read-write")))
    peer, key = client(box), ("authorization", f"Bearer {box.env['API_KEY']}")
    streams = [peer.begin(method, "/a/../b", HOST, key) for method in ("GET", "DELETE", "PUT")]
    first, denied, last = map(peer.wait, streams)
    assert denied.error == (403, "policy_denied")
    assert (
        first.json()["headers"]["authorization"]
        == key[1]
        == last.json()["headers"]["authorization"]
    )
    arrived = sorted((r.method, r.target, r.headers["Authorization"]) for r in server.requests)
    assert arrived == [("GET", "/b", f"Bearer {SECRET}"), ("PUT", "/b", f"Bearer {SECRET}")]


def test_bodies_larger_than_any_window_pass_both_ways(inside, site):
    site(lambda request: Reply(request.body[::-1]))
    body = bytes(range(256)) * 12_000
    assert client(inside(rule(rest(HOST)))).ask("POST", "/", HOST, body=body).body == body[::-1]


def test_a_stalled_stream_holds_up_no_other(inside, serve):
    serve(HOST, lambda request: Reply(bytes(4 << 20) if request.path == "/big" else b"small"))
    peer = client(inside(rule(rest(HOST))))
    stalled = peer.begin("GET", "/big", HOST)
    peer.stalled.add(stalled)
    while len(peer.heard[stalled].body) < 65535:
        peer.listen()
    assert peer.ask("GET", "/small", HOST).body == b"small"
    peer.stalled.clear()
    peer.h2.increment_flow_control_window(1 << 20, stalled)
    peer.flush()
    assert len(peer.wait(stalled).body) == 4 << 20


def test_what_would_be_another_request_in_http1_is_refused(inside, serve):
    server = serve(HOST)
    box = inside(rule(rest(HOST)))
    peer = client(box)
    for method, path, headers in (
        ("POST", "/", [("content-length", "5")]),
        ("GET /x HTTP/1.1\x0b", "/", []),
        ("get", "/", []),
        ("GET", "/ HTTP/1.1", []),
        ("GET", "/", [("x(y", "1")]),
        ("GET", "/", [("x", "a\x0bb")]),
    ):
        assert peer.ask(method, path, HOST, *headers).status == 400, (method, path, headers)
    assert peer.ask("GET", "/", "other.example").error == (403, "request_authority_mismatch")
    assert peer.ask("GET", "/", HOST, ("x", "x" * 17_000)).status == 431
    short = peer.begin("POST", "/", HOST, ("content-length", "50"), end=False)
    peer.send(short, b"short", end=False)
    peer.h2.send_headers(short, [("x-trailer", "1")], end_stream=True)
    peer.flush()
    assert peer.wait(short).status == 400
    for header in (("x", "a\r\nb: c"), ("transfer-encoding", "chunked")):
        with pytest.raises(ConnectionError):
            client(box).ask("GET", "/", HOST, header)
    assert server.requests == []
    assert peer.ask("GET", "/", HOST).status == 200


def test_a_cut_upstream_resets_only_its_stream(inside, serve_raw):
    def handler(sock):
        length = 4 if b"/whole" in read_until(sock) else 100
        sock.sendall(
            b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\nhalf" % length
        )

    serve_raw(HOST, handler, 443, tls=True)
    peer = client(inside(rule(rest(HOST))))
    cut = peer.ask("GET", "/cut", HOST)
    assert (cut.body, cut.ended, cut.reset) == (b"half", False, 2)
    assert peer.ask("GET", "/whole", HOST).ended


@pytest.mark.parametrize(("length", "status"), [("4", 200), ("9" * 19, 502)])
def test_a_reply_whose_length_is_not_plausible_is_a_502(inside, serve2, length, status):
    def handler(sock):
        server = Http2(sock, client_side=False)
        server.wait(1)
        server.h2.send_headers(1, [(":status", "200"), ("content-length", length)])
        # An early end would be refused by h2 itself.
        server.h2.send_data(1, b"half", end_stream=length == "4")
        server.flush()
        read_all(sock)

    serve2(handler)
    assert client(inside(rule(rest(HOST)))).ask("GET", "/", HOST).status == status


def test_a_cancelled_stream_is_cancelled_upstream(inside, serve2):
    seen = queue.Queue()

    def handler(sock):
        server = Http2(sock, client_side=False)
        seen.put(server.wait(1).headers[":path"])
        while server.heard[1].reset is None:
            server.listen()
        seen.put(server.heard[1].reset)

    serve2(handler)
    peer = client(inside(rule(rest(HOST))))
    number = peer.begin("GET", "/slow", HOST)
    assert seen.get(timeout=30) == "/slow"
    peer.h2.reset_stream(number, 8)
    peer.flush()
    assert seen.get(timeout=30) == 8


def test_a_reply_is_finished_by_an_upstream_that_is_going_away(inside, serve2):
    def handler(sock):
        server = Http2(sock, client_side=False)
        server.wait(1)
        server.h2.send_headers(1, [(":status", "200")])
        server.send(1, b"before ", end=False)
        sock.sendall(GoAwayFrame(last_stream_id=1).serialize())
        server.send(1, b"after")
        with contextlib.suppress(OSError):
            while sock.recv(4096):
                pass

    server = serve2(handler)
    peer = client(inside(rule(rest(HOST))))
    for _ in range(2):
        assert peer.ask("POST", "/", HOST).body == b"before after"
    assert server.connections == 2


def test_an_http1_client_reaches_a_server_that_speaks_only_http2(inside, nacre, lab):
    script = """
        const pem = require("fs").readFileSync(process.argv[1]);
        require("http2").createSecureServer({key: pem, cert: pem}, (request, reply) => {
            request.pipe(reply); reply.setHeader("x-version", request.httpVersion);
        }).listen(443, process.argv[2], () => console.log("up"));
    """
    pem = nacre.folder / "server.pem"
    lab.ca.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(pem)
    assert nacre.start(need("node"), "-e", script, pem, lab.host(HOST)).stdout.readline() == "up\n"
    sock = inside(rule(rest(HOST))).tls(HOST)
    for body in (b"one", b"two"):
        answer = ask(sock, message("POST", "/", HOST, body=body))
        assert (answer.headers["x-version"], answer.body) == ("2.0", body)


def test_curl_uses_http2_and_sees_a_refusal_in_the_middle_of_an_upload(nacre, site):
    site()
    (nacre.work / "large").write_bytes(bytes(8 << 20))
    curl = f"curl -sS -o reply -w '%{{http_version}} %{{http_code}}\\n' https://{HOST}/"
    policy = nacre.policy(rule(rest(HOST, access="read-only")))
    result = nacre.run("--policy", policy, "--", "sh", "-c", f"{curl}; {curl} -T large; cat reply")
    assert result.stdout.split("\n")[:2] == ["2 200", "2 403"], result.stderr
    assert json.loads(result.stdout.split("\n")[2])["method"] == "PUT"


GRPC_CLIENT = """
import grpc, json, os, queue, sys
target, secure = sys.argv[1], sys.argv[1].endswith(":443")
roots = grpc.ssl_channel_credentials()
channel = grpc.secure_channel(target, roots) if secure else grpc.insecure_channel(target)
key = [("authorization", "Bearer " + os.environ["API_KEY"])]
reply, call = channel.unary_unary("/lab.Talk/Who").with_call(b"hello", metadata=key)
seen = {"who": reply.decode(), "trailers": dict(call.trailing_metadata()), "chat": [], "errors": []}
outbox = queue.Queue()
replies = channel.stream_stream("/lab.Talk/Chat")(iter(outbox.get, None))
for word in ("one", "ends like the key: m", "x" * 3_000_000):
    outbox.put(word.encode())
    seen["chat"].append(next(replies).decode() == word)
outbox.put(None)
seen["end"] = [list(replies), replies.code().name]
for method in ("/lab.Talk/Fail", "/lab.Admin/Wipe"):
    try:
        channel.unary_unary(method)(b"")
    except grpc.RpcError as error:
        seen["errors"].append([error.code().name, error.details()])
print(json.dumps(seen))
"""


@pytest.mark.parametrize("port", [443, 50051], ids=["TLS", "plain"])
def test_a_real_grpc_client_makes_unary_and_two_way_calls(nacre, lab, port):
    keys, wiped = [], threading.Event()

    def who(request, context):
        keys.append(dict(context.invocation_metadata())["authorization"])
        context.set_trailing_metadata([("x-cost", "7"), ("x-key", keys[-1])])
        return request + b" " + keys[-1].encode()

    unary = grpc.unary_unary_rpc_method_handler
    talk = {
        "Who": unary(who),
        "Chat": grpc.stream_stream_rpc_method_handler(lambda requests, _: requests),
        "Fail": unary(lambda _, context: context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")),
    }
    services = {"lab.Talk": talk, "lab.Admin": {"Wipe": unary(lambda *_: wiped.set())}}
    handlers = [grpc.method_handlers_generic_handler(*service) for service in services.items()]
    server, address = grpc.server(ThreadPoolExecutor(2), handlers), f"{lab.host(HOST)}:{port}"
    if port == 443:
        pem = lab.ca.issue_cert(HOST).private_key_and_cert_chain_pem.bytes()
        server.add_secure_port(address, grpc.ssl_server_credentials([(pem, pem)]))
    else:
        server.add_insecure_port(address)
    server.start()
    try:
        rules = [{"allow": {"method": "POST", "path": "/lab.Talk/*"}}]
        flags = with_key(nacre, rest(HOST, port=port, rules=rules))
        result = nacre.run(*flags, "--", sys.executable, "-c", GRPC_CLIENT, f"{HOST}:{port}")
    finally:
        server.stop(0).wait()
    assert result.returncode == 0, result.stderr
    seen = json.loads(result.stdout)
    assert keys == [f"Bearer {SECRET}"] and SECRET not in result.stdout
    assert seen["who"] == "hello Bearer " + "*" * len(SECRET)
    assert seen["trailers"]["x-cost"] == "7"
    assert seen["trailers"]["x-key"].startswith("Bearer openshell:resolve:env:")
    assert seen["chat"] == [True] * 3 and seen["end"] == [[], "OK"]
    assert seen["errors"][0] == ["NOT_FOUND", "no such thing"]
    assert seen["errors"][1][0] == "PERMISSION_DENIED" and "to allow it" in seen["errors"][1][1]
    assert not wiped.is_set()
