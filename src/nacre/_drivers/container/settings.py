"""What the launcher is told, and whether this host has an engine that can do it."""

import os
from collections.abc import Iterator, Mapping

from nacre._drivers.container.engine import Engine, find_engine
from nacre._drivers.container.images import pulled, runnable
from nacre._drivers.limits import COUNTED, Limits
from nacre._drivers.spec import KEPT_ELSEWHERE, DriverError, Spec
from nacre._images.progress import Progress
from nacre._workspace.implicit import STANDARD_DEVICES
from nacre._workspace.paths import read_start
from nacre._workspace.places import cache_folder, state_folder

_DOCKER_WITH_CDI = 25


def container_field(driver: str, spec: Spec, environ: Mapping[str, str]) -> dict[str, object]:
    """What the layout has under `container`. The engine enforces the limits: give no cgroups."""
    if spec.image is None:
        raise DriverError(f"--driver {driver} needs an image")
    if spec.layers.keys() - {"/"}:
        raise DriverError("--review in a container is not supported\n  use --driver native")
    engine, view = find_engine(driver, environ), spec.view
    _check_yama(engine)
    if spec.gpu and engine.name == "docker":
        _check_cdi(str(engine.call("GET", "/version").get("Version")))
    layer = spec.layers.get("/", "")
    if layer and not engine.distant and os.path.exists(f"{layer}/{KEPT_ELSEWHERE}"):
        raise DriverError("the sandbox's files are in a volume\n  set NACRE_SUPERVISOR_IMAGE again")
    return {
        **(_distant(engine, spec, environ) if engine.distant else {}),
        "engine": engine,
        "image": runnable(engine, spec.image, cache_folder(environ), Progress(lambda _: None)),
        "image_root": spec.image.root,
        "image_variables": list(spec.image.env),
        "named_user": bool(spec.image.uid),
        "state": state_folder(environ),
        "mounts": view.mounts,
        "home": view.home,
        "layer": layer,
        "gpu": spec.gpu,
        "limits": (spec.limits or Limits())._asdict(),
    }


def require_limits(driver: str, limits: Limits, environ: Mapping[str, str]) -> None:
    """Docker drops a limit that it cannot set. Podman refuses one, unless it has no cgroups."""
    engine = find_engine(driver, environ)
    facts = engine.call("GET", "/info") if engine.name == "docker" else {}
    for name, fact in (("cpu", "CpuCfsQuota"), ("memory", "MemoryLimit")):
        if getattr(limits, name) and (facts.get(fact) is False or _has_no_cgroups(engine)):
            raise DriverError(f"{engine.name} cannot enforce --{name} here\n{COUNTED}")


def _has_no_cgroups(engine: Engine) -> bool:
    return engine.rootless and not os.path.exists("/sys/fs/cgroup/cgroup.controllers")


def _distant(engine: Engine, spec: Spec, environ: Mapping[str, str]) -> dict[str, object]:
    if not spec.layers:
        raise DriverError(
            "nacre run on a distant engine is not supported\n  use nacre sandbox create"
        )
    for mount in spec.view.mounts:
        if mount.from_host or (mount.kind == "device" and mount.path not in STANDARD_DEVICES):
            raise DriverError(
                f"sharing {mount.path} with a distant engine is not supported: it cannot see "
                "this machine's files\n  copy them in with nacre sandbox upload"
            )
    quiet = Progress(lambda _: None)
    return {
        "supervisor_image": pulled(engine, engine.supervisor_image, environ, quiet, pull=False),
        "supervisor_network": environ.get("NACRE_SUPERVISOR_NETWORK", "").strip() or "default",
    }


def check(driver: str, environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """(ok, warn or FAIL; a line) for each thing that a container needs. It starts none."""
    try:
        _check_yama(engine := find_engine(driver, environ))
        facts = engine.call("GET", "/info")
    except DriverError as error:
        yield "FAIL", str(error)
        return
    kind = "rootless " * engine.rootless + engine.name.title()
    yield "ok", f"{kind} {facts.get('ServerVersion')}, at {engine.path}"
    if engine.distant:
        yield "ok", f"each supervisor will run there, in {engine.supervisor_image}"
    if any("seccomp" in option for option in facts.get("SecurityOptions") or ()):
        yield "ok", "the engine has a seccomp profile, which Nacre's filter adds to"
    else:
        yield "warn", "the engine has no seccomp profile, so Nacre's filter stands alone"
    if _has_no_cgroups(engine):
        yield "warn", "a rootless engine ignores --cpu, --memory and --pids without cgroup v2"


def _check_cdi(version: str) -> None:
    if (major := version.partition(".")[0]).isdecimal() and int(major) < _DOCKER_WITH_CDI:
        raise DriverError(
            f"--gpu needs Docker {_DOCKER_WITH_CDI} or later, and this is {version}\n"
            "  use --driver native or --driver podman"
        )


def _check_yama(engine: Engine) -> None:
    scope = read_start("/proc/sys/kernel/yama/ptrace_scope", 8).strip()
    if scope in ("2", "3") and not engine.distant:
        raise DriverError(
            f"kernel.yama.ptrace_scope is {scope}, so in a container Nacre cannot tell where a "
            "program connects\n  set it to 1, or use --driver native"
        )
