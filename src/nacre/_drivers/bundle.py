"""A folder in which Nacre's code runs wherever the folder is put, with no Python, shell or libc.

It is cut from the running installation: a fresh interpreter imports the wanted modules, and
whatever that loaded is copied. A module that they import only later must be named too.
"""

import contextlib
import hashlib
import importlib.util
import json
import marshal
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import nacre
from nacre._drivers.spec import DriverError

_PID_1 = ("nacre._sandbox.resident", "encodings.ascii", "encodings.latin_1")
_SOURCES = "sources.json"
_UNUSED_SECONDS = 86400  # after which an outdated bundle is removed
# The loader would run whatever the image lists in the first, so its copy is given the second.
_PRELOAD = (b"/etc/ld.so.preload", b"/dev/null/.preload")
# OpenSSL would load the libraries that the image's configuration names.
_ENTRY = "import posix; posix.putenv('OPENSSL_CONF', '/dev/null'); from {} import main; main()"

_SURVEY = """
import sys
sys.path[:] = sys.argv[1].split("\\n")
for name in sys.argv[2:]:
    __import__(name)
modules = {m.__spec__.name: m.__spec__ for m in sys.modules.values() if getattr(m, "__spec__", 0)}
from _frozen_importlib_external import PathFinder
for name in sys.modules.keys() - modules.keys():  # it may have put another module in its place
    if folders := getattr(sys.modules.get(name.rpartition(".")[0]), "__path__", None):
        if spec := PathFinder.find_spec(name, folders):
            modules[name] = spec

import ctypes, json, os
class Loaded(ctypes.Structure):
    _fields_ = [("address", ctypes.c_ulong), ("path", ctypes.c_char_p)]
libraries = {}
@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(Loaded), ctypes.c_size_t, ctypes.c_void_p)
def note(loaded, size, data):
    libraries[loaded[0].address] = os.fsdecode(loaded[0].path or b"")
    return 0
libc = ctypes.CDLL(None)
libc.dl_iterate_phdr(note, None)
libc.getauxval.restype = ctypes.c_ulong
AT_BASE = 7
json.dump({
    "loader": libraries.pop(libc.getauxval(AT_BASE)),
    "libraries": [path for path in libraries.values() if path.startswith("/")],
    "modules": {name: spec.origin for name, spec in modules.items() if spec.has_location},
}, sys.stdout)
"""


def command(place: str, module: str, *arguments: str) -> list[str]:
    """What calls `module.main()` in a bundle that is at `place`. It needs no variable, and Python
    ignores its own. The loader does not: start it without an image's `LD_*`."""
    loader = [f"{place}/ld.so", "--library-path", f"{place}/lib"]
    python = [f"{place}/python", "-I", "-S", "-X", "utf8", "-c", _ENTRY.format(module)]
    return [*loader, *python, *arguments]


def ensure(cache: str, *modules: str) -> str:
    """The folder, in `cache`, of an up-to-date bundle of pid 1 and `modules`. Anyone who can
    reach it may read it, and it never changes."""
    wanted = sorted({*_PID_1, *modules})
    prefix = _digest([sys.executable, nacre.__file__, wanted]) + "-"
    try:
        os.makedirs(cache, exist_ok=True)
        kept = [f"{cache}/{name}" for name in os.listdir(cache) if name.startswith(prefix)]
        for folder in filter(_is_current, kept):
            os.utime(folder)
            return folder
        for folder in kept:
            with contextlib.suppress(FileNotFoundError):
                if os.stat(folder).st_mtime < time.time() - _UNUSED_SECONDS:
                    shutil.rmtree(folder)
        return _build(cache, prefix, wanted)
    except OSError as error:
        raise DriverError(f"cannot copy Python into {cache}: {error}") from None


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _stamp(path: str) -> list[int]:
    info = os.stat(path)
    return [info.st_size, info.st_mtime_ns, info.st_ctime_ns]


def _is_current(folder: str) -> bool:
    try:
        with open(f"{folder}/{_SOURCES}", encoding="utf-8") as file:
            return all(_stamp(path) == stamp for path, stamp in json.load(file).items())
    except (OSError, ValueError):
        return False


def _survey(modules: Sequence[str]) -> Any:
    """`-c` and `-m` put the current folder, which an agent may write, first on our own path."""
    path = sys.path if sys.flags.safe_path else sys.path[1:]
    packages = os.path.dirname(os.path.dirname(os.path.abspath(nacre.__file__)))
    argv = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _SURVEY, "\n".join([*path, packages])]
    done = subprocess.run([*argv, *modules], input=b"", capture_output=True, env={}, cwd="/")
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise DriverError(f"cannot list what {sys.executable} loads: {cause}")
    return json.loads(done.stdout)


def _build(cache: str, prefix: str, modules: Sequence[str]) -> str:
    found = _survey(modules)
    texts = {name: path for name, path in found["modules"].items() if path.endswith(".py")}
    binaries = {"ld.so": found["loader"], "python": sys.executable}
    binaries |= {f"lib/{os.path.basename(path)}": path for path in found["libraries"]}
    stamps = {path: _stamp(path) for path in (__file__, *binaries.values(), *texts.values())}
    folder = f"{cache}/{prefix}{_digest(stamps)}"
    with tempfile.TemporaryDirectory(prefix=prefix, suffix=".draft", dir=cache) as scratch:
        draft = f"{scratch}/bundle"
        os.makedirs(f"{draft}/lib")
        with zipfile.ZipFile(f"{draft}/modules.zip", "w") as archive:
            for name, code in _compiled(texts):
                archive.writestr(name, code)
        contents = {name: _read(path) for name, path in binaries.items()}
        contents["ld.so"] = contents["ld.so"].replace(*_PRELOAD)
        contents["python._pth"] = b"modules.zip\nlib\n"  # all of `sys.path`, from the program
        contents[_SOURCES] = json.dumps(stamps).encode()
        for name, content in contents.items():
            with open(f"{draft}/{name}", "wb") as file:
                file.write(content)
        for name in (".", "lib", "modules.zip", *contents):
            os.chmod(f"{draft}/{name}", 0o755)
        try:
            os.rename(draft, folder)
        except OSError:
            if not os.path.isdir(folder):  # or another process has just made the same
                raise
    return folder


def _compiled(modules: dict[str, str]) -> Iterator[tuple[str, bytes]]:
    for name, path in modules.items():
        inner = name.replace(".", "/") + ("/__init__" if path.endswith("/__init__.py") else "")
        code = compile(_read(path), f"{inner}.py", "exec", dont_inherit=True)
        yield f"{inner}.pyc", importlib.util.MAGIC_NUMBER + bytes(12) + marshal.dumps(code)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
