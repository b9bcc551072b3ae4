"""The route of a connection that is accepted only so that its requests can be answered."""

from nacre._policy.decide import Route
from nacre._policy.identity import Caller
from nacre._policy.model import Endpoint, Origin, Policy, Rule
from nacre._policy.requests import RequestIndex
from nacre._policy.verdicts import Denial, Grant, Verdict

_NOWHERE = Origin("")


class Barred(Route):
    """It refuses each request and each address, for the reason that the connection was denied."""

    def __init__(self, caller: Caller, host: str, port: int, denial: Denial) -> None:
        endpoint = Endpoint(_NOWHERE, protocol="rest", allow_encoded_slash=True)
        grants = [Grant(Rule(denial.rule, _NOWHERE), endpoint)]
        super().__init__(Policy(_NOWHERE), caller, host, port, grants, lambda: RequestIndex([]))
        self.denial = denial
        self.any_address = False

    def address(self, ip: str) -> Denial:
        return self.denial

    def request(self, method: str, path: str, query: str | None) -> Verdict:
        return self.grants[0].refuses(self.denial.fitted(method, path))
