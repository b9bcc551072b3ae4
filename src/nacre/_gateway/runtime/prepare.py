"""From a plan to what is fixed at the start: the driver's spec, and the record of the run."""

import os
import threading
from typing import NamedTuple

from nacre._drivers import table
from nacre._drivers.limits import Limits
from nacre._drivers.spec import DriverError, Spec
from nacre._gateway.runtime.folder import Folder, Run
from nacre._gateway.runtime.grants import Grants
from nacre._gateway.runtime.guide import GUIDE_FOLDER, with_guide
from nacre._gateway.runtime.plan import Plan
from nacre._images.image import is_archive
from nacre._images.progress import Progress
from nacre._policy.compose import default_policy, extend
from nacre._policy.model import Origin, PathGrant, Policy
from nacre._providers.keys import placeholder_variables
from nacre._runner.assemble import OWN_FOLDER, Kept, assemble
from nacre._runner.compose import Composed, with_implicit_grants
from nacre._supervisor import trust
from nacre._workspace.gpu import gpu_grants
from nacre._workspace.paths import WorkspaceError, one_look
from nacre._workspace.places import (
    NO_WORKDIR,
    SPARE_HOME,
    Places,
    find_places,
    private_folders,
    state_folder,
)
from nacre._workspace.view import UPPER, WORK

_SHELLS = ("/bin/bash", "/bin/sh")
_making_trust = threading.Lock()  # or sandboxes that start together would each make a CA


class Prepared(NamedTuple):
    spec: Spec
    more_layout: dict[str, object]
    run: Run
    argv: list[str]


def prepare(
    plan: Plan, grants: Grants, limits: Limits, folder: Folder, state: str, notes: list[str]
) -> Prepared:
    """`state` is the gateway's folder."""
    environ, outside = plan.host.environ if plan.host else {}, plan.outside
    _require_image(plan, folder)
    devices = gpu_grants() if plan.gpu and plan.driver == table.NATIVE else []
    roots = own_trust(plan, state)
    kept = Kept(folder.kept("home"), folder.kept("sandbox"), _layer(folder) if plan.image else "")
    with one_look():
        composed = with_grants(plan, grants, _places(plan, state), devices)
        notes += map(str, composed.warnings)
        spec, cwd, env, _ = assemble(composed, grants.keys, roots, kept, environ, notes)
    for name in placeholder_variables(grants.keys):  # they come and go with their providers
        del env[name]
    view, texts = spec.view, list(spec.texts)
    os.chmod(source := folder.kept(GUIDE_FOLDER), 0o755)
    spec, guide = with_guide(spec._replace(gpu=plan.gpu, limits=limits), source, bool(plan.advisor))
    shell = next(
        (s for s in _SHELLS if view.has(view.sides.resolve(s).real) and view.sides.mode(s)), ""
    )
    if plan.limits_required:
        table.require_limits(plan.driver, spec, outside)
    tokens = new_tokens()
    more, tty = table.more_layout(plan.driver, spec, outside), plan.tty or not plan.command
    run = Run(tokens, roots, view, texts, env, cwd, tty, guide, shell, bool(more.get("elsewhere")))
    if run.elsewhere and composed.policy.hidden:
        raise DriverError(
            "filesystem_policy.deny on a distant engine is not supported: Nacre cannot look for "
            "the files there"
        )
    return Prepared(spec, more, run, main_command(plan, shell))


def own_trust(plan: Plan, state: str) -> trust.Trust:
    os.makedirs(f"{state}/trust", 0o700, exist_ok=True)
    with _making_trust:
        return trust.load_trust(f"{state}/trust", trust.root_files(plan.outside))


def new_tokens() -> dict[str, str]:
    return {role: os.urandom(32).hex() for role in ("supervisor", "control")}


def main_command(plan: Plan, shell: str) -> list[str]:
    return list(plan.command) or [shell or _SHELLS[-1], "-l"]


def has_default_paths(plan: Plan) -> bool:
    return _paths(plan.policy) == _paths(default_policy())


def with_grants(plan: Plan, grants: Grants, places: Places, devices: list[PathGrant]) -> Composed:
    """With all that Nacre adds to its policy."""
    policy, host, image = grants.policy, plan.host, plan.image
    if policy.include_workdir:
        policy = extend(policy, paths=[PathGrant(OWN_FOLDER, True, Origin("its own folder"))])
    inputs = [*(host.inputs if host else ())]
    inputs += [image.reference] if image and is_archive(image.reference) else []
    start = ((image and image.workdir) or OWN_FOLDER) if places.work == NO_WORKDIR else ""
    composed = Composed(policy, grants.profiles, places, devices, inputs, [], [], image, start)
    commands = [*plan.command[:1], *(name for p in grants.profiles for name in p.setup.commands)]
    is_default = bool(host or image) and has_default_paths(plan)
    return with_implicit_grants(
        composed, commands if host else [], host.environ if host else {}, is_default
    )


def _require_image(plan: Plan, folder: Folder) -> None:
    """The cache may have been emptied, and a kept layer fits only the image that it was made on."""
    if (image := plan.image) and not os.path.isdir(image.root):
        ports = (plan.policy.host_ports or ()) if image.anonymous else None
        try:
            quiet = Progress(lambda _: None)
            table.find_image(plan.driver, image.reference, plan.outside, quiet, ports=ports)
            cause = "" if os.path.isdir(image.root) else "that is now another image"
        except DriverError as error:
            cause = str(error)
        if cause:
            raise DriverError(
                f"the cache has lost the sandbox's copy of {image.reference}: {cause}\n"
                f"  put the image back, or take the sandbox's files from {folder.path}: "
                f"they are in sandbox, home and layer/{UPPER}"
            )


def _layer(folder: Folder) -> str:
    for name in (UPPER, WORK):
        folder.kept(f"layer/{name}")
    return folder.kept("layer")


def _places(plan: Plan, state: str) -> Places:
    """The gateway's folders need not be those that the caller's variables lead to."""
    places = Places(NO_WORKDIR, SPARE_HOME, state_folder(os.environ))
    if host := plan.host:
        if host.workdir and not os.path.isabs(host.workdir):
            raise WorkspaceError(f"the work folder {host.workdir} is not an absolute path")
        broad = host.allow_broad_workdir or not host.workdir
        places = find_places(host.workdir or "/", host.environ, broad)
        places = places if host.workdir else places._replace(work=NO_WORKDIR)
    private = {state, *places.private, *plan.private}
    for environ in (os.environ, plan.outside):
        private |= {state_folder(environ), *private_folders(environ)}
    return places._replace(private=tuple(sorted(private - {places.state})), allowed=plan.allowed)


def _paths(policy: Policy) -> set[tuple[str, bool]]:
    return {(grant.path, grant.writable) for grant in policy.paths}
