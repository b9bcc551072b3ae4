"""The decision function of `nacre run --learn`: the policy, and public hosts besides.

Whatever passes only because of that is reported under the rule `LEARNING`, and reaches only public
addresses. Deny rules hold, and so do all the request rules of the endpoints in `Policy.learning`.
"""

from nacre._policy import addresses, hosts
from nacre._policy.decide import Engine, Route
from nacre._policy.globs import host_matches
from nacre._policy.identity import Caller
from nacre._policy.model import Endpoint, Origin, Policy, Rule
from nacre._policy.requests import RequestIndex
from nacre._policy.verdicts import Denial, Grant, Verdict

LEARNING = "--learn"

_RULE = Rule(LEARNING, Origin(LEARNING))
_ANY_TRAFFIC = Endpoint(_RULE.origin, allow_encoded_slash=True)
_ANY_REQUEST = _ANY_TRAFFIC._replace(protocol="rest", enforcement="enforce", access="full")


def covers(endpoint: Endpoint, host: str, port: int) -> bool:
    """Whether the endpoint is about this host and port, for whichever program."""
    if port not in endpoint.ports:
        return False
    return not endpoint.host or host_matches(hosts.normal(endpoint.host), hosts.normal(host))


def is_public(ip: str) -> bool:
    address = addresses.parse_address(ip)
    return bool(
        address and not (addresses.always_blocked(address) or addresses.is_internal(address))
    )


class LearningEngine(Engine):
    def _connect(self, caller: Caller, host: str, port: int) -> Route | Denial:
        answer = super()._connect(caller, host, port)
        literal = hosts.literal(host)
        if (
            caller.doubt  # no rule that names a program would admit it later
            or host in hosts.HOST_ALIASES
            or port in addresses.CONTROL_PLANE_PORTS
            or not (is_public(literal) if literal else hosts.is_name(host))
        ):
            return answer
        kept = any(covers(endpoint, host, port) for endpoint in self._policy.learning or ())
        ordinary = answer if isinstance(answer, Route) else None
        if ordinary and (kept or not ordinary.inspected):
            return ordinary
        # A program that is new to a host comes under the rules that others have there.
        grants = (
            ordinary.grants
            if ordinary
            else [grant for grant in self._grants if covers(grant.endpoint, host, port)]
        )
        if not kept:
            if not grants:
                grants = [Grant(_RULE, _ANY_TRAFFIC)]
            elif any(grant.endpoint.inspected and grant.endpoint.tls != "skip" for grant in grants):
                grants = [*grants, Grant(_RULE, _ANY_REQUEST)]
        return _Learned(self._policy, caller, host, port, grants, ordinary) if grants else answer


class _Learned(Route):
    def __init__(
        self,
        policy: Policy,
        caller: Caller,
        host: str,
        port: int,
        grants: list[Grant],
        ordinary: Route | None,
    ) -> None:
        super().__init__(policy, caller, host, port, grants, lambda: RequestIndex(grants))
        self._ordinary = ordinary
        self.rule = ordinary.rule if ordinary else LEARNING
        self.any_address = False

    def address(self, ip: str) -> Denial | None:
        if is_public(ip):
            return super().address(ip)
        address = addresses.parse_address(ip)
        if address is None or addresses.always_blocked(address):
            return super().address(ip)
        denial = self._denials.internal_address(Grant(_RULE, _ANY_TRAFFIC), ip)
        return denial._replace(explanation=f"{LEARNING} opens only public addresses")

    def request(self, method: str, path: str, query: str | None) -> Verdict:
        if self._ordinary and (verdict := self._ordinary.request(method, path, query)).forward:
            return verdict
        return _marked(super().request(method, path, query))

    def request_with_body(
        self,
        method: str,
        path: str,
        query: str | None,
        headers: list[tuple[bytes, bytes]],
        body: bytes,
    ) -> Verdict:
        verdict = super().request_with_body(method, path, query, headers, body)
        return verdict if self._ordinary else _marked(verdict)

    def websocket_text(self, path: str, query: str | None, text: str) -> Verdict:
        return _marked(super().websocket_text(path, query, text))


def _marked(verdict: Verdict) -> Verdict:
    if not verdict.forward:
        return verdict
    denial = verdict.denial and verdict.denial._replace(rule=LEARNING)
    return verdict._replace(rule=LEARNING, denial=denial)
