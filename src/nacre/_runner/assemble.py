"""From an effective policy, and its image if it has one, to the spec for a driver."""

import os
import stat
from collections.abc import Mapping, Sequence

from nacre._drivers.spec import RUNTIME_FOLDER, Spec
from nacre._hints import NamedTuple
from nacre._providers.keys import Key
from nacre._providers.profile import Profile
from nacre._runner.accounts import find_account
from nacre._runner.compose import Composed
from nacre._runner.environment import inner_environment
from nacre._runner.furnish import furnish
from nacre._supervisor import trust
from nacre._workspace import guards
from nacre._workspace.git import repository_in
from nacre._workspace.gitconfig import inner_files
from nacre._workspace.gpu import GPU, driver_files
from nacre._workspace.places import NO_WORKDIR, Places
from nacre._workspace.view import UPPER, View, plan_view

OWN_FOLDER = "/sandbox"
_JAVA_STORES = ("/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts")
_JDK_FOLDER = "/usr/lib/jvm"


class Kept(NamedTuple):
    """The host folders that outlast the sandbox's processes. What has none ends with them."""

    home: str = ""
    own_folder: str = ""
    image_layer: str = ""  # with UPPER and WORK in it


class Assembled(NamedTuple):
    spec: Spec
    cwd: str
    env: dict[str, str]
    provider_env: dict[str, str]  # to add to it


def assemble(
    composed: Composed,
    keys: Sequence[Key],
    roots: trust.Trust | None,
    kept: Kept,
    environ: Mapping[str, str],
    notes: list[str],
    rehearsal: bool = False,
) -> Assembled:
    """`roots` is for a sandbox that may get network rules. A rehearsal writes nothing."""
    policy, places, image = composed.policy, composed.places, composed.image
    view = _with_own_folder(plan_view(policy, composed.path_flags, places, kept.home, notes), kept)
    if not rehearsal:
        guards.make_own_folders(view, places)
        guards.make_missing_hooks(view)
    inputs = [*composed.inputs, *(roots.roots if roots else ())]
    view = guards.guard(view, policy, places, inputs, notes)
    cwd = _start(view, composed, notes)
    account = find_account(policy, image, view.home)
    env = inner_environment(environ, view.home, cwd, keys, bool(roots), image, account.name)
    files, covers = {}, {}
    if roots:
        files = {name: f"{roots.folder}/{name}" for name in (trust.BUNDLE, trust.JAVA_STORE)}
        covers = _trust_stores(view, env)
    gpu = any(grant.origin == GPU for grant in composed.path_flags)
    if gpu and image:
        files |= {f"gpu/{name}": path for name, path in driver_files().items()}
        for name, part in (("LD_LIBRARY_PATH", "lib"), ("PATH", "bin")):
            env[name] = ":".join(filter(None, [env.get(name), f"{RUNTIME_FOLDER}/gpu/{part}"]))
    view, texts, variables = furnish(view, composed.profiles, composed.shares, keys, cwd, notes)
    texts |= git_files(composed.profiles, places, environ) | account.texts
    layers = {"/": kept.image_layer} if image and kept.image_layer else {}
    spec = Spec(view, account.uid, account.gid, texts, files, covers, layers, image, gpu)
    return Assembled(with_denied_hidden(spec, composed, notes), cwd, env, variables)


def with_denied_hidden(spec: Spec, composed: Composed, notes: list[str]) -> Spec:
    """To be done again for a spec that has been given another layer."""
    view, rules, places = spec.view, composed.policy.hidden, composed.places
    if not rules:
        return spec
    from nacre._workspace.deny import hide_denied

    layers = {path: f"{folder}/{UPPER}" for path, folder in spec.layers.items()}
    if upper := layers.pop("/", None):
        layers |= {m.path: upper + m.path for m in view.mounts if m.kind == "image"}
    said: list[str] = []
    first = OWN_FOLDER if places.work == NO_WORKDIR else places.work
    for work in dict.fromkeys(filter(None, (first, composed.start, places.image_work))):
        view = hide_denied(view, rules, work, layers, said)
        rules = tuple(rule for rule in rules if not rule.path.startswith("/"))
    notes += [note for note in dict.fromkeys(said) if note not in notes]
    return spec._replace(view=view)


def _with_own_folder(view: View, kept: Kept) -> View:
    mounts = (
        mount._replace(kind="home", source=kept.own_folder)
        if kept.own_folder and (mount.kind, mount.path) == ("tmpfs", OWN_FOLDER)
        else mount
        for mount in view.mounts
    )
    return view._replace(mounts=tuple(mounts))


def _start(view: View, composed: Composed, notes: list[str]) -> str:
    wanted = composed.start or composed.places.work
    if wanted == "/" or (view.holder(wanted) if composed.start else view.shows(wanted)):
        return wanted
    cwd = OWN_FOLDER if view.holder(OWN_FOLDER) else view.home
    notes.append(f"the policy does not grant the work folder, so the command starts in {cwd}")
    return cwd


def git_files(
    profiles: Sequence[Profile], places: Places, environ: Mapping[str, str]
) -> dict[str, str]:
    remotes = {
        endpoint.host
        for profile in profiles
        for endpoint in profile.endpoints
        if profile.category == "source_control" and 443 in endpoint.ports
        if endpoint.host.replace(".", "").replace("-", "").isalnum()
    }
    folder = repository_in(places.work).folder
    return inner_files(places.home, folder, environ, sorted(remotes), RUNTIME_FOLDER)


def _trust_stores(view: View, environ: Mapping[str, str]) -> dict[str, str]:
    """The stores to show ours in place of. Java reads no variable that would name one quietly."""
    sides = view.sides

    def files(paths: Sequence[str]) -> list[str]:
        found = [path for path in paths if os.path.isabs(path) and stat.S_ISREG(sides.mode(path))]
        return [sides.resolve(path).real for path in found]

    jdks = [f"{_JDK_FOLDER}/{name}" for name in sides.names_in(_JDK_FOLDER)]
    jdks.append(environ.get("JAVA_HOME", "/"))
    programs = files([f"{folder}/java" for folder in environ.get("PATH", "").split(":")])
    jdks += [program.removesuffix("/bin/java") for program in programs]
    java = [*_JAVA_STORES, *(f"{jdk}/lib/security/cacerts" for jdk in jdks)]
    return {
        real: name
        for name, paths in ((trust.BUNDLE, trust.SYSTEM_BUNDLES), (trust.JAVA_STORE, java))
        for real in files(paths)
        if view.has(real) and not view.can_write(real)
    }
