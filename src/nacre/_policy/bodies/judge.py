"""Read a body or a message, and put what it holds to the endpoints that cover the request."""

from collections.abc import Sequence

from nacre._policy.bodies import explain, jsonrpc, mcp
from nacre._policy.bodies.call_rules import CallRules, Match
from nacre._policy.bodies.operation_rules import OperationRules
from nacre._policy.bodies.values import Call, Malformed, Operation, Stored
from nacre._policy.bodies.wire import Headers
from nacre._policy.denials import Denials
from nacre._policy.model import McpOptions
from nacre._policy.verdicts import Denial, Grant, Verdict


class BodyJudge:
    """For the requests that select one endpoint, and that the same endpoints cover."""

    def __init__(self, denials: Denials, selected: Grant, covering: Sequence[Grant]) -> None:
        self._denials = denials
        self._selected = selected
        self._covering = covering  # those that speak the selected one's protocol
        self._call_rules: dict[str, list[tuple[Grant, CallRules]]] = {}  # by MCP revision
        self._operation_rules = [
            (grant, OperationRules(grant.endpoint))
            for grant in covering
            if grant.endpoint.body_protocol == "graphql"
        ]

    def request(
        self, method: str, path: str, query: str | None, headers: Headers, body: bytes
    ) -> Verdict:
        selected, endpoint = self._selected, self._selected.endpoint
        if len(body) > endpoint.max_body_bytes:
            return selected.refuses(self._denials.too_large(selected))
        try:
            if endpoint.protocol == "graphql":
                from nacre._policy.bodies import graphql  # loads graphql-core

                return self.operations(graphql.read_request(method, query, headers, body))
            if endpoint.protocol == "json-rpc":
                return self.calls(jsonrpc.read_request(method, query, headers, body))
            revision, calls = mcp.read_request(
                endpoint.mcp or McpOptions(), method, query, headers, body
            )
        except Malformed as error:
            return selected.refuses(explain.malformed(selected, error))
        except mcp.UnlistedRevision as error:
            return selected.refuses(explain.unlisted_revision(selected, error))
        if method == "DELETE":
            return selected.violated(explain.session_delete(selected, path))
        return self.calls(calls, revision)

    def upgrade(self, query: str | None) -> Verdict | None:
        """The refusal, if any, of the request that opens GraphQL over WebSocket."""
        from nacre._policy.bodies import graphql

        try:
            graphql.check_upgrade(query)
        except Malformed as error:
            return self._selected.refuses(explain.malformed(self._selected, error))
        return None

    def message(self, text: str) -> Verdict:
        """A text message of GraphQL over WebSocket."""
        from nacre._policy.bodies import graphql

        selected = self._selected
        if len(text.encode()) > selected.endpoint.max_body_bytes:
            return selected.refuses(self._denials.too_large(selected))
        try:
            return self.operations(graphql.read_message(text))
        except Malformed as error:
            return selected.refuses(explain.malformed(selected, error))

    def calls(self, calls: Sequence[Call], revision: str = "") -> Verdict:
        if revision not in self._call_rules:
            self._call_rules[revision] = [
                (grant, CallRules(grant.endpoint, revision)) for grant in self._covering
            ]
        grant = self._selected
        for call in calls:
            outcome = self._call(call, revision)
            if isinstance(outcome, Denial):
                return self._selected.violated(outcome, explain.detail([call]))
            grant = outcome
        return self._allowed(grant, explain.detail(calls))

    def _call(self, call: Call, revision: str) -> Grant | Denial:
        allowing: Grant | None = None
        near: tuple[Grant, Match] | None = None
        for grant, rules in self._call_rules[revision]:
            for match in rules.matches(call):
                if match.rule.deny:
                    if not match.missed:
                        return explain.call_denied(grant, match.rule.matcher, call)
                elif match.missed:
                    near = near or (grant, match)
                else:
                    allowing = allowing or grant
        if allowing:
            return allowing
        if near:
            return explain.call_not_allowed(self._denials, near[0], call, near[1])
        grant = next((grant for grant in self._covering if grant.editable), self._covering[0])
        return explain.call_not_allowed(self._denials, grant, call, None)

    def operations(self, operations: Sequence[Operation | Stored]) -> Verdict:
        judged: list[Operation] = []
        for asked in operations:
            for grant, rules in self._operation_rules:
                operation = rules.registered(asked) if isinstance(asked, Stored) else asked
                if operation is None:
                    return self._selected.violated(explain.not_registered(grant), str(asked))
                if denial := _operation(grant, rules, operation):
                    return self._selected.violated(denial, str(operation))
            judged += [operation] if operation else []
        return self._allowed(self._selected, explain.detail(judged))

    def _allowed(self, grant: Grant, detail: str) -> Verdict:
        return Verdict(None, True, grant.rule.key, self._selected.endpoint, False, detail)


def _operation(grant: Grant, rules: OperationRules, operation: Operation) -> Denial | None:
    matches = list(rules.matches(operation))
    if deny := next((rule for rule in matches if rule.deny), None):
        return explain.operation_denied(grant, deny.matcher, operation)
    return None if matches else explain.operation_not_allowed(grant, operation)
