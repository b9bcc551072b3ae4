"""Requests, replies and WebSockets on their way through a service."""

import base64
import contextlib
import gzip
import http.client
import json
import queue
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import serve as serve_websockets

from tests.gateway.middleware.conftest import API, KEYED, MIXED, OPEN, QUICK, REPLY, RPC, SMALL
from tests.gateway.middleware.service import (
    ALLOW,
    DENY,
    HEADERS,
    STREAM,
    WHOLE,
    headers,
    inspect,
    remove,
    write,
)
from tests.lab import Reply, need
from tests.lab.gateway import eventually
from tests.lab.inside import SECRET
from tests.lab.wire import Http2, Http2Site, ask, http2_context, message, read_all, read_until

KEY_LIKE = "sk-madeUp0123456789abcdef"
PLACEHOLDER = "openshell:resolve:env:API_KEY"
NORMAL, AGENT_GONE, DENIAL, FAILURE, REFUSED, SKIPPED, SERVER_GONE = 1, 2, 4, 5, 8, 10, 11


def post(box, host, body=b"", *lines, path="/"):
    return ask(box.tls(host), message("POST", path, host, *lines, body=body))


def replaced(body):
    return ALLOW | {"body": body, "has_body": True}


def upper(unit):
    return {"transform": {"data": unit.data.upper() + b"!" * unit.end_of_stream}}


def ended(service, at=-1):
    """The kinds of a stream's events, and why it ended."""
    eventually(lambda: service.streams and service.streams[at][-1:][0][0] == "session_end")
    *events, (_, end) = service.streams[at]
    return [kind for kind, _ in events], end.reason


def test_a_service_is_told_who_asks_what_and_sees_no_credential(box, service, serve):
    server, key = serve(KEYED), box.env["API_KEY"]
    basic = base64.b64encode(f"me:{key}".encode()).decode()
    lines = (f"X-Key: {key}", f"X-Login: Basic {basic}", "Cookie: a", "X-Two: 1", "X-Two: \xff")
    assert post(box, KEYED, b"text", *lines, path=f"/a/{key}?k={key}").status == 200
    assert server.requests[0].headers["X-Key"] == SECRET
    (asked,), claims = service.asked, service.calls[0]
    assert headers(asked) == [("x-two", "1"), ("x-two", "\ufffd")]
    assert (asked.phase, asked.body, asked.middleware_name) == (1, b"text", "guard")
    assert asked.config["word"] == "first" and list(asked.config["list"]) == [1, None]
    target, context = asked.target, asked.context
    assert (target.scheme, target.host, target.port, target.method) == ("https", KEYED, 443, "POST")
    assert (target.path, target.query) == ("/a/[CREDENTIAL]", f"k={key}")
    sandbox = box.user.call("GetSandbox", name=box.name).sandbox.metadata
    assert (context.sandbox_id, context.sandbox) == (sandbox.id, box.name)
    assert context.workspace == "default" and "python" in context.originating_process.binary
    assert (claims["caller_kind"], claims["sandbox_id"]) == ("supervisor", sandbox.id)
    reply = service.streams[0][0][1]
    assert reply.context == context and reply.target == target and context.request_id
    assert ended(service) == (["preflight"], SKIPPED)


def test_hosted_and_remote_stages_are_one_chain_in_policy_order(box, service, serve):
    def add(asked):
        word = asked.config["word"]
        return replaced(asked.body + f" {word} {KEY_LIKE}".encode())

    def sign(unit):
        return {"transform": {"data": b"%b %d" % (unit.data, len(unit.data))}}

    server = serve(MIXED, lambda _: Reply("a"))
    service.on_request, service.on_body = add, sign
    service.on_head = lambda head: inspect(WHOLE, write("x-by", head.config["word"], 2))(head)
    answer = post(box, MIXED, gzip.compress(b"body"), "Content-Encoding: gzip")
    assert server.requests[0].body.decode() == f"body first [REDACTED] last {KEY_LIKE}"
    assert server.requests[0].headers["Content-Encoding"] is None
    assert (answer.body, answer.headers["x-by"]) == (b"a 1 3", "last")
    assert ("x-by", "first") in headers(service.streams[1][0][1])


