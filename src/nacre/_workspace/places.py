"""The folders that a run turns on: the work folder, the home, Nacre's own, and an image's."""

import os
from _blake2 import blake2s
from collections.abc import Mapping

from nacre._hints import NamedTuple
from nacre._workspace.allowance import Allowance
from nacre._workspace.paths import Sides, WorkspaceError, real_path, within, within_any

SPARE_HOME = "/home/sandbox"
NO_WORKDIR = "/.nacre/none"  # for a sandbox that has none of the host's. Nothing is there.
_KERNELS = ("/dev", "/proc", "/sys")


class Places(NamedTuple):
    work: str
    home: str  # the same path inside, so that toolchains are where their scripts expect
    state: str
    private: tuple[str, ...] = ()  # more of Nacre's own folders, which no sandbox sees
    sides: Sides = Sides()
    image_work: str = ""  # the image's WORKDIR
    image_home: str = ""  # the home of the image's USER
    allowed: Allowance | None = None  # all that it may have of the host, if it is a guest's

    @property
    def shares_home(self) -> bool:
        return within(self.home, self.work)

    @property
    def inner_home(self) -> str:
        return (self.image_home or SPARE_HOME) if self.sides.image else self.home

    @property
    def has_own_home(self) -> bool:
        """Whether the home inside is neither the host's nor the image's."""
        return not self.image_home and not within(self.inner_home, self.work)

    def make_state(self, *names: str) -> str:
        """A folder of Nacre's state, closed to other users."""
        folder = os.path.join(self.state, *names)
        try:
            os.makedirs(self.state, 0o700, exist_ok=True)
            os.makedirs(folder, 0o700, exist_ok=True)
        except OSError as error:
            raise WorkspaceError(
                f"cannot keep state in {self.state}: {error.strerror}\n"
                "  set XDG_STATE_HOME to a folder that you can write"
            ) from None
        return folder

    def kept_home(self) -> str:
        return self.make_state("homes", self._name)

    @property
    def layer(self) -> str:
        """Where the changes that wait for review are, if there are any."""
        return os.path.join(self.state, "reviews", self._name)

    @property
    def _name(self) -> str:
        digest = blake2s(os.fsencode(self.work), digest_size=8).hexdigest()
        return f"{os.path.basename(self.work)[:40]}-{digest}"


def find_places(workdir: str | None, environ: Mapping[str, str], allow_broad: bool) -> Places:
    if workdir == "":
        raise WorkspaceError("--workdir is empty: name a folder, or leave the flag out")
    try:
        work = real_path(workdir or os.getcwd())
    except FileNotFoundError:
        raise WorkspaceError("the current folder no longer exists") from None
    if not os.path.isdir(work):
        raise WorkspaceError(f"the work folder {work} is not a folder")
    if not os.access(work, os.X_OK):
        raise WorkspaceError(f"you may not enter the work folder {work}")
    if within_any(work, _KERNELS) and not within(work, "/dev/shm"):
        raise WorkspaceError(f"{work} is the kernel's, and cannot be the work folder")
    users_home = _users_home(environ)
    home = users_home if users_home != "/" and os.path.isdir(users_home) else SPARE_HOME
    places = Places(work, home, state_folder(environ), private_folders(environ))
    if places.shares_home and not allow_broad:
        what = "every file that you can write" if work == "/" else "your whole home folder"
        raise WorkspaceError(
            f"working in {work} would give the agent {what}, keys included\n"
            "  change to a project's folder, or pass --allow-broad-workdir if you mean it"
        )
    return places


def state_folder(environ: Mapping[str, str]) -> str:
    return real_path(_xdg_folder(environ, "XDG_STATE_HOME", ".local/state"))


def private_folders(environ: Mapping[str, str]) -> tuple[str, ...]:
    """Images, and the keys with which Nacre's and OpenShell's clients call a gateway."""
    config = os.path.dirname(_xdg_folder(environ, "XDG_CONFIG_HOME", ".config"))
    return cache_folder(environ), *(f"{config}/{name}/gateways" for name in ("nacre", "openshell"))


def cache_folder(environ: Mapping[str, str]) -> str:
    return _xdg_folder(environ, "XDG_CACHE_HOME", ".cache")


def _xdg_folder(environ: Mapping[str, str], variable: str, usual: str) -> str:
    base = environ.get(variable, "")
    base = base if os.path.isabs(base) else os.path.join(_users_home(environ), usual)
    return os.path.join(base, "nacre")


def _users_home(environ: Mapping[str, str]) -> str:
    return real_path(environ.get("HOME") or os.path.expanduser("~"))
