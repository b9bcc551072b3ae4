"""The parsed policy: immutable values, each grant with the place it came from.

These are named tuples because `dataclasses` costs more to import than a sandbox costs to start.
"""

from collections.abc import Mapping
from types import MappingProxyType

from nacre._hints import NamedTuple
from nacre._policy.flow import visible
from nacre._policy.hosts import HOST_ALIASES

PROVIDER_PREFIX = "_provider_"  # of the keys of rules that providers add
DEFAULT_BODY_BYTES = 65536
BODY_PROTOCOLS = ("graphql", "json-rpc", "mcp")  # a request is judged by its body


class Origin(NamedTuple):
    """A file and line, or with no line a flag, a provider or the reason for an implicit grant."""

    source: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


class Problem(NamedTuple):
    """One error or warning about a policy or a profile."""

    origin: Origin
    field: str
    message: str
    fix: str = ""
    warning: bool = False

    def __str__(self) -> str:
        """One line, and one more for the fix, whatever the file and its name hold."""
        kind = "warning" if self.warning else "error"
        field = f"{self.field}: " if self.field else ""
        fix = f"\n  {visible(self.fix)}" if self.fix else ""
        return visible(f"{self.origin}: {kind}: {field}{self.message}") + fix


class PolicyError(Exception):
    """A policy or profile cannot be used. Holds every problem found, warnings included."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


class PathGrant(NamedTuple):
    path: str
    writable: bool
    origin: Origin


class Binary(NamedTuple):
    path: str
    origin: Origin


class Matcher(NamedTuple):
    """One request rule. A value matcher is the tuple of its alternative globs."""

    origin: Origin
    method: str = ""
    path: str = ""
    query: tuple[tuple[str, tuple[str, ...]], ...] = ()
    operation_type: str = ""
    operation_name: str = ""
    fields: tuple[str, ...] = ()
    tool: tuple[str, ...] = ()
    params: tuple[tuple[str, tuple[str, ...]], ...] = ()
    command: str = ""
    arguments: tuple[tuple[str, tuple[str, ...]], ...] = ()
    strict_query: bool = False

    @property
    def tools(self) -> tuple[str, ...]:
        return self.tool or dict(self.params).get("name", ())

    @property
    def is_about_tools(self) -> bool:
        return bool(self.tools or self.arguments)

    @property
    def is_graphql(self) -> bool:
        return bool(self.operation_type or self.operation_name or self.fields)


class PersistedQuery(NamedTuple):
    operation_type: str = ""
    operation_name: str = ""
    fields: tuple[str, ...] = ()


class McpOptions(NamedTuple):
    versions: tuple[str, ...] = ("2025-11-25",)
    strict_tool_names: bool = True
    allow_all_known_mcp_methods: bool = False


class Endpoint(NamedTuple):
    origin: Origin
    host: str = ""
    ports: tuple[int, ...] = ()
    path: str = ""
    allowed_ips: tuple[str, ...] = ()
    protocol: str = ""
    tls: str = ""
    enforcement: str = ""  # unset means audit
    access: str = ""
    rules: tuple[Matcher, ...] = ()
    deny_rules: tuple[Matcher, ...] = ()
    allow_encoded_slash: bool = False
    credential_binding: str = ""  # a provider's name
    request_body_credential_rewrite: bool = False
    websocket_credential_rewrite: bool = False
    allow_uninspected_credentials: bool = False
    credential_signing: str = ""
    signing_service: str = ""
    signing_region: str = ""
    persisted_queries: str = ""
    graphql_persisted_queries: tuple[tuple[str, PersistedQuery], ...] = ()
    max_body_bytes: int = DEFAULT_BODY_BYTES  # of whichever protocol the endpoint speaks
    mcp: McpOptions | None = None
    strict_query: bool = False  # for each of its allow rules
    advisor_proposed: bool = False  # nobody has vouched for where its name leads

    @property
    def public_only(self) -> bool:
        """Whether its host, as a name with no `allowed_ips`, reaches no internal address."""
        return "*" in self.host or (self.advisor_proposed and self.host.lower() not in HOST_ALIASES)

    @property
    def inspected(self) -> bool:
        return self.protocol not in ("", "tcp")

    @property
    def uses_graphql_rules(self) -> bool:
        return any(matcher.is_graphql for matcher in self.rules + self.deny_rules)

    @property
    def body_protocol(self) -> str:
        """What its bodies or messages are read as, if its rules look inside them."""
        if self.protocol == "websocket":
            return "graphql" if self.uses_graphql_rules else ""
        return self.protocol if self.protocol in BODY_PROTOCOLS else ""

    @property
    def unsupported(self) -> str:
        """What the endpoint asks for that the supervisor cannot enforce, if anything."""
        return "protocol sql" if self.protocol == "sql" else ""


class Rule(NamedTuple):
    """Every binary may reach every endpoint.

    `any_program` is set only by Nacre, for a grant that is about the whole sandbox. Such a rule
    asks for no identity, so a rebuilt or deleted executable does not lose it.
    """

    key: str
    origin: Origin
    name: str = ""
    endpoints: tuple[Endpoint, ...] = ()
    binaries: tuple[Binary, ...] = ()
    any_program: Origin | None = None
    advice: str = ""  # from a provider: another way to get what its rule refuses


class Middleware(NamedTuple):
    key: str
    origin: Origin
    middleware: str
    name: str = ""
    order: int = 0
    config: Mapping[str, object] = MappingProxyType({})
    on_error: str = "fail_closed"
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class Burst(NamedTuple):
    denials: int
    seconds: int


class Quarantine(NamedTuple):
    """The tripwires."""

    misdirected_placeholder: bool = False
    metadata_address: bool = False
    denial_burst: Burst | None = None


class Policy(NamedTuple):
    origin: Origin
    include_workdir: bool = True
    paths: tuple[PathGrant, ...] = ()
    landlock: str = "best_effort"
    run_as_user: str = ""
    run_as_group: str = ""
    rules: tuple[Rule, ...] = ()
    middlewares: tuple[Middleware, ...] = ()
    # `filesystem_policy.deny`: path globs, absolute or relative to the work folder. One with no
    # slash matches that name at any depth, so `./name` keeps its dot.
    hidden: tuple[PathGrant, ...] = ()
    # Set only by `--learn`, never by a file, and read only by `LearningEngine`: the endpoints
    # whose request rules stay in force.
    learning: tuple[Endpoint, ...] | None = None
    quarantine: Quarantine = Quarantine()
    sandbox: str = ""  # set only by a gateway, so that a denial can name the command that mends it
    # Set only by a gateway, for a guest: the only ports at which its machine can be reached.
    host_ports: tuple[int, ...] | None = None
