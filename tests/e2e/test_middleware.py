"""The middleware chain: its order, its failures, and what it is shown."""

import gzip
import json
import sys

import pytest

from tests.lab import need
from tests.lab.inside import SECRET, rest, rule, with_key
from tests.lab.wire import ask, message

HOST = "api.example"
KEY_LIKE = b"sk-madeUp0123456789abcdef"

STAGES = """
import threading
from nacre.middleware import Deny, Result

class Text(bytes):
    pass

def append(config):
    word = config["word"]
    return lambda m: Result(body=Text(m.body + word.encode()), headers=[("X-" + word, "1")])

def show(config):
    return lambda m: Result(body=repr(m).encode())

def replace(config):
    return lambda m: Result(body=config["body"].encode())

def broken(config):
    def handle(message):
        how = message.path[1:]
        if how == "hangs":
            threading.Event().wait()
        if how == "raises":
            raise RuntimeError(message.body)
        if how == "denies":
            raise Deny("not_today")
        return {
            "nonsense": 7,
            "host": Result(headers=[("Host", "other.example")]),
            "newline": Result(headers=[("X", "a\\r\\nHost: other.example")]),
            "placeholder": Result(headers=[("X", "openshell:resolve:env:API_KEY")]),
        }.get(how)
    handle.timeout = 2
    return handle
"""


@pytest.fixture(autouse=True)
def installed(nacre):
    folder = nacre.folder / "packages"
    (info := folder / "stages-1.0.dist-info").mkdir(parents=True)
    (folder / "stages.py").write_text(STAGES)
    (info / "METADATA").write_text("Name: stages\nVersion: 1.0\n")
    names = (f"{name} = stages:{name}\n" for name in ("append", "show", "replace", "broken"))
    (info / "entry_points.txt").write_text("[nacre.middleware]\n" + "".join(names))
    nacre.env["PYTHONPATH"] = str(folder)


def chain(*entries, endpoints=None):
    stages = {
        f"stage{9 - order}": {"order": order, "endpoints": {"include": [HOST]}, **entry}
        for order, entry in enumerate(entries)
    }
    return rule(*endpoints or (rest(HOST), rest("other.example")), network_middlewares=stages)


def post(box, body, *lines, path="/", host=HOST):
    return ask(box.tls(host), message("POST", path, host, *lines, body=body))


def test_stages_run_in_order_on_the_hosts_they_select(inside, serve):
    server, other = serve(HOST), serve("other.example")
    box = inside(chain(*({"middleware": "append", "config": {"word": word}} for word in "abc")))
    post(box, b"-"), post(box, b"-", host="other.example")
    assert (server.requests[0].body, server.requests[0].headers["X-b"]) == (b"-abc", "1")
    assert other.requests[0].body == b"-"


def test_the_built_in_regex_redacts_keys_in_plain_and_compressed_bodies(inside, serve):
    server = serve(HOST)
    box = inside(chain({"middleware": "openshell/regex", "config": {"mode": "redact"}}))
    post(box, b"key=" + KEY_LIKE)
    post(box, gzip.compress(b"key=" + KEY_LIKE), "Content-Encoding: gzip")
    post(box, clean := gzip.compress(b"sk-short"), "Content-Encoding: gzip")
    arrived = [(request.body, request.headers["Content-Encoding"]) for request in server.requests]
    assert arrived == [(b"key=[REDACTED]", None)] * 2 + [(clean, "gzip")]
    findings = [event for event in box.events() if event["class_uid"] == 2004]
    assert len(findings) == 2 and KEY_LIKE.decode() not in json.dumps(findings)


def test_middleware_never_sees_a_real_credential(inside, serve, nacre):
    server = serve(HOST)
    box = inside(chain({"middleware": "show"}), *with_key(nacre, rest(HOST)))
    key = box.env["API_KEY"]
    post(box, b"text", f"X-Key: {key}", "X-Plain: seen", path=f"/{key}?k={key}")
    shown = server.requests[0].body.decode()
    assert SECRET not in shown and "x-key" not in shown
    assert "('x-plain', 'seen')" in shown and "/[CREDENTIAL]" in shown
    assert server.requests[0].headers["X-Key"] == SECRET


