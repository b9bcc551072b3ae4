"""The console over plain HTTP: who gets in, and from where. `tests/console` has the browser."""

import asyncio
import http.client
import http.server
import json
import os
import socketserver
import subprocess
import sys
import threading
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from nacre._api import pb
from nacre._gateway.config import Config
from nacre._gateway.console import calls, logins, service, views
from nacre._gateway.errors import Denied
from nacre._gateway.rpc import Call, Caller
from tests.lab import namespaces, need
from tests.lab.gateway import eventually

ALICE = Caller("alice", local=False)
CALLS = [*views.VIEWS, "lab/start", "lab/play", "lab/review", "decisions", "logout"]


class Visitor:
    """Sends what the page would. A header given as None is left out."""

    def __init__(self, url):
        self.url = urlsplit(url)
        self.token = self.url.fragment.removeprefix("login=")
        self.headers = {"Host": self.url.netloc, "Origin": f"http://{self.url.netloc}"}

    def open(self, method, path, body=None, **changed):
        headers = self.headers | {name.replace("_", "-"): text for name, text in changed.items()}
        connection = http.client.HTTPConnection(self.url.netloc, timeout=60)
        connection.request(method, path, body, {k: v for k, v in headers.items() if v is not None})
        return connection.getresponse()

    def post(self, name, body=None, **changed):
        body = body if isinstance(body, bytes) else json.dumps(body or {})
        return self.open("POST", f"/api/{name}", body, **changed)

    def ask(self, name, **body):
        reply = self.post(name, body)
        assert reply.status == 200, reply.read()
        return json.load(reply)

    def sign_in(self):
        reply = self.post("login", {"token": self.token})
        assert reply.status == 200
        self.cookie = reply.headers["set-cookie"]
        self.headers["Cookie"] = self.cookie.partition(";")[0]
        self.headers["Nacre-Key"] = json.load(reply)["key"]
        return self


@pytest.fixture
def stranger(gateway):
    return Visitor(gateway.call("OpenConsole").url)


@pytest.fixture
def visitor(gateway):
    return Visitor(gateway.call("OpenConsole").url).sign_in()


def test_a_link_signs_in_once(gateway, stranger):
    assert stranger.post("login", {"token": stranger.token[:-1]}).status == 401

    stranger.sign_in()

    assert stranger.ask("about")["user"] == gateway.call("GetCurrentUser").subject
    assert {"httponly", "samesite=strict"} <= set(stranger.cookie.lower().split("; "))
    assert stranger.post("login", {"token": stranger.token}).status == 401
    log = "".join(str(batch) for batch in gateway.call("ListEvents", gateway_log=True))
    assert "signed in to the console" in log
    assert stranger.token not in log + (gateway.folder_of_state / "gateway.log").read_text()


@pytest.mark.parametrize("name", CALLS)
def test_each_console_call_needs_both_the_cookie_and_its_key(visitor, stranger, name):
    other = stranger.sign_in().headers

    assert visitor.post(name, Cookie=None).status == 401
    assert visitor.post(name, Nacre_Key=None).status == 401
    assert visitor.post(name, Nacre_Key=other["Nacre-Key"]).status == 401
    assert visitor.post(name, Nacre_Key="é").status == 401
    assert visitor.post(name).status != 401


def test_the_console_takes_calls_only_from_its_own_origin(stranger):
    host, port = stranger.url.hostname, stranger.url.port
    others = [None, "null", f"http://{host}", f"http://{host}:{port + 1}", f"https://{host}:{port}"]
    others += [f"http://127.0.0.1:{port}", f"http://{host}:{port}.example.org"]

    for origin in others:
        assert stranger.post("login", {"token": stranger.token}, Origin=origin).status == 403
    visitor = stranger.sign_in()
    for origin in others:
        assert visitor.post("sandboxes", Origin=origin).status == 403
    preflight = visitor.open("OPTIONS", "/api/sandboxes", Origin=others[3])
    assert preflight.status == 403 and "access-control-allow-origin" not in preflight.headers
    assert visitor.open("GET", "/api/sandboxes", Origin=None).status == 404
    assert visitor.post("sandboxes").status == 200


def test_the_console_answers_only_to_its_own_host(gateway, visitor):
    port = visitor.url.port
    for name in ("rebound.example.org", "localhost", "127.0.0.1", "host.nacre.internal"):
        host = f"{name}:{port}"
        assert visitor.open("GET", "/", Host=host, Origin=None).status == 421
        assert visitor.post("sandboxes", Host=host, Origin=f"http://{host}").status == 421

    tunnel = urlsplit(gateway.call("OpenConsole").tunnel_url).netloc
    assert visitor.post("sandboxes", Host=tunnel, Origin=f"http://{tunnel}").status == 200
    assert visitor.open("GET", "/", Origin=None).status == 200


