"""From a sandbox that is being built to its end: confirm it, and supervise the command."""

import os
import re
from collections.abc import Mapping, Sequence

from nacre._audit.event import Sink
from nacre._audit.explain import Explainer
from nacre._audit.log import JsonLog
from nacre._audit.text import one_line
from nacre._drivers.native import diagnose
from nacre._drivers.native.process import Launcher
from nacre._runner.attach import Attached
from nacre._runner.fittings import Fitted
from nacre._runner.output import OWN_FAILURE, StartError, say, to_stderr
from nacre._runner.prepare import Prepared
from nacre._runner.supervise import supervise
from nacre._supervisor.boundary import Boundary, confirm, resolve_binaries
from nacre._supervisor.company import find_proxy
from nacre._supervisor.settings import Settings
from nacre._supervisor.stages import load_stages
from nacre._workspace.git import Repository
from nacre._workspace.guards import repositories
from nacre._workspace.paths import read_start, resolve
from nacre._workspace.tools import Tools

_MAX_CHANGES_LISTED = 20


def oversee(
    launcher: Launcher,
    prepared: Prepared,
    fittings: Fitted,
    environ: Mapping[str, str],
    notes: list[str],
    more_sinks: Sequence[Sink],
) -> int:
    policy, roots = prepared.policy, prepared.roots
    proxy = find_proxy(environ) if roots else None
    settings = Settings(policy, prepared.keys, roots, load_stages(policy), proxy)
    watched = repositories(prepared.spec.view)
    before = _snapshot(watched)
    boundary = confirmed(launcher, prepared)
    for note in (*notes, *boundary.notes):
        say(f"warning: {note}")
    explainer = Explainer(to_stderr, live=not os.isatty(2))
    log = None if prepared.log is None else JsonLog(prepared.log)
    links = resolve_binaries(launcher.channel, policy)
    try:
        command = Attached(launcher.channel, prepared.argv, prepared.env, prepared.cwd)
    except StartError as error:
        error.args = (f"{error}{_missing_grant(prepared, environ) if error.status == 127 else ''}",)
        raise
    sinks: list[Sink] = [*filter(None, [log]), explainer, *more_sinks]
    drain = supervise(launcher.channel, settings, links, sinks)
    try:
        fittings.started()
        code = command.wait()
        fittings.ended()
    finally:
        launcher.stop()
        command.finish()
        tripped = drain()
        explainer.summary()
        if log:
            log.flush()
            if log.dropped:
                say(f"warning: {log.dropped} events are missing from the log: {log.failure}")
        _report_changes(before, _snapshot(watched))
        if tripped:  # whatever the command's own status is
            raise StartError(tripped, OWN_FAILURE)
    return code or (OWN_FAILURE if command.output_lost else 0)


def confirmed(launcher: Launcher, prepared: Prepared) -> Boundary:
    """Waits for the launcher, which has its layout."""
    answer = launcher.channel.receive()
    if answer.kind != "ready":
        raise diagnose.explain(answer.get("errno", int), answer.get("detail", str))
    return confirm(answer, prepared.policy, prepared.spec.view.read_only_devices)


def _missing_grant(prepared: Prepared, environ: Mapping[str, str]) -> str:
    """Advice, if a command that the host has was not found inside."""
    if prepared.spec.image:
        return _missing_in_image(prepared)
    found = Tools("", environ, (), ()).which(prepared.argv[0], prepared.cwd)
    if found is None:
        return ""
    real = resolve(found).real
    if re.match(r"#![^\n]*\r\n", read_start(real, 256)):
        return "\n  its first line ends in CR LF, as on Windows; save it with LF line ends"
    if prepared.spec.view.shows(real):
        return "\n  its interpreter or loader is not in the sandbox; grant that with --ro PATH"
    return f"\n  it leads to {real}, which is not in the sandbox; grant its folder with --ro PATH"


def _missing_in_image(prepared: Prepared) -> str:
    name, view = prepared.argv[0], prepared.spec.view
    folders = [""] if "/" in name else prepared.env["PATH"].split(":")
    paths = (os.path.join(prepared.cwd, folder, name) for folder in folders)
    if (found := next(filter(view.sides.mode, paths), None)) is None:
        return "\n  commands come from the image, which has no such file"
    if view.has(real := view.sides.resolve(found).real):
        return "\n  its interpreter or loader is not in the image, or not granted"
    return f"\n  the image has it as {real}; add its folder to the policy's read_only"


def _snapshot(watched: Sequence[Repository]) -> dict[str, tuple[int, ...]]:
    return {path: state for repository in watched for path, state in repository.snapshot().items()}


def _report_changes(before: Mapping[str, object], after: Mapping[str, object]) -> None:
    changed = sorted(path for path in {*before, *after} if before.get(path) != after.get(path))
    if changed:
        lines = [one_line(path) for path in changed[:_MAX_CHANGES_LISTED]]
        if len(changed) > len(lines):
            lines.append(f"and {len(changed) - len(lines)} more")
        say(
            "warning: git control files changed while the sandbox ran\n  "
            + "\n  ".join(lines)
            + "\n  they can make git run programs: read them before you run git there"
        )
