"""What a gateway itself does, as OCSF records, and the name that it puts on a sandbox's."""

import time
import uuid
from typing import Any, Literal

from nacre import __version__
from nacre._audit.ocsf import OTHER, VERSION, classified
from nacre._audit.text import one_line

Kind = Literal["lifecycle", "config", "auth", "api"]

MAX_MESSAGE_CHARS = 2000

_PRODUCT = {"name": "Nacre Gateway", "vendor_name": "Nacre", "version": __version__}
_VIRTUAL = 6
_MAX_NAME = 255
_CLASSES = {
    "lifecycle": ((6, "Application Activity"), (6002, "Application Lifecycle"), (OTHER, "Change")),
    "config": ((5, "Discovery"), (5019, "Device Config State Change"), (1, "Log")),
    "auth": ((3, "Identity & Access Management"), (3002, "Authentication"), (1, "Logon")),
    "api": ((6, "Application Activity"), (6003, "API Activity"), (OTHER, "Call")),
}


def gateway_record(kind: Kind, message: str, failed: bool, subject: str) -> dict[str, Any]:
    record = classified(
        *_CLASSES[kind],
        severity=(3, "Medium") if failed else (1, "Informational"),
        status=(2, "Failure") if failed else (1, "Success"),
    )
    record["time"] = time.time_ns() // 1_000_000
    record["message"] = one_line(message[:MAX_MESSAGE_CHARS])
    record["metadata"] = {
        "version": VERSION,
        "product": _PRODUCT,
        "profiles": ("host",),
        "uid": str(uuid.uuid4()),
    }
    record["device"] = {"type_id": 0, "name": "gateway"}
    if kind == "lifecycle":
        record["app"] = _PRODUCT
    if kind == "auth":
        record["user"] = {"name": one_line(subject) or "unknown"}
        record["service"] = {"name": _PRODUCT["name"]}
    return record


def denial_record(
    subject: str, method: str, workspace: str, reason: str, count: int
) -> dict[str, Any]:
    """`count` says how many calls of this subject's were denied lately, recorded or not."""
    subject, workspace = one_line(subject[:_MAX_NAME]) or "unknown", one_line(workspace[:_MAX_NAME])
    message = f"DENIED user:{subject} {method} [workspace:{workspace or '-'} count:{count}]"
    return gateway_record("api", message, True, subject) | {
        "actor": {"user": {"name": subject}},
        "api": {"operation": method},
        "src_endpoint": {"name": "client"},
        "status_detail": one_line(reason.partition("\n")[0][:MAX_MESSAGE_CHARS]),
        "unmapped": {"workspace": workspace, "count": count},
    }


def placed(record: dict[str, Any], sandbox_id: str, name: str) -> dict[str, Any]:
    """The record, saying which sandbox it is about."""
    sandbox = {"uid": sandbox_id, "name": name}
    metadata = record["metadata"] | {"profiles": (*record["metadata"]["profiles"], "container")}
    device = {"type_id": _VIRTUAL, "name": name, "container": sandbox}
    return record | {"metadata": metadata, "device": device}
