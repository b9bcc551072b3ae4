"""A real gRPC middleware service, over TLS, whose answers a test chooses."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import jwt

from nacre._extensions import middleware_pb as pb

HOST, PORT = "guard.example", 50051
CONTRACT = "openshell.supervisor-middleware.contract"
ALLOW, DENY = {"decision": "DECISION_ALLOW"}, {"decision": "DECISION_DENY"}
HEADERS, WHOLE, STREAM = 1, 2, 3
REQUESTS, MESSAGES, REPLIES = (1, 1), (2, 1), (3, 2)


def manifest(*pairs, size=4 << 20, **more):
    bindings = [{"operation": o, "phase": p, "max_payload_bytes": size, **more} for o, p in pairs]
    peer = {"protocol_version": {"major": 1}, "supported_capabilities": [CONTRACT]}
    return {"bindings": bindings, "extension": peer}


def write(name, value="1", on_existing=1):
    return {"write": {"name": name, "value": value, "on_existing": on_existing}}


def remove(name):
    return {"remove": {"name": name}}


def inspect(mode, *mutations):
    return lambda _: {"inspect": {"body_mode": mode, "header_mutations": mutations}}


def headers(event):
    return [(header.name, header.value) for header in event.headers]


class Service:
    """Each `on` gives a result's fields, or its bytes. `manifests` are by registered name."""

    def __init__(self, lab, user, **manifests):
        self.manifests = manifests
        self._lab, self._user = lab, user
        self.reset()
        self.start()

    def reset(self):
        self.calls = []  # the claims of each
        self.asked = []  # each request's evaluation
        self.streams = []  # the events of each
        self.on_config = lambda _: {"valid": True}
        self.on_request = self.on_message = lambda _: ALLOW
        self.on_upgrade = lambda _: {"action": 1}
        self.on_head = lambda _: {"skip": {}}
        self.on_body = lambda _: {"pass_through": {}}
        self.on_trailers = lambda _: {}

    def settings(self, **more):
        def entry(name):
            fields = {"name": name, "grpc_endpoint": f"https://{HOST}:{PORT}", "timeout": "30s"}
            fields |= {"tls_ca_cert_path": str(self._lab.ca_file), **more}
            return "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())

        return "version = 1\n" + "".join(f"[[middleware]]\n{entry(n)}" for n in self.manifests)

    def start(self):
        def unary(answer, given, result):
            def handle(request, context):
                return encoded(result, answer(request, self._claims(context)))

            return grpc.unary_unary_rpc_method_handler(handle, given.FromString)

        def stream(given, result, answers):
            def handle(events, context):
                self._claims(context)
                self.streams.append(seen := [])
                for event in events:
                    kind = event.WhichOneof("event")
                    seen.append((kind, event := getattr(event, kind)))
                    if kind in answers:
                        hook, field = answers[kind]
                        answer = getattr(self, hook)(event)
                        if isinstance(answer, dict):
                            numbered = {"sequence": event.sequence} if kind in numbers else {}
                            answer = {field: numbered | answer}
                        yield encoded(result, answer)

            return grpc.stream_stream_rpc_method_handler(handle, given.FromString)

        def encoded(kind, answer):
            return answer if isinstance(answer, bytes) else kind(**answer).SerializeToString()

        def describe(_, claims):
            return self.manifests[claims["aud"].rpartition(":")[2]]

        def evaluate(request, _):
            self.asked.append(request)
            return self.on_request(request)

        numbers = ("message", "body")
        sockets = {
            "preflight": ("on_upgrade", "preflight_decision"),
            "message": ("on_message", "message_result"),
        }
        replies = {
            "preflight": ("on_head", "preflight_result"),
            "body": ("on_body", "body_result"),
            "trailers": ("on_trailers", "trailers_result"),
        }
        services = {
            "SupervisorMiddleware": {
                "Describe": unary(describe, pb.MiddlewareDescribeRequest, pb.MiddlewareManifest),
                "ValidateConfig": unary(
                    lambda request, _: self.on_config(request),
                    pb.ValidateConfigRequest,
                    pb.ValidateConfigResponse,
                ),
                "EvaluateHttpRequest": unary(
                    evaluate, pb.HttpRequestEvaluation, pb.HttpRequestResult
                ),
                "EvaluateWebSocketSession": stream(
                    pb.WebSocketSessionEvent, pb.WebSocketSessionEventResult, sockets
                ),
            },
            "HttpResponsePreReturn": {
                "Evaluate": stream(pb.HttpResponseEvent, pb.HttpResponseEventResult, replies)
            },
        }
        handlers = [
            grpc.method_handlers_generic_handler(f"openshell.middleware.v1.{name}", methods)
            for name, methods in services.items()
        ]
        options = [("grpc.max_receive_message_length", 5 << 20)]
        self._server = grpc.server(ThreadPoolExecutor(64), handlers, options=options)
        pem = self._lab.ca.issue_cert(HOST).private_key_and_cert_chain_pem.bytes()
        secure = grpc.ssl_server_credentials([(pem, pem)])
        self._server.add_secure_port(f"{self._lab.host(HOST)}:{PORT}", secure)
        self._server.start()

    def close(self):
        self._server.stop(0).wait()

    def _claims(self, context):
        token = dict(context.invocation_metadata())["authorization"].removeprefix("Bearer ")
        keys = jwt.PyJWKSet.from_json((self._user.folder_of_state / "jwks.json").read_text())
        claims = jwt.decode(token, keys.keys[0], ["EdDSA"], options={"verify_aud": False})
        self.calls.append(claims | {"token": token})
        return claims
