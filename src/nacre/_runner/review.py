"""`--review`: puts the work folder behind its layer for one run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from nacre._drivers.spec import Spec
from nacre._review.layer import Layer
from nacre._review.risks import flags
from nacre._review.tree import ReviewError, quoted
from nacre._runner.output import say
from nacre._workspace.git import repository_in
from nacre._workspace.paths import mount_table, parents, within
from nacre._workspace.places import Places
from nacre._workspace.view import Mount, View


@contextmanager
def reviewed(spec: Spec, places: Places, notes: list[str]) -> Iterator[tuple[Spec, int]]:
    """Gives the spec to build, and the layer's lock. The sandbox must end within the block."""
    work = places.work
    _check(spec.view, places)
    view = _behind_layer(spec.view, work, notes)
    with Layer(places) as layer:
        layer.begin(os.path.relpath(path, work) for path in view.sealed if within(path, work))
        try:
            yield spec._replace(view=view, layers={**spec.layers, work: layer.folder}), layer.lock
        finally:
            _summarise(layer)


def _check(view: View, places: Places) -> None:
    work = places.work
    if not view.can_write(work):
        raise ReviewError(
            "--review: the policy does not make the work folder writable\n"
            "  set filesystem_policy.include_workdir, or leave --review out"
        )
    if within(places.state, work):
        raise ReviewError(
            f"--review: the changes would be kept in {places.state}, inside the work folder\n"
            "  set XDG_STATE_HOME to a folder outside it"
        )
    for mount in mount_table():
        if mount.path != work and within(mount.path, work):
            raise ReviewError(
                f"--review: {mount.path} is a mount point, and a layer covers one file system\n"
                "  unmount it, or choose a work folder without it"
            )


def _behind_layer(view: View, work: str, notes: list[str]) -> View:
    """The work folder gets a mount of its own, even within a writable folder."""
    git = repository_in(work).folder
    mounts = [Mount("user", work, work, True)]
    for mount in view.mounts:
        if mount.path == git:
            mount = mount._replace(writable=False)
            notes.append(f"--review makes {git} read-only, so git cannot stage or commit inside")
        elif mount.from_host and mount.writable and mount.path != work:
            notes.append(f"--review covers the work folder only: {mount.path} is written directly")
        mounts += [mount] if mount.path != work else []
    view = view._replace(mounts=tuple(sorted(mounts, key=lambda mount: mount.path.split("/"))))
    pinned = {*view.pinned, *parents(work)} - {mount.path for mount in mounts}
    return view._replace(pinned=tuple(sorted(filter(view.can_write, pinned))))


def _summarise(layer: Layer) -> None:
    """Trouble here is the next command's to report: it must not replace the exit status."""
    try:
        changes = layer.changes(prune=True)
        flagged = len(flags(layer, changes))
    except (ReviewError, OSError) as error:
        return say(f"warning: the changes are kept, but could not be listed: {error}")
    if changes:
        count = f"{len(changes):,} changes wait" if len(changes) > 1 else "1 change waits"
        here = os.path.samestat(os.stat(os.curdir), os.fstat(layer.host))
        where = "" if here else f" --workdir {quoted(layer.work)}"
        say(
            f"{count} for review{f', {flagged:,} flagged' if flagged else ''}\n"
            f"  nacre changes list|diff|apply|discard{where}"
        )
