"""What belongs to a gateway rather than to one sandbox."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

from nacre._api import pb
from nacre._sdk.connection import Connection, Token
from nacre._sdk.documents import Source, boundary_request, document, warn
from nacre._sdk.errors import NacreError
from nacre._sdk.proposals import Proposal, proposal_of
from nacre._sdk.values import (
    Boundary,
    ProviderInfo,
    SandboxInfo,
    boundary,
    provider_info,
    sandbox_info,
)

WAIT_SECONDS = 120


class Client:
    """A connection to the named gateway, else the active one, else the local one.

    `token` stands in for a stored sign-in, and with it `gateway` may be a URL.
    `environ` stands in for `os.environ`, from which the gateway is found.
    """

    def __init__(
        self,
        gateway: str | None = None,
        *,
        workspace: str | None = None,
        token: Token | None = None,
        environ: Mapping[str, str] | None = None,
    ) -> None:
        self._connection = Connection(gateway, workspace=workspace, token=token, environ=environ)
        self._rpc, self._scope = self._connection.rpc, self._connection.scope

    def close(self) -> None:
        """Ends its streams and commands. Sandboxes run on."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def sandboxes(self, selector: str = "") -> list[SandboxInfo]:
        """Those whose labels match `key=value,key=value`."""
        request = pb.ListSandboxesRequest(workspace_scope=self._scope, label_selector=selector)
        listed = pages(self._rpc.ListSandboxes, request)
        return [sandbox_info(sandbox) for page in listed for sandbox in page.sandboxes]

    def providers(self) -> list[ProviderInfo]:
        request = pb.ListProvidersRequest(workspace_scope=self._scope)
        listed = pages(self._rpc.ListProviders, request)
        return [provider_info(provider) for page in listed for provider in page.providers]

    def create_provider(
        self,
        name: str,
        profile: str,
        credentials: Mapping[str, str] | None = None,
        config: Mapping[str, str] | None = None,
    ) -> ProviderInfo:
        provider = pb.Provider(
            metadata=pb.ObjectMeta(name=name), type=profile, credentials=credentials, config=config
        )
        provider.profile_workspace = self._scope.workspace
        request = pb.CreateProviderRequest(workspace_scope=self._scope, provider=provider)
        return provider_info(self._rpc.CreateProvider(request).provider)

    def update_provider(
        self,
        name: str,
        credentials: Mapping[str, str] | None = None,
        config: Mapping[str, str] | None = None,
    ) -> ProviderInfo:
        """Changes the keys that are given, and returns when every running sandbox has them."""
        provider = pb.Provider(
            metadata=pb.ObjectMeta(name=name), credentials=credentials, config=config
        )
        request = pb.UpdateProviderRequest(workspace_scope=self._scope, provider=provider)
        reply = self._rpc.UpdateProvider(request)
        for receipt in reply.target_receipts:
            await_receipt(self._connection, receipt)
        return provider_info(reply.provider)

    def delete_provider(self, name: str) -> None:
        self._rpc.DeleteProvider(pb.DeleteProviderRequest(workspace_scope=self._scope, name=name))

    def import_profile(self, profile: Source) -> str:
        """Returns the profile's id."""
        profiles = [document(profile, "profile")]
        request = pb.PutProfilesRequest(workspace_scope=self._scope, profiles=profiles)
        reply = self._rpc.PutProfiles(request)
        warn(reply.warnings)
        return reply.ids[0]

    def set_boundary(self, policy: Source, profiles: Sequence[Source] = ()) -> Boundary:
        """`profiles` are those that it permits: each an id, or a profile of its own."""
        if isinstance(profiles, str):
            raise TypeError("profiles is a list, not one string")
        request = boundary_request(policy, profiles)
        request.workspace_scope.CopyFrom(self._scope)
        request.of_workspace = self._connection.named_workspace
        return boundary(self._rpc.SetBoundary(request))

    def boundary(self) -> Boundary:
        request = pb.GetBoundaryRequest(workspace_scope=self._scope, list_exceeding=True)
        request.of_workspace = self._connection.named_workspace
        return boundary(self._rpc.GetBoundary(request))

    def delete_boundary(self) -> None:
        request = pb.DeleteBoundaryRequest(workspace_scope=self._scope)
        request.of_workspace = self._connection.named_workspace
        self._rpc.DeleteBoundary(request)

    def proposals(self, sandbox: str = "", status: str = "pending") -> list[Proposal]:
        """Newest first, of one sandbox or of all. An empty `status` means any."""
        request = pb.ListProposalsRequest(
            workspace_scope=self._scope, sandbox=sandbox, status=status
        )
        return list(map(proposal_of, self._rpc.ListProposals(request).proposals))

    def approve(self, proposal: Proposal) -> Proposal:
        """Returns when the rule is in force. The code is ABORTED if it must be reviewed again."""
        request = pb.ApproveProposalRequest(
            workspace_scope=self._scope,
            sandbox=proposal.sandbox,
            id=proposal.id,
            review_token=proposal.review_token,
        )
        return proposal_of(self._rpc.ApproveProposal(request).proposal)

    def reject(self, proposal: Proposal, reason: str = "") -> Proposal:
        """The agent is told the reason."""
        request = pb.RejectProposalRequest(
            workspace_scope=self._scope, sandbox=proposal.sandbox, id=proposal.id, reason=reason
        )
        return proposal_of(self._rpc.RejectProposal(request).proposal)


def pages(call: Callable[[Any], Any], request: Any) -> Iterator[Any]:
    while True:
        yield (page := call(request))
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def polls(what: str) -> Iterator[None]:
    """Yields at once, then at growing intervals, and at last raises."""
    deadline, pause = time.monotonic() + WAIT_SECONDS, 0.002
    while time.monotonic() < deadline:
        yield
        time.sleep(pause := min(pause * 2, 0.25))
    raise NacreError(f"gave up waiting for {what} after {WAIT_SECONDS} s", "DEADLINE_EXCEEDED")


def await_receipt(connection: Connection, receipt: pb.ProviderMutationReceipt) -> None:
    """Returns when the change is in force, or when the sandbox does not run."""
    request = pb.GetSandboxProviderStatusRequest(
        workspace_scope=connection.scope,
        sandbox=receipt.desired.sandbox,
        provider=receipt.provider,
        receipt_id=receipt.receipt_id,
    )
    change = f"the change to provider '{receipt.provider}' in sandbox '{request.sandbox}'"
    for _ in polls(change):
        status = connection.rpc.GetSandboxProviderStatus(request).status
        if status.state == pb.PROVIDER_READINESS_STATE_FAILED:
            raise NacreError(f"{change} is stored, but the sandbox could not apply it")
        if status.state != pb.PROVIDER_READINESS_STATE_PENDING:
            return
