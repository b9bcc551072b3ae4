"""`nacre sandbox create`."""

import argparse
import os
import sys

from nacre._api import pb
from nacre._api.placing import absolute, place
from nacre._audit.text import one_line
from nacre._cli import (
    client,
    commands,
    forwards,
    output,
    phases,
    sandbox_files,
    sandbox_process,
    shapes,
    variables,
)
from nacre._cli.parser import Once, refuse_flags
from nacre._images.progress import Progress
from nacre._sdk import registry
from nacre._sdk.connection import Connection
from nacre._sdk.local import host_context

_RESTARTS = {
    "never": pb.SANDBOX_RESTART_POLICY_NEVER,
    "on-failure": pb.SANDBOX_RESTART_POLICY_ON_FAILURE,
    "always": pb.SANDBOX_RESTART_POLICY_ALWAYS,
}
_CONFLICTS = {
    "--template": ("--cpu", "--memory", "--env", "--env-from", "--driver", "--from", "--gpu"),
    "--no-keep": ("--forward", "--keep", "--output"),
    "--forward": ("--output",),
    "--upload": ("a command",),
}


class _Formatter(argparse.HelpFormatter):
    def _format_args(self, action: argparse.Action, default_metavar: str) -> str:
        """`--gpu` takes a count only to refuse it, so none is shown."""
        return "" if action.dest == "gpu" else super()._format_args(action, default_metavar)


def configure(parent: argparse.ArgumentParser) -> None:
    parser = commands.command(parent, "create", "create a sandbox, and attach to it", _create)
    parser.takes_command = True
    parser.usage = "nacre sandbox create [OPTION]... [-- COMMAND [ARGUMENT]...]"
    add = parser.add_argument
    add("--name", default="", help="at most 19 characters; default: a made-up one")
    add("--template", default="", metavar="NAME", help="take limits, variables and image from one")
    add("--policy", metavar="FILE", action=Once, help="default: its own files, and no network")
    commands.add_repeatable(parser, "--provider", "NAME", "attach a provider")
    about = "whether a missing provider is made from your own credentials; default: ask"
    add("--auto-providers", action=argparse.BooleanOptionalAction, help=about)
    variables.add_flags(parser)
    commands.add_repeatable(parser, "--env-from", "KEY[=VARIABLE]", "pass a variable of your own")
    add_shared_flags(parser, "--from")
    add("--pull", action="store_true", help="look the image's tag up again")
    add("--workdir", metavar="DIR", action=Once, help="work in this host folder, not in /sandbox")
    add("--allow-broad-workdir", action="store_true", help="accept / or your home as --workdir")
    commands.add_repeatable(parser, "--upload", "PATH[:DEST]", "copy a file or folder in")
    add("--no-git-ignore", action="store_true", help="upload what git ignores too")
    add("--forward", type=forwards.address, metavar="[ADDRESS:]PORT", help="open a port here")
    sandbox_process.add_tty(parser)
    add("--detach", action="store_true", help="return when the sandbox is ready")
    add("--no-keep", action="store_true", help="delete the sandbox when its main process ends")
    add("--keep", action="store_true", help=argparse.SUPPRESS)
    add("--restart-policy", choices=_RESTARTS, default="never", help="default: never")
    add("--parent", metavar="SANDBOX", action=Once, help="keep it within that sandbox's grants")
    about = "who decides on the agent's proposals; default: as the settings say"
    add("--approval-mode", choices=("manual", "auto", "ask"), help=about)
    commands.add_output(parser)
    refuse_flags(parser, "--expose", "--expose-authorization-mode", "--editor", "--timeout")


def add_shared_flags(parser: argparse.ArgumentParser, image_flag: str) -> None:
    """Those that a template has too."""
    commands.add_repeatable(parser, "--label", "KEY=VALUE", "add a label to select by")
    commands.add_repeatable(parser, "--annotation", "KEY=VALUE", "add a note")
    add = parser.add_argument
    add("--cpu", metavar="CORES", help="limit processor time, as in 2 or 500m")
    add("--memory", metavar="SIZE", help="limit memory, as in 512Mi or 4Gi")
    about = "native, docker, podman, vm or kubernetes; default: the gateway's"
    add("--driver", type=_given, metavar="NAME", action=Once, help=about)
    about = "take its files from this image, or this archive"
    add(image_flag, type=_given, dest="image", metavar="IMAGE", action=Once, help=about)
    parser.formatter_class = _Formatter
    add("--gpu", nargs="?", const=True, type=_no_count, help="grant NVIDIA GPUs")
    about = "in place of --driver: its name, as the one key, and its settings"
    add(
        "--driver-config-json", type=_config, dest="driver", metavar="JSON", action=Once, help=about
    )


