"""The team's console over plain HTTPS. `tests/console/test_team.py` has the browser."""

import json
import socket
import ssl
import time
from contextlib import closing

import httpx
import pytest

from nacre._api import pb
from nacre._gateway.console import logins
from nacre._gateway.rpc import Caller
from tests.gateway.test_console import Visitor
from tests.lab import need
from tests.lab.gateway import GatewayUser, eventually
from tests.lab.oidc import ADMIN, USER


@pytest.fixture
def stranger(provider):
    with provider.browser() as page:
        page.base_url = page.headers["origin"] = provider.console_url
        yield page


def post(page, name, workspace="default", **body):
    return page.post(f"/api/{name}", json=body, headers={"nacre-workspace": workspace})


def returned(provider, link, subject="alice"):
    query = httpx.URL(provider.sign_in(link, subject)).params
    return {"code": query["code"], "state": query["state"]}


def begin(page):
    return httpx.URL(post(page, "begin").json()["url"])


def test_a_code_signs_in_once_in_the_browser_that_asked(team, provider, stranger):
    provider.account("alice", [USER], preferred_username="Alice")
    proof, own = returned(provider, begin(stranger)), dict(stranger.cookies)
    state = begin(stranger).params["state"]

    assert "did not begin in this browser" in post(stranger, "login", **proof).text
    assert "invalid_grant" in post(stranger, "login", code=proof["code"], state=state).text  # PKCE
    stranger.cookies = own
    reply = post(stranger, "login", **proof)

    marks = set(reply.headers["set-cookie"].lower().split("; "))
    assert {"secure", "httponly", "samesite=strict", "path=/"} <= marks
    assert reply.headers["set-cookie"].startswith("__Host-") and set(reply.json()) == {"key"}
    assert post(stranger, "about").status_code == 401
    stranger.headers["nacre-key"] = reply.json()["key"]
    assert post(stranger, "about").json()["user"] == "Alice"
    assert post(stranger, "login", **proof).status_code == 401
    log = "".join(map(str, team.call("ListEvents", gateway_log=True)))
    assert "user:alice signed in to the console" in log


def test_another_nonce_no_role_and_the_owner_s_link_are_refused(team, provider, stranger):
    provider.account("alice", [USER])
    proof = returned(provider, begin(stranger).copy_set_param("nonce", "other"))
    assert "from another sign-in" in post(stranger, "login", **proof).text

    reply = post(stranger, "login", **returned(provider, begin(stranger), "roleless"))
    assert reply.status_code == 403 and "has no role" in reply.text
    link = team.call("OpenConsole").url
    assert post(stranger, "login", token=link.partition("=")[2]).status_code == 400
    assert post(stranger, "login", **returned(provider, begin(stranger))).status_code == 200


def test_it_answers_only_at_its_own_url(team, provider, stranger):
    def status(**headers):
        return stranger.post("/api/begin", json={}, headers=headers).status_code

    assert status(origin=provider.console_url.replace("https", "http")) == 403
    assert status(origin=provider.issuer) == 403
    assert status(host="other.example.org", origin="https://other.example.org") == 421
    assert status() == 200
    assert "default-src 'none'" in stranger.get("/").headers["content-security-policy"]
    with team.connect(provider.token("alice", [USER])) as alice:
        opened = alice.rpc.OpenConsole(pb.OpenConsoleRequest())
    assert opened == pb.OpenConsoleResponse(url=provider.console_url)


def test_a_sign_in_follows_its_token(team, provider):
    provider.set(seconds=5)
    provider.account("erin", [ADMIN])
    provider.account("gone", [USER])
    renewed, dismissed = team.console("erin"), team.console("gone")
    provider.set(refresh=False)
    plain = team.console("erin")
    assert all("rows" in json.loads(line) for line in post(plain, "decisions").iter_lines())
    time.sleep(1)  # that stream ended with the last of the three tokens

    provider.set(seconds=3600, refresh=True)
    provider.account("erin", [USER])
    provider.account("gone", [])
    with provider.down():
        assert post(renewed, "about").status_code == 503
    assert post(renewed, "about").json()["may"] == {"decide": False, "platform": False}
    assert post(plain, "about").status_code == post(dismissed, "about").status_code == 401

    cookies, _ = dict(renewed.cookies), provider.requests()
    assert post(renewed, "logout").status_code == 200
    assert ["/token/revocation", "", 200] in provider.requests()
    renewed.cookies = cookies
    assert post(renewed, "about").status_code == 401


def test_the_lab_tells_nothing_of_the_host_s_files(team, provider, tmp_path):
    (tmp_path / "where-it-leads").touch()
    (link := tmp_path / "link").symlink_to("where-it-leads")
    rule = {"binaries": [{"path": str(link)}], "endpoints": [{"host": "a.example", "port": 443}]}
    policy = json.dumps({"version": 1, "network_policies": {"a": rule}})
    action = {"title": "", "program": str(link), "url": "https://b.example"}
    asked = {"policy": policy, "actions": [action]}
    provider.account("root", [ADMIN])

    own = str(Visitor(team.call("OpenConsole").url).sign_in().ask("lab/play", **asked))
    guest = post(team.console("root"), "lab/play", **asked).raise_for_status().text

    assert "where-it-leads" in own and "where-it-leads" not in guest


def test_it_can_use_the_gateway_s_own_ca_and_names_a_busy_port(lab, provider, tmp_path_factory):
    settings = f"""version = 1
        tcp.listen = "127.0.0.1:17681"
        oidc.issuer = "{provider.issuer}"
        console = {{listen = "127.0.0.1:8445", url = "https://LocalHost:8445/"}}
        """
    with closing(GatewayUser(lab, tmp_path_factory.mktemp("operator"))) as gateway:
        (gateway.work / "g.toml").write_text(settings)
        with socket.create_server(("127.0.0.1", 8445)):
            refused = gateway.cli("gateway", "serve", "--config", "g.toml")
        assert refused.returncode == 1 and "Traceback" not in refused.stderr
        assert "cannot listen on 127.0.0.1:8445" in refused.stderr

        gateway.serve(settings)
        trust = ssl.create_default_context(cadata=gateway.cli("gateway", "print-ca").stdout)
        assert httpx.get("https://localhost:8445", verify=trust, trust_env=False).is_success


def test_one_user_s_sign_ins_do_not_push_out_another_s():
    known = logins.Logins()
    alice, *bobs = (
        known.add(logins.Login(Caller(name, False)))
        for name in ["alice", *["bob"] * (logins.MAX_KEPT + 1)]
    )
    assert [each.valid for each in (alice, *bobs[:2])] == [True, False, True]


def test_its_port_is_closed_to_sandboxes(team, serve):
    twin = serve(team.provider.gateway_host, port=8444)
    endpoint = {"host": team.provider.gateway_host, "ports": [8443, 8444], "tls": "skip"}
    rule = {"binaries": [{"path": need("curl")}], "endpoints": [endpoint]}
    team.create("inside", policy=json.dumps({"version": 1, "network_policies": {"all": rule}}))

    assert team.run_in("inside", need("curl"), "-sk", twin.url).returncode == 0
    assert team.run_in("inside", need("curl"), "-sk", team.provider.console_url).returncode != 0
    eventually(lambda: "8443 is a blocked" in str([*team.call("ListEvents", sandbox="inside")]))
    team.call("DeleteSandbox", name="inside")