def test_headers_are_written_and_removed_in_order_and_a_body_can_be_emptied(box, service, serve):
    server = serve(API)
    changes = [write("X-A", "new"), write("x-b", "new", 2), write("x-c", "new", 3), remove("X-D")]
    changes.append(write("x-e", "new", 3))
    service.on_request = lambda _: replaced(b"") | {"header_mutations": changes}
    post(box, API, b"text", *(f"X-{name}: old" for name in "ABCD"))
    got = [server.requests[0].headers.get_all(f"x-{name}") for name in "abcde"]
    assert got == [["old", "new"], ["new"], ["old"], None, ["new"]]
    assert server.requests[0].body == b""


INVALID = [
    {},
    {"decision": 9},
    b"\xff\xff\xff",
    replaced(bytes(101)),
    DENY | {"reason_code": "Not a word"},
    ALLOW | {"reason": "x" * 4097},
    ALLOW | {"findings": [{}] * 33},
    ALLOW | {"findings": [{"label": "x" * 4097}]},
    ALLOW | {"metadata": {str(n): "" for n in range(65)}},
    *(
        ALLOW | {"header_mutations": [write("x-first"), *mutations]}
        for mutations in (
            *([write(name)] for name in ("Host", "authorization", "content-length", "connection")),
            *([write(name)] for name in ("x-http-method-override", "x-amz-date", ":path", "a b")),
            [remove("cookie")],
            [{}],
            [write("x", "a\r\nHost: other.example")],
            [write("x", PLACEHOLDER)],
            [write("x", PLACEHOLDER.replace(":", "%3A"))],
            [write("x", "Basic " + base64.b64encode(f"me:{PLACEHOLDER}".encode()).decode())],
            [write("x", on_existing=0)],
            [write("x")] * 64,
            [write("x", "y" * 32768)],
        )
    ),
]


@pytest.mark.parametrize(("host", "status"), [(SMALL, 403), (OPEN, 200)])
def test_an_invalid_result_follows_on_error_and_a_denial_stands(box, service, serve, host, status):
    server = serve(host)
    service.on_request = lambda asked: INVALID[int(asked.body)]
    answers = [post(box, host, b"%d" % number) for number in range(len(INVALID))]
    service.on_request = lambda _: ALLOW
    answers.append(post(box, host, bytes(101)))
    assert [answer.status for answer in answers] == [status] * len(answers)
    assert len(server.requests) == (len(answers) if status == 200 else 0)
    assert not any(request.headers["x-first"] for request in server.requests)
    assert status == 200 or {answer.error[1] for answer in answers} == {"middleware_failed"}
    assert post(box, host, bytes(100)).status == 200
    found = [{"type": "pii.email", "label": "private words"}, {"type": "private words"}]
    said = {"reason": "private words", "metadata": {"a": "private words"}, "findings": found}
    service.on_request = lambda _: DENY | said | {"reason_code": f"no_{status}"}
    denied = post(box, host)
    assert denied.error == (403, "middleware_denied") and b"private" not in denied.body
    assert denied.json()["reason_code"] == f"no_{status}"
    log = box.logged(f"no_{status}")
    assert "reported pii.email, a finding" in log and "private" not in log


def test_a_request_with_too_many_headers_is_not_shown_in_part(box, service):
    service.on_request = lambda _: DENY
    for count, error in ((128, "middleware_denied"), (129, "middleware_failed")):
        assert post(box, API, b"", *(f"X-{n}: 1" for n in range(count))).error == (403, error)


def test_a_header_that_holds_a_credential_cannot_be_touched(box, service, serve):
    serve(KEYED)
    service.on_request = lambda _: ALLOW | {"header_mutations": [remove("x-key")]}
    assert post(box, KEYED, b"", f"X-Key: {box.env['API_KEY']}").error[1] == "middleware_failed"
    assert post(box, KEYED, b"", "X-Key: plain").status == 200


@pytest.mark.parametrize(("becomes", "status"), [("wipe", 403), ("read", 200)])
def test_a_changed_request_is_judged_again(box, service, serve, becomes, status):
    def call(method, number):
        return json.dumps({"jsonrpc": "2.0", "id": number, "method": method}).encode()

    serve(RPC)
    service.on_request = lambda _: replaced(call(becomes, 2))
    assert post(box, RPC, call("read", 1), "Content-Type: application/json").status == status


