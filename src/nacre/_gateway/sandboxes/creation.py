"""A new sandbox's record, from a request."""

import secrets
import time
import uuid

from msgspec.structs import replace

from nacre._api import pb
from nacre._gateway.errors import Invalid, NotSupported
from nacre._gateway.requests import (
    checked_annotations,
    checked_labels,
    checked_name,
    only,
    workspace_of,
)
from nacre._gateway.rpc import Call
from nacre._gateway.sandboxes.messages import RESTARTS
from nacre._gateway.sandboxes.placement import Placement, Tell, checked_placement, settled
from nacre._gateway.sandboxes.record import (
    MAX_PROVIDERS,
    SandboxRecord,
    Spec,
    Status,
    sealed,
    unsealed,
)
from nacre._gateway.sandboxes.spec import (
    checked_command,
    checked_environment,
    host_facts,
    inline_limits,
)
from nacre._gateway.templates import Template

_LONGEST_NAME = 19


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
    if spec.restart_policy not in RESTARTS:
        raise NotSupported(f"the restart policy {spec.restart_policy}")
    restart = RESTARTS[spec.restart_policy]
    if request.delete_on_exit and restart == "always":
        raise Invalid("a sandbox that always restarts is never deleted on exit: choose one")
    if len(spec.providers) > MAX_PROVIDERS:
        raise Invalid(f"a sandbox has at most {MAX_PROVIDERS} providers")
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
