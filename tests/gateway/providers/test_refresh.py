"""Tokens that the gateway renews, each from an issuer that verifies the request."""

import json
import signal
import threading

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from nacre._gateway.providers.minting import MintError, minter
from nacre._gateway.providers.renewal import due_after, pause_after
from nacre._sdk.local import is_listening
from tests.gateway.providers.issuers import AWS_KEYS, CLIENT_SECRET, ROLE, OAuth, Sts, signed_by
from tests.lab import Reply
from tests.lab.gateway import eventually

CLIENT = {"client_id": "diver", "client_secret": CLIENT_SECRET}
LOGIN = CLIENT | {"refresh_token": "made-up-refresh-0"}
GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def refresh(cli, verb, name, key="API_TOKEN"):
    return cli("provider", "refresh", verb, name, "--credential-key", key)


def configure(cli, name, strategy, material, *flags, key="API_TOKEN"):
    words = ["provider", "refresh", "configure", name, "--credential-key", key, *flags]
    return cli(
        *words, "--strategy", strategy, *(f"--material={k}={v}" for k, v in material.items())
    )


def status(cli, name):
    (found,) = cli.json("provider", "refresh", "status", name)["credentials"]
    return found


def new_key():
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption()).decode(), key.public_key()


@pytest.fixture
def issuer(api, serve):
    issuer = OAuth()
    issuer.server = serve(f"id.{api.server.name}", issuer)
    api.credential["refresh"] = {
        "strategy": "oauth2_refresh_token",
        "token_url": f"{issuer.server.url}/token",
        "scopes": ["read", "write"],
    }
    yield issuer
    issuer.gate.set()
    refresh(api.cli, "delete", api.name)


def test_a_rotated_refresh_token_is_kept_across_a_crash_and_stays_outside(api, cli, issuer):
    api.start("--runtime-credentials")
    assert api.status() == ("withheld", "waiting_for_credentials")
    assert configure(cli, api.name, "oauth2-refresh-token", LOGIN).stderr == ""
    assert (api.sent(), api.status()) == ("made-up-access-1", ("ready", None))

    api.gateway.restart()
    assert refresh(cli, "rotate", api.name, "API_ALIAS").returncode == 0
    assert api.sent() == "made-up-access-2"
    assert len(issuer.server.requests) == 2

    table = cli.ok("provider", "refresh", "status", api.name)
    assert table.split()[:4] == ["PROVIDER", "CREDENTIAL_KEY", "STRATEGY", "STATUS"]
    assert table.split()[8:12] == [api.name, "API_TOKEN", "oauth2_refresh_token", "refreshed"]
    shown = [table, api.gateway.run_in(api.name, "env").stdout, cli.ok("logs", api.name)]
    shown.append(repr(api.gateway.call("GetProvider", name=api.name)))
    files = [path.read_bytes() for path in api.gateway.home.rglob("*") if path.is_file()]
    assert b"made-up" not in b"".join([*files, *map(str.encode, shown)])

    update = ("provider", "update", api.name, "--credential", "API_ALIAS=made-up-by-hand")
    assert "the gateway renews API_TOKEN" in cli.error(*update)
    assert refresh(cli, "delete", api.name).returncode == 0
    assert api.sent() is None
    assert "has no refresh" in refresh(cli, "rotate", api.name).stderr
    cli.ok(*update)
    assert api.sent() == "made-up-by-hand"


def test_a_token_is_renewed_unasked_also_by_the_next_gateway(api, cli, issuer):
    api.credential["refresh"]["refresh_before"] = "3599s"
    api.start("--runtime-credentials")
    configure(cli, api.name, "oauth2-refresh-token", LOGIN)
    api.gateway.kill(signal.SIGTERM)
    before = list(issuer.issued)

    api.gateway.call("Health")
    eventually(lambda: api.sent() not in (None, *before))
    assert len(issuer.server.requests) >= len(issuer.issued) > len(before)
    assert status(cli, api.name)["status"] == "refreshed"


