"""One run: work out the sandbox, have it built, oversee it, and leave nothing behind."""

from collections.abc import Mapping, Sequence

from nacre._drivers.native.layout import send_layout
from nacre._drivers.native.process import Launcher
from nacre._hints import TYPE_CHECKING
from nacre._runner.compose import Composed, compose
from nacre._runner.fittings import fitted
from nacre._runner.options import Options
from nacre._runner.output import OWN_FAILURE, say
from nacre._runner.prepare import prepare

if TYPE_CHECKING:
    from nacre._audit.event import Sink


def run(launcher: Launcher, options: Options, environ: Mapping[str, str]) -> int:
    """Returns the command's exit code, or the negative number of the signal that ended it."""
    composed = compose(options, environ)
    for warning in composed.warnings:
        say(str(warning))
    if options.learn is None:
        return _fit(launcher, options, composed, environ, [])
    from nacre._runner.learn import learning

    with learning(options.learn, options, composed) as lesson:
        code = _fit(launcher, options, lesson.composed, environ, [lesson.sink])
        written = lesson.write()
    return code or (0 if written else OWN_FAILURE)


def _fit(
    launcher: Launcher,
    options: Options,
    composed: Composed,
    environ: Mapping[str, str],
    sinks: Sequence["Sink"],
) -> int:
    notes: list[str] = []
    prepared = prepare(options, composed, environ, notes)
    with fitted(launcher, options, composed, prepared.spec, environ, notes) as fittings:
        prepared = prepared._replace(spec=fittings.spec)
        send_layout(launcher, prepared.spec, fittings.handles, **fittings.more_layout)
        from nacre._runner.oversee import oversee  # it loads while the launcher builds

        return oversee(launcher, prepared, fittings, environ, notes, sinks)
