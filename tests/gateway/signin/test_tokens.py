"""Which tokens a gateway takes, and who it then says the caller is."""

import asyncio
import base64
import hmac
import json
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock

import grpc
import jwt
import pytest
import trustme
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from nacre._api import pb
from nacre._api.methods import METHODS
from nacre._gateway import logons
from nacre._gateway.config import load_config
from nacre._gateway.errors import SetupError, Unauthenticated, Unavailable
from nacre._gateway.oidc import keys
from nacre._gateway.oidc.config import Oidc
from nacre._gateway.oidc.tokens import Tokens
from nacre._gateway.rpc import Caller
from nacre._supervisor import bucket
from nacre.sdk import NacreError
from tests.lab import Reply
from tests.lab.gateway import GatewayUser
from tests.lab.oidc import ADMIN, USER


def whoami(team, token):
    with team.connect(token) as connection:
        return connection.rpc.GetCurrentUser(pb.GetCurrentUserRequest())


def signed(provider, alg="RS256", key=None, kid=None, **changed):
    """What the provider would never issue. A claim given as None is left out."""
    claims = {"iss": provider.issuer, "aud": "openshell-cli", "sub": "alice", "exp": 2**32}
    claims = {name: value for name, value in (claims | changed).items() if value is not None}
    own, own_kid = provider.keys["RS256"]
    return jwt.PyJWS().encode(json.dumps(claims).encode(), key or own, alg, {"kid": kid or own_kid})


def unsigned(provider, alg):
    """With no signature, or with the public key for a shared secret."""
    key, kid = provider.keys["RS256"]
    head = base64.urlsafe_b64encode(json.dumps({"alg": alg, "kid": kid}).encode()).rstrip(b"=")
    text = head + b"." + signed(provider).split(".")[1].encode()
    public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    mark = b"" if alg == "none" else hmac.digest(public, text, "sha256")
    return (text + b"." + base64.urlsafe_b64encode(mark).rstrip(b"=")).decode()


def raw(address, name, *pems, metadata=(), request=b""):
    """The status of one call."""
    path = METHODS[name].path if name in METHODS else name
    options = [("grpc.use_local_subchannel_pool", 1)]
    with grpc.secure_channel(address, grpc.ssl_channel_credentials(*pems), options) as channel:
        try:
            channel.unary_unary(path)(request, timeout=60, metadata=metadata)
        except grpc.RpcError as error:
            return error.code().name
    return "OK"


def logged(gateway):
    batches = gateway.call("ListEvents", gateway_log=True)
    records = (json.loads(event.ocsf) for batch in batches for event in batch.events)
    return [record for record in records if record["class_uid"] == 3002]


@pytest.mark.parametrize("alg", ["RS256", "ES256", "EdDSA"])
def test_a_token_of_the_provider_names_its_bearer(team, provider, alg):
    token = provider.token("u-17", [USER, "other"], claims={"email": "ann@example.org"}, alg=alg)
    user = whoami(team, token)

    assert jwt.get_unverified_header(token)["alg"] == alg
    assert (user.subject, user.display_name) == ("u-17", "ann@example.org")
    assert (user.identity_provider, list(user.roles)) == ("oidc", [USER, "other"])


FAULTS = {
    "another audience": lambda p: p.token("alice", audience="other"),
    "another issuer": lambda p: signed(p, iss=f"{p.issuer}.example"),
    "has expired": lambda p: signed(p, exp=int(time.time()) - 1),
    "not valid yet": lambda p: signed(p, nbf=int(time.time()) + 3600),
    "wrong signature": lambda p: signed(p, key=rsa.generate_private_key(65537, 2048)),
    "unknown key": lambda p: signed(p, kid="other"),
    "algorithm (PS256)": lambda p: signed(p, "PS256"),
    "algorithm (none)": lambda p: unsigned(p, "none"),
    "algorithm (HS256)": lambda p: unsigned(p, "HS256"),
    **{f"lacks ({c})": lambda p, c=c: signed(p, **{c: None}) for c in ("iss", "aud", "exp", "sub")},
    "cannot name (the owner)": lambda p: p.token("unix:root"),
    "cannot name (two lines)": lambda p: p.token("a\nb"),
    "cannot name (empty)": lambda p: signed(p, sub=""),
    "not a valid JWT (sub)": lambda p: signed(p, sub=7),
    "not a valid JWT (exp)": lambda p: signed(p, exp=[]),
    "not a valid JWT (endless)": lambda p: signed(p, exp=float("inf")),
    "not a JWT": lambda p: "opaque",
    "not a JWT (nested)": lambda p: base64.b64encode(b"[" * 9000).decode() + ".e30.e30",
    "at most 16384 bytes": lambda p: signed(p, more="x" * 13000),
}


