"""Modify, validate and after commit, on a real gateway."""

import json
import urllib.request

import jwt
import pytest
import yaml

from nacre._api import pb
from tests.gateway.commands.limits import CURL, create, policy, profile
from tests.gateway.interceptors.conftest import last_event, refused
from tests.gateway.interceptors.service import CONTRACT, patch, patches

LABEL = patch("add", "/labels", {"team": "blue"})
RULE = {"binaries": [{"path": CURL}], "endpoints": [{"host": "wide.example", "port": 443}]}


def make(gateway, **fields):
    spec = pb.SandboxSpec(command=["sleep", "infinity"])
    return gateway.call("CreateSandbox", name="box", spec=spec, **fields).sandbox


def names(gateway):
    return [sandbox.metadata.name for sandbox in gateway.call("ListSandboxes").sandboxes]


def test_each_phase_runs_in_order_and_sees_what_came_before(gateway, first, second):
    order = []
    for service in (first, second):
        for phase in ("validate", "post_commit"):
            service.on("CreateSandbox", phase, lambda a: order.append((a.name, a.phase)))
    first.on("CreateSandbox", "modify_operation", patches(LABEL))
    copy = patch("copy", "/labels/owner", **{"from": "/labels/team"})
    second.on("CreateSandbox", "modify_operation", patches(copy))

    labels = dict(make(gateway).metadata.labels)

    assert labels == {"team": "blue", "owner": "blue"}
    asked = {"name": "box", "spec": {"command": ["sleep", "infinity"]}}
    asked["workspaceScope"] = {"workspace": "default"}
    assert first.seen("CreateSandbox", "modify_operation") == [asked]
    assert first.seen("CreateSandbox") == [asked | {"labels": labels}]
    assert first.seen("CreateSandbox", "post_commit")[0]["sandbox"]["metadata"]["labels"] == labels
    assert order == [(n, p) for p in ("validate", "post_commit") for n in ("first", "a-second")]
    subject = gateway.call("GetCurrentUser").subject
    assert first.asked[0].principal.items() >= {"kind": "user", "subject": subject}.items()
    event = last_event(gateway)
    assert event["message"] == (
        f"interceptor 'a-second' modified CreateSandbox default/box by {subject} "
        "in modify_operation: copy /labels/owner"
    )


def test_calls_carry_a_token_that_the_published_key_checks(gateway, first, second):
    gateway.call("DeleteSandbox", name="none", allow_missing=True)
    url = f"http://127.0.0.1:{gateway.monitor}/.well-known/jwks.json"
    keys = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url))
    assert keys == json.loads((gateway.folder_of_state / "jwks.json").read_text())
    key = jwt.PyJWK(keys["keys"][0])
    issuer, audience = (
        f"openshell-gateway:{key.key_id}",
        "urn:openshell:extension:interceptor:first",
    )
    ((hello, described),) = first.described
    for header in (described, first.asked[0].token):
        token = header.removeprefix("Bearer ")
        claims = jwt.decode(token, key, ["EdDSA"], audience=audience, issuer=issuer)
        assert jwt.get_unverified_header(token)["typ"] == "openshell-ext+jwt"
        assert (claims["caller_kind"], claims["sub"]) == ("gateway", issuer)
        assert claims["jti"] and claims["exp"] - claims["iat"] <= 3600
    assert hello.gateway.protocol_version.major == 1
    assert hello.gateway.supported_capabilities == [CONTRACT]
    assert second.described[0][1] == second.asked[0].token == ""


@pytest.mark.parametrize("phase", ["modify_operation", "validate"])
@pytest.mark.parametrize(
    ("said", "code"),
    [
        (" resource_exhausted", "RESOURCE_EXHAUSTED"),
        ("OK", "PERMISSION_DENIED"),
        ("", "PERMISSION_DENIED"),
    ],
)
def test_a_denial_rejects_even_where_failures_are_let_pass(gateway, second, phase, said, code):
    denial = {"reason": "no\x1b[2J\nway" + "!" * 9000, "status_code": said, "patches": [{}] * 40}
    second.on("CreateSandbox", phase, denial | {"log_annotations": [{"key": "k", "value": "v"}]})
    error = refused(make, gateway)
    assert error.code == code and names(gateway) == []
    assert str(error).startswith(r"denied by interceptor 'a-second': no\x1b[2J\nway!")
    assert len(str(error)) < 600 and not second.seen("CreateSandbox", "post_commit")
    event = last_event(gateway)
    assert (
        event["status"] == "Failure"
        and " denied " in event["message"]
        and event["message"].endswith("(k=v)")
    )


BAD = {
    "an error": lambda asked: 1 / 0,
    "no message": b"\xff\xff",
    "too many": patches(*[LABEL] * 33),
    "no such place": patches(LABEL, patch("remove", "/nothing")),
    "a failed test": patches(LABEL, patch("test", "/name", "other")),
    "no such op": patches(LABEL, patch("merge", "/name", "x")),
    "no value": patches(LABEL, patch("add", "/name")),
    "no pointer": patches(LABEL, patch("add", "name", "x")),
    "no such field": patches(LABEL, patch("add", "/colour", "red")),
    "another type": patches(LABEL, patch("add", "/spec/command", 3)),
    "the id": patches(LABEL, patch("add", "/requestId", "x")),
    "the id, respelled": patches(LABEL, patch("add", "/request_id", "x")),
    "the whole": patches(patch("replace", "", {"requestId": "x"})),
    "a bomb": patches(
        patch("add", "/labels", {"a": "x" * 50000}),
        *[patch("copy", f"/labels/{n}", **{"from": "/labels"}) for n in range(31)],
    ),
}


