"""What each call needs of its caller. A call with no row cannot be served."""

from enum import IntEnum
from typing import Any, NamedTuple

from nacre._api import pb


class Role(IntEnum):
    """Each includes those before it."""

    STRANGER = 0
    SIGNED_IN = 1  # whatever the identity provider's roles
    USER = 2  # has the platform's user role
    MEMBER = 3  # and is a member of the workspace
    ADMIN = 4  # of the workspace
    PLATFORM = 5  # the platform's admin


class Need(NamedTuple):
    role: Role
    scopes: tuple[str, ...] = ()
    workspace: str = ""  # the one that the call is about, if any
    sandbox: str = ""  # the one that it gets into, starts or changes


STRANGER, SIGNED_IN, USER, MEMBER, ADMIN, PLATFORM = Role

# For a call that OpenShell has, the row is OpenShell's. Nacre's own follow their nearest kin.
ROWS: dict[str, tuple[Role, str]] = {
    "Health": (STRANGER, ""),
    "GetCurrentUser": (SIGNED_IN, ""),
    "GetGatewayConfig": (SIGNED_IN, "config:read"),
    "GetGatewayInfo": (PLATFORM, "config:read"),
    "DescribeGateway": (PLATFORM, "config:read"),
    "ShutdownGateway": (PLATFORM, "config:write"),
    "OpenLoopbackListener": (PLATFORM, "config:write"),
    "OpenConsole": (USER, ""),
    # Workspaces
    "CreateWorkspace": (PLATFORM, "workspace:write"),
    "DeleteWorkspace": (PLATFORM, "workspace:write"),
    "ListWorkspaces": (USER, "workspace:read"),
    "GetWorkspace": (MEMBER, "workspace:read"),
    "GetQuota": (MEMBER, "workspace:read"),
    "ListWorkspaceMembers": (MEMBER, "workspace:read"),
    "AddWorkspaceMember": (ADMIN, "workspace:write"),
    "RemoveWorkspaceMember": (ADMIN, "workspace:write"),
    # Sandboxes
    "GetSandbox": (MEMBER, "sandbox:read"),
    "ListSandboxes": (MEMBER, "sandbox:read"),
    "WatchSandbox": (MEMBER, "sandbox:read"),
    "GetSandboxLogs": (MEMBER, "sandbox:read"),
    "ListEvents": (MEMBER, "sandbox:read"),
    "VerifyEvents": (MEMBER, "sandbox:read"),
    "CreateSandbox": (MEMBER, "sandbox:write"),
    "LaunchSandbox": (MEMBER, "sandbox:write"),
    "FetchImage": (MEMBER, "sandbox:write"),
    "DeleteSandbox": (MEMBER, "sandbox:write"),
    "StartSandbox": (MEMBER, "sandbox:write"),
    "StopSandbox": (MEMBER, "sandbox:write"),
    "SuspendSandbox": (MEMBER, "sandbox:write"),
    "ResumeSandbox": (MEMBER, "sandbox:write"),
    "QuarantineSandbox": (MEMBER, "sandbox:write"),
    "ReleaseSandbox": (ADMIN, "config:write"),  # it overrules the policy's tripwires
    "ExecSandbox": (MEMBER, "sandbox:write"),
    "ExecSandboxInteractive": (MEMBER, "sandbox:write"),
    "RunProcess": (MEMBER, "sandbox:write"),
    "ForwardTcp": (MEMBER, "sandbox:write"),
    "Upload": (MEMBER, "sandbox:write"),
    "Download": (MEMBER, "sandbox:write"),  # OpenShell needs a session for it
    # Templates
    "GetSandboxTemplate": (MEMBER, "sandbox:read"),
    "ListSandboxTemplates": (MEMBER, "sandbox:read"),
    "CreateSandboxTemplate": (ADMIN, "sandbox:write"),
    "DeleteSandboxTemplate": (ADMIN, "sandbox:write"),
    # Providers
    "ListSandboxProviders": (MEMBER, "sandbox:read"),
    "GetSandboxProviderStatus": (MEMBER, "sandbox:read"),
    "AttachSandboxProvider": (MEMBER, "sandbox:write"),
    "DetachSandboxProvider": (MEMBER, "sandbox:write"),
    "GetProvider": (MEMBER, "provider:read"),
    "ListProviders": (MEMBER, "provider:read"),
    "GetProviderRefreshStatus": (MEMBER, "provider:read"),
    "CreateProvider": (ADMIN, "provider:write"),
    "UpdateProvider": (ADMIN, "provider:write"),
    "DeleteProvider": (ADMIN, "provider:write"),
    "ConfigureProviderRefresh": (ADMIN, "provider:write"),
    "RotateProviderCredential": (ADMIN, "provider:write"),
    "DeleteProviderRefresh": (ADMIN, "provider:write"),
    # Profiles
    "GetProviderProfile": (MEMBER, "provider:read"),
    "GetProfileText": (MEMBER, "provider:read"),
    "ListProviderProfiles": (MEMBER, "provider:read"),
    "LintProviderProfiles": (MEMBER, "provider:read"),
    "PutProfiles": (ADMIN, "provider:write"),
    "ImportProviderProfiles": (ADMIN, "provider:write"),
    "UpdateProviderProfiles": (ADMIN, "provider:write"),
    "DeleteProviderProfile": (ADMIN, "provider:write"),
    # Policies, settings and boundaries
    "GetPolicy": (MEMBER, "sandbox:read"),
    "GetSandboxPolicyStatus": (MEMBER, "sandbox:read"),
    "ListSandboxPolicies": (MEMBER, "sandbox:read"),
    "GetSandboxConfig": (MEMBER, "config:read"),
    "GetBoundary": (MEMBER, "config:read"),
    "UpdateConfig": (ADMIN, "config:write"),
    "SetPolicy": (ADMIN, "config:write"),
    "EditPolicy": (ADMIN, "config:write"),
    "SetBoundary": (ADMIN, "config:write"),
    "DeleteBoundary": (ADMIN, "config:write"),
    "DeleteGlobalPolicy": (PLATFORM, "config:write"),
    # Proposals
    "ListProposals": (MEMBER, "config:read"),
    "ApproveProposal": (ADMIN, "config:write"),
    "ApproveAllProposals": (ADMIN, "config:write"),
    "RejectProposal": (ADMIN, "config:write"),
    "ClearProposals": (ADMIN, "config:write"),
}

