"""What a collector gets from a real gateway, and from an agent that uses OpenTelemetry's SDK."""

import base64
import contextlib
import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2_grpc as logs_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as traces_grpc

from nacre._api import pb
from nacre._api.methods import METHODS
from nacre._gateway.telemetry.stamp import MAX_PARTS, MAX_RESOURCES, Unfit, stamped
from nacre._sdk.errors import NacreError
from tests.lab import HttpServer, Reply, need
from tests.lab.gateway import GatewayUser, eventually

HOST = "collector.example"
SECRET = "Bearer made-up-collector-key"
RELAY = "http://192.0.0.8:4318"
POLICY = f"version: 1\nfilesystem_policy: {{read_only: [/usr, /lib, /etc, {sys.prefix}]}}\n"
AGENT = """
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
claims = {"openshell.sandbox.id": "another", "OpenShell.telemetry.source": "gateway"}
provider = TracerProvider(resource=Resource({"service.name": "my-agent", **claims}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
with provider.get_tracer("t").start_as_current_span("think", attributes={"turn": "1", **claims}):
    pass
"""


def attributes(part):
    return {pair.key: pair.value.string_value for pair in part.attributes}


class Collector:
    """Speaks either protocol over TLS, and wants the key."""

    def __init__(self):
        self.spans, self.logs = [], []
        self.status = 200

    def named(self, name):
        return [(resource, span) for resource, span in self.spans if span.name == name]

    def events(self, words):
        return [record for record in self.logs if words in record.body.string_value]

    def take(self, request):
        for entry in getattr(request, "resource_spans", ()):
            self.spans += [(entry.resource, s) for scope in entry.scope_spans for s in scope.spans]
        for entry in getattr(request, "resource_logs", ()):
            self.logs += [record for scope in entry.scope_logs for record in scope.log_records]

    def __call__(self, request):
        kinds = {"traces": traces.ExportTraceServiceRequest, "logs": logs.ExportLogsServiceRequest}
        assert request.headers["authorization"] == SECRET
        assert request.headers["content-type"] == "application/x-protobuf"
        if self.status == 200:
            self.take(kinds[request.path.removeprefix("/otlp/v1/")].FromString(request.body))
        return Reply(status=self.status)

    def Export(self, request, context):
        assert dict(context.invocation_metadata())["authorization"] == SECRET
        if self.status != 200:
            codes = {503: grpc.StatusCode.UNAVAILABLE, 401: grpc.StatusCode.UNAUTHENTICATED}
            context.abort(codes[self.status], "no")
        self.take(request)
        return traces.ExportTraceServiceResponse()  # empty, as is the other


def exporting(user, lab, settings):
    (user.home / "headers").write_bytes(f"\ufeff\r\nAuthorization: {SECRET}\r\n".encode())
    files = f'ca = "{lab.ca_file}"\nheaders_file = "{user.home}/headers"\n'
    return user.serve(f"version = 1\n[otlp]\n{files}{settings}")


@pytest.fixture(scope="module", params=["grpc", "http/protobuf"])
def watched(request, lab, tmp_path_factory):
    collector = Collector()
    with contextlib.ExitStack() as stack:
        if request.param == "grpc":
            issued, server = lab.ca.issue_cert(HOST), grpc.server(ThreadPoolExecutor(4))
            traces_grpc.add_TraceServiceServicer_to_server(collector, server)
            logs_grpc.add_LogsServiceServicer_to_server(collector, server)
            pair = issued.private_key_pem.bytes(), issued.cert_chain_pems[0].bytes()
            server.add_secure_port(f"{lab.host(HOST)}:4317", grpc.ssl_server_credentials([pair]))
            server.start()
            stack.callback(server.stop, 0)
            endpoint = f"https://{HOST}:4317"
        else:
            stack.enter_context(HttpServer(lab, HOST, collector, 4318))
            endpoint = f"https://{HOST}:4318/otlp/"
        user = GatewayUser(lab, tmp_path_factory.mktemp("user"))
        stack.enter_context(contextlib.closing(user))
        settings = f'endpoint = "{endpoint}"\nprotocol = "{request.param}"\nagent_traces = true'
        exporting(user, lab, settings)
        yield user, collector, user.create("one", policy=POLICY).metadata.id


