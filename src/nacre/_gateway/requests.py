"""Checks that the requests of every service share."""

import re
from collections.abc import Mapping

from nacre._api import pb
from nacre._gateway.errors import Invalid, NotSupported
from nacre._gateway.store import DEFAULT_WORKSPACE
from nacre._policy.report import quoted

_MAX_PAIRS = 128
_MAX_VALUE = 8192
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?")
_KEY = re.compile(rf"([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?{_NAME.pattern}")
_RESERVED = "internal.openshell.ai/"


def only(message: pb.Message, *honoured: str) -> None:
    """Refuses any other field that is set, since the caller would count on its effect."""
    for field, _ in message.ListFields():
        if field.name not in honoured:
            raise NotSupported(f"{message.DESCRIPTOR.name}.{field.name}")


def workspace_of(scope: pb.WorkspaceSelector) -> str:
    """The guard has seen that it exists, and that the caller may use it."""
    if not scope.workspace:
        raise Invalid(f"workspace_scope must name one workspace, such as '{DEFAULT_WORKSPACE}'")
    return scope.workspace


def workspaces_of(scope: pb.WorkspaceSelector) -> str | None:
    """For a list, which may ask for all workspaces: None."""
    return None if scope.HasField("all_workspaces") else workspace_of(scope)


def qualified(workspace: str, name: str) -> str:
    """For a message that is read beside those about other workspaces."""
    return name if workspace == DEFAULT_WORKSPACE else f"{workspace}/{name}"


def checked_name(what: str, name: str, longest: int = 253) -> str:
    if len(name) > longest or not _NAME.fullmatch(name):
        raise Invalid(
            f"{quoted(name)} cannot name a {what}: use 1 to {longest} letters, digits, '.', '_' "
            "and '-', with a letter or digit at each end"
        )
    return name


def checked_labels(labels: Mapping[str, str]) -> dict[str, str]:
    for key, value in _pairs("label", labels).items():
        if value and (len(value) > 63 or not _NAME.fullmatch(value)):
            raise Invalid(
                f"the label {quoted(key)} cannot be {quoted(value)}: use up to 63 letters, digits, "
                "'.', '_' and '-', with a letter or digit at each end"
            )
    return dict(labels)


def checked_annotations(annotations: Mapping[str, str]) -> dict[str, str]:
    for key, value in _pairs("annotation", annotations).items():
        if key.startswith(_RESERVED):
            raise Invalid(f"annotations that begin with {_RESERVED} are reserved")
        if len(value.encode()) > _MAX_VALUE:
            raise Invalid(f"the annotation {quoted(key)} is over {_MAX_VALUE} bytes")
    return dict(annotations)


def _pairs(what: str, pairs: Mapping[str, str]) -> Mapping[str, str]:
    if len(pairs) > _MAX_PAIRS:
        raise Invalid(f"there can be at most {_MAX_PAIRS} {what}s")
    for key in pairs:
        if len(key) > 256 or not _KEY.fullmatch(key):
            raise Invalid(
                f"{quoted(key)} cannot be the key of a {what}: "
                "write it like 'team' or 'example.org/team', in at most 256 characters"
            )
    return pairs
