"""The host's files that a gateway's operator lets other people's sandboxes have."""

from collections.abc import Sequence

from nacre._hints import NamedTuple
from nacre._workspace.paths import resolve, within_any

# OpenShell's usual policy names it, for an image. Unless it is allowed, it is as if missing.
APP = "/app"


class Allowance(NamedTuple):
    """Each path is there as it was written, and where that led when the gateway started."""

    readable: tuple[str, ...]
    writable: tuple[str, ...]
    links: tuple[str, ...]  # on the way to those

    def holds(self, path: str, writable: bool) -> bool:
        """By its name alone, so the answer tells nothing of the host."""
        return within_any(path, self.writable if writable else self.readable)

    def admits(self, path: str, writable: bool) -> bool:
        """Also where it leads, by no link that is outside or that a sandbox could have written."""
        if not self.holds(path, writable):
            return False
        found = resolve(path)
        return self.holds(found.real, writable) and all(
            link in self.links or (self.holds(link, False) and not self.holds(link, True))
            for link in found.links
        )

    def omits(self, path: str, writable: bool) -> bool:
        return path == APP and not writable and not self.holds(path, False)


def allowance(read_only: Sequence[str], read_write: Sequence[str]) -> Allowance:
    """An entry that lies behind a link in a writable one adds nothing."""
    found = {path: resolve(path) for path in (*read_only, *read_write)}
    written = [found[path].real for path in read_write]
    found = {path: at for path, at in found.items() if not at.link_in(written)}

    def places(paths: Sequence[str]) -> tuple[str, ...]:
        return tuple(place for path in paths if path in found for place in (path, found[path].real))

    links = tuple(link for at in found.values() for link in at.links)
    return Allowance(places([*read_only, *read_write]), places(read_write), links)
