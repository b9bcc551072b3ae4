"""Each call as the OpenShell call that does the same, and back.

An interceptor binds to OpenShell's names alone, so Nacre's own calls are no way around it.
"""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from nacre._api import pb
from nacre._api.policies import policy_message
from nacre._api.profiles import PARTIAL, profile_message, profile_text
from nacre._gateway import settings
from nacre._gateway.errors import Invalid
from nacre._gateway.interceptors import documents, policies
from nacre._gateway.interceptors.documents import Failure, Json, copy_of, document
from nacre._gateway.sandboxes.record import SandboxRecord
from nacre._policy.model import Policy, PolicyError
from nacre._providers.load import parse_profile

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

FACT = "internal.openshell.ai/nacre-"  # no caller can give such an annotation


class Form:
    """A request that is OpenShell's already."""

    def __init__(self, gateway: "Gateway", method: str, request: Any) -> None:
        self.gateway, self.method, self.request = gateway, method, request

    async def message(self) -> Any:
        """OpenShell's request."""
        return self.request

    async def taken(self, before: Any, after: Any) -> Any:
        """The request that does what `after` says. Raises Failure if there is none."""
        return after

    async def shown(self) -> Json:
        return await asyncio.to_thread(document, await self.message())

    async def patched(self, shown: Json, patches: Any) -> "Form":
        """Itself, if the patches change nothing."""
        before = await self.message()
        result = await asyncio.to_thread(documents.apply, shown, patches, before.DESCRIPTOR)
        after = await asyncio.to_thread(documents.message_of, result, before)
        if after == before:
            return self
        return type(self)(self.gateway, self.method, await self.taken(before, after))

    async def implied(self) -> list["Form"]:
        """What else it does, for which OpenShell has another call."""
        return []

    async def committed(self, reply: Any) -> Json:
        return document(reply)


class Fixed(Form):
    """One that can be refused, and not changed."""

    async def taken(self, before: Any, after: Any) -> Any:
        raise Failure(f"this {self.method} cannot be changed")


class Draft(Fixed):
    """The same for a call about proposals, whose messages Nacre lacks: it has their JSON."""

    async def shown(self) -> Json:
        return present(self.request)

    async def patched(self, shown: Json, patches: Any) -> "Form":
        if await asyncio.to_thread(documents.apply, shown, patches, None) != shown:
            raise Failure(f"this {self.method} cannot be changed")
        return self

    async def committed(self, reply: Any) -> Json:
        return present(reply)


def present(fields: Json) -> Json:
    """Protobuf's JSON leaves defaults out."""
    return {name: value for name, value in fields.items() if value}


class Create(Form):
    def under(self, policy: pb.Document, parsed: Policy) -> Any:
        """The request, with this policy as its own."""
        request = copy_of(self.request)
        request.spec.policy.CopyFrom(policy_message(parsed))
        return request


class Launch(Create):
    def under(self, policy: pb.Document, parsed: Policy) -> Any:
        request = copy_of(self.request)
        request.policy.CopyFrom(policy)
        return request

    def _facts(self) -> dict[str, str]:
        request = self.request
        facts = {"workdir": request.host.workdir, "parent": request.parent}
        facts["delete-on-exit"] = "true" * request.delete_on_exit
        return {FACT + name: value for name, value in present(facts).items()}

    async def _policy(self) -> Policy | None:
        request = self.request
        if not request.HasField("policy") or request.create.spec.HasField("policy"):
            return None
        return await parsed(self.gateway, request.policy)

    async def message(self) -> Any:
        create = copy_of(self.request.create)
        create.annotations.update(self._facts())
        if policy := await self._policy():
            create.spec.policy.CopyFrom(await asyncio.to_thread(policies.shown, policy))
        return create

    async def taken(self, before: Any, after: Any) -> Any:
        request = copy_of(self.request)
        for key, value in self._facts().items():
            if after.annotations.pop(key, value) != value:
                raise Failure(f"{key} cannot be changed")
        if policy := await self._policy():
            old, new = before.spec.policy, after.spec.policy
            if new != old:
                text = await asyncio.to_thread(policies.restored, policy, old, new)
                request.policy.CopyFrom(text)
            after.spec.ClearField("policy")
        request.create.CopyFrom(after)
        return request

    async def implied(self) -> list[Form]:
        if not self.request.approval_mode:
            return []
        create, mode = self.request.create, settings.mode(self.request.approval_mode)
        values = {
            settings.PROPOSALS: pb.SettingValue(bool_value=True),
            settings.APPROVAL_MODE: pb.SettingValue(string_value=mode),
        }
        at = {"workspace_scope": create.workspace_scope, "sandbox": create.name}
        updates = (
            pb.UpdateConfigRequest(**at, setting_key=key, setting_value=value)
            for key, value in values.items()
        )
        return [Fixed(self.gateway, "UpdateConfig", update) for update in updates]

    async def committed(self, reply: Any) -> Json:
        return document(pb.SandboxResponse(sandbox=reply.sandbox))


