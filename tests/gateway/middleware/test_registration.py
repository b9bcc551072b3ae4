"""What the gateway does about a service: at its start, for a policy, and with tokens."""

import contextlib
import os
import sys

import pytest
import yaml

from nacre._gateway.middleware.config import MiddlewareService
from nacre._sdk.errors import NacreError
from tests.gateway.middleware.conftest import API, Box, stages
from tests.gateway.middleware.service import (
    ALLOW,
    HOST,
    PORT,
    REPLIES,
    REQUESTS,
    STREAM,
    Service,
    inspect,
    manifest,
)
from tests.lab import Reply, namespaces, need
from tests.lab.gateway import eventually
from tests.lab.inside import rest, rule
from tests.lab.wire import ask, message, read_until
from tests.samples import samples

FAST_ROTATION = """
from nacre._gateway import extensions
extensions.ROTATE_SECONDS = 1
from nacre._cli import main
main()
"""


def guarded(name="guard", *endpoints, **more):
    return rule(rest(API), *endpoints, network_middlewares=stages((name, [API], more)))


@pytest.fixture
def guard(lab, fresh_gateway):
    with contextlib.closing(Service(lab, fresh_gateway, guard=manifest(REQUESTS, REPLIES))) as one:
        yield one


@pytest.mark.parametrize(
    ("described", "settings", "words"),
    [
        (manifest(), {}, "no bindings"),
        (manifest((1, 2)), {}, "operation 1 in phase 2, which is not supported"),
        (manifest(REQUESTS, REQUESTS), {}, "two bindings"),
        (manifest(REQUESTS, size=0), {}, "no max_payload_bytes"),
        (manifest(REQUESTS, request_timeout={"seconds": 31}), {}, "from 10ms to 30s"),
        ({"bindings": manifest(REQUESTS)["bindings"]}, {}, "protocol_version"),
        (None, {"grpc_endpoint": f"https://{HOST}:1"}, "UNAVAILABLE"),
    ],
)
def test_a_gateway_does_not_start_without_a_usable_service(
    fresh_gateway, guard, described, settings, words
):
    guard.manifests["guard"] = described
    (path := fresh_gateway.home / "gateway.toml").write_text(guard.settings(**settings))
    result = fresh_gateway.cli("gateway", "serve", "--config", path)
    (fresh_gateway.folder_of_state / "gateway.db").unlink(missing_ok=True)  # nothing to clear up
    assert result.returncode and words in result.stderr and "Traceback" not in result.stderr


def test_a_service_needs_tcp_and_a_name_of_its_own():
    assert MiddlewareService(name="a", grpc_endpoint="https://a:1").seconds == 0.5
    with pytest.raises(ValueError, match="over TCP"):
        MiddlewareService(name="a", grpc_endpoint="unix:///a")
    with pytest.raises(ValueError, match="built-in"):
        MiddlewareService(name="openshell/regex", grpc_endpoint="https://a:1")


def test_the_service_checks_each_policy_that_names_it(fresh_gateway, guard):
    def refusals(policy):
        path = user.policy(policy)
        commands = (
            ("sandbox", "create", "--policy", path, "--detach", "--", "true"),
            ("policy", "set", "box", "--policy", path),
            ("policy", "set", "--global", "--yes", "--policy", path),
        )
        results = [user.cli(*words) for words in commands]
        assert all(result.returncode for result in results)
        return [result.stderr for result in results]

    user = fresh_gateway
    user.serve(guard.settings())
    guard.on_config = lambda asked: {"valid": "good" in asked.config, "reason": "say\ngood"}
    user.create("box", policy=yaml.safe_dump(guarded(config={"good": 1})))
    assert {claims["caller_kind"] for claims in guard.calls} == {"gateway"}
    for said in refusals(guarded(config={"bad": 1})):
        assert "network_middlewares.stage9.config" in said and "guard refuses it: say" in said
    assert all("[[middleware]]" in said for said in refusals(guarded("absent")))
    with pytest.raises(NacreError, match="over 64 KiB"):
        user.create("other", policy=yaml.safe_dump(guarded(config={"good": "x" * 65536})))
    guard.close()
    with pytest.raises(NacreError, match="could not check the policy"):
        user.create("other", policy=yaml.safe_dump(guarded(config={"good": 1})))
    run = user.run("--policy", user.policy(guarded()), "--", "true")
    assert run.returncode == 125 and "`nacre run` has no gateway" in run.stderr


