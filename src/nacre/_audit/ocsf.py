"""An event as an OCSF 1.8.0 record: Network Activity, HTTP Activity or Detection Finding."""

import _socket
from functools import lru_cache
from typing import Any

from msgspec import Raw
from msgspec.json import encode

from nacre import __version__
from nacre._audit.event import Event
from nacre._audit.text import one_line

VERSION = "1.8.0"
OTHER = 99  # the id for what the schema does not list
Named = tuple[int, str]  # an id of the schema's, and its caption

_PRODUCT = {"name": "Nacre Supervisor", "vendor_name": "Nacre", "version": __version__}
_PROFILES = ("host", "security_control")
_METHODS = ("CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE", "PATCH")
_EVIDENCE = ("actor", "dst_endpoint", "http_request")
_FINDINGS = ("finding", "quarantined")
_GAP = b"\0"  # for what is filled in later: no encoded string can hold this byte
_ENGINES = {"ssrf_denied": "ssrf"}
# outcome: severity, action, disposition and status, each as (id, name)
_OUTCOMES = {
    "allowed": ((1, "Informational"), (1, "Allowed"), (1, "Allowed"), (1, "Success")),
    "audited": ((3, "Medium"), (1, "Allowed"), (17, "Logged"), (1, "Success")),
    "finding": ((3, "Medium"), (1, "Allowed"), (15, "Detected"), (1, "New")),
    "quarantined": ((5, "Critical"), (2, "Denied"), (3, "Quarantined"), (1, "New")),
    "denied": ((3, "Medium"), (2, "Denied"), (2, "Blocked"), (2, "Failure")),
    "failed": ((2, "Low"), (0, "Unknown"), (27, "Error"), (2, "Failure")),
}


def classified(category: Named, kind: Named, activity: Named, **more: Named) -> dict[str, object]:
    """The fields that say what sort of record this is."""
    part: dict[str, object] = {
        "class_uid": kind[0],
        "class_name": kind[1],
        "category_uid": category[0],
        "category_name": category[1],
        "activity_id": activity[0],
        "activity_name": activity[1],
        "type_uid": kind[0] * 100 + activity[0],
        "type_name": f"{kind[1]}: {'Other' if activity[0] == OTHER else activity[1]}",
    }
    for field, (number, name) in more.items():
        part |= {f"{field}_id": number, field: name}
    return part


def _constant_part(method: str, outcome: str) -> dict[str, object]:
    category = (4, "Network Activity")
    if outcome in _FINDINGS:
        category, kind, activity = (2, "Findings"), (2004, "Detection Finding"), (1, "Create")
    elif not method:
        kind, activity = (4001, "Network Activity"), (1, "Open")
    elif method in _METHODS:
        kind, activity = (4002, "HTTP Activity"), (_METHODS.index(method) + 1, method.title())
    else:  # `http_method` takes only the nine, so any other is named here
        kind, activity = (4002, "HTTP Activity"), (OTHER, method)
    fields = ("severity", "action", "disposition", "status")
    more = dict(zip(fields, _OUTCOMES[outcome], strict=True))
    return classified(category, kind, activity, **more)


def _host_field(host: str) -> str:
    try:
        _socket.inet_pton(_socket.AF_INET6 if ":" in host else _socket.AF_INET, host)
    except (OSError, ValueError):
        return "domain"
    return "ip"


def _then_gap(text: str) -> Raw:
    return Raw(encode(text)[:-1] + _GAP + b'"')


@lru_cache(maxsize=256)
def _around_path(before: tuple[Any, ...], after: tuple[Any, ...]) -> list[bytes]:
    """An event's fields, encoded once for all the paths that a program asks a host for."""
    event = Event._make((*before, "", *after))
    flow, outcome, rule, method, scheme, _, error, reason = event[:8]
    binary = one_line(flow.binary)  # a file's name need not be valid UTF-8
    record = _constant_part(method, outcome)
    record["actor"] = {"process": {"name": binary, "pid": flow.pid}}
    record["dst_endpoint"] = {_host_field(flow.host): flow.host, "port": flow.port}
    record["firewall_rule"] = {
        "name": one_line(rule) or "-",
        "type": _ENGINES.get(error, "l7" if method else "l4"),
    }
    if method:
        request: dict[str, object] = {"http_method": method} if method in _METHODS else {}
        path = _then_gap("")
        request["url"] = {"scheme": scheme, "hostname": flow.host, "port": flow.port, "path": path}
        record["http_request"] = request
        record["message"] = _then_gap(f"{outcome.upper()} {method} {scheme}://{flow.authority}")
        if event.detail:
            record["unmapped"] = {"operation": one_line(event.detail)}
    else:
        record["message"] = f"{outcome.upper()} {binary}({flow.pid}) -> {flow.authority}"
    if outcome in _FINDINGS:
        record["evidences"] = [{key: record.pop(key) for key in _EVIDENCE if key in record}]
    if error:
        record["status_code"] = error
        record["status_detail"] = one_line(reason)
    return encode(record)[:-1].split(_GAP)


class Records:
    """Numbers and encodes events, a line each, within one epoch: the life of one supervisor."""

    def __init__(self, epoch: str, sequence: int = 0) -> None:
        self._epoch = epoch
        self.sequence = sequence
        self._now, self._time = -1, b""
        metadata = {
            "version": VERSION,
            "product": _PRODUCT,
            "profiles": _PROFILES,
            "uid": _then_gap(f"{epoch}-"),
            "correlation_uid": epoch,
            "sequence": Raw(_GAP),
        }
        self._ending = (b',"metadata":%b}\n' % encode(metadata)).split(_GAP)

    def lines(self, events: list[Event], milliseconds: int) -> bytes:
        return b"".join([self.next(event, milliseconds) for event in events])

    def next(self, event: Event, milliseconds: int) -> bytes:
        fields = encode(event.path)[1:-1].join(_around_path(event[:5], event[6:]))
        if event.outcome in _FINDINGS:
            finding = {
                "uid": f"{self._epoch}-{self.sequence + 1}",
                "title": one_line(event.reason),
            }
            fields += b',"finding_info":' + encode(finding)
        return self._numbered(fields, milliseconds)

    def dropped(self, count: int, milliseconds: int, cause: str = "under overload") -> bytes:
        """Stands for events that could not be kept."""
        record = classified(
            (0, "Uncategorized"), (0, "Base Event"), (OTHER, "Drop"), severity=(4, "High")
        )
        record["message"] = f"{count} events were dropped {cause}"
        record["unmapped"] = {"dropped": count}
        return self._numbered(encode(record)[:-1], milliseconds)

    def _numbered(self, fields: bytes, milliseconds: int) -> bytes:
        self.sequence += 1
        if milliseconds != self._now:
            self._now, self._time = milliseconds, b',"time":%d' % milliseconds
        number, (first, second, last) = str(self.sequence).encode(), self._ending
        return b"".join([fields, self._time, first, number, second, number, last])