class Delete(Form):
    async def implied(self) -> list[Form]:
        """Its subagents go with it."""
        store, scope = self.gateway.store, self.request.workspace_scope
        sandbox = await store.get(SandboxRecord, scope.workspace, self.request.name)
        below = await self.gateway.sandboxes.descendants(store, [sandbox] if sandbox else [])
        deletions = (pb.DeleteSandboxRequest(workspace_scope=scope, name=b.name) for b in below)
        return [Fixed(self.gateway, self.method, deletion) for deletion in deletions]


class Update(Form):
    """One of Nacre's calls that is an UpdateConfig."""

    same: ClassVar[Mapping[str, str]] = {}  # OpenShell's name for a field, and Nacre's

    async def message(self) -> Any:
        given = {field.name: value for field, value in self.request.ListFields()}
        return pb.UpdateConfigRequest(**{name: given.get(ours) for name, ours in self.same.items()})

    async def taken(self, before: Any, after: Any) -> Any:
        _only_changed(before, after, *self.same)
        ours = {field.name: value for field, value in self.request.ListFields()}
        theirs = {field.name: value for field, value in after.ListFields()}
        return type(self.request)(
            **ours | {self.same[name]: theirs.get(name) for name in self.same}
        )

    async def committed(self, reply: Any) -> Json:
        version, digest = reply.revision.version, reply.revision.policy_hash
        return document(pb.UpdateConfigResponse(version=version, policy_hash=digest))


_ADDRESS = {"workspace_scope": "workspace_scope", "sandbox": "sandbox"}


class Edit(Update):
    same: ClassVar = _ADDRESS | {"merge_operations": "operations"}


class Set(Update):
    same: ClassVar = _ADDRESS | {"global": "global_policy"}

    async def message(self) -> Any:
        update, policy = await super().message(), await parsed(self.gateway, self.request.policy)
        update.policy.CopyFrom(await asyncio.to_thread(policies.shown, policy))
        return update

    async def taken(self, before: Any, after: Any) -> Any:
        old, new = before.policy, copy_of(after.policy)
        after.policy.CopyFrom(old)
        request = await super().taken(before, after)
        if new != old:
            policy = await parsed(self.gateway, request.policy)
            request.policy.CopyFrom(await asyncio.to_thread(policies.restored, policy, old, new))
        return request


class Lift(Fixed):
    async def message(self) -> Any:
        fields: Json = {"global": True, "setting_key": "policy", "delete_setting": True}
        return pb.UpdateConfigRequest(**fields)

    async def committed(self, reply: Any) -> Json:
        return document(pb.UpdateConfigResponse(deleted=True))