def test_tokens_rotate_under_a_running_stream_and_outlast_the_gateway(fresh_gateway, guard, serve):
    def endless():
        while True:
            yield os.read(more, 1)

    user, (more, feed) = fresh_gateway, os.pipe()
    serve(API, lambda request: Reply(endless() if request.query else "fine"))
    (path := user.home / "gateway.toml").write_text(guard.settings())
    process = user.start(sys.executable, "-c", FAST_ROTATION, "gateway", "serve", "--config", path)
    assert "is serving" in process.stderr.readline()
    box, guard.on_head = Box(user, guarded()), inspect(STREAM)
    stream = box.tls(API)
    stream.sendall(message("GET", "/?endless", API))
    read_until(stream)

    def token():
        assert ask(box.tls(API), message("GET", "/", API)).body == b"fine"
        return guard.calls[-1]["token"]

    first = token()
    eventually(lambda: token() != first)
    os.write(feed, b"a")
    assert read_until(stream, b"a\r\n")
    everything = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rs eyJ /run /tmp /etc/nacre"
    assert first[:60] not in user.run_in(box.name, "sh", "-c", everything).stdout
    assert user.cli("policy", "set", box.name, "--policy", user.policy(rule()), "--wait").stdout
    eventually(lambda: guard.streams[0][-1][0] == "session_end")
    assert guard.streams[0][-1][1].reason == 3  # POLICY_RELOAD
    user.cli("policy", "set", box.name, "--policy", user.policy(guarded()), "--wait")
    user.kill()
    assert token()

    user.serve("version = 1")  # the service is no longer registered
    curl = (need("curl"), "-fsS", f"https://{API}")
    eventually(lambda: user.run_in(box.name, *curl).returncode)


def test_no_rule_lets_a_sandbox_reach_a_service(fresh_gateway, guard, serve, lab):
    user, address = fresh_gateway, lab.host(HOST)
    with namespaces.HOSTS.open("a") as hosts:
        hosts.write(f"{address} alias.example\n")
    user.serve(guard.settings())
    serve(HOST, port=PORT + 1)
    names, ports = (HOST, "alias.example", address), [PORT, PORT + 1]
    endpoints = [{"host": name, "port": port, "tls": "skip"} for name in names for port in ports]
    user.create("box", policy=yaml.safe_dump(rule(*endpoints)))
    for name in names:
        curl = (need("curl"), "-ksS", "-o", "/dev/null", "-w", "%{time_appconnect}")
        barred, beside = (user.run_in("box", *curl, f"https://{name}:{port}") for port in ports)
        assert float(barred.stdout) == 0 < float(beside.stdout)  # the TLS handshake
    eventually(lambda: "a middleware service" in user.cli("logs", "box").stdout)


def test_openshells_sample_policy_works_with_a_service_of_its_name(fresh_gateway, lab, serve):
    def filtered(asked):
        body = asked.body
        for term in asked.config["terms"]:
            body = body.replace(term.encode(), asked.config["replacement"].encode())
        return ALLOW | {"body": body, "has_body": True}

    (policy,) = samples("policies/supervisor-middleware-content-guard.yaml").values()
    user, servers = fresh_gateway, [serve("httpbin.org"), serve("httpbingo.org")]
    manifests = {"content-guard-example": manifest(REQUESTS)}
    with contextlib.closing(Service(lab, user, **manifests)) as service:
        service.on_request = filtered
        user.serve(service.settings())
        user.create("box", policy=policy.read_text())
        for server in servers:
            user.run_in("box", need("curl"), "-d", "a prototype-secret", f"{server.url}/anything")
    assert [one.requests[0].body for one in servers] == [b"a [FILTERED]", b"a prototype-secret"]