def test_any_other_token_is_refused_with_the_reason(team, provider):
    assert whoami(team, signed(provider, more="x" * 11000)).subject == "alice"
    for reason, make in FAULTS.items():
        with pytest.raises(NacreError, match=reason.partition(" (")[0]) as raised:
            whoami(team, make(provider))
        assert raised.value.code == "UNAUTHENTICATED", reason
    assert "Traceback" not in team.log.read_text()


def test_a_stranger_gets_health_and_nothing_else(lab, team, provider):
    at, ca = team.url.removeprefix("https://"), lab.ca_file.read_bytes()
    bearer = "authorization", f"bearer {provider.token('alice')}"
    too_big = bytes(17 << 20)  # it would be RESOURCE_EXHAUSTED, had the gateway read it

    assert raw(at, "Health", ca) == raw(at, "GetCurrentUser", ca, metadata=[bearer]) == "OK"
    assert raw(at, "/a.B/C", ca, metadata=[bearer]) == "UNIMPLEMENTED"
    assert raw(at, "GetCurrentUser", ca, metadata=[bearer], request=too_big) == "RESOURCE_EXHAUSTED"
    for headers in ([], [bearer, bearer], [(bearer[0], bearer[1].replace("bearer", "Basic"))]):
        assert raw(at, "GetCurrentUser", ca, metadata=headers) == "UNAUTHENTICATED"
    assert raw(at, "/a.B/C", ca) == raw(at, "GetCurrentUser", ca, request=too_big)
    assert raw(at, "/a.B/C", ca) == "UNAUTHENTICATED"


def test_an_open_stream_outlives_its_token(team, provider):
    whoami(team, signed(provider))  # so that the gateway has the keys
    ends = int(time.time()) + 4
    with team.connect(signed(provider, exp=ends, realm_access={"roles": [ADMIN]})) as admin:
        request = pb.ListEventsRequest(workspace_scope=admin.scope, gateway_log=True, follow=True)
        events = admin.rpc.ListEvents(request)
        next(events)
        time.sleep(max(0, ends - time.time()))
        with pytest.raises(NacreError, match="has expired"):
            admin.rpc.GetCurrentUser(pb.GetCurrentUserRequest())
        whoami(team, provider.token("afterwards", [USER]))
        assert any("user:afterwards" in str(batch) for batch in events)


