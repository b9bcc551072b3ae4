"""All that a supervisor is told, as one immutable snapshot."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from nacre.channel.message import ChannelError
from nacre.hints import NamedTuple
from nacre.policy.model import Policy
from nacre.providers.keys import Key
from nacre.supervisor.company import CompanyProxy
from nacre.supervisor.stages import NO_REMOTES, Remotes, Stage
from nacre.supervisor.trust import Trust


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