@pytest.mark.parametrize(("on_error", "status"), [("fail_closed", 403), ("fail_open", 200)])
def test_a_failure_follows_on_error_and_a_denial_stands(inside, serve, on_error, status):
    server = serve(HOST)
    box = inside(chain({"middleware": "broken", "on_error": on_error}))
    hows = ("hangs", "raises", "nonsense", "host", "newline", "placeholder")
    answers = [post(box, b"private words", path=f"/{how}") for how in hows]
    answers.append(post(box, bytes(5 << 20), path="/large"))
    answers.append(post(box, gzip.compress(bytes(9 << 20)), "Content-Encoding: gzip", path="/bomb"))
    answers.append(post(box, b"opaque", "Content-Encoding: br", path="/opaque"))
    assert [answer.status for answer in answers] == [status] * 9
    assert len(server.requests) == (9 if status == 200 else 0)
    assert all(request.headers["X"] is None for request in server.requests)
    denied = post(box, b"x", path="/denies")
    assert denied.error == (403, "middleware_denied")
    assert denied.json()["reason_code"] == "not_today"
    assert post(box, b"x", path="/works").status == 200
    events = box.events()
    assert sum(event.get("status_code") == "middleware_failed" for event in events) == 9
    assert "private words" not in json.dumps(events)


@pytest.mark.parametrize(("becomes", "status"), [("wipe", 403), ("read", 200)])
def test_a_changed_body_is_judged_again(inside, serve, becomes, status):
    def call(method, number):
        return json.dumps({"jsonrpc": "2.0", "id": number, "method": method})

    serve(HOST)
    endpoint = rest(HOST, protocol="json-rpc", rules=[{"allow": {"method": "read"}}])
    stage = {"middleware": "replace", "config": {"body": call(becomes, 2)}}
    box = inside(chain(stage, endpoints=[endpoint]))
    assert post(box, call("read", 1).encode(), "Content-Type: application/json").status == status


def test_bytes_that_are_not_http_cannot_go_around_the_chain(inside, serve):
    server = serve(HOST)
    box = inside(chain({"middleware": "openshell/regex"}, endpoints=[{"host": HOST}]))
    assert ask(box.tls(HOST), b"\x00" + KEY_LIKE).error == (403, "unsupported_l7_protocol")
    assert server.connections == 0
    assert post(box, KEY_LIKE).json()["body"] == "[REDACTED]"


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"middleware": "absent", "on_error": "fail_open"}, "not supported"),
        ({"middleware": "append"}, "cannot be loaded: KeyError"),
        ({"middleware": "openshell/regex", "config": {"mode": "block"}}, "redact"),
    ],
)
def test_a_run_does_not_start_without_its_middleware(nacre, entry, words):
    result = nacre.run("--policy", nacre.policy(chain(entry)), "--", "true")
    assert result.returncode == 125
    assert words in result.stderr and "Traceback" not in result.stderr


def test_the_worked_example_installs_and_masks_a_card(nacre, serve, pytestconfig):
    server, example = serve("example.com"), pytestconfig.rootpath / "examples/middleware"
    target = nacre.folder / "site"
    install = ("install", "--no-index", "--no-build-isolation", "--target", target, example)
    assert nacre.bare(sys.executable, "-m", "pip", *install).returncode == 0
    text = f"card 4111 1111 1111 1111, order 4111111111111112, {KEY_LIKE.decode()}"
    curl = (need("curl"), "-fsS", "-d", text, server.url)
    result = nacre.run("--policy", example / "policy.yaml", "--", *curl, env={"PYTHONPATH": target})
    assert result.returncode == 0, result.stderr
    assert server.requests[0].body == b"card [CARD], order 4111111111111112, [REDACTED]"
    assert "card_number" in result.stderr