def test_a_gateway_that_stops_first_stores_the_answer_that_it_awaits(api, cli, issuer):
    api.store("--runtime-credentials")
    configure(cli, api.name, "oauth2-refresh-token", LOGIN)
    gateway, pid = api.gateway, api.gateway.pid
    issuer.gate.clear()
    words = ("provider", "refresh", "rotate", api.name, "--credential-key", "API_TOKEN")
    gateway.start(gateway.program, *words)
    eventually(lambda: len(issuer.issued) == 2)

    stopping = threading.Thread(target=gateway.kill, args=(signal.SIGTERM, pid))
    stopping.start()
    eventually(lambda: not is_listening(gateway.folder_of_state))
    stopping.join(3)  # past the time that calls get to finish
    issuer.gate.set()
    stopping.join()

    assert cli(*words).returncode == 0
    assert len(issuer.issued) == 3


def test_callers_who_rotate_at_once_never_spend_one_refresh_token_twice(api, cli, issuer):
    api.store("--runtime-credentials")
    configure(cli, api.name, "oauth2-refresh-token", LOGIN)
    fields = {"provider": api.name, "credential_key": "API_TOKEN"}
    callers = [
        threading.Thread(target=api.gateway.call, args=["RotateProviderCredential"], kwargs=fields)
        for _ in range(8)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, callers))
    assert len(issuer.server.requests) == len(issuer.issued) > 1


def test_a_failure_keeps_the_token_and_is_retried_or_waits_for_a_person(api, cli, issuer):
    api.start("--runtime-credentials")
    configure(cli, api.name, "oauth2-refresh-token", LOGIN)

    issuer.gate.clear()
    issuer.trouble.append(Reply("busy", 503))
    failed = refresh(cli, "rotate", api.name)
    assert (failed.returncode, "answered 503" in failed.stderr) == (1, True)
    assert status(cli, api.name)["recovery_action"] == "retry"
    assert api.sent() == "made-up-access-1"
    issuer.gate.set()
    eventually(lambda: api.sent() == "made-up-access-2")

    issuer.refresh_token = "made-up-after-a-new-login"
    assert refresh(cli, "rotate", api.name).returncode == 1
    found = status(cli, api.name)
    assert (found["status"], found["failure_code"]) == ("error", "invalid_grant")
    assert (found["recovery_action"], found["next_refresh"]) == ("reauthorize", None)
    assert "made-up" not in str(found) + failed.stderr
    assert api.sent() == "made-up-access-2"

    configure(
        cli, api.name, "oauth2-refresh-token", CLIENT | {"refresh_token": issuer.refresh_token}
    )
    assert api.sent() == "made-up-access-3"


def test_client_credentials(api, cli, issuer, monkeypatch):
    api.start()
    strategy = "oauth2-client-credentials"
    wrong = configure(cli, api.name, strategy, CLIENT | {"client_secret": "made-up-wrong"})
    assert "answered 401 invalid_client" in wrong.stderr
    assert status(cli, api.name)["recovery_action"] == "fix_configuration"

    monkeypatch.setenv("MY_SECRET", CLIENT_SECRET)
    flags = ("--secret-material-env", "client_secret=MY_SECRET")
    later = ("--credential-expires-at", "2200-01-01T00:00:00Z")
    configure(cli, api.name, strategy, {"client_id": "diver"}, *flags, *later)
    assert status(cli, api.name)["next_refresh"] == "2199-12-31 23:55:00"
    assert api.sent() == "made-up-one"
    refresh(cli, "rotate", api.name)
    assert api.sent() == "made-up-access-1"