def test_a_slow_or_dead_service_fails_closed_until_it_is_back(box, service, serve):
    server, _, released = serve(QUICK), serve(OPEN), threading.Event()
    service.on_request = lambda _: released.wait() and ALLOW
    assert "no answer in 0.2 s" in post(box, QUICK).json()["detail"]
    released.set()
    service.close()
    try:
        assert post(box, QUICK).error == (403, "middleware_failed")
        assert post(box, OPEN).status == 200 and not server.requests
    finally:
        service.start()
    eventually(lambda: post(box, QUICK).status == 200)


def test_more_calls_than_may_run_and_wait_get_a_503(box, service, serve_raw, lab):
    serve_raw(API, Http2Site(lambda _: Reply("")), 443, http2_context(lab, API))
    released = threading.Event()
    service.on_request = lambda _: released.wait() and DENY
    client = Http2(box.tls(API, protocols=("h2",)))
    numbers = [client.begin("GET", "/", API) for _ in range(97)]
    assert client.wait(numbers.pop()).status == 503
    eventually(lambda: sum(asked.target.host == API for asked in service.asked) == 32)
    released.set()
    assert {client.wait(number).status for number in numbers} == {403}


@pytest.mark.parametrize("mode", [WHOLE, STREAM])
@pytest.mark.parametrize("front", ["--http1.0", "--http1.1", "--http2"])
def test_curl_gets_a_changed_reply_rightly_framed(box, service, serve, mode, front):
    body = "word " * 100_000
    serve(API, lambda _: Reply(body, headers={"ETag": '"1"', "X-Old": "1"}))
    service.on_head, service.on_body = inspect(mode, remove("x-old"), write("x-new")), upper
    got = box.user.run_in(box.name, need("curl"), "-sSi", front, *[f"https://{API}"] * 2)
    assert got.returncode == 0, got.stderr
    head = got.stdout.partition("\r\n\r\n")[0].lower()
    assert got.stdout.count(f"\r\n\r\n{body.upper()}!") == 2 and got.stdout.endswith("!")
    assert ("content-length: 500001" in head) == (mode == WHOLE) == ("content-length" in head)
    assert "x-new: 1" in head and "x-old" not in head and "etag" not in head
    kinds, reason = ended(service)
    assert (kinds[0], kinds[-1], reason) == ("preflight", "trailers", NORMAL)
    units = [unit for kind, unit in service.streams[-1] if kind == "body"]
    assert [unit.sequence for unit in units] == list(range(1, len(units) + 1))
    assert [unit.end_of_stream for unit in units] == [False] * (len(units) - 1) + [True]
    assert len(units) == 1 if mode == WHOLE else max(len(u.data) for u in units) <= 65536


@pytest.mark.parametrize("mode", [HEADERS, WHOLE, STREAM])
@pytest.mark.parametrize("body", [b"", b"text"])
def test_a_reply_that_passes_is_the_same_and_its_connection_is_kept(
    box, service, serve, mode, body
):
    server, sock = serve(API, lambda _: Reply(body, headers={"ETag": "1"})), box.tls(API)
    service.on_head = inspect(mode)
    answers = [ask(sock, message("GET", "/", API)) for _ in range(2)]
    assert [answer.body for answer in answers] == [body] * 2 and server.connections == 1
    assert mode == STREAM or answers[0].headers == {"etag": "1", "content-length": str(len(body))}


