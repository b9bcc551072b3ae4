"""A supervisor on a distant engine calls a middleware service itself."""

import contextlib
import json
import shutil

import pytest

from tests.engines.test_container_distant import policy, site  # noqa: F401
from tests.gateway.middleware.service import ALLOW, HOST, REQUESTS, Service, manifest
from tests.lab.gateway import eventually

pytestmark = pytest.mark.timeout(900)


def test_a_distant_supervisor_reaches_the_service_with_its_token(lab, serve, request):
    lab.host(HOST)  # before any container gets its copy of the hosts file
    user, server = request.getfixturevalue("site"), serve("docs.example")
    user.folder_of_state = user.state / "gateway"
    entry = {"middleware": "guard", "endpoints": {"include": [server.name]}}
    rules = user.policy(json.loads(policy()) | {"network_middlewares": {"guard": entry}})
    with contextlib.closing(Service(lab, user, guard=manifest(REQUESTS))) as service:
        service.on_request = lambda asked: ALLOW | {"body": asked.body.upper(), "has_body": True}
        settings, log = user.home / "gateway.toml", user.home / "gateway.log"
        settings.write_text(service.settings(tls_ca_cert_path=shutil.copy(lab.ca_file, user.home)))
        user.own_files()
        with log.open("w") as file:
            serving = (user.program, "gateway", "serve", "--config", settings)
            gateway = user.start(*user._as_owner, *serving, stderr=file)
        eventually(lambda: "is serving" in log.read_text() or gateway.poll() is not None)
        made = user.create("box", "--policy", rules)
        assert made.returncode == 0, made.stderr
        user.out(f"curl -fsS -d word {server.url}")
    assert server.requests[0].body == b"WORD" and "supervisor" in user.containers()
    assert service.calls[-1]["sandbox_id"] == service.asked[0].context.sandbox_id
