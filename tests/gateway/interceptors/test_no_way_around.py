"""An interceptor that knows only OpenShell's calls governs Nacre's own too."""

import json

import pytest
import yaml
from google.protobuf.json_format import ParseDict
from openshell._proto import openshell_pb2

from nacre._api import pb
from nacre._gateway.access.table import ROWS
from nacre._gateway.interceptors.bindings import INTERCEPTABLE
from nacre._gateway.interceptors.forms import FACT, FORMS
from tests.gateway.advisor.agent import Agent, rule, submission
from tests.gateway.commands.limits import CURL, create, policy, profile
from tests.gateway.interceptors.conftest import refused
from tests.gateway.interceptors.service import patch, patches
from tests.images.making import built, entry, layer, saved
from tests.lab.gateway import eventually

DENIED = "denied by interceptor 'first'"
NOT_INTERCEPTED = {
    "ApproveProposal": "it is, inside the advisor, with every other approval",
    "StartSandbox StopSandbox SuspendSandbox ResumeSandbox": "as in OpenShell: they grant nothing",
    "QuarantineSandbox ReleaseSandbox": "the brake works whatever is down, and grants nothing",
    "ExecSandbox ExecSandboxInteractive RunProcess ForwardTcp Upload Download": "streams",
    "FetchImage": "it is, as the launch that it fetches for",
    "CreateSandboxTemplate DeleteSandboxTemplate": "as in OpenShell: a create names its template",
    "CreateWorkspace DeleteWorkspace AddWorkspaceMember RemoveWorkspaceMember": "as in OpenShell",
    "SetBoundary DeleteBoundary": "a boundary holds interceptors, and not the other way round",
    "ShutdownGateway OpenLoopbackListener": "the operator's own, and nothing is stored",
}


@pytest.fixture(autouse=True)
def in_openshells_form(first):
    """NVIDIA's own messages read all that was sent."""
    yield
    methods = openshell_pb2.DESCRIPTOR.services_by_name["OpenShell"].methods_by_name
    for asked in first.asked:
        method = methods[asked.method]
        kind = method.output_type if asked.phase == "post_commit" else method.input_type
        ParseDict(asked.content, getattr(openshell_pb2, kind.name)())


def bar(service, word, *methods):
    for method in methods:
        service.on(method, "validate", lambda a: {"allowed": word not in json.dumps(a.content)})


def stored(gateway, name="box"):
    return yaml.safe_load(gateway.call("GetPolicy", sandbox=name).text)


def test_each_write_is_intercepted_or_listed_with_a_reason():
    writes = {name for name, (_, scope) in ROWS.items() if scope.endswith(":write")}
    assert writes - INTERCEPTABLE - FORMS.keys() == set(" ".join(NOT_INTERCEPTED).split())
    assert {method for _, method in FORMS.values()} <= INTERCEPTABLE


def test_the_clis_sandboxes_and_policies(gateway, cli, first):
    bar(first, "barred.example", "CreateSandbox", "UpdateConfig")
    good, bad = gateway.policy(policy("docs")), gateway.policy(policy("barred"))
    assert DENIED in cli.error(*create("box", "--policy", bad))
    cli.ok(*create("box", "--policy", good))
    assert DENIED in cli.error(*create("child", "--policy", bad, "--parent", "box"))
    cli.ok(*create("child", "--policy", good, "--parent", "box"))
    assert first.seen("CreateSandbox")[-1]["annotations"][FACT + "parent"] == "box"
    update = "policy", "update", "box", "--binary", CURL, "--add-endpoint"
    assert DENIED in cli.error(*update, "barred.example:443")
    cli.ok(*update, "more.example:443")
    assert first.seen("UpdateConfig", "post_commit")[-1]["version"] == 2
    for where in (["box"], ["--global", "--yes"]):
        assert DENIED in cli.error("policy", "set", *where, "--policy", bad)
        cli.ok("policy", "set", *where, "--policy", good)
    bar(first, "deleteSetting", "UpdateConfig")
    assert DENIED in cli.error("policy", "delete", "--global", "--yes")
    bar(first, "proposal_approval_mode", "UpdateConfig")
    cli.ok("policy", "delete", "--global", "--yes")
    assert DENIED in cli.error(*create("other", "--approval-mode", "auto"))
    bar(first, "child", "DeleteSandbox")
    assert DENIED in cli.error("sandbox", "delete", "box")
    assert len(gateway.call("ListSandboxes").sandboxes) == 2


