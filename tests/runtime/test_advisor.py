"""The supervisor's half of the advisor. The test stands in for the gateway's."""

import asyncio
import hashlib
import json
import re
from importlib.resources import files

import pytest

from nacre._gateway.advisor.rules import submitted
from nacre._gateway.runtime import Host
from nacre._supervisor import advisor
from nacre._supervisor.advisor import BURST, MAX_OPEN
from tests.lab import Reply
from tests.lab.inside import rest, rule
from tests.runtime.driving import plan, policy, provider, run, say, until

API, NEW = "api.example", "new.example"
NOTHING = {"version": 1}
SECRET = "made-up-key-0123456789"
APPROVED = {"status": "approved", "id": "c1", "reason": ""}
VERSIONS = pytest.mark.parametrize("version", ["--http1.1", "--http2"])


def allows(host, *requests, **more):
    rules = [{"allow": dict(zip(("method", "path"), r.split(), strict=True))} for r in requests]
    return rule(rest(host, rules=rules, **more))


async def fetch(box, arguments):
    """(status, body as JSON)"""
    out = await say(box, f"curl -sS -w '\\n%{{http_code}}' {arguments}")
    body, _, status = out.rpartition("\n")
    return int(status), json.loads(body)


def later(box, arguments):
    return asyncio.create_task(fetch(box, arguments))


async def test_policy_local_is_relayed_only_while_the_advisor_is_on(harness, runtime):
    box = await runtime.start(wanted := plan(NOTHING))
    status, body = await fetch(box, "policy.local/v1/denials")
    assert (status, body["error"]) == (404, "feature_disabled")
    assert harness.questions.empty()

    await box.update(wanted._replace(advisor="manual"))
    for version in ("--http1.1", "--http2-prior-knowledge"):
        asking = later(box, f"{version} -d 'né' 'http://policy.local/v1//x/../proposals?a=1'")
        question = await harness.questions.get()
        assert question[:2] == (wanted.id, "route")
        assert question.fields == {
            "method": "POST",
            "path": "/v1/proposals",
            "query": "a=1",
            "body": "né",
            "binary": "/usr/bin/curl",
        }
        question.answer.set_result({"status": 202, "body": '{"a": "é"}'})
        assert await asking == (202, {"a": "é"})

    await box.update(wanted)
    assert (await fetch(box, "policy.local/v1/denials"))[0] == 404


async def test_policy_local_has_limits(harness, runtime):
    box = await runtime.start(plan(NOTHING, advisor="manual"))
    await say(box, "head -c 65537 /dev/zero >/tmp/large; printf '\\377' >/tmp/binary")
    for arguments, expected in (
        ("--data-binary @/tmp/large policy.local", "request_too_large"),
        ("-T - policy.local </tmp/large", "request_too_large"),
        ("--data-binary @/tmp/binary policy.local", "invalid_request"),
        ("https://policy.local", "invalid_policy_local_scheme"),
    ):
        assert (await fetch(box, arguments))[1]["error"] == expected
    assert harness.questions.empty()

    many = "curl -s -Z --parallel-immediate --parallel-max 40 'policy.local/[1-{}]'"
    waiting = asyncio.create_task(say(box, many.format(MAX_OPEN)))
    questions = [await harness.questions.get() for _ in range(MAX_OPEN)]
    assert (await fetch(box, "policy.local"))[0] == 429
    for question in questions:
        question.answer.set_result({"status": 200, "body": "1"})
    assert await waiting == "1" * MAX_OPEN


