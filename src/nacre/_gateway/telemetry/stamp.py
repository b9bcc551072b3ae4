"""Marks an agent's traces with its sandbox, and takes out what would claim another."""

from collections.abc import Iterable, Mapping
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from nacre._gateway.telemetry.otlp import SOURCE, pairs

MAX_RESOURCES = 512
MAX_PARTS = 1 << 16  # scopes, spans, events, links and attributes together
_RESERVED = "openshell."


class Unfit(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def stamped(body: bytes, identity: Mapping[str, str]) -> bytes:
    try:
        request = ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        raise Unfit(400, "the body is not an OTLP trace request") from None
    if len(request.resource_spans) > MAX_RESOURCES:
        raise Unfit(413, f"there are over {MAX_RESOURCES} resources")
    request.DiscardUnknownFields()  # a newer collector might read an identity in them
    room = MAX_PARTS

    def counted(parts: Any) -> Iterable[Any]:
        nonlocal room
        if (room := room - len(parts)) < 0:
            raise Unfit(413, f"there are over {MAX_PARTS} spans, events and attributes")
        return list(parts)

    def clear(part: Any) -> None:
        """Some back ends let a span's attribute hide its resource's."""
        kept = [pair for pair in counted(part.attributes) if not _is_reserved(pair.key)]
        if len(kept) < len(part.attributes):
            part.ClearField("attributes")
            part.attributes.extend(kept)

    marks = pairs({**identity, SOURCE: "agent"})
    for entry in request.resource_spans:
        clear(entry.resource)
        entry.resource.attributes.extend(marks)
        for scope in counted(entry.scope_spans):
            clear(scope.scope)
            for span in counted(scope.spans):
                for part in (span, *counted(span.events), *counted(span.links)):
                    clear(part)
    return request.SerializeToString()


def _is_reserved(key: str) -> bool:
    return key.lower().startswith(_RESERVED)
