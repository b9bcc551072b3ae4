"""Spans and events as OTLP requests."""

import time
from collections.abc import Iterable, Mapping

import msgspec
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1 import logs_pb2 as logs
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2 as trace

from nacre import __version__
from nacre._gateway.telemetry.spans import Span

SOURCE = "openshell.telemetry.source"

_MAX_VALUE = 256
_SCOPE = InstrumentationScope(name="nacre", version=__version__)
_SEVERITIES = {  # by OCSF's
    1: logs.SEVERITY_NUMBER_INFO,
    2: logs.SEVERITY_NUMBER_INFO2,
    3: logs.SEVERITY_NUMBER_WARN,
    4: logs.SEVERITY_NUMBER_ERROR,
}


def pairs(attributes: Mapping[str, str]) -> list[KeyValue]:
    return [
        KeyValue(key=key, value=AnyValue(string_value=text[:_MAX_VALUE]))
        for key, text in attributes.items()
        if text
    ]


_GATEWAY = Resource(
    attributes=pairs(
        {"service.name": "nacre-gateway", "service.version": __version__, SOURCE: "gateway"}
    )
)


def of_spans(spans: Iterable[Span]) -> bytes:
    request = ExportTraceServiceRequest()
    scope = request.resource_spans.add(resource=_GATEWAY).scope_spans.add(scope=_SCOPE)
    for span in spans:
        scope.spans.add(
            trace_id=span.trace,
            span_id=span.id,
            parent_span_id=span.parent,
            name=span.name,
            kind=trace.Span.SPAN_KIND_SERVER if span.served else trace.Span.SPAN_KIND_INTERNAL,
            start_time_unix_nano=span.began,
            end_time_unix_nano=span.ended,
            attributes=pairs(span.attributes | {"error.type": span.failure}),
            status=trace.Status(code=trace.Status.STATUS_CODE_ERROR) if span.failure else None,
        )
    return request.SerializeToString()


def of_events(lines: Iterable[str]) -> bytes:
    request, now = ExportLogsServiceRequest(), time.time_ns()
    scope = request.resource_logs.add(resource=_GATEWAY).scope_logs.add(scope=_SCOPE)
    for line in lines:
        record = msgspec.json.decode(line)
        sandbox = record.get("device", {}).get("container", {})
        about = {"openshell.sandbox.id": "uid", "openshell.sandbox.name": "name"}
        scope.log_records.add(
            time_unix_nano=record["time"] * 1_000_000,
            observed_time_unix_nano=now,
            severity_number=_SEVERITIES.get(record["severity_id"], logs.SEVERITY_NUMBER_FATAL),
            severity_text=record["severity"],
            event_name=f"ocsf.{record['class_uid']}",
            body=AnyValue(string_value=line),
            attributes=pairs({key: sandbox.get(name, "") for key, name in about.items()}),
        )
    return request.SerializeToString()
