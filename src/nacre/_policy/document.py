"""Read one YAML document into a tree that remembers lines, within fixed budgets.

The tree is built from libyaml's events, with no recursion, so that hostile nesting is refused
before it can exhaust a stack. Scalars follow YAML 1.2: `no`, `on` and dates are strings.
"""

import os
import re
import stat

import yaml  # a start loads only the two parts below, until another name is asked of it
from yaml import events
from yaml._yaml import CParser

from nacre._hints import Any, NamedTuple, NoReturn
from nacre._policy.model import Origin, PolicyError, Problem
from nacre._policy.report import child, quoted

MAX_BYTES = 4 << 20
MAX_DEPTH = 64
MAX_NODES = 100_000  # with aliases expanded; a node is at most two parser events
MAX_ENTRIES = 10_000  # of one map or list
MAX_ALIASES = 100
MAX_ALIASES_PER_ANCHOR = 5

_QUOTE_GLOB = 'put a value that starts with * in quotes, as in "*.example.org"'
# How a line goes wrong when it is pasted from a page, or typed as in another format.
_SLIPS = (
    (r"```", "remove the Markdown fence, and its twin"),
    (r"\s*//", "start the comment with #, not //"),
    (r"[^#\"']*[^\S \t]", "replace the no-break or other unusual space with a plain one"),
    (r" *\t\s*[\w-]", "indent with spaces, not tabs"),
)
_SLIP_REACH = 10  # lines
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_STANDARD_TAGS = (None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "map", "seq")))


class Node(NamedTuple):
    value: "dict[str, Node] | list[Node] | str | int | float | None"
    line: int  # of its key, if it has one


def read_text(path: str) -> str:
    def refuse(message: str, fix: str = "", line: int = 0) -> NoReturn:
        raise PolicyError(Problem(Origin(path, line), "", message, fix)) from None

    try:
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as f:
            if not stat.S_ISREG(os.fstat(f.fileno()).st_mode):
                refuse("not a regular file", "save the text to a file, and name that")
            data = f.read(MAX_BYTES + 1)
    except OSError as error:
        refuse(f"cannot open the file: {error.strerror}")
    if len(data) > MAX_BYTES:
        refuse("the file is larger than 4 MiB")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        refuse("the file is not UTF-8", "save it with the UTF-8 encoding", line)


def parse_document(text: str, source: str) -> Node:
    data = _join_surrogates(text).encode(errors="surrogatepass")
    builder = _Builder(source)
    if len(data) > MAX_BYTES:
        builder.refuse("the text is larger than 4 MiB")
    try:
        for event in iter(CParser(data).get_event, None):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark if "simple key" in (error.context or "") else error.problem_mark
        lines = text.splitlines()
        builder.line = min(mark.line + 1, len(lines)) if mark else 1
        fix = _syntax_fix(error.context or "", lines[: builder.line])
        builder.refuse(f"not valid YAML: {error.problem} {error.context or ''}".rstrip(), fix)
    except yaml.reader.ReaderError as error:
        builder.line = data.count(b"\n", 0, error.position) + 1
        builder.refuse(f"not valid YAML: {error.reason}", "save the file as plain UTF-8 text")
    if builder.root is None or builder.root.value is None:
        builder.refuse("the document is empty")
    return builder.root


def _join_surrogates(text: str) -> str:
    """JSON escapes a character above U+FFFF as two halves, which libyaml does not read."""

    def joined(escape: re.Match[str]) -> str:
        return bytes.fromhex(escape[1] + escape[2]).decode("utf-16-be") if escape[1] else escape[0]

    if "\\u" not in text or not re.match(r'\s*\{\s*"', text):
        return text
    return re.sub(r"\\\\|\\u((?i:d[89ab][0-9a-f]{2}))\\u((?i:d[c-f][0-9a-f]{2}))", joined, text)


def _syntax_fix(context: str, lines: list[str]) -> str:
    """`lines` end where the parser gave up, which may be well after the mistake."""
    if "alias" in context:
        return _QUOTE_GLOB
    for number in range(len(lines), 0, -1)[:_SLIP_REACH]:
        for pattern, fix in _SLIPS:
            if re.match(pattern, lines[number - 1]):
                return f"on line {number}, {fix}"
    return "check the indentation, quotes and brackets on this line and those above it"


def _scalar(text: str) -> str | int | float | None:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "0123456789+-." or len(text) > 40:
        return text
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]*)|0x[0-9a-fA-F]+|0o[0-7]+", text):
        return int(text, 0)
    if re.fullmatch(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)", text):
        return float(text.replace(".", ""))
    if re.fullmatch(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*|(?=[eE])))([eE][-+]?[0-9]+)?", text):
        return float(text)
    return text


class _Anchor(NamedTuple):
    node: Node
    nodes: int
    chars: int
    height: int


