"""Asks the interceptors that the settings name."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import grpc

from nacre._api import pb
from nacre._extensions.client import bearer, open_channel, said, stub
from nacre._gateway.errors import FailedPrecondition, Refusal, SetupError
from nacre._gateway.events.chain import GATEWAY
from nacre._gateway.extensions import describe, token, trusted_ca
from nacre._gateway.interceptors.bindings import SERVICE, Binding, bindings_of
from nacre._gateway.interceptors.config import Phase
from nacre._gateway.interceptors.documents import Failure, Json

if TYPE_CHECKING:
    from nacre._gateway.interceptors.forms import Form
    from nacre._gateway.rpc import Caller
    from nacre._gateway.state import Gateway

Principal = Mapping[str, str]

_BEFORE: tuple[Phase, ...] = ("modify_operation", "validate")
_CODES = {code.name: code for code in grpc.StatusCode if code != grpc.StatusCode.OK}

log = logging.getLogger(__name__)


class Denial(Refusal):
    """An interceptor has refused, or has failed closed."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = _CODES.get(code.strip().upper(), grpc.StatusCode.PERMISSION_DENIED)


class Unseen(FailedPrecondition):
    """A new sandbox would get this policy from its image, and no interceptor has seen it."""

    def __init__(self, policy: pb.Document) -> None:
        super().__init__(f"an interceptor took the policy away, which leaves {policy.source}")
        self.policy = policy


class _Turn(NamedTuple):
    binding: Binding
    who: Principal
    sandbox_id: str
    shown: Json


def principal_of(caller: "Caller") -> dict[str, str]:
    fields = {"kind": "user", "subject": caller.subject, "display_name": caller.display_name}
    fields["provider"] = "local_dev" if caller.local else caller.provider
    fields |= {"roles": ",".join(caller.roles), "scopes": ",".join(caller.scopes or ())}
    return {key: value for key, value in fields.items() if value}


