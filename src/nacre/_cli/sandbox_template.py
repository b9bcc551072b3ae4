"""`nacre sandbox template`."""

import argparse

from nacre._api import pb
from nacre._api.placing import absolute, driver_config
from nacre._cli import client, commands, output, sandbox_create, shapes, variables
from nacre._cli.parser import refuse_flags


def configure(parser: argparse.ArgumentParser) -> None:
    create = commands.command(parser, "create", "store limits, variables and an image", _create)
    create.add_argument("template", metavar="TEMPLATE")
    variables.add_flags(create)
    sandbox_create.add_shared_flags(create, "--image")
    commands.add_output(create)
    refuse_flags(create, "--ready-within", "--max-burst")

    get = commands.command(parser, "get", "show a template", _get)
    get.add_argument("template", metavar="TEMPLATE")
    commands.add_output(get)

    listing = commands.command(parser, "list", "list templates", _list)
    commands.add_page(listing)
    listing.add_argument("--label-selector", default="", metavar="KEY=VALUE,...", help="by label")
    listing.add_argument("--all-workspaces", action="store_true", help="in every workspace")
    form = listing.add_mutually_exclusive_group()
    form.add_argument("--names", action="store_true", help="print only names")
    commands.add_output(form)

    delete = commands.command(parser, "delete", "delete templates", _delete)
    delete.add_argument("templates", nargs="+", metavar="TEMPLATE")


def _create(args: argparse.Namespace) -> None:
    meta = pb.ObjectMeta(
        name=args.template,
        labels=commands.pairs("--label", args.label),
        annotations=commands.pairs("--annotation", args.annotation),
    )
    environment = variables.given(args)
    resources = pb.SandboxResources(
        cpu=args.cpu, memory=args.memory, gpu=pb.GpuResourceRequirements() if args.gpu else None
    )
    workload = pb.SandboxWorkloadConfig(
        image=absolute(args.image), environment=environment, resources=resources
    )
    spec = pb.SandboxWorkloadTemplateSpec(
        workload=workload, driver_config=driver_config(args.driver)
    )
    connection = client.connect(args)
    variables.warn_of_secrets(connection, args, environment)
    request = pb.CreateSandboxTemplateRequest(
        template=pb.SandboxWorkloadTemplate(metadata=meta, spec=spec),
        workspace_scope=connection.scope,
    )
    stored = connection.rpc.CreateSandboxTemplate(request).template
    if not output.structured(args.output, shapes.template(stored)):
        output.done(f"Created sandbox template {stored.metadata.name}")


def _get(args: argparse.Namespace) -> None:
    connection = client.connect(args)
    request = pb.GetSandboxTemplateRequest(name=args.template, workspace_scope=connection.scope)
    shape = shapes.template(connection.rpc.GetSandboxTemplate(request).template)
    if not output.structured(args.output, shape):
        output.say("Sandbox template:")
        lines = [
            ("Id", shape["id"]),
            ("Name", shape["name"]),
            ("Created", shape["created_at"]),
            ("Labels", shapes.joined(shape["labels"])),
            ("Annotations", shapes.joined(shape["annotations"])),
            ("Driver", shape["driver"]),
            ("Image", shape["image"]),
            ("GPUs", "all" if shape["gpu"] else None),
            ("CPU", shape["resources"]["cpu"]),
            ("Memory", shape["resources"]["memory"]),
            ("Variables", ", ".join(shape["environment"])),
        ]
        output.fields(lines, "  ")


def _list(args: argparse.Namespace) -> None:
    connection = client.connect(args)
    page = connection.rpc.ListSandboxTemplates(
        pb.ListSandboxTemplatesRequest(
            page_size=args.page_size,
            page_token=args.page_token,
            label_selector=args.label_selector,
            workspace_scope=client.scope(connection, args),
        )
    )
    found = [shapes.template(stored) for stored in page.templates]
    shape = {"templates": found, "next_page_token": page.next_page_token}
    if not output.structured(args.output, shape):
        columns = {"NAME": "name", "CPU": "cpu", "MEMORY": "memory", "CREATED": "created_at"}
        rows = [each | each["resources"] for each in found]
        shapes.show_list(args, rows, columns, "No sandbox templates found.")
        output.more(page.next_page_token)


def _delete(args: argparse.Namespace) -> int:
    connection = client.connect(args)

    def delete(name: str) -> int:
        request = pb.DeleteSandboxTemplateRequest(
            name=name, workspace_scope=connection.scope, allow_missing=True
        )
        return connection.rpc.DeleteSandboxTemplate(request).outcome

    return client.delete_each("sandbox template", args.templates, delete)
