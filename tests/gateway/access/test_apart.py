"""Two workspaces hold things of the same names, and neither sees or affects the other's."""

import json

import pytest

from nacre.sdk import NacreError
from tests.gateway.advisor.agent import CURL, rule, submission
from tests.gateway.commands.limits import policy
from tests.lab.gateway import eventually

DENIED = "PERMISSION_DENIED"
LISTS = {
    "ListSandboxes": "sandboxes",
    "ListProviders": "providers",
    "ListSandboxTemplates": "templates",
}


def allowing(*hosts):
    return json.dumps(policy(*hosts))


def test_lists_files_and_events_are_each_workspaces_own(office):
    people = {"red": office.person("ada"), "blue": office.person("bob", "blue")}
    for name, person in people.items():
        person.sh("box", f"echo {name} > mark; {CURL} -s https://{name}.example")
    for (name, person), other in zip(people.items(), ("blue", "red"), strict=True):
        for call, items in LISTS.items():
            (found,) = getattr(person.call(call), items)
            assert found.metadata.workspace == name
        assert person.sh("box", "cat mark") == f"{name}\n"

        def log(person=person):
            return str(person.call("ListEvents", sandbox="box"))

        eventually(lambda name=name: f"{name}.example" in log())
        assert f"{other}.example" not in log()


def test_an_id_a_page_token_or_a_parent_leads_nowhere_else(office, green):
    ada = office.person("ada")
    theirs = green.launch("secret").metadata
    green.launch("other")
    token = green.call("ListSandboxes", page_size=1).next_page_token
    assert green.outcome("ListSandboxes", page_token=token)[0] == "OK"
    assert ada.outcome("ListSandboxes", page_token=token)[0] == "INVALID_ARGUMENT"
    for name in (theirs.id, "secret", "green/secret"):
        assert ada.outcome("GetSandbox", name=name)[0] == "NOT_FOUND"
        assert ada.outcome("ListEvents", sandbox=name)[0] == "NOT_FOUND"
    create = {"name": "child", "workspace_scope": ada.scope}
    assert ada.outcome("LaunchSandbox", create=create, parent="secret")[0] == "NOT_FOUND"
    assert ada.outcome("ListEvents")[0] == ada.outcome("VerifyEvents")[0] == "NOT_FOUND"


def test_what_befalls_a_parent_spares_the_children_of_its_namesake(office, green):
    ada = office.person("ada")
    green.launch("elder")
    ada.launch("elder")
    ada.launch("child", parent="elder")

    green.call("QuarantineSandbox", name="elder")
    green.call("DeleteSandbox", name="elder")

    assert ada.sh("child", "echo alive") == "alive\n"
    ada.call("DeleteSandbox", name="elder")
    assert ada.outcome("GetSandbox", name="child")[0] == "NOT_FOUND"


def test_a_proposal_is_seen_and_decided_only_in_its_workspace(office, green):
    ada, gus = office.person("ada"), office.person("gus", "green")
    gus.launch("box", approval_mode="manual")
    body = json.dumps(submission(rule()))
    reply = gus.sh("box", f"{CURL} -s --data-raw '{body}' http://policy.local/v1/proposals")
    (chunk,) = json.loads(reply)["accepted_chunk_ids"]

    assert chunk not in [each.id for each in ada.call("ListProposals").proposals]
    for call in ("ApproveProposal", "RejectProposal"):
        assert ada.outcome(call, sandbox="box", id=chunk)[0] == "NOT_FOUND"
    ada.call("ClearProposals", sandbox="box")
    gil = office.person("gil", "green")
    assert [each.id for each in gil.call("ListProposals").proposals] == [chunk]
    assert gil.outcome("ApproveProposal", sandbox="box", id=chunk)[0] == DENIED
    assert gus.call("ApproveProposal", sandbox="box", id=chunk).proposal.status == "approved"
    assert "docs.example.org" not in ada.call("GetPolicy", sandbox="box").text


def test_a_sandbox_is_held_to_its_workspaces_boundary_and_the_gateways(office, green):
    gus, gil, ada = (
        office.person("gus", "green"),
        office.person("gil", "green"),
        office.person("ada"),
    )
    gil.launch("old", allowing("c"))
    ada.launch("wide", allowing("c"))

    def refusal(person, *hosts):
        create = {"name": "new", "workspace_scope": person.scope}
        code, message = person.outcome(
            "LaunchSandbox", create=create, policy={"text": allowing(*hosts)}
        )
        person.call("DeleteSandbox", name="new", allow_missing=True)
        return code == "FAILED_PRECONDITION" and message.partition("\n")[0]

    reply = gus.call("SetBoundary", policy={"text": allowing("a", "b")}, of_workspace=True)
    assert [(each.workspace, each.name) for each in reply.exceeding] == [("green", "old")]
    ada.call("DeleteSandbox", name="wide")
    green.call("SetBoundary", policy={"text": allowing("a", "c")})
    try:
        assert refusal(gil, "c").endswith("is not within the boundary of workspace 'green'")
        assert refusal(gil, "b") == "sandbox 'green/new' is not within the boundary"
        assert not refusal(gil, "a") and not refusal(ada, "c")
    finally:
        green.call("DeleteBoundary")


def test_a_workspaces_admin_cannot_lift_what_a_platform_admin_set(office, green):
    gus, own = office.person("gus", "green"), {"of_workspace": True}
    gus.call("SetBoundary", policy={"text": allowing("a")}, **own)
    assert green.call("SetBoundary", policy={"text": allowing()}, **own).locked
    assert gus.outcome("SetBoundary", policy={"text": allowing("a")}, **own)[0] == DENIED
    assert gus.outcome("DeleteBoundary", **own)[0] == DENIED
    green.call("DeleteBoundary", **own)
    assert not gus.call("SetBoundary", policy={"text": allowing("a")}, **own).locked


def test_only_the_gateways_own_user_has_a_boundary_read_the_host(office, green):
    """A setting that holds two lines is refused, which shows that it was read."""
    (office.home / "private.json").write_text(json.dumps({"key": "two\nlines"}))
    config = {"region": {"stored": {"file": "~/private.json", "field": "key"}}}
    text = json.dumps({"id": "probe", "display_name": "Probe", "nacre": {"config": config}})
    fields = {"policy": {"text": allowing()}, "profiles": [{"text": text}], "of_workspace": True}
    gus = office.person("gus", "green")
    gus.launch("box")
    assert not gus.call("SetBoundary", **fields).exceeding
    (found,) = office.call("SetBoundary", workspace_scope=gus.scope, **fields).exceeding
    assert "control character" in found.reason


def test_a_counterexample_tells_a_guest_nothing_of_the_hosts_links(office, green):
    (link := office.home / "tool").symlink_to(office.home / "private-place")
    wide = allowing("a").replace(CURL, str(link))
    green.call("SetBoundary", policy={"text": wide.replace("/tool", "/t*")}, of_workspace=True)
    create = {"name": "new", "workspace_scope": green.scope}
    assert green.outcome("LaunchSandbox", create=create, policy={"text": wide}) == ("OK", "")
    with pytest.raises(NacreError, match="private-place"):
        office.call("LaunchSandbox", create=create | {"name": "own"}, policy={"text": wide})