_GATEWAY_WIDE = ("global", "global_policy", "gateway_log")
_BY_NAME = ("StartSandbox", "ResumeSandbox", "ReleaseSandbox")
_LEAVE_NOTHING = ("RejectProposal", "ClearProposals")  # in the sandbox that they name


def need_of(method: str, request: Any) -> Need:
    """For a stream, of its first message. What is not in one workspace is the platform's."""
    if method == "PutProfiles" and request.dry_run:
        method = "LintProviderProfiles"
    role, scope = ROWS[method]
    scopes: tuple[str, ...] = (scope,) if scope else ()
    if role not in (MEMBER, ADMIN):
        return Need(role, scopes)
    if method == "LaunchSandbox" and request.approval_mode:  # which is a setting
        role, scopes = ADMIN, (*scopes, "config:write")
    if method == "AddWorkspaceMember" and request.role == pb.WORKSPACE_ROLE_ADMIN:
        role = PLATFORM
    request = _inner(request)
    if not (workspace := _workspace(request)):
        return Need(PLATFORM, scopes)
    uses = scope.endswith(":write") and method not in _LEAVE_NOTHING
    sandbox = getattr(request, "name" if method in _BY_NAME else "sandbox", "") if uses else ""
    return Need(role, scopes, workspace, sandbox)


def _inner(request: Any) -> Any:
    """The part that says where the call goes."""
    match request.DESCRIPTOR.name:
        case "TcpForwardFrame":
            return request.init
        case "FetchImageRequest":
            return request.launch.create
        case "LaunchSandboxRequest":
            return request.create
        case "ExecSandboxInput" | "UploadInput":
            return request.start
        case "ProcessInput":
            return request.attach if request.HasField("attach") else request.exec
    return request


def _workspace(request: Any) -> str:
    match request.DESCRIPTOR.name:
        case "GetWorkspaceRequest":
            return str(request.name)
        case "TcpForwardInit":
            return str(request.workspace)
    wide = any(getattr(request, flag, False) for flag in _GATEWAY_WIDE)
    if wide or not getattr(request, "of_workspace", True):
        return ""
    return str(request.workspace_scope.workspace)