def test_the_modes_on_offer_depend_on_the_reply(box, service, serve):
    everything = [HEADERS, WHOLE, STREAM]
    cases = [
        ("GET", Reply("a", headers={"Set-Cookie": "a=b", "X-Seen": "1"}), everything),
        ("HEAD", Reply("a"), [HEADERS]),
        ("GET", Reply("", 204), [HEADERS]),
        ("GET", Reply("a", 206), [HEADERS]),
        ("GET", Reply(gzip.compress(b"a"), headers={"Content-Encoding": "gzip"}), [HEADERS]),
        ("GET", Reply("a", headers={"Cache-Control": "private, No-Transform"}), [HEADERS]),
        ("GET", Reply("a", headers={"Content-Type": "text/event-stream"}), [HEADERS, STREAM]),
        ("GET", Reply("a" * 101), [HEADERS, STREAM]),
    ]
    server = serve(SMALL, lambda request: cases[int(request.query)][1])
    service.on_head = inspect(WHOLE)
    for number, (method, _, modes) in enumerate(cases):
        answer = ask(box.tls(SMALL), message(method, f"/?{number}", SMALL, "Accept-Encoding: br"))
        assert list(service.streams[number][0][1].permitted_body_modes) == modes
        assert answer.status == (200 if WHOLE in modes else 502)
    first = service.streams[0][0][1]
    assert headers(first) == [("x-seen", "1"), ("content-length", "1")]
    assert (first.status_code, first.max_payload_bytes) == (200, 100)
    assert server.requests[0].headers.get_all("Accept-Encoding") == ["identity"]


@pytest.mark.parametrize("mode", [WHOLE, STREAM])
def test_a_service_sees_a_reply_only_after_it_is_scrubbed(box, service, serve, mode):
    packed = gzip.compress(f"key {SECRET}.".encode())
    fields = {"Content-Encoding": "gzip", "X-Key": SECRET}
    serve(KEYED, lambda _: Reply(iter([packed[:20], packed[20:]]), headers=fields))
    service.on_head = inspect(mode)
    expected = f"key {box.env['API_KEY']}.".encode()
    assert post(box, KEYED).body == expected and ended(service)[1] == NORMAL
    assert b"".join(unit.data for kind, unit in service.streams[0] if kind == "body") == expected
    assert headers(service.streams[0][0][1]) == [("x-key", box.env["API_KEY"])]


def test_each_event_of_a_stream_arrives_before_the_next_is_sent(box, service, serve):
    events, sock = queue.Queue(), box.tls(API)
    serve(API, lambda _: Reply(iter(events.get, None), 200, {"Content-Type": "text/event-stream"}))
    service.on_head, service.on_body = inspect(STREAM), upper
    sock.sendall(message("GET", "/", API))
    assert read_until(sock).startswith(b"HTTP/1.1 200")
    events.put(b"data: one\n\n")
    assert b"DATA: ONE" in read_until(sock, b"\n\n\r\n")
    service.on_body = lambda unit: {"skip_remaining": upper(unit)}
    for sent, got in ((b"data: two\n\n", b"DATA: TWO"), (b"data: three\n\n", b"data: three")):
        events.put(sent)
        assert got in read_until(sock, b"\n\n\r\n")
    assert ended(service) == (["preflight", "body", "body"], NORMAL)
    events.put(None)
    assert read_until(sock) == b"0\r\n\r\n"


def test_a_reply_is_not_read_faster_than_the_agent_takes_it(box, service, serve_raw):
    stalled = queue.Queue()

    def flood(sock):
        read_until(sock)
        sock.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        sock.settimeout(1)
        with contextlib.suppress(TimeoutError):
            for _ in range(128):
                sock.sendall(bytes(1 << 20))
            return stalled.put(False)
        stalled.put(True)

    serve_raw(API, flood, 443, tls=True)
    service.on_head, sock = inspect(STREAM), box.tls(API)
    sock.sendall(message("GET", "/", API))
    assert stalled.get()
    sock.close()
    assert ended(service)[1] == AGENT_GONE


def test_a_block_is_a_403_or_once_the_head_has_gone_a_cut(box, service, serve):
    serve(OPEN, lambda _: Reply("private"))
    block = {"block_delivery": {}, "reason_code": "leak", "reason": "private"}
    service.on_body = lambda _: block
    for service.on_head in (lambda _: block, inspect(WHOLE)):
        answer = post(box, OPEN)
        assert answer.error == (403, "middleware_denied") and b"private" not in answer.body
        assert answer.json()["reason_code"] == "leak" and ended(service)[1] == DENIAL
    service.on_head = inspect(STREAM)
    with pytest.raises(http.client.IncompleteRead) as cut:
        post(box, OPEN)
    assert cut.value.partial == b"" and ended(service)[1] == DENIAL
    cut = Http2(box.tls(OPEN, protocols=("h2",))).ask("GET", "/", OPEN)
    assert (cut.status, cut.body, cut.ended) == (200, b"", False)