def _given(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("it cannot be empty")
    return text


def _config(text: str) -> object:
    import json

    try:
        given = json.loads(text, parse_int=float)
    except (ValueError, RecursionError):
        given = None
    if not (isinstance(given, dict) and len(given) == 1 and text.count("{") + text.count("[") < 64):
        raise argparse.ArgumentTypeError('give a small JSON object, such as {"kubernetes": {}}')
    return given


def _no_count(_text: str) -> bool:
    raise argparse.ArgumentTypeError("a count is not supported: leave it out, for all of them")


def _check_usage(args: argparse.Namespace) -> None:
    used = {f"--{name.replace('_', '-')}": value for name, value in vars(args).items()}
    used |= {"--output": args.output != "table", "a command": args.command, "--from": args.image}
    for flag, others in _CONFLICTS.items():
        for other in others:
            if used[flag] and used[other]:
                args.error(f"{flag} cannot be used with {other}")
    if args.pull and not (args.image or args.template):
        args.error("--pull needs --from or --template")
    if args.no_git_ignore and not args.upload:
        args.error("--no-git-ignore needs --upload")
    if args.allow_broad_workdir and args.workdir is None:
        args.error("--allow-broad-workdir needs --workdir")
    if "" in (args.cpu, args.memory, args.policy, args.parent):
        args.error("--cpu, --memory, --policy and --parent cannot be empty")


def _create(args: argparse.Namespace) -> int:
    _check_usage(args)
    patience = phases.patience(os.environ, "PROVISION_TIMEOUT")
    uploads = [
        sandbox_files.Upload(source, destination, not args.no_git_ignore)
        for source, _, destination in (word.partition(":") for word in args.upload)
    ]
    listener = forwards.listen(*args.forward) if args.forward else None
    # A shell that nobody can type in is left running, for `exec` and `connect`.
    attended = args.command or args.no_keep or sandbox_process.on_terminal()
    attach = bool(attended) and not args.detach and args.output == "table"

    if attach and not args.command and not sandbox_process.wants_tty(args):
        args.command = ["sh" if args.image else "bash"]  # on pipes, so that it ends with our input

    connection = client.connect(args)
    request = _request(connection, args, attach)
    _fetch_image(connection, pb.FetchImageRequest(launch=request, pull=args.pull))
    reply = connection.rpc.LaunchSandbox(request)
    name = reply.sandbox.metadata.name
    for warning in reply.warnings:
        (output.note if "warning: " in warning.partition("\n")[0] else output.warn)(warning)
    if not args.no_keep:
        client.remember(connection, name)
    detached = False
    try:
        sandbox = phases.settled(connection, reply.sandbox, patience)
        if not phases.has_run(sandbox):
            kept = f"it is kept: `nacre sandbox start {name}` tries again, and `delete` removes it"
            phases.require(sandbox, "Ready", "" if args.no_keep else kept)
        detached = not attach
        if args.output == "table":
            output.done(f"Created sandbox {name}", sys.stderr if attach else sys.stdout)
        for upload in uploads:
            upload.send(connection, name, sys.stderr)
        if listener:
            forwards.start_in_background(connection, sandbox, listener, sys.stderr)
        if attach:
            return sandbox_process.attach(connection, name, owner=True, kept=not args.no_keep)
    finally:
        if args.no_keep and not detached:
            phases.delete(connection, name)
    output.structured(args.output, shapes.summary(sandbox))
    if sandbox.status.exit_code and shapes.phase(sandbox) == "Error":
        output.warn(f"its main process has ended already, with status {sandbox.status.exit_code}")
    return 0


def _fetch_image(connection: Connection, request: pb.FetchImageRequest) -> None:
    progress = Progress(lambda text: print(text, end="", file=sys.stderr, flush=True), os.isatty(2))
    try:
        for news in connection.rpc.FetchImage(request):
            if news.step:
                progress.step(one_line(news.step))
            else:
                progress.count(news.percent, 100)
    finally:
        progress.end()


def _request(
    connection: Connection, args: argparse.Namespace, attach: bool
) -> pb.LaunchSandboxRequest:
    from nacre._cli.provider_local import ensure_providers

    create = pb.CreateSandboxRequest(
        name=args.name,
        labels=commands.pairs("--label", args.label),
        annotations=commands.pairs("--annotation", args.annotation),
        workload_template=args.template,
        workspace_scope=connection.scope,
        await_main_process_attachment=attach,
        spec=pb.SandboxSpec(
            command=args.command,
            environment=(environment := variables.given(args)),
            tty=sandbox_process.wants_tty(args) or not args.command,
            restart_policy=_RESTARTS[args.restart_policy],
        ),
    )
    if limits := {key: value for key in ("cpu", "memory") if (value := getattr(args, key))}:
        create.spec.template.resources.update({"limits": limits})
    place(create.spec, args.driver, absolute(args.image), bool(args.gpu))
    request = pb.LaunchSandboxRequest(
        create=create,
        wait=True,
        delete_on_exit=args.no_keep,
        parent=args.parent,
        approval_mode=args.approval_mode,
    )
    if path := args.policy or registry.variable(os.environ, "SANDBOX_POLICY"):
        from nacre._policy.document import read_text

        request.policy.CopyFrom(pb.Document(text=read_text(path), source=path))
    if connection.target.is_local:
        broad, inputs = args.allow_broad_workdir, [path] if path else []
        request.host.CopyFrom(host_context(os.environ, args.workdir, broad, inputs))
    elif args.workdir is not None:
        raise output.Failure("--workdir works only with the local gateway: use --upload")
    variables.warn_of_secrets(connection, args, environment)
    providers = ensure_providers(connection, args.provider, args.command, args.auto_providers)
    request.create.spec.providers.extend(providers)
    return request
