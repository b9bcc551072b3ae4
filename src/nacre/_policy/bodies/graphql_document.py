"""From the text of a GraphQL document to the one operation that a server would run."""

import re
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from graphql import GraphQLError, TokenKind, parse
from graphql.language import ast

from nacre._policy.bodies.values import Malformed, Operation
from nacre._policy.bodies.wire import MAX_DEPTH, read_name

MAX_TOKENS = 15_000
MAX_SELECTIONS = 100_000  # with every fragment spread out

# Parsers disagree on whether these end a comment, or the whole text.
_DISPUTED = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x85\u2028\u2029\ufeff]|\r(?!\n)")
_TOO_DEEP = f"the document nests more than {MAX_DEPTH} deep"
_NESTING = {
    TokenKind.BRACE_L: 1,
    TokenKind.BRACKET_L: 1,
    TokenKind.BRACE_R: -1,
    TokenKind.BRACKET_R: -1,
}

_Fragments = Mapping[str, ast.SelectionSetNode]


def read_operation(text: str, wanted: str) -> Operation:
    """`wanted` is the request's `operationName`, or empty."""
    operations: dict[str, ast.OperationDefinitionNode] = {}
    fragments: dict[str, ast.SelectionSetNode] = {}
    definitions = _parse(text).definitions
    for node in definitions:
        if isinstance(node, ast.OperationDefinitionNode):
            operations[node.name.value if node.name else ""] = node
        elif isinstance(node, ast.FragmentDefinitionNode):
            fragments[node.name.value] = node.selection_set
        else:
            raise Malformed("the document holds something other than operations and fragments")
    if len(operations) + len(fragments) < len(definitions):
        raise Malformed("two operations or two fragments have one name")
    if len(operations) > 1 and (not wanted or "" in operations):
        raise Malformed("the document has several operations", "name each, and send operationName")
    name = wanted or next(iter(operations), "")
    if name not in operations:
        raise Malformed("the document lacks the operation to run")
    root = operations[name].selection_set
    _check_spreads({**fragments, "": root})
    fields = _root_fields(root, fragments)
    if not fields:
        raise Malformed("the operation selects no field")
    name = name and read_name(name, "the operation's name")
    return Operation(operations[name].operation.value, name, fields)


def _parse(text: str) -> ast.DocumentNode:
    if _DISPUTED.search(text):
        fault = "the document holds a control character, a byte order mark or an unusual line break"
        raise Malformed(fault, "end lines with LF or CRLF, and pass such text in variables")
    try:
        document = parse(text, max_tokens=MAX_TOKENS)
    except (GraphQLError, RecursionError) as error:  # its message would quote the document
        raise Malformed(
            f"the document is not valid GraphQL of at most {MAX_TOKENS} tokens and {MAX_DEPTH} "
            f"levels{_place(error)}"
        ) from None
    depth, token = 0, document.loc.start_token if document.loc else None
    while token:
        depth += _NESTING.get(token.kind, 0)
        if depth > MAX_DEPTH:
            raise Malformed(_TOO_DEEP)
        token = token.next
    return document


def _place(error: Exception) -> str:
    if isinstance(error, GraphQLError) and error.locations:
        return f" (line {error.locations[0].line}, column {error.locations[0].column})"
    return ""


def _selections(root: ast.SelectionSetNode) -> Iterator[ast.SelectionNode]:
    pending = list(root.selections)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.FieldNode | ast.InlineFragmentNode) and node.selection_set:
            pending += node.selection_set.selections


def _check_spreads(parts: _Fragments) -> None:
    sizes: dict[str, int] = {}
    spreads: dict[str, list[str]] = {}
    for name, part in parts.items():
        nodes = list(_selections(part))
        sizes[name] = len(nodes)
        spreads[name] = [n.name.value for n in nodes if isinstance(n, ast.FragmentSpreadNode)]
    try:
        order = list(TopologicalSorter(spreads).static_order())
    except CycleError:
        raise Malformed("the document's fragments form a cycle") from None
    for name in order:
        if name not in parts:
            raise Malformed("the document spreads a fragment that it does not define")
        sizes[name] += sum(sizes[spread] for spread in spreads[name])
        if sizes[name] > MAX_SELECTIONS:
            raise Malformed(f"the fragments spread out to more than {MAX_SELECTIONS} selections")


def _root_fields(root: ast.SelectionSetNode, fragments: _Fragments) -> tuple[str, ...]:
    """Directives and type conditions are the server's to evaluate, so every field counts."""
    fields: set[str] = set()
    unspread = dict(fragments)
    pending = list(root.selections)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FieldNode):
            fields.add(read_name(node.name.value, "a field's name"))
        elif isinstance(node, ast.InlineFragmentNode):
            pending += node.selection_set.selections
        elif isinstance(node, ast.FragmentSpreadNode) and node.name.value in unspread:
            pending += unspread.pop(node.name.value).selections
    return tuple(sorted(fields))
