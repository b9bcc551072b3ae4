"""How long a sign-in lasts, and what people are told when theirs will not do."""

import datetime
import sys
import time

import grpc
import pytest
import trustme

from nacre._api import pb
from nacre._sdk.connection import Connection
from nacre.sdk import NacreError
from tests.gateway.signin.test_clients import sign_in
from tests.gateway.test_serve import call, pems, serving, tls
from tests.lab.oidc import ADMIN, USER
from tests.lab.storage import command

IMPATIENT = """
from nacre._gateway.access import guard
guard.OVERSTAY_SECONDS = 1
from nacre._cli import main
main()
"""


def test_a_stream_ends_some_time_after_its_token(fresh_gateway, provider):
    user = fresh_gateway
    text = f"version = 1\ntcp.listen = '127.0.0.1:17683'\noidc.issuer = '{provider.issuer}'"
    (user.work / "g.toml").write_text(text)
    serving(user, sys.executable, "-c", IMPATIENT, "gateway", "serve", "--config", "g.toml")
    (ca := user.work / "ca.crt").write_text(user.cli("gateway", "print-ca").stdout)
    user.create("box")
    member = {"principal_subject": "uma", "role": pb.WORKSPACE_ROLE_USER}
    user.call("AddWorkspaceMember", **member)

    def watch(*who, seconds):
        token, trust = provider.token(*who, seconds=seconds), {"SSL_CERT_FILE": str(ca)}
        to = Connection("https://127.0.0.1:17683", token=token, environ=user.env | trust)
        asked = pb.WatchSandboxRequest(workspace_scope=to.scope, sandbox="box", follow_status=True)
        next(stream := to.rpc.WatchSandbox(asked))
        return to, stream

    (lasting, kept), *brief = (
        watch("uma", [USER], seconds=3600),
        watch("uma", [USER], seconds=4),
        watch("pat", [ADMIN], seconds=4),
    )
    for connection, stream in brief:
        with connection, pytest.raises(NacreError, match="expired long ago") as raised:
            list(stream)
        assert raised.value.code == "UNAUTHENTICATED"
    user.call("SuspendSandbox", name="box")
    with lasting:
        assert any(each.sandbox.status.phase == pb.SANDBOX_PHASE_SUSPENDED for each in kept)


def test_a_connection_does_not_outlast_its_certificate(fresh_gateway):
    user, company = fresh_gateway, trustme.CA()
    company.cert_pem.write_to_path(ca := user.home / "ca.pem")
    user.serve(f"version = 1\n[tcp]\nlisten = '127.0.0.1:17684'\nclient_ca = '{ca}'")
    root, ends = user.cli("gateway", "print-ca").stdout.encode(), int(time.time()) + 4
    until = datetime.datetime.fromtimestamp(ends, datetime.UTC)
    issued = company.issue_cert("bob.example", common_name="bob", not_after=until)
    with tls("127.0.0.1:17684", root, *pems(issued)) as channel:
        assert call(channel, "GetCurrentUser").subject == "bob"
        time.sleep(max(0, ends + 0.1 - time.time()))
        with pytest.raises(grpc.RpcError, match="certificate has expired"):
            call(channel, "GetCurrentUser")


def test_asking_for_the_status_is_no_denial(team, person):
    sign_in(person, team, subject="curious")
    assert "Authenticated" in person.cli("status").stdout
    assert person.cli("gateway", "info").returncode == 1
    lines = team.cli("logs", "--global").stdout.splitlines()
    [denial] = [line for line in lines if "DENIED user:curious" in line]
    assert "GetGatewayInfo" in denial


def test_someone_with_no_role_hears_which_one_is_needed(team, provider):
    said = "needs openshell-user in its claim realm_access.roles"
    with (
        team.connect(provider.token("ned", ["staff"])) as ned,
        pytest.raises(NacreError, match=said),
    ):
        ned.rpc.ListWorkspaces(pb.ListWorkspacesRequest())


def test_a_certificate_is_said_to_be_of_no_use(lab, team):
    issued = team.cli("gateway", "issue-certificate", "carl", "--out", "carl")
    assert issued.returncode == 0 and "a certificate signs nobody in" in issued.stderr
    channel = tls(team.url.removeprefix("https://"), lab.ca_file.read_bytes())
    with channel, pytest.raises(grpc.RpcError, match="gateway add --oidc-issuer"):
        call(channel, "GetCurrentUser")


def test_a_client_secret_in_utf_16_is_refused(fresh_gateway, provider):
    (secret := fresh_gateway.home / "secret").write_text("made-up", "utf-16")
    text = f"""version = 1
        tcp.listen = "127.0.0.1:17685"
        oidc.issuer = "{provider.issuer}"
        [console]
        listen = "127.0.0.1:8446"
        url = "https://localhost:8446"
        client_secret_file = "{secret}"
        """
    assert "save it as UTF-8" in command(fresh_gateway, text, "serve").stderr
