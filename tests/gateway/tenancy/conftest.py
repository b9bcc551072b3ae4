"""A gateway that serves over mTLS, its own user, and a guest with a certificate."""

import contextlib
import itertools
import json
import os

import pytest
import yaml

from nacre._api import pb
from nacre._sdk.connection import Connection
from nacre._sdk.errors import NacreError
from tests.lab import need
from tests.lab.gateway import GatewayUser

_ports = itertools.count(17700)


class Guest(GatewayUser):
    def __init__(self, lab, folder, workspace="default"):
        super().__init__(lab, folder)
        self.workspace = workspace

    @property
    def connection(self):
        self._connection = self._connection or Connection(
            gateway="work", environ=self.env, workspace=self.workspace
        )
        return self._connection

    def hang_up(self):
        self.connection.close()
        self._connection = None

    def ok(self, *words):
        result = self.cli(*words, env={"NACRE_WORKSPACE": self.workspace})
        assert result.returncode == 0, result.stderr
        return result.stdout

    def put_profile(self, profile, **fields):
        self.call("PutProfiles", profiles=[pb.Document(text=yaml.safe_dump(profile))], **fields)


class Site:
    def __init__(self, lab, tmp_path_factory):
        self._lab, self._folder = lab, tmp_path_factory.mktemp
        self.owner = GatewayUser(lab, self._folder("owner"))
        self.files = self._folder("host")
        self.port, self._guests, self._serving = next(_ports), [], False

    def serve(self, settings=""):
        """Again, if it is serving."""
        if self._serving:
            self.owner.kill()
        tcp = f'[tcp]\nlisten = "127.0.0.1:{self.port}"'
        self.owner.serve(f"version = 1\n{settings}\n{tcp}")
        self._serving = True
        for guest in self._guests:
            guest.hang_up()

    def guest(self, workspace="default"):
        """A platform admin, as anyone with a certificate is."""
        guest = Guest(self._lab, self._folder("guest"), workspace)
        pems, url = guest.folder / "pems", f"https://127.0.0.1:{self.port}"
        assert not self.owner.cli("gateway", "issue-certificate", "ada", "--out", pems).returncode
        guest.ok("gateway", "add", url, "--name", "work", "--certificates", pems)
        if workspace != "default":
            guest.call("CreateWorkspace", name=workspace)
        self._guests.append(guest)
        return guest

    def clear(self):
        everywhere = pb.WorkspaceSelector(all_workspaces=pb.AllWorkspaces())
        for box in self.owner.call("ListSandboxes", workspace_scope=everywhere).sandboxes:
            at = pb.WorkspaceSelector(workspace=box.metadata.workspace)
            self.owner.call(
                "DeleteSandbox", name=box.metadata.name, workspace_scope=at, allow_missing=True
            )

    def close(self):
        for guest in self._guests:
            guest.hang_up()
        with contextlib.closing(self.owner):
            self.clear()


@pytest.fixture(scope="module")
def site(lab, tmp_path_factory):
    with contextlib.closing(Site(lab, tmp_path_factory)) as made:
        yield made


def refused(code, work, /, *arguments, **fields):
    with pytest.raises(NacreError) as raised:
        work(*arguments, **fields)
    assert raised.value.code == code, raised.value
    return str(raised.value)


def denied(work, /, *arguments, **fields):
    return refused("PERMISSION_DENIED", work, *arguments, **fields)


def toml(**settings):
    return "".join(f"{key} = {json.dumps(value, default=str)}\n" for key, value in settings.items())


def policy(*endpoints, **files):
    curl = [{"path": os.path.realpath(need("curl"))}]
    rules = {f"r{n}": {"endpoints": [e], "binaries": curl} for n, e in enumerate(endpoints)}
    files = {"include_workdir": True, **files}
    document = {"version": 1, "filesystem_policy": files, "network_policies": rules}
    return json.dumps(document, default=str)


def profile(name, host, port=443, **credential):
    token = {"name": "token", "env_vars": ["API_TOKEN"], **credential}
    token |= {"auth_style": "bearer", "header_name": "authorization"}
    endpoint = {"host": host, "port": port, "protocol": "rest"}
    endpoint |= {"enforcement": "enforce", "access": "read-write"}
    fields = {"id": name, "display_name": name, "credentials": [token], "endpoints": [endpoint]}
    return fields | {"binaries": [os.path.realpath(need("curl"))]}


def provide(user, name, key="made-up-key", **fields):
    given = pb.Provider(metadata=pb.ObjectMeta(name=name), type=name, **fields)
    given.credentials.update({"API_TOKEN": key} if key else {})
    return user.call("CreateProvider", provider=given).provider


def status(user, name):
    found = user.call("GetSandbox", name=name).sandbox.status
    return pb.SandboxPhase.Name(found.phase).removeprefix("SANDBOX_PHASE_"), found.conditions[0]
