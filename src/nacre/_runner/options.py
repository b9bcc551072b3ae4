"""What the command line asks of one run, as it was given."""

from collections.abc import Sequence

from nacre._hints import NamedTuple


class Options(NamedTuple):
    command: Sequence[str]
    policy: str | None = None
    providers: Sequence[str] = ()
    allow: Sequence[str] = ()
    read_only: Sequence[str] = ()
    read_write: Sequence[str] = ()
    env: Sequence[str] = ()
    workdir: str | None = None
    allow_broad_workdir: bool = False
    fresh: bool = False
    log: str | None = None
    provider_config: Sequence[str] = ()
    review: bool = False
    cpu: str | None = None
    memory: str | None = None
    pids: str | None = None
    publish: Sequence[str] = ()
    learn: str | None = None
    boundary: str | None = None
    boundary_providers: Sequence[str] = ()
    image: str | None = None
    pull: bool = False
    gpu: bool = False
    driver: str = "native"

    @property
    def has_limits(self) -> bool:
        return (self.cpu, self.memory, self.pids) != (None, None, None)
