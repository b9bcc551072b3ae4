"""A sandbox's record from a request, and as a reply."""

import secrets
import time
import uuid

from msgspec.structs import replace

from nacre.api import pb
from nacre.api.placing import place
from nacre.gateway import wire
from nacre.gateway.cipher import Cipher
from nacre.gateway.errors import Invalid, NotSupported
from nacre.gateway.requests import (
    checked_annotations,
    checked_labels,
    checked_name,
    only,
    workspace_of,
)
from nacre.gateway.rpc import Call
from nacre.gateway.sandboxes.placement import (
    Placement,
    Tell,
    checked_placement,
    driver_words,
    settled,
)
from nacre.gateway.sandboxes.record import (
    Phase,
    Restart,
    SandboxRecord,
    Spec,
    Status,
    sealed,
    unsealed,
)
from nacre.gateway.sandboxes.spec import (
    checked_command,
    checked_environment,
    host_facts,
    inline_limits,
)
from nacre.gateway.templates import Template

_LONGEST_NAME = 19
_MAX_PROVIDERS = 32
_RESTARTS: dict[int, Restart] = {
    pb.SANDBOX_RESTART_POLICY_UNSPECIFIED: "never",
    pb.SANDBOX_RESTART_POLICY_NEVER: "never",
    pb.SANDBOX_RESTART_POLICY_ON_FAILURE: "on-failure",
    pb.SANDBOX_RESTART_POLICY_ALWAYS: "always",
}
_RESTART_NUMBERS = {name: number for number, name in _RESTARTS.items()}


async def new_record(
    call: Call, request: pb.LaunchSandboxRequest, tell: Tell | None = None, pull: bool = False
) -> SandboxRecord:
    """Fetches its image, once all else is in order."""
    create, spec, cipher = request.create, request.create.spec, call.gateway.cipher
    workspace = workspace_of(create.workspace_scope)
    honoured = "name", "labels", "annotations", "await_main_process_attachment"
    only(create, "workspace_scope", "spec", "workload_template", *honoured)
    honoured = "environment", "providers", "command", "tty"
    only(spec, "template", "policy", "resource_requirements", "restart_policy", *honoured)
    asked = checked_placement(call, spec.template, spec.template.image, spec.resource_requirements)
    if spec.restart_policy not in _RESTARTS:
        raise NotSupported(f"the restart policy {spec.restart_policy}")
    restart = _RESTARTS[spec.restart_policy]
    if request.delete_on_exit and restart == "always":
        raise Invalid("a sandbox that always restarts is never deleted on exit: choose one")
    if len(spec.providers) > _MAX_PROVIDERS:
        raise Invalid(f"a sandbox has at most {_MAX_PROVIDERS} providers")
    cpu, memory = inline_limits(spec.template)
    environment = checked_environment({**spec.template.environment, **spec.environment})
    source, guest, tenancy = None, call.caller.guest, call.gateway.tenancy
    if create.workload_template:
        if cpu or memory or environment or asked != Placement():
            raise Invalid(
                "a template gives the variables and limits, the driver, image and GPUs: "
                "the request cannot add any"
            )
        template = await call.gateway.store.require(Template, workspace, create.workload_template)
        environment = unsealed(cipher, template.environment, template.id)
        cpu, memory, source = template.cpu, template.memory, (template.name, template.version)
        asked, guest = template.placement, guest or template.guest
    ports = tenancy.admit_placement(asked) if guest else None
    cpu, memory = tenancy.quotas.limits_of(workspace, cpu, memory)
    sandbox_id = str(uuid.uuid4())
    record = SandboxRecord(
        id=sandbox_id,
        name=checked_name("sandbox", create.name or f"box-{secrets.token_hex(4)}", _LONGEST_NAME),
        workspace=workspace,
        labels=checked_labels(create.labels),
        annotations=checked_annotations(create.annotations),
        providers=tuple(dict.fromkeys(spec.providers)),
        spec=Spec(
            command=checked_command(spec.command),
            tty=spec.tty or not spec.command,
            environment=sealed(cipher, environment, sandbox_id),
            cpu=cpu,
            memory=memory,
            restart=restart,
            keep=not request.delete_on_exit,
            await_attachment=create.await_main_process_attachment,
            host=host_facts(request.host, call.caller) if request.HasField("host") else None,
            template=source,
            parent=request.parent,
            gpu=asked.gpu,
            pod=asked.pod,
            guest=guest,
            default_image=asked.image in ("", call.gateway.config.image),
        ),
        status=Status(since=time.time()),
    )
    if not record.spec.default_image:  # asked again under the lock
        await tenancy.quotas.admit_sandbox(record, new=True)
    environ = record.spec.host.environ if record.spec.host else {}
    driver, image = await settled(call, asked, environ, tell, pull, ports)
    return replace(record, spec=replace(record.spec, driver=driver, image=image))


def sandbox_message(cipher: Cipher, record: SandboxRecord) -> pb.Sandbox:
    spec = record.spec
    message = pb.Sandbox(
        metadata=wire.meta(record),
        spec=pb.SandboxSpec(
            environment=unsealed(cipher, spec.environment, record.id),
            providers=record.providers,
            command=spec.command,
            tty=spec.tty,
            restart_policy=_RESTART_NUMBERS[spec.restart],
        ),
        status=_status(record.status, spec.parent),
    )
    if limits := {
        key: value for key, value in (("cpu", spec.cpu), ("memory", spec.memory)) if value
    }:
        message.spec.template.resources.update({"limits": limits})
    driver = driver_words(spec.driver, spec.pod)
    place(message.spec, driver, spec.image.reference if spec.image else "", spec.gpu)
    if spec.template:
        message.created_from_workload_template.name = spec.template[0]
        message.created_from_workload_template.resource_version = str(spec.template[1])
    if record.status.phase == Phase.DELETING:
        message.metadata.deletion_time.FromSeconds(int(record.status.since))
    return message


def _status(status: Status, parent: str) -> pb.SandboxStatus:
    """OpenShell's clients know no phase for a quarantine, so it reads as Suspended."""
    more = []
    if held := status.quarantine:
        more.append(_condition("Quarantined", held.by, held.reason, held.since))
        if status.phase in (Phase.READY, Phase.SUSPENDED):
            status = replace(status, phase=Phase.SUSPENDED, reason="Quarantined", since=held.since)
    if parent:
        more.append(_condition("Parent", "Subagent", parent))
    ready = pb.SandboxCondition(
        type="Ready",
        status=str(status.phase == Phase.READY),
        reason=status.reason or status.phase.value,
        message=status.message,
        transition_time=wire.stamp(status.since),
    )
    return pb.SandboxStatus(
        phase=pb.SandboxPhase.Value(f"SANDBOX_PHASE_{status.phase.name}"),
        conditions=[ready, *more],
        current_policy_version=status.policy_version,
        main_process_instance_id=status.instance,
        exit_code=status.exit_code,
        restart_count=status.restarts,
        next_restart_time=wire.stamp(status.next_restart),
        main_process_started_time=wire.stamp(status.started),
    )


def _condition(kind: str, reason: str, message: str, since: float = 0) -> pb.SandboxCondition:
    return pb.SandboxCondition(
        type=kind, status="True", reason=reason, message=message, transition_time=wire.stamp(since)
    )
