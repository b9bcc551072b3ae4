"""Who may make each call and ask each console route, written out apart from the gateway's table.

The rows are made in order, in the workspace `red`. What one makes, a later one takes away.
"""

from typing import NamedTuple

from nacre._api import pb
from tests.gateway.access.office import POLICY, provider

# The least that a row needs. Each includes those before it.
ANYONE, SIGNED_IN, HAS_ROLE, USER, ADMIN, PLATFORM, OWNER = range(7)


class Row(NamedTuple):
    name: str
    least: int
    scopes: str = ""
    fields: dict = {}  # noqa: RUF012
    answer: object = "OK"  # for those who may


RED, EVERYWHERE = {"workspace": "red"}, {"workspace_scope": {"all_workspaces": {}}}
PLATFORMS = {"workspace_scope": None}
BOX, NEW = {"sandbox": "box"}, {"name": "new"}
DOCUMENT = {"text": POLICY, "source": "policy.yaml"}
SPEC = {"command": ["sleep", "infinity"]}
CREATE = {"name": "new", "workspace_scope": RED, "spec": SPEC}
EXEC = BOX | {"command": ["true"], "no_login_shell": True, "workspace_scope": RED}
KEY = {"provider": "hub", "credential_key": "GITHUB_TOKEN"}
ATTACHED = BOX | {"provider": "hub"}
PROFILE = {"profile": {"id": "bugs", "display_name": "Bugs"}}
TEXT = {"profiles": [{"text": "id: bugs\ndisplay_name: Bugs\n"}]}
SETTING = {"setting_key": "ocsf_json_enabled", "delete_setting": True}
RULE = {"binaries": [{"path": "/usr/bin/curl"}], "endpoints": [{"host": "a.example", "port": 443}]}
EDIT = {"operations": [{"add_rule": {"rule_name": "a", "rule": RULE}}]}
OWN = {"of_workspace": True}
GLOBAL = {"global": True}
CHUNK = BOX | {"id": "none"}
EVE = {"principal_subject": "eve"}
SR, SW, PR, PW = "sandbox:read", "sandbox:write", "provider:read", "provider:write"
CR, CW, WR, WW = "config:read", "config:write", "workspace:read", "workspace:write"