def test_logons_are_recorded_within_bounds_and_a_certificate_names_nobody(
    lab, provider, tmp_path_factory
):
    company, at = trustme.CA(), "127.0.0.1:17680"
    with closing(GatewayUser(lab, tmp_path_factory.mktemp("operator"))) as gateway:
        (pki := gateway.folder / "keys").mkdir()
        company.cert_pem.write_to_path(pki / "ca.pem")
        company.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            own := pki / "own.pem"
        )
        gateway.env["SSL_CERT_FILE"] = str(pki / "ca.pem")  # which lacks the provider's
        gateway.serve(f"""version = 1
            oidc = {{issuer = "{provider.issuer}/", ca = "{lab.ca_file}"}}
            [tcp]
            listen = "{at}"
            certificate = "{own}"
            key = "{own}"
            client_ca = "{pki}/ca.pem"
            """)
        bob = company.issue_cert("bob.example", common_name="bob")
        pems = company.cert_pem.bytes(), bob.private_key_pem.bytes(), bob.cert_chain_pems[0].bytes()

        def status(token, pems=pems):
            return raw(at, "GetCurrentUser", *pems, metadata=[("authorization", f"Bearer {token}")])

        token = provider.token("carol", [USER])
        assert status(token, pems[:1]) == "UNAVAILABLE"
        for _ in range(3 * logons.BURST):
            assert raw(at, "GetCurrentUser", *pems) == "UNAUTHENTICATED"
        assert status(token) == status(token) == "OK"

        *refused, accepted = logged(gateway)
        assert logons.BURST <= len(refused) < logons.BURST + 3
        assert (
            refused[0]["status"] == "Failure" and "missing authorization" in refused[0]["message"]
        )
        assert (accepted["status"], accepted["user"]["name"]) == ("Success", "carol")
        assert "from 127.0.0.1:" in accepted["message"]
        assert token.split(".")[2] not in str(accepted) + gateway.log.read_text()
        assert gateway.call("GetCurrentUser").subject.startswith("unix:")

        granted = {"version": 1, "filesystem_policy": {"read_only": [str(own.parent)]}}
        gateway.create("reader", policy=json.dumps(granted))
        read = gateway.run_in("reader", "cat", own.with_name("ca.pem"), own).stdout
        assert "CERTIFICATE" in read and "PRIVATE KEY" not in read


def test_what_was_left_out_is_counted_and_one_flood_hides_no_other_user(monkeypatch):
    now, said = 0, []
    monkeypatch.setattr(bucket, "time", SimpleNamespace(monotonic=lambda: now))
    events = SimpleNamespace(emit=lambda *fields: said.append(fields[3]))
    known = logons.Logons(SimpleNamespace(store=SimpleNamespace(change=AsyncMock), events=events))

    def use(subject, token):
        asyncio.run(known.accepted(Caller(subject, False, "user"), token.encode(), "here"))

    for number in range(logons.BURST + 5):
        use("robot", str(number))
    use("alice", "hers")
    now = 60
    use("robot", "later")

    assert len(said) == logons.BURST + 2 and "user:alice" in said[-2]
    assert said[-1].endswith("[unrecorded:5]")


def checker(lab, issuer, **settings):
    return Tokens(Oidc(issuer, **settings), Path(lab.ca_file).read_text())


@pytest.mark.parametrize(
    ("settings", "claims", "standing", "scopes"),
    [
        ({}, {}, "none", None),
        ({}, {"realm_access": {"roles": [USER]}, "scope": "sandbox:read"}, "user", None),
        ({}, {"realm_access": {"roles": [USER, ADMIN, 7]}}, "admin", None),
        ({}, {"realm_access": [ADMIN], "roles": [ADMIN]}, "none", None),
        ({"roles_claim": "g"}, {"g": f"not {ADMIN}"}, "none", None),
        ({"roles_claim": "https://a.example/r"}, {"https://a.example/r": ADMIN}, "admin", None),
        ({"roles_claim": "g", "user_role": "All staff"}, {"g": ["All staff"]}, "user", None),
        ({"everyone": "user"}, {}, "user", None),
        ({"everyone": "user", "roles_claim": "sub", "admin_role": "alice"}, {}, "admin", None),
        ({"everyone": "user", "roles_claim": "sub", "admin_role": "ali"}, {}, "user", None),
        ({"scopes_claim": "scope"}, {}, "none", ()),
        ({"scopes_claim": "scope"}, {"scope": "a:b  c"}, "none", ("a:b", "c")),
        ({"scopes_claim": "scope"}, {"scope": "a " * 200}, "none", ("a",) * 200),
        ({"scopes_claim": "scp"}, {"scp": ["a:b", "c"]}, "none", ("a:b", "c")),
    ],
)
def test_roles_and_scopes_come_from_the_named_claims(
    lab, provider, settings, claims, standing, scopes
):
    tokens = checker(lab, provider.issuer, **settings)
    caller = asyncio.run(tokens.caller(signed(provider, **claims)))
    assert (caller.standing, caller.scopes) == (standing, scopes)


