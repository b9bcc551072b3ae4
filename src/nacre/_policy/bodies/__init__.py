"""The protocols whose rules look inside a body or a message: GraphQL, JSON-RPC and MCP.

There are two steps, and only the plain `values` pass between them.

1. Reading knows no rule: `wire`, `graphql`, `graphql_document`, `jsonrpc` and `mcp`. What a server
   could understand in another way raises `Malformed`, which is refused under `audit` too.
2. Matching knows no syntax: `operation_rules`, `call_rules` and `arguments`.

`judge` joins the two for a route, and `explain` has the words of its denials. The package is
imported when the first such request arrives.
"""
