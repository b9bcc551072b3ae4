"""What a run may add to its sandbox: a review layer, limits and published ports.

Each is imported only when it is asked for.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping

from nacre._audit.text import one_line
from nacre._drivers.native.layout import Handles
from nacre._drivers.native.process import Launcher
from nacre._drivers.spec import Spec
from nacre._drivers.table import NATIVE, more_layout
from nacre._hints import NamedTuple
from nacre._runner.assemble import with_denied_hidden
from nacre._runner.compose import Composed
from nacre._runner.options import Options
from nacre._runner.output import say
from nacre._workspace.stubs import tidied
from nacre._workspace.view import UPPER


class Fitted(NamedTuple):
    spec: Spec
    handles: Handles
    started: Callable[[], None]  # to call when the command has
    ended: Callable[[], None]  # to call when it has, before the sandbox is stopped
    more_layout: Mapping[str, object] = {}


@contextlib.contextmanager
def fitted(
    launcher: Launcher,
    options: Options,
    composed: Composed,
    spec: Spec,
    environ: Mapping[str, str],
    notes: list[str],
) -> Iterator[Fitted]:
    """Stops the sandbox at the end of the block, and only then lets go of what it used."""
    places, result = composed.places, Fitted(spec, Handles(), _nothing, _nothing)
    with contextlib.ExitStack() as held:
        if home := next((m.source for m in spec.view.mounts if m.kind == "home"), None):
            ledger = f"{places.make_state('stubs')}/{os.path.basename(home)}"
            held.enter_context(tidied(spec.view, home, ledger))
        if options.publish:
            from nacre._runner.publish import Publisher, parse_ports

            publisher = Publisher(parse_ports(options.publish), launcher.channel)
            held.callback(publisher.close)
            result = result._replace(started=publisher.start)
        if options.has_limits:
            from nacre._drivers.limits import parse_limits

            spec = spec._replace(limits=parse_limits(options.cpu, options.memory, options.pids))
        if spec.limits and options.driver == NATIVE:
            from nacre._drivers.native.cgroups import Cgroups

            groups, reached = Cgroups(spec.limits, launcher.pid, environ), list[str]()
            held.callback(groups.close)
            held.callback(_warn, reached)
            notes += groups.notes
            result = result._replace(
                handles=Handles(cgroups=groups.doors),
                ended=lambda: reached.extend(groups.reached()),
            )
        if options.review:
            from nacre._runner.review import reviewed

            spec, lock = held.enter_context(reviewed(spec, places, notes))
            spec = with_denied_hidden(spec, composed, notes)
            result = result._replace(handles=result.handles._replace(locks=[lock]))
        elif os.path.exists(f"{places.layer}/{UPPER}"):
            notes.append("changes wait for review, and this run does not see them without --review")
        denied = tuple(path for path in spec.view.denied if not spec.view.sides.in_image(path))
        held.callback(_report_replaced, _inodes(denied))
        held.callback(launcher.stop)
        yield result._replace(spec=spec, more_layout=more_layout(options.driver, spec, environ))


def _nothing() -> None:
    pass


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


def _inodes(paths: tuple[str, ...]) -> dict[str, int]:
    found = {}
    for path in paths:
        with contextlib.suppress(OSError):
            found[path] = os.lstat(path).st_ino
    return found


def _report_replaced(before: dict[str, int]) -> None:
    """The kernel takes a mount away when the file under it is replaced from outside."""
    replaced = [path for path, inode in _inodes(tuple(before)).items() if inode != before[path]]
    _warn([f"{one_line(p)} was replaced on the host, and so no longer hidden" for p in replaced])
