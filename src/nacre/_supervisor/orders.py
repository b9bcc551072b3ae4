"""Settings as a gateway sends them to a supervisor in another process."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from nacre import __version__
from nacre._policy.model import Policy
from nacre._supervisor.company import CompanyProxy
from nacre._supervisor.keyring import Secret
from nacre._supervisor.stages import NO_REMOTES, Remotes
from nacre._supervisor.trust import Trust

# A supervisor may be older than its gateway, which then replaces it.
DIALECT = f"4/{__version__}"


class Orders(NamedTuple):
    policy: Policy  # the effective one
    secrets: list[Secret]
    trust: Trust
    proxy: CompanyProxy | None
    own_ports: list[int]
    read_only_devices: list[str]
    suspended: bool = False
    advisor: str = ""
    guide: str = ""
    quarantined: bool = False
    lifted: str = ""  # the id of a trip that is over
    relay: bool = False
    remotes: Remotes = NO_REMOTES  # middleware services
    retired: Sequence[Secret] = ()  # never sent upstream, and still scrubbed

    def __repr__(self) -> str:
        return "a supervisor's orders"

    def plain(self) -> Any:
        return msgspec.to_builtins(self, enc_hook=dict)

    @classmethod
    def read(cls, plain: object) -> "Orders":
        return msgspec.convert(plain, Orders)


msgspec.json.Decoder(Orders)  # works out the types once, in the zygote, and not in each supervisor