@pytest.mark.parametrize("host", [SMALL, OPEN])
def test_a_failure_on_a_reply_follows_on_error(box, service, serve, host):
    serve(host, lambda request: Reply(iter([b"text"] * int(request.query))))
    protected = ("content-length", "set-cookie", "etag", "transfer-encoding")
    faults = [
        *({"on_head": inspect(HEADERS, write(name))} for name in protected),
        {"on_head": lambda _: {}},
        {"on_head": lambda _: b""},
        {"on_head": lambda _: 1 / 0},
        {"on_body": lambda _: {}},
        {"on_body": lambda _: {"transform": {}}},
        {"on_body": lambda _: {"skip_remaining": {}}},
        {"on_body": lambda _: {"pass_through": {}, "sequence": 2}},
        {"on_body": lambda _: {"transform": {"data": bytes(101)}}},
        {"on_trailers": lambda _: {"trailer_mutations": [write("x-new")]}},
        {"pieces": 5000},
    ]
    for fault in faults:
        service.reset()
        vars(service).update({"on_head": inspect(WHOLE), "pieces": 1} | fault)
        answer = post(box, host, path=f"/?{service.pieces}")
        if host == OPEN:
            assert (answer.status, answer.body) == (200, b"text" * service.pieces)
        else:
            assert answer.error == (502, "response_delivery_failed")
    assert ended(service) == (["preflight"], FAILURE)


def test_an_upstream_that_stops_short_is_not_passed_off_as_whole(box, service, serve_raw):
    def short(sock):
        read_until(sock)
        sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")

    serve_raw(API, short, 443, tls=True)
    service.on_head = inspect(WHOLE)
    assert post(box, API).error == (502, "upstream_unreachable")
    assert ended(service) == (["preflight"], SERVER_GONE)
    service.on_head = inspect(STREAM)
    with pytest.raises(http.client.IncompleteRead):
        post(box, API)
    serve_raw(KEYED, short, 443, tls=True)
    service.reset()
    with pytest.raises(http.client.IncompleteRead):  # scrubbing drops the length too
        post(box, KEYED)


@pytest.mark.parametrize("mode", [WHOLE, STREAM])
def test_trailers_are_shown_and_changed(box, service, serve_raw, mode):
    def trailing(sock):
        read_until(sock)
        head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
        sock.sendall(head + b"1\r\na\r\n0\r\nX-Sum: 1\r\nX-Gone: 1\r\n\r\n")

    serve_raw(API, trailing, 443, tls=True)
    service.on_head, sock = inspect(mode), box.tls(API)
    service.on_trailers = lambda _: {
        "trailer_mutations": [write("x-sum", "2", 2), remove("x-gone")]
    }
    sock.sendall(message("GET", "/", API, "Connection: close"))
    assert read_all(sock).endswith(b"\r\n\r\n1\r\na\r\n0\r\nx-sum: 2\r\n\r\n")
    assert headers(dict(service.streams[0])["trailers"]) == [("x-sum", "1"), ("x-gone", "1")]


def test_a_service_that_reads_only_replies_lets_grpc_and_large_uploads_by(box, service, lab):
    def refuse(_, context):
        context.abort(grpc.StatusCode.NOT_FOUND, "no")

    methods = {"Size": lambda body, _: b"%d" % len(body), "Refuse": refuse}
    methods = {name: grpc.unary_unary_rpc_method_handler(one) for name, one in methods.items()}
    handlers = [grpc.method_handlers_generic_handler("lab", methods)]
    options = [("grpc.max_receive_message_length", -1)]
    server = grpc.server(ThreadPoolExecutor(1), handlers, options=options)
    pem = lab.ca.issue_cert(REPLY).private_key_and_cert_chain_pem.bytes()
    server.add_secure_port(f"{lab.host(REPLY)}:443", grpc.ssl_server_credentials([(pem, pem)]))
    server.start()
    service.on_head = inspect(STREAM)
    client, kind = Http2(box.tls(REPLY, protocols=("h2",))), ("content-type", "application/grpc")
    body, te = b"\0" + (5 << 20).to_bytes(4) + bytes(5 << 20), ("te", "trailers")
    try:
        sized = client.ask("POST", "/lab/Size", REPLY, kind, te, body=body)
        refused = client.ask("POST", "/lab/Refuse", REPLY, kind, te, body=bytes(5))
    finally:
        server.stop(0).wait()
    assert (sized.body[5:], sized.trailers["grpc-status"]) == (b"5242880", "0")
    assert (refused.headers | refused.trailers)["grpc-status"] == "5" and not service.asked


