"""`nacre changes`: show and settle what `nacre run --review` kept off the work folder."""

import argparse
import contextlib
import os
import sys

from nacre._audit.text import printable
from nacre._cli import failures
from nacre._cli.output import allow_ascii
from nacre._review.apply import apply
from nacre._review.layer import Layer, select
from nacre._review.renames import with_other_names
from nacre._review.report import Report
from nacre._review.risks import flags
from nacre._review.tree import ReviewError, parents, quoted
from nacre._workspace.paths import within
from nacre._workspace.places import Places, find_places


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, action, about in (
        ("list", _list, "list the changes, one a line"),
        ("diff", _diff, "show the changes line by line"),
        ("apply", _apply, "write the changes to the work folder"),
        ("discard", _discard, "drop the changes"),
    ):
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        add = command.add_argument
        add("paths", nargs="*", metavar="PATH", help="files or folders in it; default: all")
        add("--workdir", metavar="DIR", help="the work folder; default: the current one")
        if name == "apply":
            add("--accept-flagged", action="store_true", help="also files that can run code here")
            add("--overwrite", action="store_true", help="also over what you changed meanwhile")
        command.set_defaults(handler=_handle, action=action)


def _handle(args: argparse.Namespace) -> int:
    allow_ascii()
    try:
        failures.require_fit_python()
        places = find_places(args.workdir, os.environ, allow_broad=True)
        paths = [_relative(path, places.work) for path in args.paths]
        if not os.path.exists(places.layer):
            return _nothing_waits(places)
        with Layer(places) as layer:
            args.action(layer, [] if "." in paths else paths, args)
    except BrokenPipeError:
        raise
    except failures.EXPECTED as error:
        _say(failures.describe(error))
        return 1
    return 0


def _relative(given: str, work: str) -> str:
    path = os.path.normpath(os.path.join(work, given))
    if not given or not within(path, work):
        raise ReviewError(f"{quoted(given) or 'an empty path'} is not in the work folder {work}")
    return os.path.relpath(path, work)


def _nothing_waits(places: Places) -> int:
    for folder in parents(places.work):
        if os.path.exists(places._replace(work=folder).layer):
            raise ReviewError(
                f"the changes that wait are to {folder}\n  change to it, or name it with --workdir"
            )
    _say(f"no changes to {places.work} are waiting")
    return 0


def _report(layer: Layer, paths: list[str]) -> Report:
    changes = layer.changes()
    if not changes:
        _say(f"no changes to {layer.work} are waiting")
    return Report(layer, select(changes, paths), flags(layer, changes), brief=not paths)


def _list(layer: Layer, paths: list[str], _args: argparse.Namespace) -> None:
    for line in _report(layer, paths).listing():
        print(line)


def _diff(layer: Layer, paths: list[str], _args: argparse.Namespace) -> None:
    for line in _report(layer, paths).diff():
        print(line)


def _apply(layer: Layer, paths: list[str], args: argparse.Namespace) -> None:
    changes = apply(layer, paths, accept_flagged=args.accept_flagged, overwrite=args.overwrite)
    skipped = [change for change in changes if change.special]
    for change in skipped:
        _say(f"skipped {quoted(change.path)}: a FIFO, socket or device is never applied")
    count = len(changes) - len(skipped)
    print(f"Applied {count:,} change{'s' * (count != 1)}")


def _discard(layer: Layer, paths: list[str], _args: argparse.Namespace) -> None:
    if paths:
        with contextlib.suppress(ReviewError):  # over a limit, which this is the way out of
            paths = with_other_names(layer, layer.changes(), paths, folders=True)
        layer.discard(paths)
        with contextlib.suppress(ReviewError):  # still over a limit
            layer.changes()  # which removes a layer that has none left
    else:
        layer.discard_all()
    print("Discarded the changes" + (f" to {', '.join(map(quoted, paths))}" if paths else ""))


def _say(message: str) -> None:
    print(f"nacre: {printable(message)}", file=sys.stderr)
