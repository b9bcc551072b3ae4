"""Interceptors on a gateway that serves other people."""

import contextlib

import pytest

from nacre._api import pb
from tests.gateway.access.office import provider as github
from tests.gateway.interceptors.conftest import everything, refused
from tests.gateway.interceptors.service import Service, patch, patches
from tests.lab.oidc import USER, Provider, TeamGateway


@pytest.fixture
def team(lab, tmp_path):
    more = f'[[interceptors]]\nname="x"\ngrpc_endpoint="unix://{tmp_path}/s"\ntimeout="30s"'
    with (
        contextlib.closing(Service(f"unix:{tmp_path}/s", everything())) as service,
        contextlib.closing(Provider(lab)) as provider,
        contextlib.closing(TeamGateway(lab, tmp_path, provider, more=more)) as gateway,
    ):
        yield gateway, service


def test_a_patch_takes_a_caller_nowhere_that_they_could_not_go(team):
    gateway, service = team
    for name in ("red", "green", "blue"):
        gateway.call("CreateWorkspace", name=name)
    for name in ("red", "green"):
        admin = {"principal_subject": "ada", "role": pb.WORKSPACE_ROLE_ADMIN}
        gateway.call("AddWorkspaceMember", workspace_scope={"workspace": name}, **admin)

    def add(workspace):
        scope = {"workspace": workspace}
        return ada.rpc.CreateProvider(
            pb.CreateProviderRequest(workspace_scope=scope, provider=github("hub"))
        )

    def move(workspace):
        moved = patch("replace", "/workspaceScope/workspace", workspace)
        service.on("CreateProvider", "modify_operation", patches(moved))

    with contextlib.closing(gateway.connect(gateway.provider.token("ada", [USER]), "red")) as ada:
        assert refused(add, "blue").code == "PERMISSION_DENIED" and not service.asked
        move("blue")
        error = refused(add, "red")
        assert error.code == "PERMISSION_DENIED" and "not a member of workspace 'blue'" in str(
            error
        )
        move("green")
        assert add("red").provider.metadata.workspace == "green"
        who = {"kind": "user", "subject": "ada", "provider": "oidc", "roles": USER}
        assert service.asked[0].principal.items() >= who.items()

        spec = {"command": ["sleep", "infinity"]}
        ada.rpc.CreateSandbox(
            pb.CreateSandboxRequest(workspace_scope=ada.scope, name="box", spec=spec)
        )
        widen = patches(patch("remove", "/sandbox"), patch("add", "/global", True))
        service.on("UpdateConfig", "modify_operation", widen)
        policy = pb.Document(text="version: 1")
        request = pb.SetPolicyRequest(workspace_scope=ada.scope, sandbox="box", policy=policy)
        assert "needs a platform admin" in str(refused(ada.rpc.SetPolicy, request))
        ada.rpc.DeleteSandbox(pb.DeleteSandboxRequest(workspace_scope=ada.scope, name="box"))
    assert gateway.call("SetPolicy", sandbox="box", policy=policy).revision.version == 1