class _Open:
    """A map or list whose end has not been reached."""

    def __init__(self, node: Node, anchor: str | None, nodes: int, chars: int) -> None:
        self.node = node
        self.anchor = anchor
        self.nodes_before = nodes
        self.chars_before = chars
        self.height = 1
        self.key: tuple[str, int] | None = None  # with its line, while it waits for its value


class _Builder:
    def __init__(self, source: str) -> None:
        self.source = source
        self.line = 1
        self.root: Node | None = None
        self.stack: list[_Open] = []
        self.anchors: dict[str, _Anchor] = {}
        self.aliases: list[str] = []
        self.nodes = 0
        self.chars = 0

    def refuse(self, message: str, fix: str = "") -> NoReturn:
        field = ""
        for parent in self.stack[:12]:
            if isinstance(parent.node.value, list):
                field += f"[{len(parent.node.value)}]"
            elif parent.key:
                field = child(field, parent.key[0])
        raise PolicyError(Problem(Origin(self.source, self.line), field, message, fix)) from None

    def take(self, event: Any) -> None:
        self.line = event.start_mark.line + 1
        if getattr(event, "tag", None) not in _STANDARD_TAGS:
            self.refuse(f"the tag {quoted(event.tag)} is not supported", "remove it")
        if isinstance(event, events.ScalarEvent):
            self.scalar(event)
        elif isinstance(event, events.CollectionStartEvent):
            node = Node({} if isinstance(event, events.MappingStartEvent) else [], self.line)
            opened = _Open(node, event.anchor, self.nodes, self.chars)
            self.spend(1, 0, 1)
            self.stack.append(opened)
        elif isinstance(event, events.CollectionEndEvent):
            done = self.stack.pop()
            if done.anchor:
                size = self.nodes - done.nodes_before, self.chars - done.chars_before
                self.anchors[done.anchor] = _Anchor(done.node, *size, done.height)
            self.attach(done.node, done.height)
        elif isinstance(event, events.AliasEvent):
            self.alias(event.anchor or "")
        elif isinstance(event, events.DocumentStartEvent) and self.root:
            self.refuse("the file holds more than one document", "remove the --- and what follows")

    def scalar(self, event: Any) -> None:
        text, plain = event.value, not event.style and not event.tag
        self.spend(1, len(text), 0)
        if plain and text == "<<" and self.wants_key():
            self.refuse(
                "merge keys (<<) are not allowed", "repeat the fields, or alias whole values"
            )
        node = Node(_scalar(text) if plain and not self.wants_key() else text, self.line)
        if event.anchor:
            self.anchors[event.anchor] = _Anchor(node, 1, len(text), 0)
        self.attach(node, 0)

    def alias(self, name: str) -> None:
        if name not in self.anchors:
            self.refuse(f"the alias {quoted('*' + name)} names no earlier anchor", _QUOTE_GLOB)
        self.aliases.append(name)
        if len(self.aliases) > MAX_ALIASES:
            self.refuse(f"more than {MAX_ALIASES} aliases", "write the values out")
        if self.aliases.count(name) > MAX_ALIASES_PER_ANCHOR:
            self.refuse(
                f"more than {MAX_ALIASES_PER_ANCHOR} aliases of one anchor", "add an anchor"
            )
        anchor = self.anchors[name]
        self.spend(anchor.nodes, anchor.chars, anchor.height)
        self.attach(Node(anchor.node.value, self.line), anchor.height)

    def spend(self, nodes: int, chars: int, height: int) -> None:
        self.nodes += nodes
        self.chars += chars
        if self.nodes > MAX_NODES:
            self.refuse(f"more than {MAX_NODES:,} keys and values, with aliases expanded")
        if self.chars > MAX_BYTES:
            self.refuse("larger than 4 MiB with aliases expanded")
        if len(self.stack) + height > MAX_DEPTH:
            self.refuse(f"nested more than {MAX_DEPTH} deep")

    def wants_key(self) -> bool:
        stack = self.stack
        return bool(stack) and isinstance(stack[-1].node.value, dict) and not stack[-1].key

    def attach(self, node: Node, height: int) -> None:
        if not self.stack:
            self.root = node
            return
        parent = self.stack[-1]
        parent.height = max(parent.height, height + 1)
        entries = parent.node.value
        assert isinstance(entries, list | dict)
        if len(entries) == MAX_ENTRIES:
            self.refuse(f"more than {MAX_ENTRIES:,} entries in one map or list")
        if isinstance(entries, list):
            entries.append(node)
        elif parent.key:
            entries[parent.key[0]] = Node(node.value, parent.key[1])
            parent.key = None
        elif not isinstance(node.value, str):
            self.refuse("a key must be a string", "put it in quotes")
        elif node.value in entries:
            first = entries[node.value].line
            self.refuse(f"duplicate key {quoted(node.value)}", f"merge it with line {first}")
        else:
            parent.key = node.value, node.line