def test_keys_are_cached_follow_a_rotation_and_outlast_an_outage(lab, provider, monkeypatch):
    ahead = 0
    monkeypatch.setattr(keys, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + ahead))
    tokens = checker(lab, provider.issuer)

    def fetches():
        return sum(path == "/jwks" for path, *_ in provider.requests())

    async def scenario():
        nonlocal ahead
        old, _ = provider.token("alice"), fetches()
        assert await tokens.caller(old) == await tokens.caller(old) and fetches() == 1
        unknown = [tokens.caller(signed(provider, kid=str(n))) for n in range(20)]
        refusals = await asyncio.gather(*unknown, return_exceptions=True)
        assert {type(each) for each in refusals} == {Unauthenticated} and fetches() == 1

        provider.rotate()
        new = provider.token("bob")
        assert (await tokens.caller(new)).subject == "bob"
        with pytest.raises(Unauthenticated, match="unknown key"):
            await tokens.caller(old)

        with provider.down():
            ahead = 2.9 * 3600
            await tokens.keys.refresh()
            assert (await tokens.caller(new)).subject == "bob"
            ahead = 3.1 * 3600
            with pytest.raises(Unavailable):
                await tokens.caller(new)
        assert (await tokens.caller(new)).subject == "bob"

    asyncio.run(scenario())


def test_keys_come_only_from_where_the_settings_say(lab, provider, serve, caplog):
    issuer, real = "https://front.example.org", f"{provider.issuer}/jwks"
    serve("front.example.org", lambda request: answers[request.path != "/moved"])
    token = signed(provider, iss=issuer)

    def said(first, trust=None, **settings):
        answers[True] = first
        tokens = Tokens(Oidc(issuer, **settings), Path(trust or lab.ca_file).read_text())
        caplog.clear()
        try:
            return asyncio.run(tokens.caller(token)).subject
        except Unavailable:
            return caplog.text

    def document(**changed):
        return Reply.json({"issuer": issuer, "jwks_uri": real} | changed)

    answers, allowed = {False: document()}, {"jwks_allowed_origins": (provider.issuer,)}
    assert said(document(), **allowed) == "alice"
    assert "not in `oidc.jwks_allowed_origins`" in said(document())
    assert "over HTTPS" in said(document(jwks_uri="http://127.0.0.1/jwks"), **allowed)
    assert "says that its issuer is" in said(document(issuer=provider.issuer), **allowed)
    assert "status 302" in said(Reply(b"", 302, {"Location": f"{issuer}/moved"}), **allowed)
    assert "not the JSON" in said(Reply("<html>"), **allowed)
    with trustme.CA().cert_pem.tempfile() as other:
        assert "CERTIFICATE_VERIFY_FAILED" in said(document(), other, **allowed)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('oidc.issuer = "https://a"', "needs `[tcp]`"),
        ('oidc.issuer = "http://127.0.0.1"', "not an https:// URL"),
        ('oidc = {issuer = "https://a", admin_role = ""}', "admin_role"),
        ('oidc = {issuer = "https://a", admin_role = "a", user_role = "a"}', "must differ"),
        ('oidc = {issuer = "https://a", everyone = "admin"}', "everyone"),
        ('console = {listen = "0.0.0.0:1", url = "https://a/"}', "needs `[oidc]`"),
        ('console = {listen = "0.0.0.0:1", url = "https://a/b"}', "no path"),
        ('console = {listen = "0.0.0.0:1", url = "http://a"}', "not an https:// URL"),
    ],
)
def test_settings_that_would_mislead_are_refused(tmp_path, text, said):
    (tmp_path / "g.toml").write_text(f"version = 1\n{text}")
    with pytest.raises(SetupError) as raised:
        load_config(tmp_path / "g.toml")
    assert said in str(raised.value)