def test_google_from_a_service_account_and_from_gclouds_login(gateway, cli, serve, monkeypatch):
    (pem, public), (other, _) = new_key(), new_key()
    serve("oauth2.googleapis.com", issuer := OAuth(GOOGLE_SCOPE, public))
    server = serve("aiplatform.googleapis.com")
    create = ("provider", "create", "--type", "google-vertex-ai", "--from-gcloud-adc", "--name")
    assert "gcloud auth application-default login" in cli.error(*create, "vertex")
    path = gateway.folder / "account.json"
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
    account = {"type": "service_account", "client_email": "diver@example.org"}

    path.write_text(json.dumps(account | {"private_key": other}))
    assert "invalid_grant" in cli.error(*create, "vertex")
    path.write_text(json.dumps(account | {"private_key": pem}))
    cli.ok(*create, "vertex")
    gateway.create("vertex", providers=["vertex"])
    gateway.run_in("vertex", "curl", f"{server.url}/v1/publishers/google/models")
    assert server.requests[0].headers["Authorization"] == "Bearer made-up-access-1"

    material = {"client_email": "diver@example.org", "subject": "ama@example.org"}
    material["private_key"] = json.dumps(pem)[1:-1]
    configure(cli, "vertex", "google-service-account-jwt", material, key="VERTEX_AI_TOKEN")
    assert [(claims["iss"], claims.get("sub")) for claims in issuer.claims] == [
        ("diver@example.org", None),
        ("diver@example.org", "ama@example.org"),
    ]
    assert cli.json("provider", "get", "vertex")["credential_keys"] == ["VERTEX_AI_TOKEN"]

    path.write_text(json.dumps({"type": "authorized_user"} | LOGIN))
    cli.ok(*create, "vertex-user")
    assert status(cli, "vertex-user")["strategy"] == "oauth2_refresh_token"
    assert len(issuer.issued) == 3


def test_an_assumed_role_signs_the_sandboxs_requests(gateway, cli, serve):
    serve("sts.eu-west-1.amazonaws.com", sts := Sts())
    bucket = serve("s3.eu-west-1.amazonaws.com", lambda _: Reply("fine"))
    cli.ok("provider", "create", "--name", "role", "--type", "aws-s3", "--runtime-credentials")
    gateway.create("role", providers=["role"])
    material = {"role_arn": ROLE, "external_id": "pearl", "aws_region": "eu-west-1"}
    key = "AWS_ACCESS_KEY_ID"

    def assume(*keys):
        given = dict(zip(("aws_access_key_id", "aws_secret_access_key"), keys, strict=False))
        return configure(cli, "role", "aws-sts-assume-role", material | given, key=key).stderr

    assert "give both aws_access_key_id" in assume()
    assert "SignatureDoesNotMatch" in assume(AWS_KEYS[0], "made-up-wrong")
    assert assume(*AWS_KEYS) == ""
    gateway.run_in("role", "curl", f"{bucket.url}/pearls")
    refresh(cli, "rotate", "role", key)
    gateway.run_in("role", "curl", f"{bucket.url}/pearls")

    for request, keys in zip(bucket.requests, sts.issued, strict=True):
        assert signed_by(request, keys, "s3", "eu-west-1")
    assert len(sts.issued) == 2
    update = ("provider", "update", "role", "--credential", "AWS_SESSION_TOKEN=made-up")
    assert "the gateway renews" in cli.error(*update)


def test_a_first_token_that_would_clash_in_a_sandbox_is_refused_and_loses_nothing(api, cli, issuer):
    api.store("--runtime-credentials")
    other = f"{api.name}-other"
    cli.ok(
        "provider", "create", "--name", other, "--type", api.name, "--credential=API_TOKEN=other"
    )
    api.gateway.create(api.name, providers=[api.name, other])

    assert (
        "also supplies API_TOKEN" in configure(cli, api.name, "oauth2-refresh-token", LOGIN).stderr
    )
    assert api.sent() == "other"
    cli.ok("sandbox", "provider", "detach", api.name, other)
    assert refresh(cli, "rotate", api.name).returncode == 0
    assert api.sent() == "made-up-access-2"


