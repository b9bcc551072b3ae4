"""A middleware service that masks payment card numbers in requests, replies and WebSocket text.

Usage: cards.py HOST:PORT
"""

import asyncio
import re
import sys

import grpc
from google.protobuf.json_format import MessageToDict
from openshell.middleware.v1 import middleware_pb2 as pb
from openshell.middleware.v1 import middleware_pb2_grpc as pb_grpc

CANDIDATE = re.compile(rb"(?<!\d)\d(?:[ -]?\d){12,18}(?!\d)")
MAX_BYTES = 1 << 20
STREAM = pb.HTTP_RESPONSE_BODY_MODE_STREAM_BYTES


def is_card(text):
    """The Luhn check."""
    digits = [int(digit) for digit in reversed(re.findall(rb"\d", text))]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def masked(data, config):
    """The data without its cards, and the findings."""
    mask = MessageToDict(config).get("mask", "[CARD]").encode()
    clean = CANDIDATE.sub(lambda found: mask if is_card(found[0]) else found[0], data)
    return clean, [pb.Finding(type="card_number")] if clean != data else []


def binding(operation, phase):
    return pb.MiddlewareBinding(
        operation=f"SUPERVISOR_MIDDLEWARE_OPERATION_{operation}",
        phase=f"SUPERVISOR_MIDDLEWARE_PHASE_{phase}",
        max_payload_bytes=MAX_BYTES,
    )


class Outgoing(pb_grpc.SupervisorMiddlewareServicer):
    async def Describe(self, request, context):
        return pb.MiddlewareManifest(
            name="cards",
            extension={
                "protocol_version": {"major": 1},
                "supported_capabilities": ["openshell.supervisor-middleware.contract"],
            },
            bindings=[
                binding("HTTP_REQUEST", "PRE_CREDENTIALS"),
                binding("WEBSOCKET_MESSAGE", "PRE_CREDENTIALS"),
                binding("HTTP_RESPONSE", "PRE_RETURN"),
            ],
        )

    async def ValidateConfig(self, request, context):
        config = MessageToDict(request.config)
        if isinstance(config.pop("mask", ""), str) and not config:
            return pb.ValidateConfigResponse(valid=True)
        return pb.ValidateConfigResponse(reason="the only setting is mask, a string")

    async def EvaluateHttpRequest(self, request, context):
        body, findings = masked(request.body, request.config)
        return pb.HttpRequestResult(
            decision=pb.DECISION_ALLOW, body=body, has_body=True, findings=findings
        )

    async def EvaluateWebSocketSession(self, events, context):
        async for event in events:
            if event.HasField("preflight"):
                config, action = event.preflight.config, pb.WEB_SOCKET_PREFLIGHT_ACTION_INSPECT
                yield pb.WebSocketSessionEventResult(preflight_decision={"action": action})
            elif event.HasField("message"):
                text, findings = masked(event.message.text.encode(), config)
                result = pb.WebSocketMessageResult(
                    sequence=event.message.sequence,
                    decision=pb.DECISION_ALLOW,
                    text=text.decode(),
                    findings=findings,
                )
                yield pb.WebSocketSessionEventResult(message_result=result)


class Incoming(pb_grpc.HttpResponsePreReturnServicer):
    async def Evaluate(self, events, context):
        held = b""  # digits at the end of a unit, which the next may make a card
        async for event in events:
            if event.HasField("preflight"):
                config = event.preflight.config
                yield pb.HttpResponseEventResult(preflight_result=choice(event.preflight))
            elif event.HasField("body"):
                data = held + event.body.data
                cut = max(len(data.rstrip(b"0123456789 -")), len(data) - 4096)
                held = b"" if event.body.end_of_stream else data[cut:]
                clean, findings = masked(data.removesuffix(held), config)
                result = pb.HttpResponseBodyResult(
                    sequence=event.body.sequence, transform={"data": clean}, findings=findings
                )
                yield pb.HttpResponseEventResult(body_result=result)
            elif event.HasField("trailers"):
                yield pb.HttpResponseEventResult(trailers_result={})


def choice(preflight):
    """A body that cannot be read, such as a range of one, is not delivered."""
    if STREAM in preflight.permitted_body_modes:
        return {"inspect": {"body_mode": STREAM}}
    if preflight.status_code in (204, 304) or preflight.target.method == "HEAD":
        return {"skip": {}}
    return {"block_delivery": {}, "reason_code": "unreadable"}


async def serve(address):
    server = grpc.aio.server()
    pb_grpc.add_SupervisorMiddlewareServicer_to_server(Outgoing(), server)
    pb_grpc.add_HttpResponsePreReturnServicer_to_server(Incoming(), server)
    server.add_insecure_port(address)
    await server.start()
    print("serving", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
