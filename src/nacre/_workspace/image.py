"""With an image, a policy's paths are the image's. Only the user and Nacre name any of the host's.

So an image's own policy, like its links, can never select or widen a grant of the host's files.
"""

import os
from collections.abc import Sequence

from nacre._policy.model import PathGrant, Policy, Problem
from nacre._workspace.implicit import STANDARD_DEVICES, work_grants
from nacre._workspace.paths import Sides, WorkspaceError, resolve, within, within_any
from nacre._workspace.places import Places
from nacre._workspace.view import is_own


def divide(
    policy: Policy, places: Places, asked: Sequence[PathGrant], warnings: list[Problem]
) -> tuple[Policy, Places]:
    """`places` names the image, and comes back naming the host's paths too: the work folder and
    those `asked` for. The policy comes back without its own grants in there."""
    image = Sides(places.sides.image)
    host = list(STANDARD_DEVICES)
    for grant in (*work_grants(policy, places), *asked):
        if not is_own(grant.path, places):
            found = resolve(grant.path)
            _check_room(grant, [found.real, *found.links], image)
            host += [found.real, *found.links]
    places = places._replace(sides=image._replace(host=tuple(dict.fromkeys(host))))
    taken = [*places.sides.host, "/dev", "/proc", "/tmp"]
    if within_any(places.image_home, taken):
        places = places._replace(image_home="")
    kept = []
    for grant in policy.paths:
        of_image = places.sides.in_image(grant.path) and not within(grant.path, "/dev")
        if of_image or is_own(grant.path, places) or grant.path in STANDARD_DEVICES:
            kept.append(grant)
        elif grant.origin.line:
            message = f"with an image, a policy cannot grant the host's {grant.path}"
            warnings.append(Problem(grant.origin, "", message, "name it with --ro or --rw"))
    return policy._replace(paths=tuple(kept)), places


def _check_room(grant: PathGrant, paths: list[str], image: Sides) -> None:
    """A host path is shown at its own place, where it may cover what the image has."""
    real, *links = paths
    if real == "/":
        raise WorkspaceError(f"{grant.origin}: the host's / would cover the whole image")
    for path in paths:
        in_the_way = [*image.resolve(os.path.dirname(path)).links]
        in_the_way += [path] if path in links and os.path.lexists(image.locate(path)) else []
        if in_the_way:
            raise WorkspaceError(
                f"{grant.origin}: the image's {in_the_way[0]} is in the way of the host's {path}\n"
                + (f"  name the real path, {real}" if links else "  use a folder elsewhere")
            )