def test_questions_are_limited_in_rate(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(advisor.time, "monotonic", lambda: now[0])
    desk = advisor.Desk("route", None)

    def admitted():
        return sum(desk.enter() and not desk.leave() for _ in range(2 * BURST))

    assert admitted() == BURST
    now[0] += 1
    assert admitted() == advisor.PER_SECOND


async def test_a_question_ends_with_its_asker_or_with_the_gateway(harness, runtime):
    box = await runtime.start(plan(NOTHING, advisor="manual"))
    asking = asyncio.create_task(say(box, "curl -s policy.local & echo $! >/tmp/pid; wait"))
    question = await harness.questions.get()
    await say(box, "until kill $(cat /tmp/pid); do sleep 0.01; done")
    await asking
    await until(question.answer.cancelled)

    asking = later(box, "policy.local")
    question = await harness.questions.get()
    box.supervision._link.close()
    status, body = await asking
    assert (status, body["error"]) == (503, "gateway_unavailable")
    assert question.answer.cancelled()


async def test_denials_say_how_to_ask_and_a_new_host_is_never_dialled(harness, runtime, serve):
    serve(API)
    servers = serve(NEW), serve(NEW, port=80, tls=False), serve(NEW, port=8443)
    box = await runtime.start(wanted := plan(allows(API, "GET /a")))
    status, body = await fetch(box, f"https://{API}/b")
    assert (status, body["next_steps"], body.get("agent_guidance")) == (403, [], None)
    assert (await run(box, f"curl https://{NEW}"))[0] == 7

    await box.update(wanted._replace(advisor="manual"))
    for url in (f"https://{API}/b", f"https://{NEW}/b", f"http://{NEW}/b", "nowhere.example/b"):
        status, body = await fetch(box, url)
        assert (status, body["error"], body["path"]) == (403, "policy_denied", "/b")
        assert body["next_steps"][-1]["url"] == "http://policy.local/v1/proposals"
        assert "propose" in body["agent_guidance"]
    assert (await run(box, f"curl https://{NEW}:8443"))[0] == 7
    assert (await run(box, f"echo '\\0' | curl telnet://{NEW}:443"))[1] == ""
    assert [server.connections for server in servers] == [0, 0, 0]
    assert harness.questions.empty()

    await box.stop()
    new = [r for r in harness.records(wanted) if r["dst_endpoint"]["domain"] == NEW]
    assert {record["action"] for record in new} == {"Denied"}
    assert [record["class_uid"] for record in new] == [4001, 4002, 4002, 4001, 4001]


@VERSIONS
@pytest.mark.parametrize("size", [0, 5 << 20])
async def test_a_held_request_completes_under_the_new_policy(
    harness, runtime, serve, version, size
):
    server = serve(NEW, lambda request: Reply(b'"done"'))
    box = await runtime.start(wanted := plan(NOTHING, advisor="ask"))
    digest = await say(box, f"head -c {size} /dev/urandom | tee /tmp/body | sha256sum")
    sending = "-T /tmp/body" if size else "-X PUT"
    asking = later(box, f"{version} {sending} 'https://{NEW}/a/../b?token=1'")
    question = await harness.questions.get()
    assert (question.kind, server.connections) == ("hold", 0)
    assert question.fields == {
        "binary": "/usr/bin/curl",
        "host": NEW,
        "port": 443,
        "scheme": "https",
        "method": "PUT",
        "path": "/b",
        "rule": "",
        "operation": "",
    }
    await box.update(wanted._replace(policy=policy(allows(API, "GET /"))))  # not yet
    keys = [provider(SECRET, rest(NEW, rules=[{"allow": {"method": "GET", "path": "/"}}]))]
    await box.update(wanted._replace(policy=policy(allows(NEW, "PUT /b")), providers=keys))
    question.answer.set_result(APPROVED)
    assert await asking == (200, "done")
    [request] = server.requests
    assert request.target == "/b?token=1"
    assert request.headers["authorization"] == f"Bearer {SECRET}"
    assert hashlib.sha256(request.body).hexdigest() == digest.split()[0]


async def test_a_held_body_stays_with_its_sender(dialler, harness):
    inside = await dialler(NOTHING, advisor="ask")
    sock = inside.connect(NEW, 80)
    sock.sendall(f"PUT / HTTP/1.1\r\nHost: {NEW}\r\nContent-Length: {1 << 30}\r\n\r\n".encode())
    await harness.questions.get()
    sock.settimeout(0.5)
    with pytest.raises(TimeoutError):
        sock.sendall(bytes(64 << 20))


@VERSIONS
async def test_an_answer_alone_lets_nothing_through(harness, runtime, serve, version):
    server = serve(API)
    box = await runtime.start(wanted := plan(allows(API, "GET /a"), advisor="ask"))
    for answer in ({"status": "rejected", "id": "c2", "reason": "not today"}, APPROVED):
        asking = later(box, f"{version} https://{API}/b")
        question = await harness.questions.get()
        assert question.fields["rule"] == wanted.policy.rules[0].key
        question.answer.set_result(answer)
        status, body = await asking
        told = body["status"], body["chunk_id"], body["rejection_reason"]
        assert (status, told) == (403, tuple(answer.values()))
    assert server.requests == []
    await box.stop()
    assert [record["action"] for record in harness.records(wanted)].count("Denied") == 2


async def test_an_approved_host_still_has_its_address_checked(harness, runtime, lab, serve):
    lab.host(inner := "db.held.example", internal=True)
    server = serve(inner)
    box = await runtime.start(wanted := plan(NOTHING, advisor="ask"))
    asking = later(box, f"https://{inner}/")
    question = await harness.questions.get()
    await box.update(wanted._replace(policy=policy(allows("*.held.example", "GET /"))))
    question.answer.set_result(APPROVED)
    assert (await asking)[1]["error"] == "ssrf_denied"
    assert server.connections == 0


async def test_a_request_that_is_judged_by_its_body_is_held_too(harness, runtime, serve):
    def calls(*methods):
        rules = [{"allow": {"method": method}} for method in methods]
        endpoint = rest(API, rules=rules, deny_rules=[{"method": "wipe"}])
        return rule(endpoint | {"protocol": "json-rpc"})

    def call(method):
        text = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method})
        return later(box, f"--json '{text}' https://{API}/")

    server = serve(API)
    box = await runtime.start(wanted := plan(calls("read"), advisor="ask"))
    assert (await call("wipe"))[0] == 403
    asking = call("write")
    question = await harness.questions.get()
    assert question.fields["operation"] == "write"
    await box.update(wanted)
    await box.update(wanted._replace(policy=policy(calls("read", "write"))))
    question.answer.set_result(APPROVED)
    assert (await asking)[0] == 200
    assert [json.loads(request.body)["method"] for request in server.requests] == ["write"]


