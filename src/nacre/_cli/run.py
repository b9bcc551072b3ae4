"""`nacre run`."""

import argparse
import os

from nacre._cli import failures
from nacre._cli.parser import Once, Parser
from nacre._drivers.table import DRIVERS, KUBERNETES, NATIVE
from nacre._runner.compose import compose
from nacre._runner.options import Options
from nacre._runner.output import OWN_FAILURE, StartError, say


def configure(parser: Parser) -> None:
    parser.usage_status = OWN_FAILURE
    parser.usage = "nacre run [OPTION]... -- COMMAND [ARGUMENT]..."
    parser.epilog = (
        "The exit status is the command's, or 125 if nacre fails, 126 if the command cannot be "
        "run, 127 if it is not found."
    )
    add = parser.add_argument

    def repeatable(flag: str, metavar: str, about: str, dest: str | None = None) -> None:
        about += "; repeatable"
        add(flag, action="append", default=[], dest=dest, metavar=metavar, help=about)

    add("--policy", metavar="FILE", action=Once, help="default: the work folder, and no network")
    repeatable("--provider", "ID|FILE", "use a service's key from your environment", "providers")
    repeatable("--provider-config", "ID.KEY=VALUE", "give a provider a setting that is not secret")
    about = "run in an image: a name, or an archive of a root folder or of a saved image"
    add("--from", dest="image", metavar="IMAGE", action=Once, help=about)
    add("--pull", action="store_true", help="ask the registry again what the image's tag is")
    add("--driver", choices=DRIVERS, default=NATIVE, help="what places the sandbox")
    add("--gpu", action="store_true", help="grant this machine's NVIDIA GPUs")
    repeatable("--allow", "HOST[:PORT]", "let any program reach a host, by default on port 443")
    repeatable("--ro", "PATH", "grant a path, read-only", "read_only")
    repeatable("--rw", "PATH", "grant a path, writable", "read_write")
    repeatable("--env", "NAME[=VALUE]", "set a variable, or pass your own")
    add("--workdir", metavar="DIR", action=Once, help="the work folder; default: the current one")
    add("--allow-broad-workdir", action="store_true", help="accept / or your home as work folder")
    add("--fresh", action="store_true", help="use an empty home folder that is not kept")
    add("--review", action="store_true", help="keep changes aside, for `nacre changes` to settle")
    add("--cpu", metavar="CORES", action=Once, help="limit processor time, as in 2 or 500m")
    add("--memory", metavar="SIZE", action=Once, help="limit memory, as in 512Mi or 4Gi")
    add("--pids", metavar="COUNT", action=Once, help="limit processes and threads")
    repeatable("--publish", "[HOSTPORT:]PORT", "open a port inside to this machine's loopback")
    add("--boundary", metavar="FILE", action=Once, help="start only if proven within this policy")
    repeatable(
        "--boundary-provider",
        "ID|FILE",
        "a provider that the boundary permits",
        "boundary_providers",
    )
    add("--log", metavar="FILE", action=Once, help="append each decision as a line of OCSF JSON")
    about = "for a trusted run: let public hosts through, and write a policy for what was used"
    add("--learn", metavar="OUT", action=Once, help=about)
    add("--print-policy", action="store_true", help="show the effective policy, and run nothing")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(handler=_run, error=parser.error)


def _run(args: argparse.Namespace) -> int:
    args.command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not args.command and not args.print_policy:
        args.error("name a command, as in: nacre run -- bash")
    if args.learn is not None and args.print_policy:
        args.error("--learn needs a run, and --print-policy runs nothing")
    if args.boundary_providers and args.boundary is None:
        args.error("--boundary-provider needs --boundary")
    if args.learn is not None and args.boundary is not None:
        args.error("--learn lets every public host through, which no boundary can hold")
    if args.driver == KUBERNETES:
        args.error("--driver kubernetes is not supported here: use nacre sandbox create")
    if args.pull and args.image is None and not DRIVERS[args.driver].needs_image:
        args.error("--pull needs --from")
    options = Options(**{name: getattr(args, name) for name in Options._fields})
    if options.policy or options.providers or options.env:
        from nacre._cli import slim_yaml

        slim_yaml.load()
    try:
        failures.require_fit_python()
        return _print_policy(options) if args.print_policy else _start(args, options)
    except failures.EXPECTED as error:
        say(failures.describe(error))
        return OWN_FAILURE


def _start(args: argparse.Namespace, options: Options) -> int:
    from nacre._drivers.native.process import Launcher
    from nacre._runner.run import run

    launcher = args.launcher
    if options.driver != NATIVE:
        launcher.stop()
        launcher = Launcher(DRIVERS[options.driver].package)
    try:
        if options.driver == NATIVE and not options.has_limits:
            launcher.channel.send("begin")
        return run(launcher, options, os.environ)
    except StartError as error:
        say(str(error))
        return error.status
    finally:
        launcher.stop()


def _print_policy(options: Options) -> int:
    from nacre._audit.text import one_line
    from nacre._policy.dump import dump_policy
    from nacre._runner.assemble import Kept, assemble

    composed, notes = compose(options, os.environ), list[str]()
    composed.inputs.extend(filter(None, [options.log]))
    view = assemble(composed, [], None, Kept(), os.environ, notes, rehearsal=True).spec.view
    for message in (*map(str, composed.warnings), *(f"warning: {note}" for note in notes)):
        say(message)
    print(dump_policy(composed.policy), end="")
    if composed.image:
        print(f"# paths are in the image {one_line(composed.image.reference)}")
        for mount in (mount for mount in view.mounts if mount.from_host):
            print(f"# the host's all the same: {one_line(mount.path)}")
    for heading, paths in (("read-only", view.sealed), ("hidden", view.hidden + view.denied)):
        for path in (path for path in paths if os.path.lexists(view.sides.locate(path))):
            print(f"# {heading} all the same: {one_line(path)}")
    return 0