def one_span(name):
    request = traces.ExportTraceServiceRequest()
    request.resource_spans.add().scope_spans.add().spans.add(name=name)
    return request


def post(user, body, path="/v1/traces", kind="application/x-protobuf", name="one"):
    flags = "-so", "/dev/null", "-w", "%{http_code}", "--data-binary", "@-"
    curl = need("curl"), *flags, "-H", f"Content-Type: {kind}", RELAY + path
    return int(user.run_in(name, *curl, stdin=body).stdout)


def test_a_call_continues_its_caller_s_trace_and_holds_the_sandbox_s_start(watched):
    user, collector, _ = watched
    method, trace, parent = METHODS["CreateSandbox"], "ab" * 16, "cd" * 8
    with grpc.insecure_channel(f"unix:{user.folder_of_state}/gateway.sock") as channel:
        request = pb.CreateSandboxRequest(name="two", workspace_scope=user.connection.scope)
        metadata = [("traceparent", f"00-{trace}-{parent}-01")]
        channel.unary_unary(method.path)(request.SerializeToString(), metadata=metadata)
    [(resource, call)] = eventually(lambda: collector.named("openshell.v1.OpenShell/CreateSandbox"))
    assert (call.trace_id.hex(), call.parent_span_id.hex()) == (trace, parent)
    assert attributes(resource)["service.name"] == "nacre-gateway"
    assert attributes(call)["enduser.id"] == user.call("GetCurrentUser").subject
    [start] = [s for _, s in collector.named("sandbox.start") if s.parent_span_id == call.span_id]
    assert attributes(start)["openshell.sandbox.name"] == "two"
    assert call.start_time_unix_nano < start.start_time_unix_nano < start.end_time_unix_nano
    assert not call.status.code


def test_a_refused_call_and_a_stream_have_spans_without_their_words(watched):
    user, collector, _ = watched
    with pytest.raises(NacreError):
        user.call("GetSandbox", name="private-words")
    assert user.run_in("one", "echo", "private-words").stdout == "private-words\n"
    eventually(lambda: collector.named("openshell.v1.OpenShell/ExecSandbox"))
    [(_, refused)] = collector.named("openshell.v1.OpenShell/GetSandbox")
    assert (refused.status.code, attributes(refused)["error.type"]) == (2, "NotFound")
    assert "private-words" not in str(collector.spans)


def test_events_arrive_whole_also_after_the_collector_was_away(watched):
    user, collector, sandbox_id = watched
    collector.status = 503
    assert user.run_in("one", need("curl"), "-s", "https://denied.example").returncode == 7
    eventually(lambda: "denied.example" in user.cli("logs", "one").stdout)
    assert not collector.events("denied.example")
    collector.status = 200
    [denial] = eventually(lambda: collector.events("denied.example"))
    record = json.loads(denial.body.string_value)
    assert (record["class_uid"], record["disposition"]) == (4001, "Blocked")
    assert (denial.time_unix_nano, denial.severity_number) == (record["time"] * 10**6, 13)
    assert attributes(denial)["openshell.sandbox.id"] == sandbox_id
    assert collector.events("Application Lifecycle")  # the gateway's own


def test_an_agent_s_traces_arrive_as_its_sandbox_s_whatever_it_claims(watched):
    user, collector, sandbox_id = watched
    ran = user.run_in("one", sys.executable, "-c", AGENT)
    assert (ran.returncode, ran.stderr) == (0, "")
    [(resource, span)] = collector.named("think")
    assert [(pair.key, pair.value.string_value) for pair in resource.attributes] == [
        ("service.name", "my-agent"),
        ("openshell.sandbox.id", sandbox_id),
        ("openshell.sandbox.name", "one"),
        ("openshell.workspace", "default"),
        ("openshell.telemetry.source", "agent"),
    ]
    assert attributes(span) == {"turn": "1"}
    inside = user.run_in("one", "env").stdout
    assert RELAY in inside and HOST not in inside and SECRET not in inside


