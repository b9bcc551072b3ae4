"""Settings, manifests and the wire. What would not be enforced stops the start."""

import contextlib
import threading

import msgspec
import pytest
from openshell._proto import extension_pb2, openshell_pb2, options_pb2

from nacre._api.methods import METHODS
from nacre._extensions import interceptor_pb as wire
from nacre._gateway import extensions
from nacre._gateway.cipher import Cipher
from nacre._gateway.errors import SetupError
from nacre._gateway.interceptors import documents
from nacre._gateway.interceptors.bindings import INTERCEPTABLE, bindings_of
from nacre._gateway.interceptors.config import Interceptor
from tests.api.test_wire import reachable, shape
from tests.gateway.interceptors.conftest import HOST, refused, tls
from tests.gateway.interceptors.service import CONTRACT, THEIRS, Service, binding, manifest
from tests.lab.gateway import eventually

CREATE = {"rpc": "openshell.v1.OpenShell/CreateSandbox", "phases": ["validate"]}
BOTH = binding("CreateSandbox", "modify_operation", "validate", failure_policy="fail_open")
DELETE = binding("DeleteSandbox", "validate")


def settings(**fields):
    return msgspec.convert({"name": "x", "grpc_endpoint": "unix:///x"} | fields, Interceptor)


def bound(offered, **fields):
    found = bindings_of(settings(**fields), offered)
    return [f"{b.method} {b.phase}{' open' * b.fail_open}" for b in found]


def test_the_fields_have_openshells_numbers():
    renamed = {"Proposed": "ValidateEvaluation", "Committed": "PostCommitEvaluation"}
    for name in THEIRS.keys() - {"Pair"}:
        ours, theirs = (
            {field.name: (field.number, field.is_repeated) for field in kind.DESCRIPTOR.fields}
            for kind in (getattr(wire, renamed.get(name, name)), THEIRS[name])
        )
        assert ours == theirs, name
    for name in ("PeerMetadata", "ProtocolVersion"):
        ours, theirs = (getattr(side, name).DESCRIPTOR.fields for side in (wire, extension_pb2))
        assert list(map(shape, ours)) == list(map(shape, theirs))


def test_every_field_that_openshell_marks_secret_is_removed():
    methods = openshell_pb2.DESCRIPTOR.services_by_name["OpenShell"].methods_by_name
    marked = set()
    for name in INTERCEPTABLE & METHODS.keys():
        for kind in (methods[name].input_type, methods[name].output_type):
            fields = [f for each in reachable(kind, {}).values() for f in each.fields]
            secret = {f.full_name for f in fields if f.GetOptions().Extensions[options_pb2.secret]}
            assert {path[-1].full_name for path in documents._secrets(kind)} == secret, name
            marked |= secret
    assert marked == documents.SECRETS


def test_a_token_is_reused_until_it_rotates(monkeypatch):
    def at(seconds):
        monkeypatch.setattr(extensions.time, "time", lambda: 9000 + seconds)
        return extensions.token(Cipher(bytes(32)), settings())

    assert at(0) == at(899) != at(900)


@pytest.mark.parametrize(
    ("endpoint", "sent"), [("https://a:1", True), ("unix:///x", True), ("http://a:1", False)]
)
def test_only_plain_http_goes_without_a_token(endpoint, sent):
    service = settings(grpc_endpoint=endpoint, allow_insecure_transport=True)
    assert bool(extensions.token(Cipher(bytes(32)), service)) == sent
    assert bool(extensions._disagreement(service, manifest(expected_audience="other"))) == sent


def test_the_three_binding_policies():
    offered = manifest(BOTH, DELETE)
    create = ["CreateSandbox modify_operation open", "CreateSandbox validate open"]
    assert bound(offered) == [*create, "DeleteSandbox validate"]
    assert bound(offered, bindings=[CREATE]) == [create[1], "DeleteSandbox validate"]
    offered = manifest(BOTH, binding("ExecSandbox", "validate"), failure_policy="fail_open")
    assert bound(offered, binding_policy="allowlist", bindings=[CREATE]) == [
        "CreateSandbox validate"
    ]
    parts = {"service": "openshell.v1.OpenShell", "method": "CreateSandbox"}
    offered = manifest(binding("", "validate", selector=parts))
    opened = CREATE | {"failure_policy": "fail_open"}
    assert bound(offered, binding_policy="exact", bindings=[opened]) == [create[1]]


