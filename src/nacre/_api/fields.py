"""Between a message and the plain values of a policy or profile file.

The two mostly share their names, so one walk over the descriptor does it for every message.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.unknown_fields import UnknownFieldSet

from nacre._policy.model import Origin, PolicyError, Problem
from nacre._policy.report import child

# OpenShell's gateway works these out. No file can say them.
_DERIVED = ("provider_credentialed", "token_grant_owner", "token_grant_owners")


def refusal(field: str, message: str) -> PolicyError:
    return PolicyError(Problem(Origin("request"), field, message))


def plain(message: Any, at: str = "") -> Any:
    """The fields that are set, as a file would give them."""
    kind = message.DESCRIPTOR.name
    if len(unknown := UnknownFieldSet(message)):
        raise refusal(at, f"field number {unknown[0].field_number} of {kind} is not supported")
    if kind in ("Duration", "Struct"):
        try:
            return _with_integers(MessageToDict(message))
        except ValueError:
            raise refusal(at, "a number is out of range") from None
    fields = {
        field.name: _plain_field(field, value, child(at, field.name))
        for field, value in message.ListFields()
    }
    if kind == "L7QueryMatcher":
        if len(fields) > 1:
            raise refusal(at, "glob and any are both set")
        return fields if "any" in fields else message.glob
    if kind == "NetworkEndpoint" and message.port in message.ports:
        fields.pop("port", None)  # it says nothing more
    return fields


def _plain_field(field: Any, value: Any, at: str) -> Any:
    if field.name in _DERIVED:
        raise refusal(at, "this field is not supported")
    if _is_map(field):
        items = ((key, value[key]) for key in sorted(value))
        return {key: v if isinstance(v, str) else plain(v, child(at, key)) for key, v in items}
    if field.message_type and field.is_repeated:
        return [plain(item, f"{at}[{n}]") for n, item in enumerate(value)]
    if field.message_type:
        return plain(value, at)
    if field.enum_type:
        return _words(field).get(value, str(value))  # the parser refuses a number
    return list(value) if field.is_repeated else value


def _with_integers(value: Any) -> Any:
    """A Struct has only floats."""
    if isinstance(value, dict):
        return {key: _with_integers(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    whole = isinstance(value, float) and value.is_integer() and abs(value) <= 2**53
    return int(value) if whole else value


def fill(message: Any, fields: Any, at: str = "") -> Iterator[str]:
    """Sets the message from a file's values. Yields the fields that it has no place for."""
    message.SetInParent()
    if message.DESCRIPTOR.name == "Duration":
        message.FromJsonString(fields)
    elif message.DESCRIPTOR.name == "Struct":
        message.update(fields)
        try:
            yield from [at] * (plain(message) != fields)
        except PolicyError:
            yield at
    else:
        for name, value in ({"glob": fields} if isinstance(fields, str) else fields).items():
            yield from _fill_field(message, name, value, child(at, name))


def _fill_field(message: Any, name: str, value: Any, at: str) -> Iterator[str]:
    field = message.DESCRIPTOR.fields_by_name.get(name)
    if field is None:
        yield at
    elif _is_map(field) and field.message_type.fields_by_name["value"].message_type:
        for key, item in value.items():
            yield from fill(getattr(message, name)[key], item, child(at, key))
    elif _is_map(field):
        getattr(message, name).update(dict(value))
    elif field.message_type and field.is_repeated:
        for n, item in enumerate(value):
            yield from fill(getattr(message, name).add(), item, f"{at}[{n}]")
    elif field.message_type:
        yield from fill(getattr(message, name), value, at)
    elif field.is_repeated:
        getattr(message, name).extend(value)
    elif field.enum_type:
        setattr(message, name, {word: n for n, word in _words(field).items()}[value])
    else:
        setattr(message, name, value)


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _words(field: Any) -> dict[int, str]:
    """An enum's values as a file spells them. The unspecified one is the empty word."""
    values = field.enum_type.values
    prefix = values[0].name.removesuffix("UNSPECIFIED")
    joiner = "-" if field.name == "access" else "_"
    words = {v.number: v.name.removeprefix(prefix).lower().replace("_", joiner) for v in values}
    return words | {0: ""}


def present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
