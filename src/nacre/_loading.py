"""A shorter way to Nacre's own bytecode files, of which a start loads over a hundred.

It takes a twentieth off a start. It reads the files that Python would and checks them as Python
does, without the general search around that. Whatever is missing or out of date is left to Python.
"""

import marshal
import os
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import EXTENSION_SUFFIXES, MAGIC_NUMBER, SourceFileLoader
from io import FileIO

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType

_LIBRARY = EXTENSION_SUFFIXES[0]
# Whether some modules were made machine code when Nacre was installed: see hatch_build.py.
COMPILED = os.access(f"{os.path.dirname(__file__)}/_compiled__mypyc{_LIBRARY}", os.F_OK)


class _Loader(SourceFileLoader):
    code: "CodeType"

    def get_code(self, fullname: str) -> "CodeType":
        return self.code


class _Finder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: object = None
    ) -> ModuleSpec | None:
        if not (path and name.startswith("nacre.")):
            return None
        folder, stem = path[0], name.rpartition(".")[2]
        if is_package := os.access(f"{folder}/{stem}", os.F_OK):
            folder, stem = f"{folder}/{stem}", "__init__"
        elif COMPILED and os.access(f"{folder}/{stem}{_LIBRARY}", os.F_OK):
            return None
        source = f"{folder}/{stem}.py"
        compiled = f"{folder}/__pycache__/{stem}.{sys.implementation.cache_tag}.pyc"
        try:
            info = os.stat(source)
            with FileIO(compiled) as file:
                data = file.read()
        except OSError:
            return None
        stamp = int(info.st_mtime) & 0xFFFFFFFF | info.st_size << 32
        if data[:16] != MAGIC_NUMBER + bytes(4) + stamp.to_bytes(8, "little"):
            return None
        loader = _Loader(name, source)
        loader.code = marshal.loads(data[16:])
        spec = ModuleSpec(name, loader, origin=source)
        spec.has_location, spec.cached = True, compiled
        spec.submodule_search_locations = [folder] if is_package else None
        return spec


def shorten() -> None:
    if not (sys.flags.optimize or sys.pycache_prefix):  # with these, Python reads other files
        sys.meta_path.insert(0, _Finder())
