"""Signing in with the `nacre` command, and with our SDK and OpenShell's."""

import asyncio
import json
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme

from nacre._api import pb
from nacre._sdk.connection import Connection
from nacre.sdk import AsyncClient, Client, ClientCredentials, NacreError, Sandbox
from tests.lab.oidc import ADMIN, SECRET, USER

BROWSER = {"BROWSER": "/bin/true"}  # the test follows the link that the command prints
ROBOT = {"NACRE_OIDC_CLIENT_SECRET": SECRET}


def adding(team, *more):
    return "add", team.url, "--name", "work", "--oidc-issuer", team.provider.issuer, *more


def begin(person, *words, env=BROWSER):
    """The running command, and its link."""
    process = person.start(person.program, "gateway", *words, env=env)
    while not (line := process.stderr.readline()).startswith("  https://"):
        assert line, "it printed no link"
    return process, httpx.URL(line.strip())


def sign_in(person, team, *words, subject="alice"):
    team.provider.account(subject, [USER])
    process, link = begin(person, *(words or adding(team)))
    httpx.get(team.provider.sign_in(link, subject), trust_env=False).raise_for_status()
    assert process.wait() == 0, process.stderr.read()
    return link


def whoami(person, *flags, **options):
    ran = person.cli(*flags, "whoami", "-o", "json", **options)
    return json.loads(ran.stdout)["subject"] if ran.returncode == 0 else ran.stderr


def token_file(person):
    return person.home / ".config/nacre/gateways/work/oidc_token.json"


def stored(person, **changed):
    fields = json.loads(token_file(person).read_text()) | changed
    token_file(person).write_text(json.dumps(fields))
    return fields


def grants(provider):
    return [(kind, status) for path, kind, status in provider.requests() if path == "/token"]


def test_a_browser_signs_in_and_logout_revokes(team, provider, person):
    provider.account("alice", [USER])
    process, link = begin(person, *adding(team, "--oidc-scopes", "sandbox:read"))
    assert link.params["scope"] == "openid sandbox:read" and "prompt" not in link.params
    back = httpx.URL(provider.sign_in(link, "alice"))
    assert httpx.get(back.copy_set_param("state", "é"), trust_env=False).status_code == 404
    assert httpx.get(back, trust_env=False).status_code == 200
    said = "".join(process.communicate())

    assert process.returncode == 0 and whoami(person) == "alice"
    assert "Authenticated (OIDC)" in person.cli("status").stdout
    assert stat.S_IMODE(token_file(person).stat().st_mode) == 0o600
    before = stored(person)
    assert set(before) == {"access_token", "refresh_token", "expires_at", "issuer", "client_id"}
    assert before["access_token"] not in said and before["refresh_token"] not in said

    assert person.cli("gateway", "logout").returncode == 0
    status = person.cli("status")
    assert "Status: Connected\nAuthentication: Failed" in status.stdout
    assert "not signed in" in status.stderr and "`nacre gateway login work`" in status.stderr
    token_file(person).write_text(json.dumps(before | {"expires_at": 1}))
    assert "the sign-in to gateway 'work' has expired" in whoami(person)

    assert "has expired" in person.cli("sandbox", "exec", "-n", "any", "--", "true").stderr

    assert sign_in(person, team, "login", subject="bob").params["prompt"] == "login"
    team.call("AddWorkspaceMember", principal_subject="bob", role=pb.WORKSPACE_ROLE_USER)
    ran = person.cli("sandbox", "create", "--no-keep", "--", "echo", "for bob")
    assert ran.returncode == 0 and "for bob" in ran.stdout, ran.stderr


def test_with_no_browser_a_code_is_typed_on_another_device(team, provider, person):
    provider.account("dana", [USER])
    process, link = begin(person, *adding(team), env=BROWSER | {"OPENSHELL_NO_BROWSER": "1"})
    assert link.params["user_code"] in process.stderr.readline()
    provider.sign_in(link, "dana")

    assert process.wait() == 0 and whoami(person) == "dana"
    assert begin(person, "login", env={})[1].path == "/device"


def test_a_refusal_leaves_no_registration(team, provider, person):
    process, link = begin(person, *adding(team))
    refusal = {"state": link.params["state"], "error": "access_denied\x1b[2J"}
    httpx.get(link.params["redirect_uri"], params=refusal, trust_env=False)
    assert process.wait() == 1
    assert "refused: access_denied" in (said := process.stderr.read()) and "\x1b" not in said

    robot = adding(team, "--oidc-client-id", "robot")
    wrong = person.cli("gateway", *robot, env={"NACRE_OIDC_CLIENT_SECRET": "wrong"})
    assert wrong.returncode == 1 and "invalid_client" in wrong.stderr
    plain = person.cli("gateway", "add", team.url, "--oidc-issuer", "http://127.0.0.1")
    assert plain.returncode == 2 and "https://" in plain.stderr
    assert person.cli("gateway", *robot, env=ROBOT).returncode == 0


