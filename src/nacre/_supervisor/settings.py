"""All that a supervisor is told, as one immutable snapshot."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from nacre._channel.message import ChannelError
from nacre._hints import NamedTuple
from nacre._policy.model import Policy
from nacre._providers.keys import Key
from nacre._supervisor.company import CompanyProxy
from nacre._supervisor.stages import NO_REMOTES, Remotes, Stage
from nacre._supervisor.trust import Trust


class TrippedError(ChannelError):
    """A tripwire has ended a sandbox that has no gateway."""


class Settings(NamedTuple):
    policy: Policy  # the effective one
    keys: Sequence[Key]
    trust: Trust | None  # needed only by a policy with a network rule
    middleware: Mapping[str, Stage] = MappingProxyType({})  # by the policy entry's key
    proxy: CompanyProxy | None = None
    retired: Sequence[Key] = ()  # no longer sent, and still scrubbed
    own_ports: Sequence[int] = ()  # the gateway's
    suspended: bool = False
    advisor: str = ""  # the approval mode, or empty while the advisor is off
    guide: str = ""  # the path inside of the advisor's
    quarantined: bool = False  # from outside; `Watch` knows of a tripwire
    elsewhere: bool = False  # than on the gateway's machine
    relay: bool = False  # the agent's traces go to the gateway's collector
    remotes: Remotes = NO_REMOTES  # middleware services