def test_an_image_is_fetched_only_as_its_create_would_be(gateway, first, tmp_path):
    def fetch(image):
        create = {
            "workspace_scope": gateway.connection.scope,
            "spec": {"template": {"image": image}},
        }
        return list(
            gateway.connection.rpc.FetchImage(pb.FetchImageRequest(launch={"create": create}))
        )

    (good := tmp_path / "good.tar").write_bytes(saved(built("busybox").read_bytes()))
    bar(first, "barred.tar", "CreateSandbox")
    assert DENIED in str(refused(fetch, f"{tmp_path}/barred.tar"))
    assert DENIED not in str(refused(fetch, f"{tmp_path}/absent.tar"))
    swap = patches(patch("replace", "/spec/template/image", str(good)))
    first.on("CreateSandbox", "modify_operation", swap)
    fetch(f"{tmp_path}/absent.tar")
    assert first.seen("CreateSandbox")[-1]["spec"]["template"]["image"] == str(good)
    assert not first.seen("CreateSandbox", "post_commit")


def test_an_images_own_policy(gateway, cli, first, tmp_path):
    def image(host):
        own = layer(entry("etc/openshell/policy.yaml", yaml.safe_dump(policy(host))))
        (path := tmp_path / f"{host}.tar").write_bytes(saved(built("busybox").read_bytes(), own))
        return str(path)

    bar(first, "barred.example", "CreateSandbox")
    first.on("CreateSandbox", "modify_operation", patches(patch("add", "/spec/command/-", "1")))
    assert DENIED in cli.error(*create("box", "--from", image("barred"), "--", "sleep", "999"))
    spec = pb.SandboxSpec(template=pb.SandboxTemplate(image=image("barred")), command=["true"])
    assert DENIED in str(refused(gateway.call, "CreateSandbox", spec=spec))
    cli.ok(*create("box", "--from", image("docs"), "--", "sleep", "999"))
    assert list(stored(gateway)["network_policies"]) == ["docs"]
    assert gateway.call("GetSandbox", name="box").sandbox.spec.command == ["sleep", "999", "1"]


def test_additions_that_only_narrow_outlive_a_patch_and_others_are_refused(gateway, cli, first):
    written = policy("docs", deny=[".env"]) | {"quarantine": {"metadata_address": True}}
    written["network_policies"]["docs"]["endpoints"][0]["strict_query"] = True
    added = {"binaries": [{"path": CURL}], "endpoints": [{"host": "more.example", "port": 443}]}
    more = patch("add", "/spec/policy/networkPolicies/more", added)
    first.on("CreateSandbox", "modify_operation", patches(more))
    gateway.create("box", policy=yaml.safe_dump(written))
    now = stored(gateway)
    assert (
        now["filesystem_policy"]["deny"] == [".env"] and now["quarantine"] == written["quarantine"]
    )
    assert now["network_policies"]["docs"]["endpoints"][0]["strict_query"]
    assert now["network_policies"]["more"] == added

    again = "policy", "set", "box", "--policy"
    port = patch("add", "/policy/networkPolicies/docs/endpoints/0/port", 8443)
    first.on("UpdateConfig", "modify_operation", patches(port))
    assert "would lose its" in cli.error(*again, gateway.policy(written))
    first.on("UpdateConfig", "modify_operation", patches(patch("add", "/settingKey", "x")))
    assert "setting_key cannot be changed" in cli.error(*again, gateway.policy(written))
    first.on("UpdateConfig", "modify_operation", None)

    call = {"tool": "send", "arguments": {"to": "boss"}}
    mcp = {"host": "mcp.example", "port": 443, "protocol": "mcp", "enforcement": "enforce"}
    mcp["rules"] = [{"allow": {"method": "tools/call"} | call}]
    written["network_policies"]["docs"]["endpoints"] = [mcp]
    cli.ok(*again, gateway.policy(written))
    assert "boss" in json.dumps(stored(gateway))
    mcp["deny_rules"] = [{"method": "tools/call", "tool": "send", "arguments": {"cc": "all"}}]
    assert "cannot be shown" in cli.error(*again, gateway.policy(written))


def test_an_edit_is_patched_and_a_launchs_facts_are_not(gateway, cli, first):
    gateway.create("box")
    host = patch("add", "/mergeOperations/0/addRule/rule/endpoints/0/host", "mirror.example")
    first.on("UpdateConfig", "modify_operation", patches(host))
    cli.ok("policy", "update", "box", "--binary", CURL, "--add-endpoint", "docs.example:443")
    assert "mirror.example" in json.dumps(stored(gateway))
    forged = patch("add", "/annotations", {FACT + "parent": "other"})
    first.on("CreateSandbox", "modify_operation", patches(forged))
    assert "cannot be changed" in cli.error(*create("child", "--parent", "box"))


