"""From a plan to a workload's pod and pid 1's orders, for an image that the gateway never sees."""

import os
from pathlib import Path
from typing import NamedTuple

import msgspec

from nacre._drivers.kubernetes.objects import Needs
from nacre._drivers.limits import Limits
from nacre._drivers.native.layout import etc_texts
from nacre._drivers.spec import RUNTIME_FOLDER, DriverError, Spec
from nacre._gateway.runtime.folder import Run
from nacre._gateway.runtime.grants import Grants
from nacre._gateway.runtime.guide import with_guide
from nacre._gateway.runtime.launch import terms
from nacre._gateway.runtime.plan import Plan
from nacre._gateway.runtime.prepare import has_default_paths, main_command, new_tokens, own_trust
from nacre._policy.model import Policy
from nacre._providers.keys import placeholder_variables
from nacre._runner.accounts import find_account, identity_number
from nacre._runner.assemble import OWN_FOLDER, git_files
from nacre._runner.environment import inner_environment
from nacre._runner.furnish import furnish
from nacre._supervisor.trust import BUNDLE, JAVA_STORE
from nacre._workspace.implicit import ALWAYS
from nacre._workspace.paths import within, within_any
from nacre._workspace.places import NO_WORKDIR, SPARE_HOME, Places
from nacre._workspace.view import Mount, View

_SCRATCH = ("/tmp", "/var/log")
_RUNTIMES = ("/dev", "/proc", "/sys")  # the container runtime mounts these
_THE_CLUSTERS = ("KUBERNETES_", "HOSTNAME")  # variables that are not the image's


class Facts(msgspec.Struct, frozen=True):
    """What the seed found in the image."""

    env: dict[str, str]
    uid: int
    gid: int
    passwd: str
    group: str
    shells: list[str]
    policies: list[str]


class Laid(NamedTuple):
    run: Run
    argv: list[str]
    files: dict[str, str]  # of the runtime folder, as Latin-1
    pid_1: dict[str, object]


def needs(plan: Plan, policy: Policy, limits: Limits) -> Needs:
    assert plan.image
    if plan.host and plan.host.workdir:
        raise DriverError(
            "--workdir with the kubernetes driver is not supported: a pod has no folder of this "
            "machine\n  use --upload"
        )
    if policy.hidden:
        raise DriverError(
            "filesystem_policy.deny with the kubernetes driver is not supported\n"
            "  grant only the folders that the agent may read"
        )
    writable = [
        p for p, may in _granted(plan, policy).items() if may and not within_any(p, _RUNTIMES)
    ]
    scratch = [path for path in writable if path in _SCRATCH]
    kept = [path for path in writable if path not in _SCRATCH]
    user, group = map(identity_number, (policy.run_as_user, policy.run_as_group))
    return Needs(plan.image, (user, group), kept, scratch, limits, plan.gpu, plan.pod)


def lay_out(
    plan: Plan, grants: Grants, limits: Limits, facts: Facts, state: str, notes: list[str]
) -> Laid:
    assert plan.image
    policy, home, granted = grants.policy, SPARE_HOME, _granted(plan, grants.policy)
    given = {name: text for name, text in facts.env.items() if not name.startswith(_THE_CLUSTERS)}
    image = plan.image._replace(env=given, passwd=facts.passwd, group=facts.group)
    forced = policy._replace(run_as_user=str(facts.uid), run_as_group=str(facts.gid))
    account, asked = find_account(forced, image, home), find_account(policy, image, home)
    if (policy.run_as_user and asked.uid != facts.uid) or (
        policy.run_as_group and asked.gid != facts.gid
    ):
        notes.append(f"the pod runs as {facts.uid}:{facts.gid}, which is not what the policy names")
    notes += [
        f"the image's {path} does not apply in a pod: use --policy" for path in facts.policies
    ]
    cwd = OWN_FOLDER if granted.get(OWN_FOLDER) else home
    outer = plan.host.environ if plan.host else {}
    env = inner_environment(outer, home, cwd, grants.keys, True, image, account.name)
    for name in placeholder_variables(grants.keys):  # they come and go with their providers
        del env[name]
    view = View((Mount("home", home, "", True),), home, ())
    view, texts, _ = furnish(view, grants.profiles, [], grants.keys, cwd, notes)
    texts |= git_files(grants.profiles, Places(NO_WORKDIR, NO_WORKDIR, ""), {})
    spec = Spec(view, facts.uid, facts.gid, texts, {}, {}, image=image)
    spec, guide = with_guide(spec, "", False)
    roots = own_trust(plan, state)
    files = {
        name: os.fsencode(text)
        for name, text in (etc_texts(spec) | spec.texts | account.texts).items()
    }
    files |= {name: Path(roots.folder, name).read_bytes() for name in (BUNDLE, JAVA_STORE)}
    shell = next(iter(facts.shells), "")
    tty = plan.tty or not plan.command
    run = Run(new_tokens(), roots, view, list(texts), env, cwd, tty, guide, shell)
    pid_1 = {
        "granted": [*granted.items(), *((f"{RUNTIME_FOLDER}/{name}", False) for name in files)],
        "home": home,
        "entries": [mount[:3] for mount in view.mounts[1:]],
        "limits": limits._asdict(),
        "limits_required": plan.limits_required,
        "gpu": plan.gpu,
        "umask": 0o022,
        "notes": [],
        **terms(run),
    }
    latin = {name: content.decode("latin-1") for name, content in files.items()}
    return Laid(run, main_command(plan, shell), latin, pid_1)


def _granted(plan: Plan, policy: Policy) -> dict[str, bool]:
    """Whether each path is writable. pid 1 skips what the image lacks. What is within a writable
    one is left out: an earlier run may have put a link there."""
    named = {g.path: g.writable for g in sorted(policy.paths, key=lambda g: g.writable)}
    usual = {path: writable for _, writable, paths in ALWAYS for path in paths.split()}
    usual["/" if has_default_paths(plan) else "/app"] = False
    granted = {OWN_FOLDER: True} if policy.include_workdir else {}
    for given, wanted in (usual | named | {SPARE_HOME: True}).items():
        path = "/" + os.path.normpath(given).strip("/")
        if path != "/dev" and not within(path, RUNTIME_FOLDER):
            writable = plan.gpu if within(path, "/proc") else wanted
            granted[path] = writable or granted.get(path, False)
    holders = [path for path, writable in granted.items() if writable]
    return {
        path: writable
        for path, writable in granted.items()
        if not any(path != holder and within(path, holder) for holder in holders)
    }
