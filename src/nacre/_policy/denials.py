"""The words of each denial: the reason for the log, what stands in the way, and the change to make.

Nothing here decides. No text holds a query, which may be secret.
"""

from collections.abc import Mapping, Sequence

from nacre._policy import hosts
from nacre._policy.addresses import CONTROL_PLANE_PORTS
from nacre._policy.dump import endpoint_fields, matcher_fields
from nacre._policy.flow import flow
from nacre._policy.globs import escape
from nacre._policy.identity import Caller
from nacre._policy.model import Endpoint, Matcher, Policy
from nacre._policy.verdicts import REQUEST, Denial, Grant

POLICY_DENIED = "policy_denied"
SSRF_DENIED = "ssrf_denied"
UNSUPPORTED = "unsupported_l7_protocol"


class Denials:
    """Words for one attempt to connect, and for the requests on that connection."""

    def __init__(self, policy: Policy, caller: Caller, host: str, port: int) -> None:
        self._policy = policy
        self._caller = caller
        self._host = host
        self._port = port
        self._place = hosts.join(host, port)

    def no_endpoint(self, other_ports: Sequence[Grant]) -> Denial:
        reason = f"endpoint {self._place} is not allowed by any policy"
        explanation = "no rule names this host"
        if not self._policy.rules:
            reason = "network connections not allowed by policy"
            explanation = "the policy has no network rules, so nothing can be reached"
        elif other_ports:
            ports = some([str(port) for port in other_ports[0].endpoint.ports])
            explanation = f"{other_ports[0].cite()} allows this host only on port {ports}"
        usable = self._port not in CONTROL_PLANE_PORTS and not self._caller.doubt
        denial = Denial(POLICY_DENIED, reason, "", explanation, self._allow_host())
        if usable and self._policy.sandbox and hosts.is_name(self._host):
            rest = Endpoint(self._policy.origin, protocol="rest", enforcement="enforce")
            denial = denial._replace(request_fixes=self._request_fixes([rest]))
        return denial._replace(lacks_rule=usable)

    def wrong_binary(self, grants: Sequence[Grant]) -> Denial:
        grant = next((grant for grant in grants if grant.editable), grants[0])
        key, caller = grant.rule.key, self._caller
        ancestors = " -> ".join(caller.ancestors)
        reason = f"binary '{caller.path}' not allowed in policy '{key}' (ancestors: [{ancestors}])"
        if caller.doubt:
            explanation = f"{grant.cite()} admits only programs it can identify, and {caller.doubt}"
            fix = "to allow it, start the program from its own file, unchanged, or in a new sandbox"
            return Denial(POLICY_DENIED, f"{reason}: {caller.doubt}", key, explanation, fix)
        listed = some([binary.path for binary in grant.rule.binaries])
        explanation = f"{grant.cite()} allows this host " + (
            f"only for {listed}" if listed else "for no program"
        )
        denial = Denial(POLICY_DENIED, reason, key, explanation, lacks_rule=True)
        if grant.editable:
            fix = f"to allow it, add {flow(self._binary())} to that rule's binaries"
            return denial._replace(fix=fix)
        fix = self._new_rule(self._beside(grant.endpoint) | _least_access(grant.endpoint))
        fixes = self._request_fixes([each.endpoint for each in grants])
        return denial._replace(fix=fix, request_fixes=fixes)

    def _request_fixes(self, endpoints: Sequence[Endpoint]) -> tuple[tuple[str, str], ...]:
        def fix(endpoint: Endpoint) -> str:
            rules = {"rules": [REQUEST]} if endpoint.protocol == "rest" else None
            return self._new_rule(self._beside(endpoint) | (rules or _least_access(endpoint)))

        return tuple((endpoint.path, fix(endpoint)) for endpoint in endpoints)

    def blocked_address(self, address: str, kind: str, rule: str = "") -> Denial:
        fix = "no rule can allow it"
        if kind != "link-local":
            alias = hosts.join(hosts.HOST_ALIAS, self._port)
            fix = f"to reach a server on this machine, connect to {alias} and "
            fix += self._update(alias) if self._policy.sandbox else f"--allow {alias}"
        explanation = f"{kind} addresses are always blocked"
        reason = f"{self._leads_to(address)} is an always-blocked address ({kind})"
        return Denial(SSRF_DENIED, reason, rule, explanation, fix)

    def control_plane(self, grant: Grant, service: str) -> Denial:
        reason = f"port {self._port} is a blocked control-plane port"
        explanation = f"{grant.cite()} names it, but this port belongs to {service}"
        return Denial(SSRF_DENIED, reason, grant.rule.key, explanation, "use another port")

    def own_address(self, grant: Grant, address: str) -> Denial:
        reason = f"{self._leads_to(address)} is the gateway's own host"
        explanation = f"{grant.cite()} names it, but that machine is closed to this sandbox"
        fix = f"the gateway's operator can add {self._port} to the setting host.ports"
        return Denial(SSRF_DENIED, reason, grant.rule.key, explanation, fix)

    def wrong_address(self, grant: Grant, address: str, expected: str) -> Denial:
        reason = f"{self._leads_to(address)} is not {expected}"
        explanation = f"{grant.cite()} accepts only {expected} for this host"
        return Denial(SSRF_DENIED, reason, grant.rule.key, explanation, "no rule can allow it")

    def unlisted_address(self, grant: Grant, address: str) -> Denial:
        reason = f"{self._leads_to(address)} is not in allowed_ips"
        listed = some(grant.endpoint.allowed_ips)
        explanation = f"{grant.cite(grant.endpoint.origin)} accepts only {listed}"
        fix = f"to allow it, add {flow(address)} to that endpoint's allowed_ips"
        return Denial(SSRF_DENIED, reason, grant.rule.key, explanation, fix)

    def internal_address(self, grant: Grant, address: str) -> Denial:
        reason = f"{self._leads_to(address)} is an internal address"
        how = "matches by wildcard" if "*" in grant.endpoint.host else "is advisor_proposed"
        explanation = f"{grant.cite()} {how}, which reaches only public addresses"
        fix = self._allow_host()
        if grant.endpoint.advisor_proposed:
            fix = f"to allow it, add allowed_ips: {flow([address])} to the endpoint"
        elif grant.editable:
            fix = (
                f"to allow it, name {self._host} exactly in that rule, "
                f"or add allowed_ips: {flow([address])} to the endpoint"
            )
        return Denial(SSRF_DENIED, reason, grant.rule.key, explanation, fix)

    def unsupported(self, grant: Grant) -> Denial:
        feature = grant.endpoint.unsupported
        cited = grant.cite(grant.endpoint.origin)
        explanation = f"{cited} asks for {feature}, which Nacre cannot inspect"
        fix = grant.change("give that endpoint protocol: tcp, which checks only host and port")
        return Denial(UNSUPPORTED, f"{feature} is not supported", grant.rule.key, explanation, fix)

    def too_large(self, grant: Grant) -> Denial:
        endpoint = grant.endpoint
        field = {"mcp": "mcp.", "json-rpc": "json_rpc."}.get(endpoint.protocol, "graphql_")
        what = "message" if endpoint.protocol == "websocket" else "body"
        reason = f"the {what} is larger than {endpoint.max_body_bytes} bytes"
        explanation = f"{grant.cite(endpoint.origin)} reads each {what} whole, up to that size"
        fix = grant.change(f"raise {field}max_body_bytes on that endpoint")
        return Denial("request_too_large", reason, grant.rule.key, explanation, fix, 413)

    def not_an_upgrade(self, grant: Grant, method: str, path: str) -> Denial:
        reason = f"{method} {path} not permitted by policy"
        explanation = f"{grant.cite(grant.endpoint.origin)} is for WebSocket, which opens with GET"
        fix = grant.change("give that endpoint a narrower path, and add one with protocol: rest")
        return Denial(POLICY_DENIED, reason, grant.rule.key, explanation, fix)

    def encoded_slash(self, grant: Grant, method: str, path: str) -> Denial:
        reason = f"{method} {path} not permitted by policy: the path holds an encoded slash"
        explanation = f"{grant.cite(grant.endpoint.origin)} does not accept %2F in a path"
        fix = "to allow it, add allow_encoded_slash: true to that endpoint"
        if not grant.endpoint.origin.line:
            fix = "to allow it, use a profile file of your own with allow_encoded_slash: true"
        return Denial(POLICY_DENIED, reason, grant.rule.key, explanation, fix)

    def bad_query(self, grant: Grant, method: str, path: str, fault: str) -> Denial:
        reason = f"{method} {path} not permitted by policy: {fault}"
        explanation = f"{grant.cite()} has rules on the query, which cannot be read"
        return Denial(POLICY_DENIED, reason, grant.rule.key, explanation, "correct the request")

    def deny_rule(self, grant: Grant, matcher: Matcher, method: str, path: str) -> Denial:
        explanation = f"{grant.cite(matcher.origin)} denies {matcher.method} {matcher.path}"
        explanation += " with this query" if matcher.query else ""
        fix = "to allow it, remove or narrow that deny rule"
        if not matcher.origin.line:
            fix = "to allow it, use a profile file of your own without that deny rule"
        reason = f"{method} {path} blocked by deny rule"
        return Denial(POLICY_DENIED, reason, grant.rule.key, explanation, fix)

    def not_allowed(
        self, grant: Grant, method: str, path: str, covered: bool, near: Matcher | None
    ) -> Denial:
        """`covered`: the endpoint's own `path` takes the request. `near`: only its query missed."""
        endpoint = grant.endpoint
        allow = {"method": method, "path": escape(path)}
        cited = grant.cite(near.origin if near else endpoint.origin)
        if not covered:
            explanation = f"{cited} covers only {endpoint.path}"
        elif near:
            explanation = f"{cited} allows this method and path only with another query"
            if near.strict_query:
                explanation += ", and strict_query refuses keys that it does not list"
        elif endpoint.access:
            explanation = f"{cited} gives only {endpoint.access} access"
        else:
            explanation = f"{cited} has no request rule for this method and path"
        fix = self.add_allow(grant, allow, covered)
        if near and near.strict_query:
            fix = grant.change("add a rule that lists each query key, or remove strict_query")
        elif not covered and (endpoint.body_protocol or method == "WEBSOCKET_TEXT"):
            fix = grant.change(f"add a copy of that endpoint with path: {flow(escape(path))}")
        reason = f"{method} {path} not permitted by policy"
        return Denial(POLICY_DENIED, reason, grant.rule.key, explanation, fix, lacks_rule=True)

    def add_allow(self, grant: Grant, matcher: Mapping[str, str], covered: bool = True) -> str:
        """The fix for a request that one more allow rule would admit."""
        endpoint, allow = grant.endpoint, {"allow": matcher}
        if grant.editable and covered and not endpoint.access:
            return f"to allow it, add {flow(allow)} to that endpoint's rules"
        if endpoint.mcp:  # or the addition would open every tool
            endpoint = endpoint._replace(
                mcp=endpoint.mcp._replace(allow_all_known_mcp_methods=False)
            )
        addition = self._beside(endpoint, keep_path=covered) | {"rules": [allow]}
        if grant.editable:
            return f"to allow it, add {flow(addition)} to that rule's endpoints"
        return self._new_rule(addition, grant.rule.advice)

    def _leads_to(self, address: str) -> str:
        return address if address == self._host else f"{self._host} resolves to {address}, which"

    def _binary(self) -> dict[str, str]:
        path = self._caller.path
        return {"path": escape(path) if "*" in path else path}

    def _beside(self, endpoint: Endpoint, keep_path: bool = True) -> dict[str, object]:
        """An endpoint for this host with the other's options, so that the two are not ambiguous."""
        path = endpoint.path if keep_path else ""
        return endpoint_fields(
            endpoint._replace(host=self._host, ports=(self._port,), path=path, access="")
        )

    def _allow_host(self) -> str:
        if not hosts.is_name(self._host) and not hosts.literal(self._host):
            return "no rule can allow it: this is not a valid host name"
        if service := CONTROL_PLANE_PORTS.get(self._port):
            return f"use another port: {self._port} belongs to {service}, and is blocked"
        if self._policy.sandbox:
            if ":" in self._host and not self._caller.doubt:  # the command takes no IPv6 address
                return self._new_rule({"host": self._host, "port": self._port})
            return f"to allow it, {self._update(self._place)}"
        place = f"'{self._place}'" if ":" in self._host else self._place
        fix = f"to allow it, run with --allow {place}"
        if self._policy.origin.line and not self._caller.doubt:
            fix += f", or {self._add_rule({'host': self._host, 'port': self._port})}"
        return fix

    def _update(self, place: str) -> str:
        import shlex

        path = shlex.quote(self._binary()["path"])
        who = "--any-binary" if self._caller.doubt else f"--binary {path}"
        return f"run `nacre policy update {self._policy.sandbox} --add-endpoint {place} {who}`"

    def _new_rule(self, endpoint: dict[str, object], advice: str = "") -> str:
        fix = f"to allow it, {self._add_rule(endpoint)}"
        return f"{advice}; otherwise, {fix}" if advice else fix

    def _add_rule(self, endpoint: dict[str, object]) -> str:
        origin = self._policy.origin
        file = origin.source if origin.line else "a file given with --policy"
        key = hosts.rule_key(self._host, self._port)
        while any(rule.key == key for rule in self._policy.rules):
            key += "_more"
        rule = flow({"binaries": [self._binary()], "endpoints": [endpoint]})
        if name := self._policy.sandbox:
            return (
                f"approve its draft, if `nacre rule get {name}` shows one, or add this to "
                f"network_policies in a file for `nacre policy set {name}`: {key}: {rule}"
            )
        return f"add this to network_policies in {file}: {key}: {rule}"


def _least_access(endpoint: Endpoint) -> dict[str, object]:
    if endpoint.protocol == "graphql" or not endpoint.body_protocol:
        return {"access": "read-only"} if endpoint.inspected else {}
    return {  # no preset fits, so it takes the same rules
        "rules": [{"allow": matcher_fields(matcher)} for matcher in endpoint.rules],
        "deny_rules": list(map(matcher_fields, endpoint.deny_rules)),
    } | ({"access": endpoint.access} if endpoint.access else {})


def some(items: Sequence[str], most: int = 4) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
