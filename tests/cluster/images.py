"""Images for the test cluster, which has no registry to pull from.

Nacre's has what `deploy/Containerfile` gives it, on Debian's Python. Its libraries are copied from
the environment that runs the tests, and its source from the working tree, each as a layer of its
own, so that a change of the source takes a second to import.
"""

import compileall
import fcntl
import hashlib
import io
import json
import platform
import re
import sys
import tarfile
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from tests.engines import box

TOP = Path(__file__).parents[2]
RECIPE = TOP / "deploy/Containerfile"
PAUSE = "localhost/pause:test"
SITE = f"opt/nacre/lib/python3.{sys.version_info.minor}/site-packages"
COMMAND = "#!/opt/nacre/bin/python3\nimport sys\nfrom nacre._cli import main\nsys.exit(main())\n"
OCI = "application/vnd.oci.image"


class Images:
    def __init__(self, run, folder):
        self._run, self._folder = run, folder

    def add_plain(self):
        busybox, debian = box.archive("busybox"), box.archive("debian")
        self.add(PAUSE, [busybox], Cmd=["sh", "-c", "trap exit TERM; sleep inf & wait"])
        self.add(box.BUSYBOX, [busybox], Cmd=["sh"])
        self.add(box.DEBIAN, [debian], Cmd=["bash"])

    def add_nacre(self):
        """Gives its name, whose tag changes with the source."""
        with (self._folder / "images.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            source = _source(self._folder / "source.tar")
            layers = [box.archive("debian"), _libraries(self._folder), source]
            tag = hashlib.sha256("".join(map(_digest, layers)).encode()).hexdigest()[:12]
            name = f"localhost/nacre:t{tag}"
            usual = {"User": "1000:1000", "WorkingDir": "/home/nacre", "Entrypoint": ["nacre"]}
            self.add(name, layers, "HOME=/home/nacre", **usual)
        return name

    def add(self, name, layers, *variables, **config):
        """`layers` are tar files. Those that containerd has already are not sent again."""
        blobs = {_digest(layer): layer for layer in layers}

        def describe(kind, value):
            content = json.dumps(value).encode()
            blobs[digest := "sha256:" + hashlib.sha256(content).hexdigest()] = content
            return {"mediaType": f"{OCI}.{kind}.v1+json", "digest": digest, "size": len(content)}

        parts = [
            {"mediaType": f"{OCI}.layer.v1.tar", "digest": digest, "size": layer.stat().st_size}
            for digest, layer in blobs.items()
        ]
        whole = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Env": [f"PATH=/usr/local/bin:{box.PATH}", *variables], **config},
            "rootfs": {"type": "layers", "diff_ids": list(blobs)},
        }
        manifest = {"schemaVersion": 2, "config": describe("config", whole), "layers": parts}
        entry = describe("manifest", manifest) | {"annotations": {"io.containerd.image.name": name}}
        known = self._run("ctr", "-n", "k8s.io", "content", "ls", "-q").stdout.split()
        path = self._folder / f"{entry['digest'][-12:]}.tar"
        with tarfile.open(path, "w") as tar:
            _put(tar, "oci-layout", b'{"imageLayoutVersion": "1.0.0"}')
            _put(tar, "index.json", json.dumps({"schemaVersion": 2, "manifests": [entry]}).encode())
            for digest, blob in blobs.items():
                if isinstance(blob, bytes):
                    _put(tar, f"blobs/{digest.replace(':', '/')}", blob)
                elif digest not in known:
                    tar.add(blob, f"blobs/{digest.replace(':', '/')}")
        self._run("ctr", "-n", "k8s.io", "images", "import", path)
        path.unlink()


def _digest(path):
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def _put(tar, name, content=b"", mode=0o644, **fields):
    entry = tarfile.TarInfo(name)
    for field, value in {"size": len(content), "mode": mode, **fields}.items():
        setattr(entry, field, value)
    tar.addfile(entry, io.BytesIO(content))


def _libraries(folder):
    """What the Containerfile's `pip install` would bring."""
    project = tomllib.loads((TOP / "pyproject.toml").read_text())["project"]
    wanted = [(line, "") for line in project["dependencies"]]
    for extra in re.findall(r"/source\[(.*)]", RECIPE.read_text())[0].split(","):
        wanted += [(line, "") for line in project["optional-dependencies"][extra]]
    found, seen = {}, set()
    for line, extra in wanted:
        need = Requirement(line)
        if line not in seen and (not need.marker or need.marker.evaluate({"extra": extra})):
            seen.add(line)
            library = metadata.distribution(need.name)
            found[f"{library.name}=={library.version}"] = library
            wanted += [(more, e) for more in library.requires or () for e in ("", *need.extras)]
    path = folder / f"libraries-{hashlib.sha256(str(sorted(found)).encode()).hexdigest()[:12]}.tar"
    if not path.exists():
        with tarfile.open(path.with_suffix(".part"), "w") as tar:
            for file in (file for library in found.values() for file in library.files):
                if file.parts[0] != ".." and file.locate().exists():
                    tar.add(file.locate(), f"{SITE}/{file}")
        path.with_suffix(".part").rename(path)
    return path


def _source(path):
    package = TOP / "src/nacre"
    compileall.compile_dir(package, quiet=2)
    with tarfile.open(path, "w") as tar:
        _put(tar, "home/nacre", mode=0o700, type=tarfile.DIRTYPE, uid=1000, gid=1000)
        _put(tar, "opt/nacre/pyvenv.cfg", b"home = /usr/bin\n")
        _put(tar, "opt/nacre/bin/nacre", COMMAND.encode(), 0o755)
        for link, target in (
            ("opt/nacre/bin/python3", "/usr/bin/python3"),
            ("opt/nacre/bin/python", "python3"),
            ("usr/local/bin/nacre", "/opt/nacre/bin/nacre"),
        ):
            _put(tar, link, type=tarfile.SYMTYPE, linkname=target)
        for file in sorted(filter(Path.is_file, package.rglob("*"))):
            name = f"{SITE}/nacre/{file.relative_to(package)}"
            _put(tar, name, file.read_bytes(), mtime=int(file.stat().st_mtime))
    return path
