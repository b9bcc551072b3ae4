"""A message as JSON without its secrets, and patches to that. No I/O."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf import json_format

from nacre._api.methods import MAX_MESSAGE_BYTES
from nacre._gateway.errors import Invalid

Json = dict[str, Any]

SECRETS = frozenset(
    {
        "openshell.datamodel.v1.Provider.credentials",
        "openshell.v1.ConfigureProviderRefreshRequest.material",
    }
)


class Failure(Exception):
    """An interceptor gave no answer that can be used."""


def copy_of(message: Any) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def document(message: Any) -> Json:
    shown = copy_of(message)
    shown.DiscardUnknownFields()
    if shown.ByteSize() != message.ByteSize():
        raise Invalid("the request has fields that this gateway cannot show to its interceptors")
    for *parents, secret in _secrets(shown.DESCRIPTOR):
        if (holder := _holder(shown, parents)) is not None:
            holder.ClearField(secret.name)
    try:
        return json_format.MessageToDict(shown)
    except (json_format.Error, ValueError) as error:
        raise Invalid(f"the request has no JSON form: {error}") from None


def message_of(patched: Json, original: Any) -> Any:
    """The message that `patched` spells, with the secrets of `original`."""
    kind = original.DESCRIPTOR
    try:
        message = json_format.ParseDict(patched, type(original)())
    except (json_format.Error, TypeError, OverflowError) as error:
        raise Failure(f"the result is no {kind.name}: {str(error).splitlines()[0]}") from None
    for *parents, secret in _secrets(kind):
        if (holder := _holder(original, parents)) is not None:
            getattr(_holder(message, parents), secret.name).update(getattr(holder, secret.name))
    return message


def apply(shown: Json, patches: Sequence[Any], kind: Any) -> Json:
    """All of the patches, on a copy. `kind` describes the message, if there is one."""
    import jsonpatch

    guarded = [("requestId",), ("request_id",)]
    for spelling in ("json_name", "name") if kind else ():
        guarded += [tuple(getattr(field, spelling) for field in path) for path in _secrets(kind)]
    result: Json = json.loads(json.dumps(shown))
    for number, patch in enumerate(patches, 1):
        step = {"op": patch.op, "path": patch.path}
        step |= {"from": getattr(patch, "from")} if patch.op in ("copy", "move") else {}
        for pointer in (step["path"], step.get("from", step["path"])):
            parts = tuple(pointer.split("/")[1:])
            if any(path[: len(parts)] == parts[: len(path)] for path in guarded):
                raise Failure(f"patch {number} reaches a secret or the request's id")
        try:
            if patch.HasField("value"):
                step["value"] = json_format.MessageToDict(patch.value)
            jsonpatch.apply_patch(result, [step], in_place=True)
            if patch.op == "copy" and len(json.dumps(result)) > MAX_MESSAGE_BYTES:
                raise Failure(f"patch {number} makes the request too large")
        except Failure:
            raise
        except Exception:  # the library's errors have no common class, and quote the request
            raise Failure(f"patch {number} ({patch.op} {patch.path}) does not apply") from None
    return result


def _secrets(kind: Any) -> Iterator[tuple[Any, ...]]:
    """The fields that lead to each. No call that is intercepted has one in a list or a map."""
    for field in kind.fields:
        if field.full_name in SECRETS:
            yield (field,)
        elif field.message_type and not field.is_repeated:
            yield from ((field, *rest) for rest in _secrets(field.message_type))


def _holder(message: Any, parents: Sequence[Any]) -> Any:
    for field in parents:
        if not message.HasField(field.name):
            return None
        message = getattr(message, field.name)
    return message
