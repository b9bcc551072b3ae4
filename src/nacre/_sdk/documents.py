"""A policy or a profile, in whichever form the caller has it."""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from nacre._api import pb
from nacre._sdk.errors import NacreError

Source = str | os.PathLike[str] | Mapping[str, Any]


def document(source: Source, kind: str) -> pb.Document:
    """A string with a line break is the text, and any other is a file's name."""
    from nacre._policy.document import read_text
    from nacre._policy.flow import flow
    from nacre._policy.model import PolicyError

    if isinstance(source, Mapping):
        return pb.Document(text=flow(_plain(source)), source=kind)
    if isinstance(source, str) and "\n" in source:
        return pb.Document(text=source, source=kind)
    try:
        return pb.Document(text=read_text(os.fspath(source)), source=os.fspath(source))
    except PolicyError as error:
        raise NacreError(str(error), "INVALID_ARGUMENT") from None


def files_of(source: Source | None) -> list[str]:
    if source is None or isinstance(source, Mapping) or "\n" in os.fspath(source):
        return []
    return [os.fspath(source)]


def boundary_request(policy: Source, profiles: Iterable[Source]) -> pb.SetBoundaryRequest:
    """A bare word is a profile's id, and never a file that an agent could have left."""
    request = pb.SetBoundaryRequest(policy=document(policy, "boundary"))
    for each in profiles:
        if isinstance(each, str) and not re.search(r"[/\n]|\.(ya?ml|json)$", each):
            request.profile_ids.append(each)
        else:
            request.profiles.append(document(each, "profile"))
    return request


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"a policy or a profile cannot hold a {type(value).__name__}")


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        logging.getLogger("nacre").warning("%s", warning)
