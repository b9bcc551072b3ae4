"""The vocabulary of the field tables.

A shape both reads a node and describes itself as JSON Schema, so the parser and the published
schema cannot drift apart. Reading gives plain values, and None for one that is reported as wrong.
A record comes back as a dictionary of the fields that are present and readable.
"""

from collections.abc import Mapping

from nacre._hints import Any, NamedTuple, Protocol
from nacre._policy.document import Node
from nacre._policy.flow import flow
from nacre._policy.report import Report, child, nearest, quoted, shorten, suggest

Schema = dict[str, Any]


class Reader:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.failures = 0
        self.broken: list[str] = []  # records that lost a field

    def document(self, shape: "Record", root: Node) -> dict[str, Any]:
        fields = self.read(shape, root, "")
        if fields is None:
            self.report.finish()
        self.report.distrust(self.broken)
        return dict(fields)

    def read(self, shape: "Shape", node: Node, field: str) -> Any:
        self.report.lines[field] = node.line
        if type(node.value) in shape.types:
            return shape.read(self, node, field)
        return self.fail(field, f"expected {shape.noun}, found {_noun(node)}", _retype(shape, node))

    def fail(self, field: str, message: str, fix: str = "") -> Any:
        self.failures += 1
        self.report.error(field, message, fix)
        return None


class Shape(Protocol):
    noun: str
    types: tuple[type, ...]  # of the node values that it takes

    def read(self, reader: Reader, node: Any, field: str) -> Any: ...

    def schema(self) -> Schema: ...


def _noun(node: Node) -> str:
    if isinstance(node.value, str):
        return f"the string {quoted(node.value)}"
    if isinstance(node.value, dict | list):
        return "a map" if isinstance(node.value, dict) else "a list"
    return "nothing (null)" if node.value is None else flow(node.value)


def _retype(shape: Shape, node: Node) -> str:
    value = node.value
    if value is None:
        return "give it a value, or remove it"
    if isinstance(shape, ListOf):
        return "write a list: start each item with '- ', or put the items in [ ]"
    if isinstance(shape, Record) and isinstance(value, str) and len(shape.fields) == 1:
        return f"write {shorten(flow(dict.fromkeys(shape.fields, value)))}"
    if dict in shape.types and str not in shape.types:
        return "write 'key: value' pairs, with no '- ' before them"
    if isinstance(value, list | dict):
        return "give a single value; if it starts with [ or {, put it in quotes"
    if str in shape.types:
        return "put it in quotes"
    return "write true or false, without quotes" if bool in shape.types else "write bare digits"


class Text:
    noun = "a string"
    types: tuple[type, ...] = (str,)

    def read(self, reader: Reader, node: Any, field: str) -> Any:
        return node.value

    def schema(self) -> Schema:
        return {"type": "string"}


class Flag(Text):
    noun = "true or false"
    types: tuple[type, ...] = (bool,)

    def schema(self) -> Schema:
        return {"type": "boolean"}


class Number:
    noun = "a whole number"
    types: tuple[type, ...] = (int,)

    def __init__(self, low: int, high: int, *, unset: bool = False) -> None:
        self.low = low
        self.high = high
        self.unset = unset  # whether 0 is taken too, as "not set"

    def read(self, reader: Reader, node: Any, field: str) -> Any:
        if self.low <= node.value <= self.high or (self.unset and node.value == 0):
            return node.value
        wanted = self.low if self.low == self.high else f"a number from {self.low} to {self.high}"
        return reader.fail(field, f"{node.value} is out of range", f"write {wanted}")

    def schema(self) -> Schema:
        return {"type": "integer", "minimum": 0 if self.unset else self.low, "maximum": self.high}


class OneOf(Text):
    """One of some words, of which "" may be one. Unless `early`, the parse stage lets others by."""

    def __init__(self, *words: str, early: bool = False, fix: str = "") -> None:
        self.words = words
        self.early = early
        self.fix = fix

    def read(self, reader: Reader, node: Any, field: str) -> Any:
        if node.value not in self.words and (self.early or reader.report.validating):
            fix = self.fix or suggest(node.value, filter(None, self.words))
            reader.report.error(field, f"unknown value {quoted(node.value)}", fix)
        return node.value

    def schema(self) -> Schema:
        return {"type": "string", "enum": list(self.words)}


