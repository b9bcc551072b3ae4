"""Finds the least that the command, and the toolchains on `PATH`, need in order to run.

Parts are granted by name, never a tool's whole folder, which leaves its credential files out.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from nacre._workspace.paths import beyond, names_in, read_start, resolve, within_any

_PREFIX_PARTS = ("bin", "lib", "lib64", "libexec", "include", "share")
_MARKED_PREFIXES = {
    "pyvenv.cfg": ("pyvenv.cfg",),  # a virtual environment
    "release": ("release", "conf", "jmods"),  # a JDK
    "codex-package.json": ("codex-package.json", "codex-path", "codex-resources"),
    "go.env": ("go.env", "VERSION", "pkg", "src"),
}
_PYENV_PARTS = ("bin", "libexec", "plugins", "pyenv.d", "shims", "version", "versions")
_ONE_VERSION = r"/\.?(nvm|pyenv)/versions/(node/)?[^/]+/bin$"
_MAX_INTERPRETERS = 4


class Tools:
    def __init__(
        self, home: str, environ: Mapping[str, str], visible: Sequence[str], writable: Sequence[str]
    ) -> None:
        self._home = home
        self._local = resolve(f"{home}/.local").real
        self._environ = environ
        self._visible = visible
        self._writable = writable
        self.search_path = environ.get("PATH", os.defpath).split(":")

    def which(self, name: str, cwd: str) -> str | None:
        for folder in [""] if "/" in name else self.search_path:
            path = os.path.join(cwd, folder, name)
            if os.path.isfile(path) and os.access(path, os.X_OK):
                return path
        return None

    def for_command(self, name: str, cwd: str, depth: int = 0) -> Iterator[str]:
        path = self.which(name, cwd)
        if path is None or depth > _MAX_INTERPRETERS or not self._trusted(path):
            return
        real = resolve(path).real
        yield os.path.normpath(path)
        yield from (part for _, part in self._toolchain(os.path.dirname(path)))
        yield from self._package(real)
        first_line = read_start(real, 256).partition("\n")[0]
        if first_line.startswith("#!") and "\0" not in first_line:
            words = [word for word in first_line[2:].split() if not word.startswith("-")]
            if words and os.path.basename(words[0]) == "env":
                words = [word for word in words[1:] if "=" not in word]
            if words:
                yield from self.for_command(words[0], "/", depth + 1)
                yield from self._user_site(real, words[0])

    def toolchains(self) -> Iterator[tuple[str, str]]:
        """(toolchain, path) for those on `PATH`."""
        for folder in self.search_path:
            if os.path.isabs(folder):
                yield from self._toolchain(folder)

    def _trusted(self, path: str) -> bool:
        return beyond(path, self._writable)

    def _holds_everything(self, root: str) -> bool:
        """Whether a folder with a `bin` is a user's, or the system's, rather than one tool's."""
        return root.endswith("/.local") or resolve(root).real in ("/", self._home, self._local)

    def _toolchain(self, folder: str) -> Iterator[tuple[str, str]]:
        folder = os.path.normpath(folder)
        root = os.path.dirname(folder)
        if not self._trusted(folder):
            return
        if os.path.isfile(f"{root}/pyvenv.cfg"):
            yield from (("virtual environment", path) for path in self._prefix(root))
            if self._trusted(f"{folder}/python"):
                base = resolve(f"{folder}/python").real
                yield from (("virtual environment", path) for path in self._package(base))
                yield "virtual environment", f"{folder}/python"
        elif os.path.isdir(f"{root}/shims") and os.path.isdir(f"{root}/versions"):
            yield from (("pyenv", f"{root}/{part}") for part in _PYENV_PARTS)
        elif found := "/versions/" in folder and re.search(_ONE_VERSION, folder):
            yield from ((found[1], path) for path in self._prefix(root))
        if os.path.isfile(f"{folder}/rustup"):
            rustup = self._environ.get("RUSTUP_HOME") or f"{self._home}/.rustup"
            for path in (f"{rustup}/toolchains", f"{rustup}/settings.toml"):
                yield "rustup", path
            yield "rustup", f"{folder}/rustup" if self._holds_everything(root) else folder
        if os.path.isfile(f"{folder}/uv"):
            data = self._environ.get("XDG_DATA_HOME") or f"{self._home}/.local/share"
            pythons = self._environ.get("UV_PYTHON_INSTALL_DIR") or f"{data}/uv/python"
            yield from (("uv", path) for path in (f"{folder}/uv", f"{folder}/uvx", pythons))

    def _package(self, real: str) -> Iterator[str]:
        if within_any(real, self._visible):
            return
        folder = os.path.dirname(real)
        root = os.path.dirname(folder)
        if package := re.match(r".*?/node_modules/(@[^/]+/)?[^/]+(?=/)", real):
            yield package[0]
        elif (
            os.path.basename(folder) == "bin"
            and any(os.path.exists(f"{root}/{mark}") for mark in ("lib", "codex-package.json"))
            and not self._holds_everything(root)
        ):
            yield from self._prefix(root)

    def _prefix(self, root: str) -> Iterator[str]:
        yield from (f"{root}/{part}" for part in _PREFIX_PARTS)
        for mark, parts in _MARKED_PREFIXES.items():
            if os.path.isfile(f"{root}/{mark}"):
                yield from (f"{root}/{part}" for part in parts)

    def _user_site(self, script: str, interpreter: str) -> Iterator[str]:
        """`pip install --user` keeps a script's modules beside those of every other."""
        local = self._local
        if os.path.dirname(script) == f"{local}/bin" and "python" in interpreter:
            for name in names_in(f"{local}/lib"):
                if name.startswith("python"):
                    yield f"{local}/lib/{name}/site-packages"