@pytest.fixture
def socket_to(box, lab):
    """Opens a WebSocket to an echo server."""

    def echo(peer):
        with contextlib.suppress(ConnectionClosed):
            for text in peer:
                peer.socket.shutdown(socket.SHUT_RDWR) if text == "drop" else peer.send(text)

    def start(host, **options):
        if host not in served:
            context = lab.server_context(host)
            served[host] = stack.enter_context(
                serve_websockets(echo, lab.host(host), 443, ssl=context, subprotocols=["b"])
            )
            threading.Thread(target=served[host].serve_forever, daemon=True).start()
        options = {"sock": box.connect(host, 443), "subprotocols": ["a", "b"], **options}
        return stack.enter_context(connect(f"wss://{host}/chat?q=1", ssl=box.context(), **options))

    served = {}
    with contextlib.ExitStack() as stack:
        yield start


def say(peer, text):
    """The echo, or the code that closes the connection."""
    try:
        peer.send(text)
        return peer.recv(30)
    except ConnectionClosed as closed:
        return closed.rcvd and closed.rcvd.code


def test_a_websocket_is_a_session_of_numbered_text_messages(box, service, socket_to):
    service.on_message = lambda sent: ALLOW | {"text": sent.text.upper().replace("GONE", "")}
    with socket_to(API) as peer:
        assert [say(peer, text) for text in (["o", "né"], b"two", "gone")] == ["ONÉ", b"two", ""]
    kinds = ["preflight", "session_start", "message", "message"]
    assert ended(service) == (kinds, NORMAL) and len(service.asked) == len(service.streams) == 1
    preflight, start, *messages, _ = (event for _, event in service.streams[0])
    target = preflight.target
    assert (target.scheme, target.path, target.query) == ("wss", "/chat", "")
    assert (preflight.requested_subprotocols, start.selected_subprotocol) == (["a", "b"], "b")
    assert [(sent.sequence, sent.text) for sent in messages] == [(1, "oné"), (3, "gone")]
    box.logged("is not shown binary messages")
    service.on_message = lambda sent: ALLOW | {"text": f"{sent.text} {KEY_LIKE}"}
    assert say(socket_to(MIXED), "a") == f"a [REDACTED] {KEY_LIKE}"


def test_a_service_can_skip_or_deny_a_websocket_and_hears_how_it_ends(service, socket_to):
    service.on_message = lambda _: DENY
    assert say(socket_to(OPEN), "a") == 1008 and ended(service)[1] == DENIAL
    service.on_upgrade = lambda _: {"action": 2}
    assert say(socket_to(OPEN), "a") == "a" and ended(service) == (["preflight"], SKIPPED)
    for service.on_upgrade, reason in ((lambda _: {"action": 3}, DENIAL), (lambda _: {}, FAILURE)):
        with pytest.raises(InvalidStatus, match="403"):
            socket_to(API)
        assert ended(service) == (["preflight"], reason)
    service.reset()
    with pytest.raises(InvalidStatus, match="400"):
        socket_to(API, subprotocols=["unknown"])
    assert ended(service, 0) == (["preflight"], REFUSED)
    assert not say(socket_to(API), "drop") and ended(service)[1] == SERVER_GONE


@pytest.mark.parametrize(
    "result", [{}, ALLOW | {"sequence": 7}, ALLOW | {"binary": b"a"}, ALLOW | {"text": "a" * 101}]
)
def test_a_failure_on_a_message_closes_the_websocket_or_drops_the_stage(service, socket_to, result):
    service.on_message = lambda _: result
    assert say(socket_to(SMALL), "a") == 1008
    peer = socket_to(OPEN)
    assert [say(peer, "a"), say(peer, "b")] == ["a", "b"]
    assert ended(service) == (["preflight", "session_start", "message"], FAILURE)