def test_profiles(gateway, cli, first):
    bar(first, "barred.example", "ImportProviderProfiles", "UpdateProviderProfiles")
    assert DENIED in cli.error("profile", "import", "-f", profile(gateway, "bugs", "barred"))
    rename = patch("add", "/profiles/0/profile/displayName", "Ours")
    first.on("ImportProviderProfiles", "modify_operation", patches(rename))
    cli.ok("profile", "import", "-f", profile(gateway, "bugs", "bugs"))
    assert gateway.call("GetProviderProfile", id="bugs").profile.display_name == "Ours"
    rename = patch("add", "/profile/profile/displayName", "Theirs")
    first.on("UpdateProviderProfiles", "modify_operation", patches(rename))
    update = "profile", "update", "bugs", "-f"
    assert DENIED in cli.error(*update, profile(gateway, "bugs", "barred", resource_version=1))
    cli.ok(*update, profile(gateway, "bugs", "more", resource_version=1))
    now = gateway.call("GetProviderProfile", id="bugs").profile
    assert (now.display_name, now.endpoints[0].host) == ("Theirs", "more.example")
    assert first.seen("UpdateProviderProfiles", "post_commit")[0]["updated"]
    extended = gateway.call("GetProfileText", id="claude-code").profile
    assert "cannot be shown" in str(refused(gateway.call, "PutProfiles", profiles=[extended]))


def test_proposals_and_their_approval_by_a_person(gateway, first):
    agent = Agent(gateway, "box")
    bar(first, "unheard.example", "SubmitPolicyAnalysis")
    _, reply = agent.ask("proposals", submission(rule("unheard.example")))
    assert reply["accepted_chunks"] == 0 and "interceptors" in reply["rejection_reasons"][0]
    agent.fetch("https://unheard.example/")
    eventually(lambda: first.seen("SubmitPolicyAnalysis")[-1]["analysisMode"] == "mechanistic")
    assert agent.proposals() == []

    barred, good, other = (
        agent.propose(rule(f"{n}.example"), name=n) for n in ("barred", "a", "b")
    )
    assert first.seen("SubmitPolicyAnalysis", "post_commit")[0]["acceptedChunkIds"] == [barred]
    bar(first, "barred.example", "UpdateConfig")
    assert DENIED in str(refused(agent.approve, barred, agent.proposal(barred).review_token))
    bar(first, other, "ApproveDraftChunk", "RejectDraftChunk")
    assert DENIED in str(refused(agent.approve, other, agent.proposal(other).review_token))
    assert DENIED in str(refused(agent.reject, other, "no"))
    bar(first, "box", "ApproveAllDraftChunks", "ClearDraftChunks")
    for call in ("ApproveAllProposals", "ClearProposals"):
        assert DENIED in str(refused(gateway.call, call, sandbox="box"))
    bar(first, "nothing", "ApproveAllDraftChunks", "ClearDraftChunks", "RejectDraftChunk")
    reply = gateway.call("ApproveAllProposals", sandbox="box", include_security_flagged=True)
    assert [each.id for each in reply.approved] == [good]
    assert [DENIED in each.application_error for each in reply.skipped] == [True, True]
    assert first.seen("ApproveDraftChunk", "post_commit")[0]["policyVersion"] == 2
    agent.reject(other, "no")
    gateway.call("ClearProposals", sandbox="box")
    assert first.seen("ClearDraftChunks", "post_commit") == [{"chunksCleared": 1}]


def test_automatic_approvals(gateway, first):
    agent = Agent(gateway, "box", "auto")
    bar(first, "/barred", "UpdateConfig")
    barred = agent.propose(rule("shared.example.org", target="/barred"), name="barred")
    eventually(lambda: "/barred" in str(first.seen("UpdateConfig")))
    allowed = agent.propose(rule("shared.example.org", binary="/usr/bin/wget"))
    assert agent.wait(allowed)["status"] == "approved"
    assert agent.proposal(barred).status == "pending"
    events = [
        e.message for batch in gateway.call("ListEvents", sandbox="box") for e in batch.events
    ]
    assert any("denied UpdateConfig default/box by the sandbox" in event for event in events)
    assert {a.principal["kind"] for a in first.asked if "Draft" in a.method} == {"sandbox"}