@pytest.mark.parametrize(
    ("offered", "fields", "why"),
    [
        (manifest(BOTH), {"binding_policy": "exact", "bindings": [CREATE]}, "`bindings` lacks"),
        (manifest(DELETE), {"binding_policy": "allowlist", "bindings": [CREATE]}, "not offer"),
        (manifest(binding("ExecSandbox", "validate")), {}, "cannot be intercepted"),
        (manifest(binding("CreateSshSession", "validate")), {}, "cannot be intercepted"),
        (manifest(binding("LaunchSandbox", "validate")), {}, "cannot be intercepted"),
        (manifest(binding("CreateSandbox", "validate", "post_commit")), {}, "must be fail_open"),
        (manifest(DELETE, failure_policy="retry"), {}, "'retry'"),
        (manifest(DELETE | {"phases": [1]}), {}, "unknown one"),
        (manifest(provider_profiles=True), {}, "not supported"),
    ],
)
def test_a_binding_that_would_not_hold_is_refused(offered, fields, why):
    with pytest.raises(SetupError, match=why):
        bound(offered, **fields)


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"grpc_endpoint": "http://a:1"}, "allow_insecure_transport"),
        ({"grpc_endpoint": "a:1"}, "grpc_endpoint"),
        ({"grpc_endpoint": "https://user:word@a"}, "grpc_endpoint"),
        ({"tls_ca_cert_path": "ca.pem"}, "needs an https"),
        ({"timeout": "5"}, "timeout"),
        ({"timeout": "31s"}, "timeout"),
        ({"name": "a\n"}, "name"),
        ({"binding_policy": "exact"}, "needs `bindings`"),
        ({"bindings": [CREATE, CREATE]}, "twice"),
        ({"fail_open": True}, "unknown field"),
    ],
)
def test_bad_settings(fields, why):
    with pytest.raises(msgspec.ValidationError, match=why):
        settings(**fields)


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"extension": {}}, "no extension.protocol_version"),
        ({"extension": {"protocol_version": {"major": 2}}}, "protocol 2"),
        ({"extension": {"protocol_version": {"major": 1}}}, f"lack {CONTRACT}"),
        ({"expected_audience": "other"}, "audience other"),
    ],
)
def test_a_service_that_disagrees(changes, why):
    assert why in extensions._disagreement(settings(), manifest(**changes))
    assert not extensions._disagreement(settings(), manifest())


def toml(endpoint, more=""):
    return f'version = 1\n[[interceptors]]\nname = "x"\ngrpc_endpoint = "{endpoint}"\n{more}'


def test_an_absent_untrusted_or_incompatible_service_stops_the_start(fresh_gateway, lab, tmp_path):
    needy = manifest()
    needy.extension.required_capabilities.append("time-travel")
    with (
        contextlib.closing(Service(f"unix:{tmp_path}/s", needy)),
        contextlib.closing(
            Service(f"{lab.host(HOST, internal=True)}:0", manifest(), tls(lab, HOST))
        ) as untrusted,
    ):
        for endpoint, why in {
            f"unix://{tmp_path}/none": "Describe failed with UNAVAILABLE",
            f"https://{HOST}:{untrusted.port}": "Describe failed with UNAVAILABLE",
            f"unix://{tmp_path}/s": "it requires time-travel",
        }.items():
            (path := tmp_path / "gateway.toml").write_text(toml(endpoint))
            ran = fresh_gateway.cli("gateway", "serve", "--config", path)
            assert ran.returncode == 1 and f"interceptor 'x' at {endpoint}: {why}" in ran.stderr
            assert "Traceback" not in ran.stderr
        assert not untrusted.described


def test_a_service_that_hangs_or_goes_away_fails_closed_until_it_is_back(fresh_gateway, tmp_path):
    def delete():
        with contextlib.suppress(Exception):
            return fresh_gateway.call("DeleteProvider", name="none", allow_missing=True)

    offered, release = manifest(binding("DeleteProvider", "validate")), threading.Event()
    with contextlib.closing(Service(f"unix:{tmp_path}/s", offered)) as service:
        fresh_gateway.serve(toml(f"unix://{tmp_path}/s", 'timeout = "300ms"'))
        service.on("DeleteProvider", "validate", lambda _: release.wait() and None)
        error = refused(fresh_gateway.call, "DeleteProvider", name="none")
        release.set()
        assert str(error) == "interceptor 'x' failed closed: no answer in 300ms"
    error = refused(fresh_gateway.call, "DeleteProvider", name="none")
    assert "failed closed: the call to its service ended with" in str(error)
    with contextlib.closing(Service(f"unix:{tmp_path}/s", offered)):
        eventually(delete)