# A call's first row is its plain form.
CALLS = [
    Row("Health", ANYONE),
    Row("GetCurrentUser", SIGNED_IN),
    Row("GetGatewayConfig", SIGNED_IN, CR),
    Row("GetGatewayInfo", PLATFORM, CR),
    Row("DescribeGateway", OWNER),
    Row("ShutdownGateway", OWNER),
    Row("OpenLoopbackListener", OWNER),
    Row("OpenConsole", HAS_ROLE),
    Row("CreateWorkspace", PLATFORM, WW, NEW),
    Row("DeleteWorkspace", PLATFORM, WW, NEW),
    Row("ListWorkspaces", HAS_ROLE, WR),
    Row("GetWorkspace", USER, WR, {"name": "red"}),
    Row("GetQuota", USER, WR),
    Row("ListWorkspaceMembers", USER, WR),
    Row("AddWorkspaceMember", ADMIN, WW, EVE | {"role": pb.WORKSPACE_ROLE_USER}),
    Row("RemoveWorkspaceMember", ADMIN, WW, EVE),
    Row("AddWorkspaceMember", PLATFORM, WW, EVE | {"role": pb.WORKSPACE_ROLE_ADMIN}),
    Row("RemoveWorkspaceMember", PLATFORM, WW, {"principal_subject": "ned"}),
    Row("AddWorkspaceMember", PLATFORM, WW, {"principal_subject": "ned", "role": 2}),
    Row("RemoveWorkspaceMember", ADMIN, WW, EVE | {"allow_missing": True}),
    # Sandboxes
    Row("GetSandbox", USER, SR, {"name": "box"}),
    Row("ListSandboxes", USER, SR),
    Row("ListSandboxes", PLATFORM, SR, EVERYWHERE),
    Row("WatchSandbox", USER, SR, BOX),
    Row("GetSandboxLogs", USER, SR, BOX),
    Row("ListEvents", USER, SR, BOX),
    Row("ListEvents", PLATFORM, SR, {"gateway_log": True, "limit": 1}),
    Row("VerifyEvents", USER, SR, BOX),
    Row("VerifyEvents", PLATFORM, SR, {"gateway_log": True}),
    Row("CreateSandbox", USER, SW, CREATE),
    Row("SuspendSandbox", USER, SW, NEW),
    Row("ResumeSandbox", USER, SW, NEW),
    Row("StopSandbox", USER, SW, NEW),
    Row("StartSandbox", USER, SW, NEW),
    Row("QuarantineSandbox", USER, SW, NEW),
    Row("ReleaseSandbox", ADMIN, CW, NEW),
    Row("DeleteSandbox", USER, SW, NEW),
    Row("FetchImage", USER, SW, {"launch": {"create": CREATE}}),
    Row("LaunchSandbox", USER, SW, {"create": CREATE, "policy": DOCUMENT}),
    Row("DeleteSandbox", USER, SW, NEW),
    Row("LaunchSandbox", ADMIN, f"{SW} {CW}", {"create": CREATE, "approval_mode": "auto"}),
    Row("DeleteSandbox", USER, SW, NEW | {"allow_missing": True}),
    Row("ExecSandbox", USER, SW, EXEC),
    Row("ExecSandboxInteractive", USER, SW, {"start": EXEC}),
    Row("RunProcess", USER, SW, {"exec": EXEC}),
    Row("RunProcess", USER, SW, {"attach": {"sandbox": "no", "workspace_scope": RED}}, "NOT_FOUND"),
    Row("ForwardTcp", USER, SW, {"init": RED | {"sandbox": "no", "tcp": {"port": 1}}}, "NOT_FOUND"),
    Row("Upload", USER, SW, {"start": {"sandbox": "no", "workspace_scope": RED}}, "NOT_FOUND"),
    Row("Download", USER, SW, BOX | {"path": "."}),
    # Templates
    Row("CreateSandboxTemplate", ADMIN, SW, {"template": {"metadata": NEW}}),
    Row("DeleteSandboxTemplate", ADMIN, SW, NEW),
    Row("GetSandboxTemplate", USER, SR, {"name": "small"}),
    Row("ListSandboxTemplates", USER, SR),
    Row("ListSandboxTemplates", PLATFORM, SR, EVERYWHERE),
    # Providers
    Row("CreateProvider", ADMIN, PW, {"provider": provider("new")}),
    Row("UpdateProvider", ADMIN, PW, {"provider": provider("new")}),
    Row("ConfigureProviderRefresh", ADMIN, PW, KEY, "INVALID_ARGUMENT"),
    Row("RotateProviderCredential", ADMIN, PW, KEY, "NOT_FOUND"),
    Row("DeleteProviderRefresh", ADMIN, PW, KEY | {"allow_missing": True}),
    Row("DeleteProvider", ADMIN, PW, NEW),
    Row("GetProvider", USER, PR, {"name": "hub"}),
    Row("GetProviderRefreshStatus", USER, PR, {"provider": "hub"}),
    Row("ListProviders", USER, PR),
    Row("ListProviders", PLATFORM, PR, EVERYWHERE),
    Row("AttachSandboxProvider", USER, SW, ATTACHED),
    Row("DetachSandboxProvider", USER, SW, ATTACHED),
    Row("GetSandboxProviderStatus", USER, SR, ATTACHED),
    Row("ListSandboxProviders", USER, SR, BOX),
    # Profiles, of the workspace and then of the platform
    *(
        row._replace(least=least or row.least, fields=row.fields | scope)
        for least, scope in ((None, {}), (PLATFORM, PLATFORMS))
        for row in (
            Row("GetProviderProfile", USER, PR, {"id": "github"}),
            Row("GetProfileText", USER, PR, {"id": "github"}),
            Row("ListProviderProfiles", USER, PR, {"page_size": 1}),
            Row("LintProviderProfiles", USER, PR, {"profiles": [PROFILE]}),
            Row("ImportProviderProfiles", ADMIN, PW, {"profiles": [PROFILE]}),
            Row("UpdateProviderProfiles", ADMIN, PW, {"profile": PROFILE}, "ABORTED"),
            Row("DeleteProviderProfile", ADMIN, PW, {"id": "bugs"}),
            Row("PutProfiles", ADMIN, PW, TEXT),
            Row("PutProfiles", USER, PR, TEXT | {"dry_run": True}),
            Row("DeleteProviderProfile", ADMIN, PW, {"id": "bugs"}),
        )
    ),
    # Policies and settings
    Row("GetPolicy", USER, SR, BOX),
    Row("GetSandboxPolicyStatus", USER, SR, BOX),
    Row("ListSandboxPolicies", USER, SR, BOX),
    Row("GetSandboxConfig", USER, CR, {"name": "box"}),
    Row("EditPolicy", ADMIN, CW, BOX | EDIT),
    Row("SetPolicy", ADMIN, CW, BOX | {"policy": DOCUMENT}),
    Row("UpdateConfig", ADMIN, CW, BOX | SETTING),
    Row("UpdateConfig", PLATFORM, CW, GLOBAL | SETTING),
    Row("SetPolicy", PLATFORM, CW, {"global_policy": True, "policy": DOCUMENT}),
    Row("GetPolicy", PLATFORM, SR, {"global_policy": True}),
    Row("GetSandboxPolicyStatus", PLATFORM, SR, GLOBAL),
    Row("ListSandboxPolicies", PLATFORM, SR, GLOBAL),
    Row("DeleteGlobalPolicy", PLATFORM, CW),
    # Boundaries
    Row("SetBoundary", ADMIN, CW, OWN | {"policy": DOCUMENT}),
    Row("DeleteBoundary", ADMIN, CW, OWN),
    Row("GetBoundary", USER, CR, OWN, "NOT_FOUND"),
    Row("SetBoundary", PLATFORM, CW, {"policy": DOCUMENT}),
    Row("GetBoundary", PLATFORM, CR),
    Row("DeleteBoundary", PLATFORM, CW),
    # Proposals
    Row("ListProposals", USER, CR),
    Row("ApproveProposal", ADMIN, CW, CHUNK, "NOT_FOUND"),
    Row("RejectProposal", ADMIN, CW, CHUNK, "NOT_FOUND"),
    Row("ApproveAllProposals", ADMIN, CW, BOX),
    Row("ClearProposals", ADMIN, CW, BOX),
]

# Nobody without a role can sign in to the console, so to it they are strangers.
ROUTES = [
    Row("begin", ANYONE, answer=200),
    Row("login", ANYONE, fields={"code": "made-up", "state": "made-up"}, answer=401),
    Row("about", HAS_ROLE, answer=200),
    Row("sandboxes", USER, answer=200),
    Row("decisions", USER, answer=200),
    Row("reach", USER, fields=BOX, answer=200),
    Row("revisions", USER, fields=BOX, answer=200),
    Row("revisions", PLATFORM, answer=200),
    Row("revision", USER, fields=BOX, answer=200),
    Row("revision", PLATFORM, fields={"version": 1000}, answer=404),
    Row("proposals", USER, answer=200),
    Row("approve", ADMIN, fields=CHUNK | {"review_token": "none"}, answer=404),
    Row("reject", ADMIN, fields=CHUNK, answer=404),
    Row("lab/start", PLATFORM, fields=BOX, answer=200),
    Row("lab/play", PLATFORM, fields=BOX | {"policy": POLICY}, answer=200),
    Row("lab/review", PLATFORM, fields=BOX | {"policy": POLICY}, answer=200),
    Row("logout", HAS_ROLE, answer=200),
]
