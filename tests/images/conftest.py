import contextlib
import itertools
from pathlib import Path

import pytest

from nacre._images.cache import obtain
from nacre._images.progress import Progress
from tests.images.making import Registry


class Cache:
    def __init__(self, folder):
        self.folder, self.said = folder / "cache", []
        self.environ = {"HOME": str(folder)}
        self._numbers = itertools.count()

    def get(self, reference, pull=False, **environ):
        environ = self.environ | {name: str(value) for name, value in environ.items()}
        return obtain(str(reference), str(self.folder), environ, Progress(self.said.append), pull)

    def load(self, data):
        path = self.folder.with_name(f"{next(self._numbers)}.tar")
        path.write_bytes(data)
        return self.get(path)

    def root(self, data):
        return Path(self.load(data).root)

    def held(self):
        """Images and drafts."""
        return sorted(self.folder.glob("images/*/root")) + sorted(self.folder.glob("*/drafts/*/"))


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path)


@pytest.fixture(scope="module")
def registry(lab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with contextlib.closing(Registry(lab, folder, "images.example")) as started:
        yield started
