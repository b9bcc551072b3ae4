"""From the effective policy to a spec for the driver and keys for the supervisor."""

import os
import stat
from collections.abc import Mapping, Sequence

from nacre._drivers.spec import Spec
from nacre._hints import NamedTuple
from nacre._policy.model import Policy
from nacre._providers.keys import Key, discover_keys, with_placeholders
from nacre._runner.assemble import Kept, assemble
from nacre._runner.compose import Composed
from nacre._runner.environment import requested_variables
from nacre._runner.furnish import with_arguments
from nacre._runner.options import Options
from nacre._supervisor import trust
from nacre._workspace.implicit import writable_folders
from nacre._workspace.paths import WorkspaceError, one_look, parents, resolve_output, within
from nacre._workspace.places import Places
from nacre._workspace.view import View


class Prepared(NamedTuple):
    spec: Spec
    policy: Policy
    keys: Sequence[Key]
    roots: trust.Trust | None
    argv: list[str]
    env: dict[str, str]
    cwd: str
    log: int | None


def prepare(
    options: Options, composed: Composed, environ: Mapping[str, str], notes: list[str]
) -> Prepared:
    policy, places = composed.policy, composed.places
    if composed.profiles:
        from nacre._providers.attachment import check_sign_in

        check_sign_in(composed.profiles, environ, notes)
    keys = discover_keys(composed.profiles, policy, environ, notes)
    requested = requested_variables(options.env, environ, composed.profiles)
    roots = log = None
    if policy.rules or policy.learning is not None:
        roots = trust.load_trust(places.make_state("trust"), trust.root_files(environ))
    if options.log is not None:
        log = _open_log(options.log, writable_folders(policy, places))
        if stat.S_ISREG(os.fstat(log).st_mode):
            composed = composed._replace(inputs=[*composed.inputs, options.log])
    kept = Kept(places.kept_home() if places.has_own_home and not options.fresh else "")
    with one_look():
        spec, cwd, env, provider_env = assemble(composed, keys, roots, kept, environ, notes)
    _note_hidden_repository(spec.view, places, notes)
    argv = [with_placeholders(word, keys) for word in options.command]
    if argv != list(options.command):
        notes.append("a secret on the command line was replaced by its placeholder")
    return Prepared(
        spec._replace(gpu=options.gpu),
        policy,
        keys,
        roots,
        with_arguments(argv, composed.profiles),
        env | provider_env | requested,
        cwd,
        log,
    )


def _note_hidden_repository(view: View, places: Places, notes: list[str]) -> None:
    folders = (places.work, *reversed(parents(places.work)))
    top = next((folder for folder in folders if os.path.lexists(f"{folder}/.git")), None)
    if top and view.shows(places.work) and not (view.shows(top) or within(places.home, top)):
        notes.append(f"git finds no repository inside, as its top is {top}: start there for that")


def _open_log(path: str, writable: Sequence[str]) -> int:
    if path == "-":
        raise WorkspaceError("--log takes a file: for the terminal, write --log /dev/stderr")
    resolve_output("--log", path, writable)
    try:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o600)
    except OSError as error:
        raise WorkspaceError(f"--log {path}: {error.strerror}") from None
    os.set_blocking(fd, True)
    return fd