def test_the_relay_answers_as_the_collector_did_and_refuses_all_else(watched):
    user, collector, _ = watched
    body = one_span("posted").SerializeToString()
    for collector.status, answer in ((503, 503), (401, 400), (200, 200)):
        assert post(user, body) == answer
    assert post(user, body, path="/v1/logs") == 404
    assert post(user, body, kind="application/json") == 415
    assert post(user, b"\xff\xff") == 400
    assert post(user, one_span("x" * (2 << 20)).SerializeToString()) == 413
    assert len(collector.named("posted")) == 1


def test_there_is_no_relay_unless_asked_for_and_a_stop_sends_what_waits(fresh_gateway, lab, serve):
    user, collector = fresh_gateway, Collector()
    url = serve("other-collector.example", collector).url
    process = exporting(
        user, lab, f'endpoint = "{url}/otlp"\nprotocol = "http/protobuf"\nevents = false'
    )
    user.create("one")
    assert post(user, one_span("posted").SerializeToString()) == 0
    assert "OTEL" not in user.run_in("one", "env").stdout
    user.call("GetGatewayInfo")
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 0
    assert collector.named("openshell.v1.OpenShell/GetGatewayInfo")
    assert not collector.logs and not collector.named("posted")


def test_a_flood_of_traces_is_slowed_for_that_sandbox_alone(watched):
    user, collector, _ = watched
    user.create("flood")
    large = one_span("large")
    large.resource_spans[0].schema_url = "x" * (2 << 19) + "x" * 900_000
    body = base64.b64encode(large.SerializeToString())
    curl = f"curl -so /dev/null -w '%{{http_code}}' -H Content-Type:application/x-protobuf {RELAY}"
    many = (
        f"base64 -d >/tmp/b; for i in $(seq 12); do {curl}/v1/traces --data-binary @/tmp/b & done"
    )
    answers = user.run_in("flood", "sh", "-c", f"{many}; wait", stdin=body).stdout
    assert "200" in answers and "503" in answers
    assert post(user, one_span("modest").SerializeToString()) == 200
    assert collector.named("modest")


@pytest.mark.parametrize(("resources", "spans"), [(MAX_RESOURCES, 0), (1, MAX_PARTS - 1)])
def test_traces_of_too_many_parts_are_refused(resources, spans):
    request = traces.ExportTraceServiceRequest()
    for _ in range(resources):
        scope = request.resource_spans.add().scope_spans.add()
    for _ in range(spans):
        scope.spans.add()
    assert stamped(request.SerializeToString(), {})
    request.resource_spans.add().scope_spans.add()
    with pytest.raises(Unfit, match="there are over"):
        stamped(request.SerializeToString(), {})


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('endpoint = "collector:4317"', "`endpoint` is a URL"),
        ('endpoint = "https://a:b@c.example"', "use `headers_file`"),
        ('endpoint = "https://c.example/v1"', "needs protocol"),
        ('endpoint = "https://c.example"\nca = "none.pem"', "none.pem: No such file"),
        ('endpoint = "http://c.example"\nheaders_file = "FILE"', "g.toml:3 is not a header"),
    ],
)
def test_settings_that_cannot_work_stop_the_start(fresh_gateway, settings, words):
    path = fresh_gateway.home / "g.toml"
    path.write_text(f"version = 1\n\n[otlp]\n{settings}".replace("FILE", str(path)))
    refused = fresh_gateway.cli("gateway", "serve", "--config", path)
    assert refused.returncode == 1 and words in refused.stderr