async def test_what_no_rule_could_allow_is_not_held(harness, runtime, serve):
    serve(API)
    document = allows(API, "GET /a", deny_rules=[{"method": "*", "path": "/admin"}])
    box = await runtime.start(plan(document, advisor="ask"))
    for arguments in (f"https://{API}/admin", f"-H 'Host: {NEW}' https://{API}/b"):
        assert (await fetch(box, arguments))[0] == 403
    assert harness.questions.empty()


async def test_a_request_whose_sender_has_left_is_not_sent(dialler, harness, serve):
    server = serve(NEW, port=80, tls=False)
    inside = await dialler(NOTHING, advisor="ask")
    socks, questions = [inside.connect(NEW, 80) for _ in range(MAX_OPEN + 1)], []
    for number, sock in enumerate(socks):
        sock.sendall(f"POST /{number} HTTP/1.1\r\nHost: {NEW}\r\n\r\n".encode())
        if number < MAX_OPEN:
            questions.append(await harness.questions.get())
    assert socks[-1].recv(12) == b"HTTP/1.1 403"  # one too many

    await inside.change(rule({"host": NEW, "port": 80}))
    socks[0].close()
    socks[1].close()
    questions[0].answer.set_result(APPROVED)
    await until(questions[1].answer.cancelled)
    questions[2].answer.set_result(APPROVED)
    assert await asyncio.to_thread(socks[2].recv, 12) == b"HTTP/1.1 200"
    assert [request.path for request in server.requests] == ["/2"]


@pytest.mark.parametrize("first", ["", "manual"], ids=["turned on later", "on from the start"])
async def test_the_guide_is_there_while_the_advisor_is_on(runtime, work, first):
    listing = "cd /etc; ls -A | grep -vx openshell; cat hosts os-release; cat shadow || echo no"
    plain = await runtime.start(plan(NOTHING))
    box = await runtime.start(wanted := plan(NOTHING, advisor=first, host=Host({}, str(work))))
    await box.update(wanted._replace(advisor="manual"))
    path = (await fetch(box, NEW))[1]["next_steps"][0]["path"]
    assert path == "/etc/openshell/skills/policy_advisor.md" or not first
    assert "/v1/prove" in await say(box, f"cat {path}")
    for pointer in ("/AGENTS.md", path.replace("policy_advisor.md", "policy-advisor/SKILL.md")):
        assert "/v1/prove" in await say(box, f"cat $(grep -o '/[^ ]*advisor.md' {pointer})")
    assert (await run(box, f"echo x >>{path} || echo x >/AGENTS.md || touch /etc/x"))[0]
    assert await say(box, listing) == await say(plain, listing)
    assert list(work.iterdir()) == []

    await box.update(wanted._replace(advisor=""))
    assert await run(box, f"cat {path} /AGENTS.md 2>/dev/null") == (1, "", "")


def test_the_guides_examples_are_accepted():
    guide = (files("nacre._gateway.runtime") / "guide.md").read_text()
    proposal = json.loads(re.search(r"(?s)```json(.*?)```", guide)[1])
    assert submitted(json.dumps(proposal))[1]
    [endpoint] = proposal["operations"][0]["addRule"]["rule"]["endpoints"]
    rows = re.findall(r"(?m)^\| `([a-z-]+)` \|.*\| (`.*`) \|$", guide)
    assert len(rows) == 5
    for protocol, examples in rows:
        rules = [{"allow": json.loads(text)} for text in re.findall("`(.*?)`", examples)]
        endpoint |= {"protocol": protocol, "rules": rules}
        assert len(submitted(json.dumps(proposal))[1][0].endpoints[0].rules) == len(rules)
