"""What a driver is asked to build. Plain values, so that a spec can be stored."""

from collections.abc import Mapping

from nacre._hints import TYPE_CHECKING, NamedTuple
from nacre._images.image import Image
from nacre._workspace.view import View

if TYPE_CHECKING:
    from nacre._drivers.limits import Limits

RUNTIME_FOLDER = "/.nacre"  # Nacre's own files inside, read-only
KEPT_ELSEWHERE = "elsewhere.json"  # in a layer: a driver's note of where the files really are
USER_NAME = "sandbox"
DEFAULT_ID = 1000
USUAL_ACCOUNTS = {  # the rows beside the agent's, unless an image has its own
    "passwd": ("root:x:0:0::/root:/bin/sh", "nobody:x:65534:65534::/:/bin/false"),
    "group": ("root:x:0:", "nogroup:x:65534:"),
}


def passwd_row(name: str, uid: int, gid: int, home: str, shell: str = "") -> str:
    home = home.translate({ord(":"): "_", ord("\n"): "_"})
    return f"{name}:x:{uid}:{gid}::{home}:{shell or '/bin/sh'}"


class Spec(NamedTuple):
    view: View
    uid: int
    gid: int
    texts: dict[str, str]  # name in the runtime folder: content
    files: dict[str, str]  # name in the runtime folder: host file
    covers: dict[str, str]  # path inside, if it exists: name in the runtime folder shown there
    layers: Mapping[str, str] = {}  # a mount's path: the host folder that takes its writes
    # With an image, the view's mounts of kind "image" show its files, at their own paths. Writes
    # to those go to `layers["/"]`, or without that entry end with the sandbox.
    image: Image | None = None
    gpu: bool = False
    limits: "Limits | None" = None


class DriverError(Exception):
    """The sandbox could not be built. The message names the cause and, if known, one fix."""
