"""Someone who runs `nacre` against one of the box's engines."""

import os
import shutil
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from nacre._drivers.container.request import LABEL
from tests.e2e.inside import write
from tests.engines import box
from tests.lab import User

TOP = Path(__file__).parents[2]
BASE = "localhost/python:test"
ORDINARY = 4242
PLACES = ("docker", "docker_group", "podman", "rootless_podman")


class Owner(User):
    """Root, the rootless engine's user, or an ordinary user in the group of Docker's socket."""

    def __init__(self, lab, place):
        folder = Path(tempfile.mkdtemp(dir=box.folder()))
        folder.chmod(0o755)
        super().__init__(lab, folder)
        self.engine = getattr(box, place.removesuffix("_group"))()
        self.driver = self.engine.name.split("-")[-1]
        self.uid = ORDINARY if place == "docker_group" else self.engine.uid
        self.env |= self.engine.env | {"SSL_CERT_FILE": shutil.copy(lab.ca_file, folder)}

    def flags(self, image):
        return "--driver", self.driver, "--from", image

    def argv(self, *arguments):
        if not self.uid:
            return super().argv(*arguments)
        for path in (self.folder, *self.folder.rglob("*")):
            os.lchown(path, self.uid, self.uid)
        group = self.engine.socket.stat().st_gid
        ids = [f"--reuid={self.uid}", f"--regid={self.uid}", f"--groups={group}"]
        return ["setpriv", *ids, *super().argv(*arguments)]

    def containers(self):
        return self.engine.cli("ps", "-aq", "--filter", f"label={LABEL}").stdout.split()

    def left(self):
        """Containers, and the host folders that go with them."""
        return [*self.containers(), *self.home.glob(".local/state/nacre/containers/*")]


def build_nacre(docker):
    """As the image `nacre`, with no network."""
    if not docker.cli("images", "-q", "nacre").stdout:
        _build_base(docker, Path(tempfile.mkdtemp(dir=box.folder())))
        recipe = ("-f", TOP / "deploy/Containerfile", "--build-arg", f"BASE={BASE}")
        docker.cli("build", "--network=none", "-t", "nacre", *recipe, TOP, timeout=600)


def _build_base(docker, folder):
    """Debian's Python with what its python3-venv adds, and pip told where the wheels are."""
    library = Path(sysconfig.get_path("stdlib"))
    shutil.copytree(Path(sys.prefix, "wheels"), folder / "root/wheels")
    for part in (library / "ensurepip", library / "distutils", Path("/usr/share/python-wheels")):
        shutil.copytree(part, folder / "root" / part.relative_to("/"))
    recipe = f"FROM {box.DEBIAN}\nCOPY root /\nENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels\n"
    write(folder / "Dockerfile", recipe)
    docker.cli("build", "--network=none", "-t", BASE, folder)


def until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
