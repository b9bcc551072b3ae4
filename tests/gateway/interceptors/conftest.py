"""One gateway with two interceptors: `first` fails closed over TLS, and `second` fails open."""

import contextlib
import json
import socket

import grpc
import pytest

from nacre._gateway.interceptors.bindings import INTERCEPTABLE
from nacre.sdk import NacreError
from tests.gateway.commands.conftest import cli  # noqa: F401
from tests.gateway.interceptors.service import PHASES, Service, binding, manifest
from tests.lab.gateway import GatewayUser

HOST = "interceptor.example.org"
SETTINGS = """
version = 1
monitor.listen = "127.0.0.1:{monitor}"

[[interceptors]]
name = "a-second"
order = 2
grpc_endpoint = "http://127.0.0.1:{second}"
allow_insecure_transport = true
failure_policy = "fail_open"
timeout = "30s"

[[interceptors]]
name = "first"
order = 1
grpc_endpoint = "https://{host}:{first}"
tls_ca_cert_path = "{ca}"
timeout = "30s"
max_response_bytes = 65536
"""


def everything():
    return manifest(*(binding(method, phase) for method in INTERCEPTABLE for phase in PHASES))


def tls(lab, host):
    issued = lab.ca.issue_cert(host)
    pair = issued.private_key_pem.bytes(), issued.cert_chain_pems[0].bytes()
    return grpc.ssl_server_credentials([pair])


@pytest.fixture(scope="session")
def governed(lab, tmp_path_factory):
    address = lab.host(HOST, internal=True)
    with contextlib.ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as spare:
        first = Service(f"{address}:0", everything(), tls(lab, HOST))
        second = Service("127.0.0.1:0", everything())
        user = GatewayUser(lab, tmp_path_factory.mktemp("user"))
        for part in (first, second, user):
            stack.callback(part.close)
        user.first, user.second, user.monitor = first, second, spare.getsockname()[1]
        spare.close()
        ports = {"first": first.port, "second": second.port, "monitor": user.monitor}
        user.serve(SETTINGS.format(host=HOST, ca=lab.ca_file, **ports))
        yield user


@pytest.fixture
def gateway(governed):
    yield governed
    for service in (governed.first, governed.second):
        service.reset()
    for sandbox in governed.call("ListSandboxes").sandboxes:
        governed.call("DeleteSandbox", name=sandbox.metadata.name, allow_missing=True)
    for service in (governed.first, governed.second):
        service.reset()


@pytest.fixture
def first(gateway):
    return gateway.first


@pytest.fixture
def second(gateway):
    return gateway.second


def refused(call, *args, **fields):
    with pytest.raises(NacreError) as caught:
        call(*args, **fields)
    return caught.value


def last_event(gateway):
    batches = gateway.call("ListEvents", gateway_log=True)
    return [json.loads(event.ocsf) for batch in batches for event in batch.events][-1]
