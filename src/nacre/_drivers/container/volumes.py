"""Moves a plan's mounts from this machine's files to two volumes of a distant engine.

The stage's goes with the steward's container. The kept one has the folders that outlast a stop,
each copied in once. An engine cannot mount a part of a volume, but can bind the path that it has.
"""

import contextlib
import hashlib
import json
import os
import tarfile
import tempfile
from collections.abc import Iterator

from nacre._drivers.container import inside, steward
from nacre._drivers.container.engine import Engine, EngineError
from nacre._drivers.container.identity import OUTPOST_ID, Identity
from nacre._drivers.container.plan import Bind, Plan
from nacre._drivers.container.request import LABEL
from nacre._drivers.container.stage import Stage, remove
from nacre._drivers.spec import KEPT_ELSEWHERE, RUNTIME_FOLDER, DriverError
from nacre._workspace.paths import within

KEPT = "/kept"  # in the steward's container


def kept_volume(engine: Engine, layer: str) -> str:
    """It is noted before it is made, so that it can always be found."""
    owner, name = _noted(layer) or (engine, f"nacre-kept-{os.urandom(8).hex()}")
    if owner.path != engine.path:
        raise DriverError(f"the sandbox's files are on the engine at {owner.path}")
    with open(f"{layer}/{KEPT_ELSEWHERE}.draft", "w", encoding="ascii") as file:
        json.dump([engine, name], file)
        file.flush()
        os.fsync(file.fileno())
    os.rename(file.name, f"{layer}/{KEPT_ELSEWHERE}")
    engine.call("POST", "/volumes/create", {"Name": name, "Labels": {LABEL: "true"}})
    return name


def remove_kept(layer: str) -> None:
    if noted := _noted(layer):
        engine, name = noted
        try:
            filters = json.dumps({"volume": [name]})  # of a launcher that was killed
            for container in engine.call("GET", "/containers/json", all="1", filters=filters):
                remove(engine, f"/containers/{container['Id']}")
            remove(engine, f"/volumes/{name}")
        except DriverError as error:
            raise DriverError(f"the volume {name} is left: {error}") from None


def _noted(layer: str) -> tuple[Engine, str] | None:
    with contextlib.suppress(FileNotFoundError), open(f"{layer}/{KEPT_ELSEWHERE}", "rb") as file:
        engine, name = json.load(file)
        return Engine(*engine), name
    return None


def transplant(stage: Stage, plan: Plan, who: Identity, container: str) -> str:
    """Through the steward's `container`. Gives the path of the stage's volume on the engine."""
    engine = stage.engine
    mounts = engine.call("GET", f"/containers/{container}/json")["Mounts"]
    there = {mount["Destination"]: mount["Source"] for mount in mounts}
    _check_nesting(plan)
    places = {plan.binds[RUNTIME_FOLDER].source: f"{there[steward.STAGE]}/{steward.RUNTIME}"}
    with _upload(engine, container, steward.STAGE) as archive:
        _add(archive, plan.binds[RUNTIME_FOLDER].source, steward.RUNTIME, who)
        mount_point = f"{steward.DOOR}/{os.path.basename(inside.BUNDLE)}"
        for name in (steward.DOOR, mount_point, steward.BUNDLES):
            archive.addfile(_folder(name, 0o755))
        archive.addfile(_folder(steward.ATTACH, 0o700))
        for path, (source, writable, _) in sorted(plan.binds.items(), key=lambda b: b[1].source):
            if any(within(source, known) for known in places):
                continue
            name = hashlib.sha256(os.fsencode(path)).hexdigest()[:32]
            if writable and not within(source, stage.folder):
                _keep(engine, container, source, name, who)
                places[source] = f"{there[KEPT]}/{name}"
            else:
                _add(archive, source, name, who)
                places[source] = f"{there[steward.STAGE]}/{name}"
    for path, (source, writable, _) in plan.binds.items():
        top = next(known for known in places if within(source, known))
        plan.binds[path] = Bind(places[top] + source.removeprefix(top), writable, None)
    plan.binds[inside.BUNDLE] = Bind(f"{there[steward.STAGE]}/{steward.BUNDLE}", False, None)
    return str(there[steward.STAGE])


def _check_nesting(plan: Plan) -> None:
    """An earlier run may have left a link on the way, which the engine would follow."""
    for outer in (path for path, bind in plan.binds.items() if bind.writable):
        for path in (*plan.binds, *plan.tmpfs):
            if path != outer and within(path, outer):
                raise DriverError(
                    f"on a distant engine, mounting {path} in the writable {outer} is not supported"
                    "\n  grant the folders beside it"
                )


def _keep(engine: Engine, container: str, source: str, name: str, who: Identity) -> None:
    try:
        with engine.stream(
            "HEAD", f"/containers/{container}/archive", None, {}, path=f"{KEPT}/{name}.whole"
        ):
            return
    except EngineError as error:
        if error.status != 404:
            raise
    with _upload(engine, container, KEPT) as archive:
        _add(archive, source, name, who)
        archive.addfile(tarfile.TarInfo(f"{name}.whole"))


@contextlib.contextmanager
def _upload(engine: Engine, container: str, path: str) -> Iterator[tarfile.TarFile]:
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            yield archive
        headers = {"Content-Type": "application/x-tar", "Content-Length": str(file.tell())}
        file.seek(0)
        with engine.stream("PUT", f"/containers/{container}/archive", file, headers, path=path):
            pass


def _add(archive: tarfile.TarFile, source: str, name: str, who: Identity) -> None:
    def as_the_agents(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname = who.uid, who.gid, "", ""
        return member

    archive.inodes.clear()  # type: ignore[attr-defined]  # no hard link between two mounts
    if os.stat(source).st_mode & 0o777:
        archive.add(source, name, filter=as_the_agents)
    else:  # a blank, which not even we can open
        blank = as_the_agents(archive.gettarinfo(source, name))
        archive.addfile(blank)


def _folder(name: str, mode: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.type, member.mode, member.uid, member.gid = tarfile.DIRTYPE, mode, OUTPOST_ID, OUTPOST_ID
    return member