def test_every_reply_forbids_framing_inline_script_and_other_hosts(stranger):
    replies = [stranger.open("GET", path) for path in ("/", "/main.js", "/../server.py")]
    replies += [stranger.post("about"), stranger.post("about", Host="example.org")]

    assert [reply.status for reply in replies] == [200, 200, 404, 401, 421]
    for reply in replies:
        rules = reply.headers["content-security-policy"].split("; ")
        assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(rules)
        assert reply.headers["x-content-type-options"] == "nosniff"


def test_signing_out_ends_that_sign_in_and_its_stream(visitor, stranger):
    other, stream = stranger.sign_in(), visitor.post("decisions")
    assert "rows" in json.loads(stream.readline())

    visitor.ask("logout")

    assert all("rows" in json.loads(line) for line in stream)  # and so it has an end
    assert (visitor.post("about").status, other.post("about").status) == (401, 200)


def test_links_and_sign_ins_expire_and_are_limited_in_number(monkeypatch):
    clock = SimpleNamespace(time=lambda: now)
    monkeypatch.setattr(logins, "time", clock)
    now, known = 0, logins.Logins()
    early, late = (known.invite(ALICE, same_user=False) for _ in range(2))

    now = logins.LINK_SECONDS - 1
    login = known.redeem(early, False)
    now += 1
    assert known.redeem(late, False) is None
    assert known.find(login.cookie, login.key).caller == ALICE
    now += logins.LOGIN_SECONDS
    assert known.find(login.cookie, login.key) is None

    made = [known.redeem(known.invite(ALICE, False), False) for _ in range(logins.MAX_KEPT + 1)]
    assert [each.valid for each in made[:2]] == [False, True]


def test_the_link_on_a_browsers_command_line_is_useless_to_other_users(gateway, tmp_path):
    browser, seen = tmp_path / "browser", tmp_path / "seen"
    browser.write_text(f'#!/bin/sh\necho "$1" > {seen}\n')
    browser.chmod(0o755)

    ran = gateway.cli("console", env={"BROWSER": browser})

    assert ran.returncode == 0 and "login=" not in ran.stdout + ran.stderr
    visitor = Visitor(seen.read_text().strip())
    if os.geteuid() == 0:
        origin = visitor.headers["Origin"]

        def status(token):
            options = ("-so/dev/null", "-w%{http_code}", f"-HOrigin: {origin}")
            body = ("-d", json.dumps({"token": token}), f"{origin}/api/login")
            return gateway.bare(need("curl"), *options, *body, user=4243, cwd="/").stdout

        assert status(visitor.token) == "401"
        assert status(Visitor(gateway.call("OpenConsole").url).token) == "200"
    visitor.sign_in()


def test_with_no_browser_the_command_prints_a_link(gateway):
    plain, tunnel = gateway.cli("console"), gateway.cli("console", "--tunnel")
    failing = gateway.cli("console", env={"BROWSER": "/bin/false"})

    visitor = Visitor(plain.stdout.strip()).sign_in()
    Visitor(failing.stdout.strip()).sign_in()
    assert f"ssh -N -L {visitor.url.port}:{visitor.url.netloc} " in tunnel.stderr
    assert urlsplit(tunnel.stdout).hostname.endswith(".localhost")


def test_a_caller_from_another_machine_cannot_open_it():
    call = Call(SimpleNamespace(config=Config(1)), ALICE)
    with pytest.raises(Denied, match="own machine"):
        asyncio.run(service.open_console(call, pb.OpenConsoleRequest()))


