"""What a comparison and a risk check answer."""

from typing import Literal, NamedTuple

from nacre._policy.bodies.values import Call, Operation, Stored
from nacre._policy.model import Binary, Endpoint, Matcher, Middleware, Origin, Rule
from nacre._policy.verdicts import Denial

Kind = Literal[
    "files",  # a path, or a dropped `filesystem_policy.deny`
    "process",
    "landlock",
    "quarantine",  # a tripwire that is missing, or slower to trip
    "connection",  # the boundary does not let this program reach this host and port at all
    "address",  # it does, but not at this address
    "uninspected",  # it does, but reads the traffic, where the candidate relays it
    "request",  # it refuses this method, path, query, body or message
    "operation",  # it refuses this GraphQL operation, or JSON-RPC or MCP call
    "credential",  # it allows the request, but not with this secret, or this use of it
    "middleware",  # it requires middleware that the candidate does not run on this host
]
Form = Literal[
    "connect",  # the connection alone
    "tls",  # a TLS session that Nacre does not open
    "bytes",  # anything but HTTP
    "request",
    "upgrade",  # to WebSocket
    "text",  # a message after that upgrade
    "binary",
]


class Action(NamedTuple):
    """Something concrete that a sandbox could send."""

    host: str
    port: int
    address: str
    # The program, then its ancestors. Empty if it cannot be identified. None in the any-identity
    # pass, where every rule of both policies applies, even one with no binaries.
    programs: tuple[str, ...] | None
    form: Form = "connect"
    method: str = ""
    path: str = ""
    query: str | None = None
    headers: tuple[tuple[str, str], ...] = ()
    body: str = ""  # or the text message
    padded_to: int = 0  # bytes, with spaces, where the size is what matters
    asks: Operation | Stored | Call | None = None  # what the body means


class FileAccess(NamedTuple):
    access: Literal["read", "write"]
    path: str  # starts with "." if it is in a work folder whose place is not known
    hidden_by: str = ""  # the boundary's deny pattern, if that is what the candidate lacks


class Setting(NamedTuple):
    field: str
    boundary: str
    candidate: str


class Finding(NamedTuple):
    """One grant that goes beyond the boundary.

    A network grant has one for each of its binaries and HTTP methods that do, and again for each
    deny rule of the boundary that it gets past and each set of credentials that it carries.
    """

    kind: Kind
    origin: Origin  # in the candidate
    witness: Action | FileAccess | Setting
    reason: str  # why the boundary refuses the witness
    rule: Rule | None = None
    endpoint: Endpoint | None = None
    # The allow rule. For a preset it is made up, with the endpoint's origin and one method or
    # operation type. None where no rule is needed: see `audit` and the witness's form.
    matcher: Matcher | None = None
    binary: Binary | None = None  # None for a rule for any program, and in the any-identity pass
    audit: bool = False  # the candidate's rules refuse the witness too, but are not enforced
    providers: tuple[str, ...] = ()  # whose credentials the witness gets; or the one at fault
    deny_rule: Matcher | None = None  # the boundary's, if one refuses the witness
    denial: Denial | None = None  # what the boundary's decision function answered
    middleware: Middleware | None = None  # the boundary's entry that is missing


class Undecided(NamedTuple):
    result: Literal["unsupported", "inconclusive"]
    code: str
    reason: str


class Comparison(NamedTuple):
    findings: tuple[Finding, ...] = ()
    undecided: tuple[Undecided, ...] = ()
    assumptions: tuple[str, ...] = ()

    @property
    def result(self) -> str:
        if self.findings:
            return "exceeds_boundary"
        return self.undecided[0].result if self.undecided else "within_boundary"


class Risk(NamedTuple):
    category: str  # one of `risk.CATEGORIES`
    subject: str  # as in "POST on api.example.org:443 via /usr/bin/curl"
    origin: Origin  # in the new policy
    providers: tuple[str, ...] = ()  # whose credentials are in play

    def __str__(self) -> str:
        return f"{self.category}: {self.subject}"


class Assessment(NamedTuple):
    risks: tuple[Risk, ...]
    gained: Comparison  # all that the new policy allows and the old one does not


class GiveUp(Exception):
    """The search cannot go on. What it has found so far stands."""

    def __init__(self, undecided: Undecided) -> None:
        super().__init__(undecided.reason)
        self.undecided = undecided