class Profiles(Form):
    async def _items(self) -> list[pb.ProviderProfileImportItem]:
        def item(given: pb.Document) -> pb.ProviderProfileImportItem:
            profile = parse_profile(given.text, given.source[:256] or "profile")[0]
            message = profile_message(profile)
            message.resource_version = profile.resource_version
            return pb.ProviderProfileImportItem(profile=message, source=given.source)

        return [await asyncio.to_thread(item, given) for given in self.request.profiles]

    async def message(self) -> Any:
        request, items = self.request, await self._items()
        for annotations in (item.profile.annotations for item in items):
            if PARTIAL in annotations:
                raise policies.unseen("profile", annotations[PARTIAL])
        scope = request.workspace_scope if request.HasField("workspace_scope") else None
        if not request.replace:
            return pb.ImportProviderProfilesRequest(workspace_scope=scope, profiles=items)
        if len(items) != 1:
            raise Invalid("a profile is replaced by exactly one")
        version = items[0].profile.resource_version
        return pb.UpdateProviderProfilesRequest(
            workspace_scope=scope,
            id=request.replace,
            profile=items[0],
            expected_resource_version=version,
        )

    async def taken(self, before: Any, after: Any) -> Any:
        _only_changed(before, after, "workspace_scope", "profiles", "profile")
        replace = self.request.replace
        old, new = ([m.profile] if replace else m.profiles for m in (before, after))
        written = list(zip(old, self.request.profiles, strict=True))

        def text(item: pb.ProviderProfileImportItem) -> pb.Document:
            kept = next((given for known, given in written if known == item), None)
            return kept or pb.Document(text=profile_text(item.profile), source=item.source)

        try:
            texts = await asyncio.to_thread(list, map(text, new))
        except PolicyError as error:
            raise Failure(str(error)) from None
        scope = after.workspace_scope if after.HasField("workspace_scope") else None
        return pb.PutProfilesRequest(workspace_scope=scope, profiles=texts, replace=replace)

    async def committed(self, reply: Any) -> Json:
        stored = [item.profile for item in await self._items()]
        if self.request.replace:
            stored[0].resource_version += 1
            return document(pb.UpdateProviderProfilesResponse(profile=stored[0], updated=True))
        return document(pb.ImportProviderProfilesResponse(profiles=stored, imported=True))


class Decision(Draft):
    async def shown(self) -> Json:
        return {{"id": "chunkId"}.get(k, k): v for k, v in document(self.request).items()}

    async def committed(self, reply: Any) -> Json:
        if isinstance(reply, pb.ClearProposalsResponse):
            return present({"chunksCleared": reply.cleared})
        if not isinstance(reply, pb.ApproveAllProposalsResponse):
            return {}
        counts = {"chunksApproved": len(reply.approved), "chunksSkipped": len(reply.skipped)}
        version = max((each.policy_version for each in reply.approved), default=0)
        return present(counts | {"policyVersion": version})


async def parsed(gateway: "Gateway", policy: pb.Document) -> Policy:
    return (await gateway.policies.parse(policy.text, policy.source)).policy


def _only_changed(before: Any, after: Any, *changeable: str) -> None:
    for name in after.DESCRIPTOR.fields_by_name:
        if name not in changeable and getattr(before, name) != getattr(after, name):
            raise Failure(f"{name} cannot be changed in this call")


# ApproveProposal is not here: every approval, whoever makes it, goes through proposals.py.
FORMS: dict[str, tuple[type[Form], str]] = {
    "CreateSandbox": (Create, "CreateSandbox"),
    "LaunchSandbox": (Launch, "CreateSandbox"),
    "DeleteSandbox": (Delete, "DeleteSandbox"),
    "SetPolicy": (Set, "UpdateConfig"),
    "EditPolicy": (Edit, "UpdateConfig"),
    "DeleteGlobalPolicy": (Lift, "UpdateConfig"),
    "PutProfiles": (Profiles, "ImportProviderProfiles"),
    "RejectProposal": (Decision, "RejectDraftChunk"),
    "ApproveAllProposals": (Decision, "ApproveAllDraftChunks"),
    "ClearProposals": (Decision, "ClearDraftChunks"),
}


def form_of(gateway: "Gateway", name: str, request: Any) -> Form:
    kind, method = FORMS.get(name, (Form, name))
    if kind is Profiles and request.replace:
        method = "UpdateProviderProfiles"
    return kind(gateway, method, request)
