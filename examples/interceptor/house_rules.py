"""An interceptor that labels each sandbox with its owner, and keeps one host out of policies.

Usage: house_rules.py SOCKET JWKS_URL
"""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch

import grpc
import jwt
from google.protobuf.json_format import MessageToDict
from openshell.gateway_interceptor.v1 import interceptor_pb2 as pb
from openshell.gateway_interceptor.v1 import interceptor_pb2_grpc as pb_grpc

BARRED = "paste.example.com"
AUDIENCE = "urn:openshell:extension:interceptor:house-rules"
MODIFY = pb.GATEWAY_INTERCEPTOR_PHASE_MODIFY_OPERATION
VALIDATE = pb.GATEWAY_INTERCEPTOR_PHASE_VALIDATE
POST_COMMIT = pb.GATEWAY_INTERCEPTOR_PHASE_POST_COMMIT


def binding(method, phase):
    return pb.InterceptorBinding(
        id=f"{method}-{phase}",
        selector={"rpc": f"openshell.v1.OpenShell/{method}"},
        phases=[phase],
        failure_policy="fail_open" if phase == POST_COMMIT else "fail_closed",
    )


def hosts(value):
    """Of every endpoint in a request. One with only addresses takes any name."""
    if isinstance(value, dict):
        if isinstance(endpoints := value.get("endpoints"), list):
            yield from (endpoint.get("host", "*") for endpoint in endpoints)
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from hosts(part)


class HouseRules(pb_grpc.GatewayInterceptorServicer):
    def __init__(self, jwks_url):
        self.keys = jwt.PyJWKClient(jwks_url)

    def authenticate(self, context):
        token = dict(context.invocation_metadata()).get("authorization", "").removeprefix("Bearer ")
        try:
            key = self.keys.get_signing_key_from_jwt(token)
            issuer = f"openshell-gateway:{key.key_id}"
            claims = jwt.decode(token, key, ["EdDSA"], audience=AUDIENCE, issuer=issuer)
            kind = jwt.get_unverified_header(token).get("typ"), claims.get("caller_kind")
        except jwt.PyJWTError:
            kind = None
        if kind != ("openshell-ext+jwt", "gateway"):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "only the gateway may ask")

    def Describe(self, request, context):
        self.authenticate(context)
        checked = "CreateSandbox UpdateConfig ImportProviderProfiles UpdateProviderProfiles"
        return pb.InterceptorManifest(
            name="house-rules",
            expected_audience=AUDIENCE,
            extension={
                "protocol_version": {"major": 1},
                "supported_capabilities": ["openshell.gateway-interceptor.contract"],
            },
            bindings=[
                binding("CreateSandbox", MODIFY),
                *(binding(method, VALIDATE) for method in checked.split()),
                binding("CreateSandbox", POST_COMMIT),
            ],
        )

    def Evaluate(self, request, context):
        self.authenticate(context)
        result = pb.InterceptorResult(allowed=True)
        match request.WhichOneof("phase"):
            case "modify_operation":
                labels = MessageToDict(request.modify_operation.proposed_operation).get(
                    "labels", {}
                )
                owner = re.sub(r"[^A-Za-z0-9]+", "-", request.principal["subject"])[:63].strip("-")
                patch = result.patches.add(op="add", path="/labels")
                patch.value.struct_value.update(labels | {"owner": owner})
            case "validate":
                operation = MessageToDict(request.validate.proposed_operation)
                if any(fnmatch(BARRED, host.lower().rstrip(".")) for host in hosts(operation)):
                    return pb.InterceptorResult(reason=f"no sandbox may reach {BARRED}")
            case "post_commit":
                made = MessageToDict(request.post_commit.committed_response)["sandbox"]["metadata"]
                print(f"{made['labels']['owner']} created {made['name']}", flush=True)
        return result


if __name__ == "__main__":
    path, jwks_url = sys.argv[1:]
    server = grpc.server(ThreadPoolExecutor(4))
    pb_grpc.add_GatewayInterceptorServicer_to_server(HouseRules(jwks_url), server)
    server.add_insecure_port(f"unix:{path}")
    server.start()
    server.wait_for_termination()
