"""An interceptor that a test scripts. Its messages come from OpenShell's published numbers."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, struct_pb2
from google.protobuf.json_format import MessageToDict, ParseDict

PATH = "openshell.gateway_interceptor.v1.GatewayInterceptor"
CONTRACT = "openshell.gateway-interceptor.contract"
PHASES = {"modify_operation": 2, "validate": 3, "post_commit": 4}
# name:number, then the type if it is no string, and * if it repeats
MESSAGES = {
    "ProtocolVersion": "major:1:uint32 minor:2:uint32",
    "PeerMetadata": "protocol_version:1:ProtocolVersion implementation_name:2 "
    "implementation_version:3 supported_capabilities:4* required_capabilities:5*",
    "DescribeRequest": "gateway:1:PeerMetadata",
    "InterceptorManifest": "name:1 bindings:2:InterceptorBinding* failure_policy:3 "
    "provider_profiles:4:bool expected_audience:5 extension:6:PeerMetadata",
    "InterceptorBinding": "id:1 selector:2:InterceptorSelector phases:3:int32* failure_policy:4",
    "InterceptorSelector": "rpc:1 service:2 method:3",
    "Pair": "key:1 value:2",
    "InterceptorEvaluation": "interceptor_name:1 binding_id:2 service:3 method:4 principal:5:Pair* "
    "modify_operation:6:Proposed validate:7:Proposed post_commit:8:Committed",
    "Proposed": "proposed_operation:1:.Struct current_state:2:.Struct",
    "Committed": "committed_response:1:.Struct",
    "InterceptorResult": "allowed:1:bool reason:2 status_code:3 patches:4:JsonPatch* "
    "log_annotations:5:Pair*",
    "JsonPatch": "op:1 path:2 value:3:.Value from:4",
}


def _classes():
    pool, Field = descriptor_pool.DescriptorPool(), descriptor_pb2.FieldDescriptorProto
    pool.AddSerializedFile(struct_pb2.DESCRIPTOR.serialized_pb)
    file = descriptor_pb2.FileDescriptorProto(
        name="theirs", syntax="proto3", dependency=[struct_pb2.DESCRIPTOR.name]
    )
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for words in fields.split():
            name, number, kind, *_ = *words.rstrip("*").split(":"), "string"
            label = Field.LABEL_REPEATED if words.endswith("*") else Field.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            if kind.islower():
                field.type = Field.Type.Value(f"TYPE_{kind.upper()}")
            else:
                field.type_name = kind.replace(".", ".google.protobuf.")
    kinds = pool.AddSerializedFile(file.SerializeToString()).message_types_by_name
    return {name: message_factory.GetMessageClass(kind) for name, kind in kinds.items()}


THEIRS = _classes()


def binding(method, *phases, **more):
    rpc = f"openshell.v1.OpenShell/{method}"
    policy = {"failure_policy": "fail_open"} if phases == ("post_commit",) else {}
    fields = {"id": method, "selector": {"rpc": rpc}, "phases": [PHASES[p] for p in phases]}
    return fields | policy | more


def manifest(*bindings, **more):
    extension = {"protocol_version": {"major": 1, "minor": 7}, "supported_capabilities": [CONTRACT]}
    return ParseDict(
        {"bindings": list(bindings), "extension": extension} | more, THEIRS["InterceptorManifest"]()
    )


def patch(op, path, value=None, **more):
    return {"op": op, "path": path, **({} if value is None else {"value": value}), **more}


def patches(*each):
    return {"allowed": True, "patches": list(each)}


class Asked(NamedTuple):
    name: str
    method: str
    phase: str
    content: dict
    principal: dict
    token: str
    raw: bytes


class Service:
    """An answer is a result's fields, its bytes, or a function that gives either for an `Asked`."""

    def __init__(self, address, manifest, credentials=None):
        self.manifest, self.described, self.asked, self._answers = manifest, [], [], {}
        handlers = {
            "Describe": grpc.unary_unary_rpc_method_handler(self._describe),
            "Evaluate": grpc.unary_unary_rpc_method_handler(self._evaluate),
        }
        self._server = grpc.server(
            ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(PATH, handlers)]
        )
        if credentials:
            self.port = self._server.add_secure_port(address, credentials)
        else:
            self.port = self._server.add_insecure_port(address)
        self._server.start()

    def close(self):
        self._server.stop(0).wait()

    def on(self, method, phase, answer):
        self._answers[method, phase] = answer

    def reset(self):
        self._answers.clear()
        self.asked.clear()

    def seen(self, method, phase="validate"):
        return [a.content for a in self.asked if (a.method, a.phase) == (method, phase)]

    def _describe(self, raw, context):
        self.described.append((THEIRS["DescribeRequest"].FromString(raw), _token(context)))
        return self.manifest.SerializeToString()

    def _evaluate(self, raw, context):
        request = THEIRS["InterceptorEvaluation"].FromString(raw)
        assert request.service == "openshell.v1.OpenShell" and request.binding_id == request.method
        (phase,) = filter(request.HasField, PHASES)
        ((_, content),) = getattr(request, phase).ListFields()
        who = {pair.key: pair.value for pair in request.principal}
        what = request.interceptor_name, request.method, phase, MessageToDict(content)
        self.asked.append(asked := Asked(*what, who, _token(context), raw))
        answer = self._answers.get((request.method, phase))
        answer = (answer(asked) if callable(answer) else answer) or {"allowed": True}
        if isinstance(answer, bytes):
            return answer
        return ParseDict(answer, THEIRS["InterceptorResult"]()).SerializeToString()


def _token(context):
    return dict(context.invocation_metadata()).get("authorization", "")
