"""Templates: the stored variables, limits, driver and image that new sandboxes start from."""

import uuid
from typing import ClassVar

from nacre._api import pb
from nacre._api.placing import driver_config
from nacre._gateway import listing, wire
from nacre._gateway.cipher import Cipher
from nacre._gateway.errors import NotSupported
from nacre._gateway.requests import (
    checked_annotations,
    checked_labels,
    checked_name,
    only,
    workspace_of,
    workspaces_of,
)
from nacre._gateway.rpc import Call, Routes
from nacre._gateway.sandboxes.placement import Placement, checked_placement, driver_words
from nacre._gateway.sandboxes.record import sealed, unsealed
from nacre._gateway.sandboxes.spec import checked_environment, checked_limits
from nacre._gateway.store import Record


class Template(Record, frozen=True, kw_only=True):
    kind: ClassVar[str] = "template"

    environment: str  # sealed
    cpu: str
    memory: str
    placement: Placement = Placement()
    guest: bool = False  # made by one, as each of its sandboxes then counts


async def create(
    call: Call, request: pb.CreateSandboxTemplateRequest
) -> pb.SandboxTemplateResponse:
    gateway, workspace = call.gateway, workspace_of(request.workspace_scope)
    given, workload = request.template.metadata, request.template.spec.workload
    only(request.template.spec, "workload", "driver_config")
    only(workload, "environment", "resources", "image")
    if given.workspace not in ("", workspace):
        raise NotSupported("a template for another workspace than the request's")
    cpu, memory = checked_limits(workload.resources.cpu, workload.resources.memory)
    template_id = str(uuid.uuid4())
    template = Template(
        id=template_id,
        name=checked_name("template", given.name),
        workspace=workspace,
        labels=checked_labels(given.labels),
        annotations=checked_annotations(given.annotations),
        environment=sealed(gateway.cipher, checked_environment(workload.environment), template_id),
        cpu=cpu,
        memory=memory,
        placement=checked_placement(
            call, request.template.spec, workload.image, workload.resources
        ),
        guest=call.caller.guest,
    )
    if template.guest:
        gateway.tenancy.admit_placement(template.placement)
    async with gateway.lock:
        await gateway.tenancy.quotas.admit(Template, workspace)
        template = await gateway.store.put(template)
    return pb.SandboxTemplateResponse(template=_message(gateway.cipher, template))


async def get(call: Call, request: pb.GetSandboxTemplateRequest) -> pb.SandboxTemplateResponse:
    workspace = workspace_of(request.workspace_scope)
    template = await call.gateway.store.require(Template, workspace, request.name)
    return pb.SandboxTemplateResponse(template=_message(call.gateway.cipher, template))


async def list_(
    call: Call, request: pb.ListSandboxTemplatesRequest
) -> pb.ListSandboxTemplatesResponse:
    workspace, selector = workspaces_of(request.workspace_scope), request.label_selector
    found = listing.selected(await call.gateway.store.all(Template, workspace), selector)
    found, token = listing.page(found, request, workspace, selector)
    templates = [_message(call.gateway.cipher, template) for template in found]
    return pb.ListSandboxTemplatesResponse(templates=templates, next_page_token=token)


async def delete(
    call: Call, request: pb.DeleteSandboxTemplateRequest
) -> pb.DeleteSandboxTemplateResponse:
    store, workspace = call.gateway.store, workspace_of(request.workspace_scope)

    async def work() -> None:
        async with call.gateway.lock:
            await store.delete(await store.require(Template, workspace, request.name))

    outcome = await wire.deletion(work(), request.allow_missing)
    return pb.DeleteSandboxTemplateResponse(outcome=outcome)


def _message(cipher: Cipher, template: Template) -> pb.SandboxWorkloadTemplate:
    placed = template.placement
    limited = template.cpu or template.memory or placed.gpu
    gpu = pb.GpuResourceRequirements() if placed.gpu else None
    workload = pb.SandboxWorkloadConfig(
        image=placed.image,
        environment=unsealed(cipher, template.environment, template.id),
        resources=pb.SandboxResources(cpu=template.cpu, memory=template.memory, gpu=gpu)
        if limited
        else None,
    )
    spec = pb.SandboxWorkloadTemplateSpec(
        workload=workload, driver_config=driver_config(driver_words(placed.driver, placed.pod))
    )
    return pb.SandboxWorkloadTemplate(metadata=wire.meta(template), spec=spec)


ROUTES: Routes = {
    "CreateSandboxTemplate": create,
    "GetSandboxTemplate": get,
    "ListSandboxTemplates": list_,
    "DeleteSandboxTemplate": delete,
}
