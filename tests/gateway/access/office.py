"""A gateway with single sign-on, and two workspaces whose contents have the same names."""

import contextlib

import grpc

from nacre._api import pb
from nacre._api.methods import METHODS
from tests.lab.oidc import ADMIN, USER, TeamGateway

ALL = "openshell:all"
POLICY = "version: 1\n"
# Each person's role at the provider, and their membership.
PEOPLE = {
    "pat": (ADMIN, None),
    "ada": (USER, ("red", "admin")),
    "uma": (USER, ("red", "user")),
    "bob": (USER, ("blue", "admin")),
    "ned": ("visitor", ("red", "admin")),  # which is worth nothing without the user role
}

_OPTIONS = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 100)]


def provider(name, labels=None):
    meta = {"name": name, "labels": labels}
    return {"metadata": meta, "type": "github", "credentials": {"GITHUB_TOKEN": "made-up"}}


class Person:
    """Calls with plain gRPC, so that no client's own checks come between."""

    def __init__(self, channel, token, workspace):
        self._channel, self.scope = channel, {"workspace": workspace}
        self._metadata = [("authorization", f"Bearer {token}")] if token else []

    def begin(self, name, request):
        method = METHODS[name]
        stub = getattr(self._channel, method.kind)(
            method.path, method.request.SerializeToString, method.response.FromString
        )
        return stub(request, metadata=self._metadata, wait_for_ready=True)

    def request(self, name, /, **fields):
        """The workspace is filled in."""
        kind = METHODS[name].request
        if "workspace_scope" in kind.DESCRIPTOR.fields_by_name:
            fields.setdefault("workspace_scope", self.scope)
        return kind(**fields)

    def call(self, name, /, **fields):
        """Gives the reply, or all the replies."""
        request, descriptor = self.request(name, **fields), METHODS[name].descriptor
        reply = self.begin(name, iter([request]) if descriptor.client_streaming else request)
        return list(reply) if descriptor.server_streaming else reply

    def outcome(self, name, /, **fields):
        """The status code, and the message."""
        try:
            self.call(name, **fields)
        except grpc.RpcError as error:
            return error.code().name, error.details()
        return "OK", ""

    def launch(self, name, policy=POLICY, **more):
        spec = {"command": ["sleep", "infinity"]}
        create = {"name": name, "workspace_scope": self.scope, "spec": spec}
        document = {"text": policy, "source": "policy.yaml"}
        return self.call("LaunchSandbox", create=create, policy=document, wait=True, **more).sandbox

    def sh(self, sandbox, script):
        command = ["sh", "-c", script]
        events = self.call("ExecSandbox", sandbox=sandbox, command=command, no_login_shell=True)
        return b"".join(event.stdout.data for event in events).decode()

    def admit(self, subject, role="user"):
        role = pb.WorkspaceRole.Value(f"WORKSPACE_ROLE_{role.upper()}")
        self.call("AddWorkspaceMember", principal_subject=subject, role=role)


class Office(TeamGateway):
    def __init__(self, lab, folder, provider):
        super().__init__(lab, folder, provider, oidc='scopes_claim = "may"')
        self.address, self.ca = self.url.removeprefix("https://"), lab.ca_file
        credentials = grpc.ssl_channel_credentials(self.ca.read_bytes())
        self._channel = grpc.secure_channel(self.address, credentials, _OPTIONS)

    def restart(self):
        self.kill()
        self.serve(self.settings)

    def furnish(self):
        for workspace in ("red", "blue"):
            self.call("CreateWorkspace", name=workspace)
            pat, labels = self.person("pat", workspace), {"of": workspace}
            pat.launch("box")
            pat.call("CreateProvider", provider=provider("hub", labels))
            small = {"metadata": {"name": "small", "labels": labels}}
            pat.call("CreateSandboxTemplate", template=small)
        for name, (role, membership) in PEOPLE.items():
            self.provider.account(name, [role], may=ALL)
            if membership:
                self.person("pat", membership[0]).admit(name, membership[1])

    def token(self, name, scopes=(ALL,)):
        role = PEOPLE.get(name, (USER,))[0]
        return self.provider.token(name, [role], claims={"may": list(scopes)})

    def bearer(self, token, workspace="red"):
        return Person(self._channel, token, workspace)

    def person(self, name, workspace="red", scopes=(ALL,)):
        return self.bearer(self.token(name, scopes), workspace)

    def close(self):
        with self._channel, contextlib.ExitStack() as last:
            last.callback(super().close)
            everywhere = {"all_workspaces": {}}
            for each in self.call("ListSandboxes", workspace_scope=everywhere).sandboxes:
                scope = {"workspace": each.metadata.workspace}
                self.call(
                    "DeleteSandbox",
                    name=each.metadata.name,
                    workspace_scope=scope,
                    allow_missing=True,
                )
