"""The numbers that OpenShell's services are built with."""

from nacre._extensions import middleware_pb as pb

NOTES = "reason={} reason_code={} findings={} metadata={}".format
MESSAGES = {
    "MiddlewareDescribeRequest": "gateway=1",
    "MiddlewareManifest": "name=1 service_version=2 bindings=3 expected_audience=4 extension=5",
    "MiddlewareBinding": "operation=1 phase=2 max_payload_bytes=3 request_timeout=104",
    "ValidateConfigRequest": "config=1 middleware_name=2",
    "ValidateConfigResponse": "valid=1 reason=2",
    "RequestContext": "request_id=1 sandbox_id=2 originating_process=3 sandbox=4 workspace=5",
    "Process": "binary=1 pid=2 ancestors=3",
    "HttpRequestTarget": "scheme=1 host=2 port=3 method=4 path=5 query=6",
    "HttpHeader": "name=1 value=2",
    "HttpRequestEvaluation": "phase=1 context=2 config=3 target=4 headers=5 body=6 "
    "middleware_name=7",
    "HttpRequestResult": "decision=1 body=3 has_body=4 header_mutations=5 " + NOTES(2, 8, 6, 7),
    "HeaderMutation": "write=1 remove=2",
    "WriteHeader": "name=1 value=2 on_existing=3",
    "RemoveHeader": "name=1",
    "Finding": "type=1 label=2 count=3 confidence=4 severity=5",
    "WebSocketSessionEvent": "preflight=1 session_start=2 message=3 session_end=4",
    "WebSocketPreflight": "session_id=1 phase=2 context=3 target=4 requested_subprotocols=5 "
    "middleware_name=6 config=7",
    "WebSocketSessionStart": "selected_subprotocol=1",
    "WebSocketMessage": "sequence=1 text=2 binary=3",
    "WebSocketSessionEventResult": "preflight_decision=1 message_result=2",
    "WebSocketPreflightDecision": "action=1 " + NOTES(2, 3, 4, 5),
    "WebSocketMessageResult": "sequence=1 decision=2 text=3 binary=4 " + NOTES(5, 6, 7, 8),
    "HttpResponseEvent": "preflight=1 body=2 session_end=3 trailers=4",
    "HttpResponsePreflight": "context=1 target=2 status_code=3 headers=4 middleware_name=5 "
    "config=6 max_payload_bytes=7 permitted_body_modes=8",
    "HttpResponseBodyUnit": "sequence=1 data=2 end_of_stream=3",
    "HttpResponseTrailers": "headers=1",
    "HttpResponseEventResult": "preflight_result=1 body_result=2 trailers_result=3",
    "HttpResponsePreflightResult": "skip=1 inspect=2 block_delivery=7 " + NOTES(3, 4, 5, 6),
    "HttpResponsePreflightInspect": "body_mode=1 header_mutations=2",
    "HttpResponseBodyResult": "sequence=1 pass_through=2 transform=3 block_delivery=8 "
    "skip_remaining=9 " + NOTES(4, 5, 6, 7),
    "HttpResponseBodyTransform": "data=1",
    "HttpResponseBodySkipRemaining": "pass_through=1 transform=2",
    "HttpResponseTrailersResult": "trailer_mutations=1 " + NOTES(2, 3, 4, 5),
    "MiddlewareSessionEnd": "reason=1 protocol_error=2",
    "MiddlewareSessionProtocolError": "web_socket=1 middleware_exchange=2",
}
ENUMS = {  # numbered from 1
    "SupervisorMiddlewareOperation": "HTTP_REQUEST WEBSOCKET_MESSAGE HTTP_RESPONSE",
    "SupervisorMiddlewarePhase": "PRE_CREDENTIALS PRE_RETURN",
    "Decision": "ALLOW DENY",
    "ExistingHeaderAction": "APPEND OVERWRITE SKIP",
    "WebSocketPreflightAction": "INSPECT SKIP DENY",
    "HttpResponseBodyMode": "HEADERS_ONLY WHOLE_BODY_BYTES STREAM_BYTES",
    "MiddlewareSessionEndReason": "NORMAL DOWNSTREAM_DISCONNECT POLICY_RELOAD MIDDLEWARE_DENIAL "
    "MIDDLEWARE_FAILURE PROTOCOL_ERROR CANCELLATION UPSTREAM_FAILURE POLICY_DENIAL STAGE_SKIPPED "
    "UPSTREAM_DISCONNECT",
}
FILE = pb.POOL.FindFileByName("openshell/middleware/v1/middleware.proto")


def test_every_field_has_openshells_number():
    ours = {
        name: {f"{field.name}={field.number}" for field in message.fields}
        for name, message in FILE.message_types_by_name.items()
        if message.fields
    }
    assert ours == {name: set(fields.split()) for name, fields in MESSAGES.items()}


def test_every_enum_value_has_openshells_number():
    ours = {}
    for name, enum in FILE.enum_types_by_name.items():
        names = [enum.values_by_number[number].name for number in range(len(enum.values))]
        prefix = names.pop(0).removesuffix("UNSPECIFIED")
        ours[name] = " ".join(value.removeprefix(prefix) for value in names)
    assert ours == ENUMS