def test_a_program_signs_in_with_its_secret_under_a_private_ca(lab, team, provider, person):
    provider.account("robot", [USER])
    add = adding(team, "--oidc-client-id", "robot", "--ca", lab.ca_file)
    assert person.cli("gateway", *add, env=ROBOT).returncode == 0
    trustme.CA().cert_pem.write_to_path(other := person.work / "other.pem")

    assert whoami(person, env={"SSL_CERT_FILE": other}) == "robot"
    assert not any(SECRET in path.read_text() for path in person.home.rglob("*.json"))
    stored(person, expires_at=1)
    assert "has expired" in whoami(person)
    assert whoami(person, env=ROBOT) == "robot"
    stored(person, expires_at=1, by_secret=False)
    assert "has expired" in whoami(person, env=ROBOT)
    with (
        Client(team.url, token="a", environ={"SSL_CERT_FILE": str(other)}) as client,
        pytest.raises(NacreError, match=r"(?i)handshake|certificate"),
    ):
        client.sandboxes()


def test_commands_at_once_renew_once_and_an_outage_loses_nothing(team, provider, person):
    sign_in(person, team)
    before, _ = stored(person, expires_at=1), grants(provider)

    def subject(_):
        with Connection(environ=person.env) as connection:
            return connection.rpc.GetCurrentUser(pb.GetCurrentUserRequest()).subject

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(8) as pool:
        patch.setenv("SSL_CERT_FILE", person.env["SSL_CERT_FILE"])
        commands = [pool.submit(whoami, person) for _ in range(2)]
        assert {*pool.map(subject, range(6)), *(each.result() for each in commands)} == {"alice"}
    assert grants(provider) == [("refresh_token", 200)]
    assert stored(person)["refresh_token"] != before["refresh_token"]

    with provider.down():
        stored(person, expires_at=int(time.time()) + 29)
        assert whoami(person) == "alice"
        stored(person, expires_at=1)
        assert "cannot be renewed: cannot reach" in whoami(person)
    assert whoami(person) == "alice"


def test_a_token_goes_to_no_other_gateway_and_into_no_sandbox(team, provider, person, serve_raw):
    sign_in(person, team)
    other = serve_raw("other.example.org", lambda _: None, 443, tls=True)

    assert "is not sent to" in whoami(person, "--gateway-endpoint", "https://other.example.org")
    assert "not supported" in whoami(person, "--gateway-endpoint", team.url.replace("s:", ":"))
    assert whoami(person, "--gateway-endpoint", f"{team.url}/") == "alice"
    assert other.connections == 0

    (twin := person.home / ".config/twin").write_text("readable\n")
    policy = {"version": 1, "filesystem_policy": {"read_only": [str(twin.parent)]}}
    ran = person.run("--policy", person.policy(policy), "--", "cat", twin, token_file(person))
    assert (ran.returncode, ran.stdout) == (1, "readable\n"), ran.stderr

    stored(person, issuer="https://other.example.org", expires_at=1)
    assert "not signed in" in whoami(person)


def test_our_sdk_takes_a_token_or_client_credentials(team, provider, person, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", person.env["SSL_CERT_FILE"])
    team.call("CreateWorkspace", name="robots")
    scope = pb.WorkspaceSelector(workspace="robots")
    team.call(
        "AddWorkspaceMember",
        workspace_scope=scope,
        principal_subject="robot",
        role=pb.WORKSPACE_ROLE_USER,
    )
    provider.account("robot", [USER])
    robot, _ = ClientCredentials(provider.issuer, "robot", SECRET), grants(provider)

    async def listed(token, workspace="robots"):
        options = {"workspace": workspace, "token": token, "environ": person.env}
        async with AsyncClient(team.url, **options) as client:
            return [sandbox.name for sandbox in await client.sandboxes()]

    with (
        Client(team.url, workspace="robots", token=robot, environ=person.env) as client,
        Sandbox("job", client=client) as box,
    ):
        assert box.exec(["echo", "hi"]).stdout == "hi\n"
        assert asyncio.run(listed(provider.token("root", [ADMIN]) + "\n")) == ["job"]
    assert grants(provider) == [("client_credentials", 200)]
    for token, workspace, code in (
        (robot, "default", "PERMISSION_DENIED"),
        (ClientCredentials(provider.issuer, "robot", "wrong"), "robots", "UNAUTHENTICATED"),
        (ClientCredentials("http://127.0.0.1", "robot", SECRET), "robots", "UNAVAILABLE"),
        ("a\r\nb", "robots", "UNAUTHENTICATED"),
    ):
        with pytest.raises(NacreError) as raised:
            asyncio.run(listed(token, workspace))
        assert raised.value.code == code


THEIRS = """
import sys
from openshell import ClientCredentialsAuth, SandboxClient
from openshell._proto import openshell_pb2

robot = ClientCredentialsAuth(client_id="robot", client_secret=sys.argv[1])
for credentials in (None, robot):
    with SandboxClient.from_active_cluster(client_credentials=credentials) as client:
        print(client._stub.GetCurrentUser(openshell_pb2.GetCurrentUserRequest()).subject)
"""


def test_openshell_s_sdk_shares_the_registration_and_its_renewals(lab, team, provider, person):
    sign_in(person, team, *adding(team, "--ca", lab.ca_file))
    for _ in range(2):
        assert person.cli("gateway", "export-openshell", "work").returncode == 0
    before = stored(person, expires_at=1)

    ran = person.bare(sys.executable, "-c", THEIRS, SECRET)

    assert ran.stdout == "alice\nrobot\n", ran.stderr
    assert stored(person, expires_at=1)["refresh_token"] != before["refresh_token"]
    ours, theirs = token_file(person).parent, person.home / ".config/openshell/gateways/work"
    theirs.unlink()
    ours.rename(theirs)
    ours.symlink_to(theirs)  # which is how a registration of OpenShell's is used
    assert whoami(person) == "alice"
