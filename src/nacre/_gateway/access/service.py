"""The calls about workspaces and their members."""

import re
from typing import Literal

from nacre._api import pb
from nacre._gateway import listing, wire
from nacre._gateway.access.workspaces import Member, Workspace
from nacre._gateway.errors import Invalid
from nacre._gateway.requests import checked_labels, workspace_of
from nacre._gateway.rpc import Call, Routes
from nacre._policy.report import quoted

_MAX_NAME = 19
_MAX_SUBJECT = 255  # as in OpenID Connect
_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_ROLES: dict[int, Literal["user", "admin"]] = {
    pb.WORKSPACE_ROLE_USER: "user",
    pb.WORKSPACE_ROLE_ADMIN: "admin",
}


async def create(call: Call, request: pb.CreateWorkspaceRequest) -> pb.CreateWorkspaceResponse:
    if len(request.name) > _MAX_NAME or not _NAME.fullmatch(request.name):
        raise Invalid(
            f"{quoted(request.name)} cannot name a workspace: use 1 to {_MAX_NAME} lower-case "
            "letters and digits, with single hyphens between them"
        )
    new = Workspace(name=request.name, labels=checked_labels(request.labels))
    new = await call.gateway.workspaces.create(new, call.caller)
    return pb.CreateWorkspaceResponse(workspace=_workspace(new))


async def get(call: Call, request: pb.GetWorkspaceRequest) -> pb.GetWorkspaceResponse:
    return pb.GetWorkspaceResponse(workspace=_workspace(call.gateway.workspaces.get(request.name)))


async def list_(call: Call, request: pb.ListWorkspacesRequest) -> pb.ListWorkspacesResponse:
    found = listing.selected(call.gateway.workspaces.visible(call.caller), request.label_selector)
    found, token = listing.page(found, request, request.label_selector)
    return pb.ListWorkspacesResponse(workspaces=map(_workspace, found), next_page_token=token)


async def delete(call: Call, request: pb.DeleteWorkspaceRequest) -> pb.DeleteWorkspaceResponse:
    work = call.gateway.workspaces.delete(request.name, call.caller)
    return pb.DeleteWorkspaceResponse(outcome=await wire.deletion(work, request.allow_missing))


async def get_quota(call: Call, request: pb.GetQuotaRequest) -> pb.GetQuotaResponse:
    uses = await call.gateway.tenancy.quotas.usage(workspace_of(request.workspace_scope))
    return pb.GetQuotaResponse(uses=(pb.QuotaUse(**use._asdict()) for use in uses))


async def add_member(
    call: Call, request: pb.AddWorkspaceMemberRequest
) -> pb.AddWorkspaceMemberResponse:
    workspace, subject = workspace_of(request.workspace_scope), request.principal_subject
    if (
        not (0 < len(subject) <= _MAX_SUBJECT and subject.isprintable())
        or subject != subject.strip()
    ):
        raise Invalid(
            f"{quoted(subject)} cannot be a subject: use 1 to {_MAX_SUBJECT} printable characters "
            "with no space at either end, as that person's `nacre whoami` shows it"
        )
    if request.role not in _ROLES:
        raise Invalid("the role must be user or admin")
    new = await call.gateway.workspaces.add(workspace, subject, _ROLES[request.role], call.caller)
    return pb.AddWorkspaceMemberResponse(member=_member(new))


async def remove_member(
    call: Call, request: pb.RemoveWorkspaceMemberRequest
) -> pb.RemoveWorkspaceMemberResponse:
    workspace = workspace_of(request.workspace_scope)
    work = call.gateway.workspaces.remove(workspace, request.principal_subject, call.caller)
    return pb.RemoveWorkspaceMemberResponse(
        outcome=await wire.deletion(work, request.allow_missing)
    )


async def list_members(
    call: Call, request: pb.ListWorkspaceMembersRequest
) -> pb.ListWorkspaceMembersResponse:
    workspace = workspace_of(request.workspace_scope)
    found, token = listing.page(call.gateway.workspaces.members(workspace), request, workspace)
    return pb.ListWorkspaceMembersResponse(members=map(_member, found), next_page_token=token)


def _workspace(record: Workspace) -> pb.Workspace:
    status = pb.WorkspaceStatus(phase=pb.WORKSPACE_PHASE_ACTIVE)
    return pb.Workspace(metadata=wire.meta(record), status=status)


def _member(record: Member) -> pb.WorkspaceMember:
    role = pb.WorkspaceRole.Value(f"WORKSPACE_ROLE_{record.role.upper()}")
    meta = wire.meta(record)
    meta.name = record.subject
    return pb.WorkspaceMember(metadata=meta, principal_subject=record.subject, role=role)


ROUTES: Routes = {
    "CreateWorkspace": create,
    "GetWorkspace": get,
    "ListWorkspaces": list_,
    "DeleteWorkspace": delete,
    "GetQuota": get_quota,
    "AddWorkspaceMember": add_member,
    "RemoveWorkspaceMember": remove_member,
    "ListWorkspaceMembers": list_members,
}