def test_no_sandbox_reaches_the_console(fresh_gateway):
    """Under the gateway or `nacre run`: by the host alias, by a name, or by its address."""
    gateway = fresh_gateway
    gateway.create("early")
    console = Visitor(gateway.call("OpenConsole").url).url
    with namespaces.HOSTS.open("a") as hosts:
        hosts.write(f"{console.hostname} console.example.org\n")

    class Other(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nanother server")

    def tried(run, host, port):
        ran = run(need("curl"), "-sS", "--max-time", "60", f"http://{host}:{port}/")
        return ran.stdout if ran.returncode == 0 and "error" not in ran.stdout else "refused"

    with socketserver.TCPServer(("127.0.0.1", 0), Other) as other:
        threading.Thread(target=other.serve_forever, args=[0.05], daemon=True).start()
        ports = [console.port, other.server_address[1]]
        names = ["host.nacre.internal", "console.example.org"]
        rule = {
            "binaries": [{"path": "/**"}],
            "endpoints": [{"host": n, "ports": ports} for n in names],
        }
        policy = gateway.policy({"version": 1, "network_policies": {"all": rule}})
        gateway.call(
            "SetPolicy", sandbox="early", policy=pb.Document(text=policy.read_text()), wait=True
        )
        for run in (
            lambda *command: gateway.run_in("early", *command),
            lambda *command: gateway.run("--policy", policy, "--", *command),
        ):
            assert tried(run, names[0], ports[1]) == "another server"
            for host in (*names, console.hostname):
                assert tried(run, host, console.port) == "refused", host
        other.shutdown()

    def log():
        return "".join(str(batch) for batch in gateway.call("ListEvents", sandbox="early"))

    eventually(lambda: "console.example.org" in log())
    assert f"port {console.port} is a blocked control-plane port" in log()
    assert tried(gateway.bare, names[1], console.port).startswith("Open the link")


def test_a_gateway_stops_under_an_open_stream_and_the_next_knows_no_sign_in(fresh_gateway):
    before = Visitor(fresh_gateway.call("OpenConsole").url).sign_in()
    stream = before.post("decisions")
    stream.readline()

    assert fresh_gateway.cli("gateway", "stop").returncode == 0

    stream.read()
    after = Visitor(fresh_gateway.call("OpenConsole").url)
    halves = {"Cookie": before.headers["Cookie"], "Nacre_Key": before.headers["Nacre-Key"]}
    assert after.post("about", **halves).status == 401
    assert "ERROR" not in (fresh_gateway.folder_of_state / "gateway.log").read_text()


@pytest.mark.parametrize(
    ("name", "body", "status", "said"),
    [
        ("sandboxes", b"{", 400, "cannot be read"),
        ("sandboxes", b'{"sandbox": "\xff"}', 400, "cannot be read"),
        ("login", b'{"token": "a", "b":' + b"[" * 2000, 413, "over 1024 bytes"),
        ("sandboxes", {"extra": 1}, 400, "unknown field"),
        ("reach", {"sandbox": "gone"}, 404, "not found"),
        ("revision", {"version": 2**40}, 400, "version"),
        ("revision", {"version": 7}, 404, "no revision 7"),
        ("decisions", {"after": {"id": -1}}, 400, "after"),
        ("approve", {"sandbox": "a", "id": "b", "review_token": ""}, 400, "review_token"),
        ("lab/play", {"policy": "#" * (1 << 20) + "#"}, 400, "policy"),
        ("lab/review", {"policy": "version: 9"}, 400, "version"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gets_a_reason(visitor, name, body, status, said):
    reply = visitor.post(name, body)

    assert reply.status == status
    assert said in json.load(reply)["error"]


def test_the_lab_reports_a_bad_request_beside_the_good_ones(visitor):
    state = visitor.ask("lab/start")["state"]
    good = state["actions"][0]
    faults = [{"url": "github"}, {"program": "gh"}, {"method": "P OST"}, {"headers": ["x"]}]
    state["actions"] = [good | fault for fault in ({}, *faults, {"url": good["url"] + " é"})]
    state["policy"] = "\ufeff" + state["policy"].replace("\n", "\r\n")

    verdicts = [result["verdict"] for result in visitor.ask("lab/play", **state)["results"]]

    assert verdicts == ["allow", *["invalid"] * len(faults), "deny"]


def test_a_decision_goes_to_the_apis_handler_as_the_person_who_signed_in(monkeypatch):
    seen = []

    async def handler(call, request):
        seen.append((call.caller, request.workspace_scope.workspace, request.review_token))
        return pb.DecideProposalResponse(proposal=pb.Proposal(id=request.id, status="approved"))

    visit = calls.Visit(Call(SimpleNamespace(spawn=asyncio.create_task), ALICE), "lab")
    monkeypatch.setattr(calls, "ROUTES", {"ApproveProposal": handler})

    reply = asyncio.run(views.approve(visit, views.Approval("coder", "7", "reviewed")))

    assert (reply["proposal"]["id"], seen) == ("7", [(ALICE, "lab", "reviewed")])


def test_a_gateway_loads_no_web_framework_until_the_console_is_opened():
    code = "import sys, nacre._gateway.serve; print({'starlette', 'uvicorn'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-I", "-c", code], text=True) == "set()\n"