@pytest.mark.parametrize("answer", BAD.values(), ids=BAD)
def test_a_bad_answer_follows_the_failure_policy_and_changes_nothing(
    gateway, first, second, answer
):
    first.on("CreateSandbox", "modify_operation", answer)
    error = refused(make, gateway)
    assert error.code == "PERMISSION_DENIED" and "'first' failed closed" in str(error)
    assert names(gateway) == []

    first.reset()
    second.on("CreateSandbox", "modify_operation", answer)
    assert "no-such-template" in str(refused(make, gateway, workload_template="no-such-template"))
    assert first.seen("CreateSandbox") == first.seen("CreateSandbox", "modify_operation")
    assert "failed open" in last_event(gateway)["message"]


def test_validation_cannot_patch_and_a_reply_has_a_size_limit(gateway, first):
    for answer in (patches(LABEL), {"allowed": True, "reason": "x" * 65536}):
        first.on("CreateSandbox", "validate", answer)
        assert "failed closed" in str(refused(make, gateway))


@pytest.mark.parametrize("answer", [{"reason": "too late"}, patches(LABEL), BAD["an error"]])
def test_nothing_after_the_commit_undoes_or_hides_it(gateway, first, second, answer):
    first.on("CreateSandbox", "post_commit", answer)
    assert not make(gateway).metadata.labels and names(gateway) == ["box"]
    assert second.seen("CreateSandbox", "post_commit")
    assert "failed open" in last_event(gateway)["message"]
    assert refused(make, gateway).code == "ALREADY_EXISTS"
    assert len(second.seen("CreateSandbox", "post_commit")) == 1


def test_secrets_are_never_sent_and_survive_a_patch(gateway, cli, first, second, serve):
    server = serve("vault.example")
    cli.ok("profile", "import", "-f", profile(gateway, "vault", "vault"))
    add = "provider", "create", "--name=v", "--type=vault", "--credential=BUGS_TOKEN=made-up-key"
    for touch in (
        patch("add", "/provider/credentials", {"BUGS_TOKEN": "other"}),
        patch("replace", "/provider", {"type": "vault"}),
        patch("copy", "/provider/config", **{"from": "/provider/credentials"}),
    ):
        first.on("CreateProvider", "modify_operation", patches(touch))
        assert "reaches a secret" in cli.error(*add)
    first.on(
        "CreateProvider", "modify_operation", patches(patch("add", "/provider/metadata/name", "w"))
    )
    cli.ok(*add)
    material = {"client_secret": "made-up-key"}
    refused(gateway.call, "ConfigureProviderRefresh", provider="w", material=material)
    gateway.create("box", providers=["w"])
    fetch = f'{CURL} -fsS -H "Authorization: Bearer $BUGS_TOKEN" {server.url}'
    assert gateway.run_in("box", "sh", "-c", fetch).returncode == 0
    assert server.requests[0].headers["authorization"] == "Bearer made-up-key"
    assert first.seen("ConfigureProviderRefresh") and first.seen("CreateProvider", "post_commit")
    assert not any(b"made-up-key" in asked.raw for asked in first.asked + second.asked)


def test_what_an_interceptor_modifies_is_checked_against_the_boundary(gateway, cli, first):
    own = gateway.policy(policy("docs"))
    message = pb.SandboxPolicy(version=1)
    widen = {"wide": RULE}
    calls = {
        "launch": lambda: gateway.create("one", policy=own.read_text()),
        "create": lambda: gateway.call(
            "CreateSandbox", name="two", spec=pb.SandboxSpec(policy=message, command=["true"])
        ),
        "set": lambda: gateway.call(
            "SetPolicy", sandbox="box", policy=pb.Document(text=own.read_text())
        ),
        "update": lambda: gateway.call("UpdateConfig", sandbox="box", policy=message),
    }
    cli.ok(*create("box", "--policy", own))
    first.on(
        "CreateSandbox",
        "modify_operation",
        patches(patch("add", "/spec/policy/networkPolicies", widen)),
    )
    first.on(
        "UpdateConfig", "modify_operation", patches(patch("add", "/policy/networkPolicies", widen))
    )
    cli.ok("boundary", "set", "--policy", own)
    try:
        for call in calls.values():
            error = str(refused(call))
            assert "boundary" in error and "wide.example" in error
        assert names(gateway) == ["box"]
        assert "wide" not in cli.ok("policy", "get", "box", "--base")
    finally:
        cli.ok("boundary", "delete", "--yes")
    for call in calls.values():
        call()
    for name in ("one", "two", "box"):
        stored = yaml.safe_load(gateway.call("GetPolicy", sandbox=name).text)
        assert list(stored["network_policies"]) == ["wide"]


def test_a_patched_request_meets_the_checks_of_any_other(gateway, first):
    first.on("CreateSandbox", "modify_operation", patches(patch("add", "/name", "../etc")))
    assert "cannot name a sandbox" in str(refused(make, gateway))
    move = patch("add", "/workspaceScope/workspace", "nowhere")
    first.on("CreateSandbox", "modify_operation", patches(move))
    assert refused(make, gateway).code == "NOT_FOUND"


def test_a_field_that_cannot_be_shown_is_refused(gateway):
    spec = pb.SandboxSpec.FromString(b"\xf8\x07\x01")
    assert "cannot show" in str(refused(gateway.call, "CreateSandbox", spec=spec))