class Interceptors:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._bindings: defaultdict[tuple[str, Phase], list[Binding]] = defaultdict(list)
        self._channels: list[grpc.aio.Channel] = []
        self._stubs: dict[str, Any] = {}

    async def open(self) -> None:
        gateway = self._gateway
        for service in sorted(gateway.config.interceptors, key=lambda one: (one.order, one.name)):
            from nacre._extensions import interceptor_pb as wire

            if service.name in self._stubs:
                raise SetupError(f"two interceptors have the name '{service.name}'")
            ca = trusted_ca(gateway, service)
            channel = open_channel(service.grpc_endpoint, ca, service.max_response_bytes)
            self._channels.append(channel)
            contract = "openshell.gateway_interceptor.v1.GatewayInterceptor"
            calls = self._stubs[service.name] = stub(channel, wire.POOL.FindServiceByName(contract))
            manifest = await describe(gateway, service, calls.Describe, wire.DescribeRequest())
            for binding in bindings_of(service, manifest):
                self._bindings[binding.method, binding.phase].append(binding)
                policy = "fail_open" if binding.fail_open else "fail_closed"
                what = f"{binding.method} {binding.phase}, {policy}"
                log.info("interceptor '%s' is bound to %s", service.name, what)

    async def close(self) -> None:
        for channel in self._channels:
            await channel.close()

    def ask_about(self, method: str) -> bool:
        return any(self._bindings[method, phase] for phase in _BEFORE)

    def image_policy(self, text: str, source: str) -> None:
        """Before a sandbox takes its image's policy. The call starts again, with that in it."""
        if self.ask_about("CreateSandbox"):
            raise Unseen(pb.Document(text=text, source=source))

    async def before(self, form: "Form", who: Principal, sandbox_id: str = GATEWAY) -> "Form":
        """The call as it may go ahead. Events go to the log of `sandbox_id`."""
        shown = None
        for binding in (b for phase in _BEFORE for b in self._bindings[form.method, phase]):
            shown = await form.shown() if shown is None else shown
            turn = _Turn(binding, who, sandbox_id, shown)
            try:
                result = await self._ask(turn)
                if not result.allowed:
                    reason = said(result.reason) or "it gave no reason"
                    await self._note(turn, "denied", reason, result)
                    denied = f"denied by interceptor '{binding.service.name}': {reason}"
                    raise Denial(denied, result.status_code)
                patches = _patches(binding, result)
                if patches and (new := await form.patched(shown, patches)) is not form:
                    form, shown = new, None
                    changes = ", ".join(f"{patch.op} {patch.path}" for patch in patches)
                    await self._note(turn, "modified", changes, result)
                elif result.log_annotations:
                    await self._note(turn, "allowed", "unchanged", result)
            except Failure as failure:
                await self._failed(turn, failure)
        for other in await form.implied():
            await self.before(other, who, sandbox_id)
        return form

    async def after(
        self, form: "Form", reply: Any, who: Principal, sandbox_id: str = GATEWAY
    ) -> None:
        """The change is made, so nothing that goes wrong here reaches the caller."""
        for binding in self._bindings[form.method, "post_commit"]:
            try:
                await self._tell(_Turn(binding, who, sandbox_id, await form.committed(reply)))
            except Exception:
                log.exception("interceptor '%s' missed a %s", binding.service.name, form.method)

    async def _tell(self, turn: _Turn) -> None:
        try:
            result = await self._ask(turn)
            if not result.allowed or result.patches:
                raise Failure("what is committed can be neither denied nor changed")
            if result.log_annotations:
                await self._note(turn, "heard of", "committed", result)
        except Failure as failure:
            await self._failed(turn, failure)

    async def _ask(self, turn: _Turn) -> Any:
        from nacre._extensions import interceptor_pb as wire

        binding, service = turn.binding, turn.binding.service
        question = wire.InterceptorEvaluation(
            interceptor_name=service.name,
            binding_id=binding.id,
            service=SERVICE,
            method=binding.method,
            principal=turn.who,
        )
        field = "committed_response" if binding.phase == "post_commit" else "proposed_operation"
        content = getattr(getattr(question, binding.phase), field)
        content.SetInParent()
        content.update(turn.shown)
        metadata = bearer(token(self._gateway.cipher, service))
        try:
            evaluate = self._stubs[service.name].Evaluate
            result = await evaluate(question, timeout=service.seconds, metadata=metadata)
        except grpc.aio.AioRpcError as error:
            log.warning("interceptor '%s': %s", service.name, said(error.details() or ""))
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise Failure(f"no answer in {service.timeout}") from None
            raise Failure(f"the call to its service ended with {error.code().name}") from None
        if result is None:  # as gRPC gives a reply that it cannot parse
            raise Failure("its answer is no InterceptorResult")
        return result

    async def _failed(self, turn: _Turn, failure: Failure) -> None:
        if turn.binding.fail_open:
            return await self._note(turn, "failed open on", str(failure))
        await self._note(turn, "failed closed on", str(failure))
        name = turn.binding.service.name
        raise Denial(f"interceptor '{name}' failed closed: {said(str(failure))}")

    async def _note(self, turn: _Turn, verb: str, what: str, result: Any = None) -> None:
        binding, who, sandbox_id, shown = turn
        place = shown.get("workspaceScope", {}).get("workspace")
        names = place, shown.get("name") or shown.get("sandbox")
        about = "/".join(name for name in names if isinstance(name, str))
        call = f"{binding.method} {said(about)}" if about else binding.method
        message = f"interceptor '{binding.service.name}' {verb} {call}"
        message += f" by {who.get('subject', 'the sandbox')} in {binding.phase}: {said(what)}"
        if result and result.log_annotations:
            pairs = sorted(result.log_annotations.items())
            message += f" ({said(', '.join(f'{key}={value}' for key, value in pairs))})"
        change, failed = self._gateway.store.change(), not (result and result.allowed)
        self._gateway.events.emit(change, sandbox_id, "config", message, failed)
        await change.commit()


def _patches(binding: Binding, result: Any) -> Any:
    if result.patches and binding.phase != "modify_operation":
        raise Failure(f"it sent patches in the phase {binding.phase}")
    if len(result.patches) > binding.service.max_patches:
        raise Failure(f"it sent more than {binding.service.max_patches} patches")
    return result.patches
