"""A team's console, and the command's sign-ins, in a browser at a real identity provider."""

import json
from contextlib import closing

import pytest
from playwright.sync_api import expect

from nacre._api import pb
from tests.console.scene import proposal
from tests.console.test_looks import inspect
from tests.lab import User
from tests.lab.oidc import ADMIN, USER, Provider, TeamGateway


@pytest.fixture(scope="module")
def team(lab, tmp_path_factory):
    """Ann is a user of `blue` and an admin of `green`. `red` is not hers."""
    with (
        closing(Provider(lab)) as provider,
        closing(TeamGateway(lab, tmp_path_factory.mktemp("operator"), provider)) as team,
    ):
        for subject, role in {"ann": USER, "new": USER, "root": ADMIN}.items():
            provider.account(subject, [role], preferred_username=f"{subject}@example.org")
        roles = {"blue": pb.WORKSPACE_ROLE_USER, "green": pb.WORKSPACE_ROLE_ADMIN, "red": None}
        for name, role in roles.items():
            here = {"workspace_scope": pb.WorkspaceSelector(workspace=name)}
            team.call("CreateWorkspace", name=name)
            team.call("CreateSandbox", name=f"{name}-box", spec=pb.SandboxSpec(), **here)
            if role:
                team.call("AddWorkspaceMember", principal_subject="ann", role=role, **here)
        yield team


def at_the_provider(page, subject):
    page.get_by_placeholder("Enter any login").fill(subject)
    page.get_by_placeholder("and password").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()


def sign_in(page, team, subject, place=""):
    page.goto(f"{team.provider.console_url}/{place}")
    page.get_by_role("button", name="Sign in").click()
    at_the_provider(page, subject)


def test_a_member_sees_her_workspaces_and_is_offered_what_her_role_allows(tab, team, proposals):
    proposals.append(proposal())
    sign_in(tab, team, "ann")

    expect(tab.locator("#user")).to_contain_text("ann@example.org")
    expect(tab.locator(".fleet")).to_contain_text("blue-box")
    expect(tab.get_by_label("Workspace").locator("option")).to_have_text(["blue", "green"])
    expect(tab.locator("nav")).not_to_contain_text("Lab")
    assert "code=" not in tab.url and "eyJ" not in tab.evaluate("JSON.stringify(localStorage)")
    tab.get_by_role("link", name="Revisions").first.click()
    expect(tab.get_by_label("Policy of").locator("option")).to_have_text(["blue-box"])
    expect(tab.get_by_text("The whole policy")).to_be_visible()
    tab.get_by_role("link", name="Inbox").click()
    expect(tab.get_by_text("An admin of this workspace decides.")).to_be_visible()
    expect(tab.get_by_role("button", name="Approve")).to_have_count(0)
    inspect(tab, "team-inbox")

    tab.get_by_label("Workspace").select_option("green")
    expect(tab.get_by_role("button", name="Approve")).to_be_visible()
    tab.goto(f"{team.provider.console_url}/?workspace=red")
    expect(tab.get_by_text("is not a member of workspace 'red'")).to_be_visible()

    tab.get_by_role("button", name="Sign out").click()
    expect(tab.get_by_role("button", name="Sign in")).to_be_visible()
    inspect(tab, "team-signed-out")
    tab.get_by_role("button", name="Sign in").click()
    expect(tab.get_by_placeholder("Enter any login")).to_be_visible()  # though it remembers her


def test_a_platform_admin_comes_back_to_the_page_that_was_asked_for(tab, team):
    sign_in(tab, team, "root", "?workspace=red#/reach")

    expect(tab.locator(".page.reach")).to_contain_text("red-box")
    tab.get_by_role("link", name="Lab", exact=True).click()
    expect(tab.get_by_text("the real github key").first).to_be_visible()


@pytest.mark.parametrize(
    ("subject", "said"), [("new", "You are in no workspace"), ("outsider", "has no role")]
)
def test_someone_who_can_see_nothing_is_told_why(tab, team, subject, said):
    sign_in(tab, team, subject)
    expect(tab.get_by_text(said)).to_be_visible()


@pytest.mark.parametrize("env", [{"BROWSER": "/bin/true"}, {}], ids=["browser", "device"])
def test_the_command_signs_in(lab, tab, team, tmp_path, env):
    with closing(User(lab, tmp_path)) as ann:
        add = "gateway", "add", team.url, "--oidc-issuer", team.provider.issuer
        process = ann.start(ann.program, *add, env=env)
        process.stderr.readline()
        tab.goto(process.stderr.readline().strip())
        if not env:
            tab.get_by_role("button", name="Continue").click()
        at_the_provider(tab, "ann")

        assert process.wait() == 0, process.stderr.read()
        assert json.loads(ann.cli("whoami", "-o", "json").stdout)["subject"] == "ann"
        link = ann.cli("console", "--workspace", "blue").stdout
        assert link == f"{team.provider.console_url}?workspace=blue\n"
