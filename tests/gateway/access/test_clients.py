"""Workspaces and roles through our command line, and through OpenShell's SDK."""

import os

import grpc
import pytest
from openshell import GatewayError, SandboxClient, TlsConfig, WorkspaceClient

from tests.gateway.access.office import ALL
from tests.gateway.commands.limits import policy
from tests.lab.oidc import SECRET, USER


def test_the_workspace_commands(cli):
    assert (
        cli.ok("ws", "create", "--name", "teal", "--label", "team=sea")
        == "✓ Created workspace teal\n"
    )
    shown = cli.json("workspace", "get", "teal")
    assert shown.pop("quota")["running"] == {"used": "0", "limit": None}
    assert "  running: 1\n" in cli.ok("workspace", "get", "red")
    assert list(shown) == ["name", "id", "resource_version", "created_at", "labels", "status"]
    assert "Labels: team=sea" in cli.ok("workspace", "get", "teal")
    chosen = "workspace", "list", "--label-selector", "team=sea"
    assert cli.json(*chosen) == {"workspaces": [shown], "next_page_token": ""}
    assert cli.ok(*chosen).split() == [
        *("NAME", "STATUS", "CREATED", "LABELS"),
        *("teal", "Active", *shown["created_at"].split(), "team=sea"),
    ]
    assert cli.ok("completions", "bash", "--next", "--", "--workspace", "t") == "teal\n"

    def member(verb, *flags):
        return "workspace", "member", verb, "--workspace", "teal", *flags

    cli.ok(*member("add", "--subject", "tom", "--role", "admin"))
    cli.ok(*member("add", "--subject", "tia", "--role", "User"))
    assert "remove the member first" in cli.error(
        *member("add", "--subject", "tom", "--role", "user")
    )
    assert cli.ok(*member("list")) == "SUBJECT  ROLE\ntom      admin\ntia      user\n"
    first = cli.json(*member("list", "--page-size", 1))
    rest = cli.json(*member("list", "--page-token", first["next_page_token"]))
    assert rest == {"members": [{"subject": "tia", "role": "user"}], "next_page_token": ""}
    cli.ok(*member("remove", "--subject", "tom"))
    assert "is not a member" in cli.error(*member("remove", "--subject", "tom"))

    result = cli("workspace", "delete", "red", "teal", "none")
    assert (result.returncode, "'red' is not empty" in result.stderr) == (1, True)
    assert result.stdout == "✓ Deleted workspace teal\n✓ Workspace none is already gone\n"


@pytest.mark.parametrize(
    ("command", "name"), [("sandbox", "box"), ("provider", "hub"), ("sandbox template", "small")]
)
def test_a_list_of_all_workspaces(cli, command, name):
    words = *command.split(), "list", "--all-workspaces"
    assert cli.ok(*words, "--names").split() == [f"red/{name}", f"blue/{name}"]
    assert [line.split()[0] for line in cli.ok(*words).splitlines()] == ["WORKSPACE", "red", "blue"]


def test_a_boundary_is_the_named_workspaces_or_else_the_gateways(cli, office, green, monkeypatch):
    file = office.policy(policy("a"))
    assert "of workspace green" in cli.ok(
        "boundary", "set", "--workspace", "green", "--policy", file
    )
    assert "no boundary is set" in cli.error("boundary", "get")
    monkeypatch.setenv("NACRE_WORKSPACE", "green")
    assert cli.json("boundary", "get")["workspace"] == "green"
    assert "no boundary is set" in cli.error("boundary", "get", "--global")
    assert "of workspace green" in cli.ok("boundary", "delete", "--yes")


def test_a_workspace_user_does_a_days_work_with_the_cli(cli, office, green, monkeypatch, tmp_path):
    office.provider.account("robot", [USER], may=ALL)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("NACRE_OIDC_CLIENT_SECRET", SECRET)
    issuer = "--oidc-issuer", office.provider.issuer, "--oidc-client-id", "robot"
    cli.ok("gateway", "add", office.url, "--name", "team", "--ca", office.ca, *issuer)
    assert "Authenticated" in cli.ok("status")
    green.admit(cli.json("whoami")["subject"])
    assert "not a member of workspace 'default'" in cli.error("sandbox", "list")
    monkeypatch.setenv("OPENSHELL_WORKSPACE", "green")
    (office.work / "note").write_text("hello")

    cli.ok("sandbox", "create", "--name", "mine", "--detach", "--env", "A=b", "--", "sleep", "999")
    cli.ok("sandbox", "upload", "mine", "note")
    assert office.cli("sandbox", "exec", "--", "cat", "note", env=os.environ).stdout == "hello"
    cli.ok("sandbox", "download", "mine", "note", tmp_path)
    for command in (
        *("sandbox get", "sandbox provider list", "policy get", "policy list", "settings get"),
        *("logs", "logs --verify", "rule get", "provider list", "profile list"),
        *("sandbox template list", "workspace member list", "sandbox stop", "sandbox start"),
    ):
        cli.ok(*command.split())
    for command in (
        "policy update --add-endpoint a.example:443 --binary /usr/bin/curl",
        "settings set --key ocsf_json_enabled --value true",
        "sandbox create --detach --approval-mode auto",
    ):
        assert "needs an admin of workspace 'green'" in cli.error(*command.split())
    assert "needs a platform admin" in cli.error("sandbox", "list", "--all-workspaces")
    cli.ok("sandbox", "delete", "mine")


def test_openshells_sdk_with_a_bearer_token(office):
    def client(name):
        tls = TlsConfig(ca_path=office.ca)
        return SandboxClient(office.address, tls=tls, bearer_token=office.token(name))

    def refused(work, *args, **fields):
        with pytest.raises(GatewayError) as caught:
            work(*args, **fields)
        return caught.value.code()

    with client("pat") as pat, client("tia") as tia:
        all_of_them, hers = map(WorkspaceClient.from_sandbox_client, (pat, tia))
        assert refused(hers.create, "teal") == grpc.StatusCode.PERMISSION_DENIED
        made = all_of_them.create("teal", labels={"team": "sea"})
        assert (made.name, made.labels) == ("teal", {"team": "sea"}) and "ACTIVE" in made.phase
        assert refused(tia.create, workspace="teal") == grpc.StatusCode.PERMISSION_DENIED
        office.person("pat", "teal").admit("tia")
        assert hers.list_all() == [hers.get("teal")] == [made]
        assert len(all_of_them.list_all(page_size=1)) == 4

        box = tia.create(workspace="teal", name="box")
        tia.wait_ready("box", workspace="teal")
        assert tia.exec("box", ["echo", "hi"], workspace="teal").stdout == "hi\n"
        assert [each.id for each in tia.list_all(workspace="teal")] == [box.id]
        assert refused(tia.get, "box", workspace="red") == grpc.StatusCode.PERMISSION_DENIED
        assert refused(tia.list_all_for_all_workspaces) == grpc.StatusCode.PERMISSION_DENIED
        assert len(pat.list_all_for_all_workspaces()) == 3
        assert refused(all_of_them.delete, "teal") == grpc.StatusCode.FAILED_PRECONDITION
        tia.delete("box", workspace="teal")
        all_of_them.delete("teal")
        assert hers.list_all() == []