@pytest.mark.parametrize(
    ("reply", "action", "code"),
    [
        (Reply.json({"error": "slow_down"}, 400), "retry", "slow_down"),
        (Reply("", 429), "retry", "http_429"),
        (Reply.json({"error": "bad_refresh_token"}), "fix_configuration", "bad_refresh_token"),
        (Reply.json({"error": "made-up-refresh-0"}, 400), "investigate", "http_400"),
        (Reply("", 302, {"Location": "/elsewhere"}), "investigate", "http_302"),
        (Reply("<html>"), "investigate", "invalid_response"),
        (Reply("[" * 100_000), "investigate", "invalid_response"),
        (Reply.json({"access_token": "a\r\nHost: b"}), "investigate", "invalid_response"),
        (Reply(bytes(2 << 20)), "retry", "unreachable"),
    ],
)
def test_an_answer_that_is_of_no_use(lab, serve, monkeypatch, reply, action, code):
    server = serve("id.example.org", lambda _: reply)
    monkeypatch.setenv("SSL_CERT_FILE", str(lab.ca_file))
    settings = {"strategy": "oauth2_refresh_token", "token_url": server.url}
    with pytest.raises(MintError) as caught:
        minter("oauth2_refresh_token", settings, LOGIN)()
    assert (caught.value.action, caught.value.code) == (action, code)
    assert "made-up" not in str(caught.value)
    assert len(server.requests) == 1


def test_material_goes_only_to_a_verified_issuer_and_a_tenant_only_moves_the_path(
    lab, serve, monkeypatch
):
    server = serve("login.microsoftonline.com", OAuth(None))
    settings = {"strategy": "oauth2_client_credentials", "max_lifetime": "60s"}
    mint = minter("oauth2_client_credentials", settings, CLIENT | {"tenant_id": "reef.example"})
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with pytest.raises(MintError, match="certificate verify failed"):
        mint()
    monkeypatch.setenv("SSL_CERT_FILE", str(lab.ca_file))
    assert mint().lifetime == 60
    assert [request.path for request in server.requests] == ["/reef.example/oauth2/v2.0/token"]


@pytest.mark.parametrize(
    ("strategy", "url", "material", "words"),
    [
        ("oauth2_refresh_token", "https://id.example.org", CLIENT, "needs the material 'refresh_t"),
        ("oauth2_refresh_token", "http://id.example.org", LOGIN, "https://"),
        ("oauth2_refresh_token", "http://localhost.example.org", LOGIN, "https://"),
        ("oauth2_refresh_token", "", LOGIN, "needs a token_url"),
        ("oauth2_refresh_token", "", LOGIN | {"token_url": "https://a"}, "no material token_url"),
        ("oauth2_refresh_token", "", LOGIN | {"tenant_id": "../a"}, "tenant_id"),
        ("oauth2_refresh_token", "", LOGIN | {"client_id": "diver\r"}, "control character"),
        (
            "google_service_account_jwt",
            "https://a",
            {"client_email": "a", "private_key": "b"},
            "RSA",
        ),
        ("aws_sts_assume_role", "", {"role_arn": ROLE, "aws_region": "a.example/"}, "region"),
    ],
)
def test_material_that_is_refused_before_anything_is_sent(strategy, url, material, words):
    with pytest.raises(MintError, match=words):
        minter(strategy, {"strategy": strategy, "token_url": url}, material)


def test_the_schedule():
    assert [pause_after("retry", n) for n in (1, 2, 5, 6, 10**6)] == [2, 4, 32, 60, 60]
    later = [pause_after(each, 1) for each in ("investigate", "fix_configuration", "reauthorize")]
    assert later == [60, 3600, None]
    assert [due_after({}, lifetime) for lifetime in (3600, 300, 0.5)] == [3300, 150, 1]
    assert due_after({"refresh_before": "0s"}, 100) == 100
    assert due_after({"refresh_before_seconds": 300}, 100) == 50