class ListOf:
    noun = "a list"
    types: tuple[type, ...] = (list,)

    def __init__(self, item: Shape, *, filled: bool = False, unique: bool = False) -> None:
        self.item = item
        self.filled = filled
        self.unique = unique

    def read(self, reader: Reader, node: Any, field: str) -> Any:
        if self.filled and not node.value:
            return reader.fail(field, "the list is empty", "add an item, or remove the field")
        items = [reader.read(self.item, item, f"{field}[{n}]") for n, item in enumerate(node.value)]
        kept = tuple(item for item in items if item is not None)
        if self.unique and len(set(kept)) < len(kept):
            return reader.fail(field, "an item is repeated", "list each one once")
        return kept

    def schema(self) -> Schema:
        schema: Schema = {"type": "array", "items": self.item.schema()}
        schema |= {"minItems": 1} if self.filled else {}
        return schema | ({"uniqueItems": True} if self.unique else {})


class MapOf:
    """A map whose keys are the author's to choose, but for those that are `refused`, with why."""

    noun = "a map"
    types: tuple[type, ...] = (dict,)

    def __init__(self, value: Shape, refused: Mapping[str, str] | None = None) -> None:
        self.value = value
        self.refused = refused or {}

    def read(self, reader: Reader, node: Any, field: str) -> Any:
        entries = {}
        for key, item in node.value.items():
            if key in self.refused:
                reader.report.lines[child(field, key)] = item.line
                reader.fail(child(field, key), self.refused[key], "remove it")
            elif (value := reader.read(self.value, item, child(field, key))) is not None:
                entries[key] = value
        return entries

    def schema(self) -> Schema:
        refused = {"properties": dict.fromkeys(self.refused, False)} if self.refused else {}
        return {"type": "object", **refused, "additionalProperties": self.value.schema()}


class FreeMap:
    noun = "a map"
    types: tuple[type, ...] = (dict,)

    def read(self, reader: Reader, node: Any, field: str) -> Any:
        if isinstance(node.value, dict):
            return {key: self.read(reader, item, field) for key, item in node.value.items()}
        if isinstance(node.value, list):
            return [self.read(reader, item, field) for item in node.value]
        return node.value

    def schema(self) -> Schema:
        return {"type": "object"}


class Either:
    """Shapes that take different types of node."""

    def __init__(self, *shapes: Shape) -> None:
        self.shapes = shapes
        self.noun = " or ".join(shape.noun for shape in shapes)
        self.types = tuple(kind for shape in shapes for kind in shape.types)

    def read(self, reader: Reader, node: Any, field: str) -> Any:
        shape = next(shape for shape in self.shapes if type(node.value) in shape.types)
        return shape.read(reader, node, field)

    def schema(self) -> Schema:
        return {"anyOf": [shape.schema() for shape in self.shapes]}


class Field(NamedTuple):
    shape: Shape
    doc: str = ""
    required: bool = False
    nullable: bool = True  # whether an explicit null means "not set"

    def schema(self) -> Schema:
        schema = self.shape.schema()
        if self.nullable and not self.required:
            schema = {"anyOf": [schema, {"type": "null"}]}
        return {"description": self.doc, **schema}


class Record:
    """A map with known keys. Others are errors or, if `lenient`, ignored with a warning. A
    misspelt key is always an error: ignoring `deny_rule` would drop a rule."""

    noun = "a map"
    types: tuple[type, ...] = (dict,)

    def __init__(
        self,
        fields: Mapping[str, Field],
        refused: Mapping[str, str] | None = None,
        *,
        lenient: bool = False,
    ) -> None:
        self.fields = fields
        self.refused = refused or {}
        self.lenient = lenient

    def read(self, reader: Reader, node: Any, field: str) -> Any:
        outer, reader.failures = reader.failures, 0
        values = {}
        for key, item in node.value.items():
            known = self.fields.get(key)
            if known is None:
                reader.report.lines[child(field, key)] = item.line
                self._unknown(reader, key, child(field, key))
            elif item.value is not None or known.required or not known.nullable:
                values[key] = reader.read(known.shape, item, child(field, key))
        for key, known in self.fields.items():
            if known.required and key not in node.value:
                reader.fail(child(field, key), "this field is required", f"add it. {known.doc}")
        if reader.failures:
            reader.broken.append(field)
        reader.failures = outer
        return {key: value for key, value in values.items() if value is not None}

    def _unknown(self, reader: Reader, key: str, field: str) -> None:
        if key in self.refused:
            reader.fail(field, self.refused[key], "remove it")
        elif self.lenient and not nearest(key, self.fields, 0.85):
            reader.report.warn(field, "unknown field, ignored", suggest(key, self.fields))
        else:
            reader.fail(field, f"unknown field {quoted(key)}", suggest(key, self.fields))

    def schema(self) -> Schema:
        schema: Schema = {"type": "object", "additionalProperties": self.lenient}
        if required := [key for key, known in self.fields.items() if known.required]:
            schema["required"] = required
        return schema | {"properties": {key: known.schema() for key, known in self.fields.items()}}
