"""`nacre gateway serve`: who can call it, what it reports, and when it will not start."""

import configparser
import contextlib
import os
import shlex
import shutil
import signal
import socket
import sqlite3
import stat
import urllib.error
import urllib.request
from pathlib import Path

import grpc
import pytest
import trustme
from prometheus_client.parser import text_string_to_metric_families

from nacre._api import pb
from nacre._api.methods import METHODS
from nacre._gateway.routes import ROUTES
from nacre._sdk.errors import NacreError
from tests.lab import need

DEPLOY = Path(__file__).parents[2] / "deploy" / "systemd"
API, MONITOR = "127.0.0.1:17670", "http://127.0.0.1:9090"


def serving(user, *command):
    process = user.start(*command)
    while "is serving" not in (line := process.stderr.readline()):
        assert line, "the gateway ended"
    return process


def serve_as_systemd_would(user):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(DEPLOY / "nacre-gateway.service")
    assert unit["Service"]["KillMode"] == "process"
    line = unit["Service"]["ExecStart"].replace("%E", "%h/.config")
    serving(user, *shlex.split(line.replace("%h", str(user.home))))


def call(channel, name, **fields):
    method = METHODS[name]
    stub = channel.unary_unary(
        method.path, method.request.SerializeToString, method.response.FromString
    )
    return stub(method.request(**fields), timeout=60)


def tls(address, *pems):
    options = [("grpc.use_local_subchannel_pool", 1)]
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*pems), options)


def refusal(channel, name="Health", **fields):
    with channel, pytest.raises(grpc.RpcError) as raised:
        call(channel, name, **fields)
    return raised.value.code().name


def pems(issued):
    return issued.private_key_pem.bytes(), issued.cert_chain_pems[0].bytes()


@pytest.fixture(scope="module")
def served(gateway):
    """Run by the systemd unit's command line, with the settings beside it. Gives a certificate."""
    for folder in (".local/bin", ".config/nacre"):
        (gateway.home / folder).mkdir(parents=True)
    (gateway.home / ".local/bin/nacre").symlink_to(gateway.program)
    shutil.copy(DEPLOY / "gateway.toml", gateway.home / ".config/nacre")
    serve_as_systemd_would(gateway)
    issued = gateway.cli("gateway", "issue-certificate", "alice", "--out", "alice")
    assert issued.returncode == 0, issued.stderr
    files = ("ca.crt", "tls.key", "tls.crt")
    return [(gateway.work / "alice" / name).read_bytes() for name in files]


def test_every_call_of_the_api_is_served():
    assert set(ROUTES) == set(METHODS)


def test_tcp_needs_a_certificate_from_the_gateway(served):
    with tls(API, *served) as channel:
        user = call(channel, "GetCurrentUser")
    assert (user.subject, user.identity_provider) == ("alice", "mtls")

    assert refusal(tls(API, served[0])) == "UNAVAILABLE"
    assert refusal(tls(API, served[0], *pems(trustme.CA().issue_cert("alice")))) == "UNAVAILABLE"
    assert refusal(grpc.insecure_channel(API)) == "UNAVAILABLE"


def test_a_remote_caller_cannot_act_as_the_gateway_s_user(gateway, served):
    create = pb.CreateSandboxRequest(workspace_scope=gateway.connection.scope)
    host = pb.HostContext(workdir=str(gateway.work))
    for name, fields in (
        ("LaunchSandbox", {"create": create, "host": host}),
        ("OpenLoopbackListener", {}),
        ("DescribeGateway", {}),
        ("ShutdownGateway", {}),
    ):
        assert refusal(tls(API, *served), name, **fields) == "PERMISSION_DENIED"
    launched = gateway.call("LaunchSandbox", create=create, host=host, wait=True).sandbox
    assert gateway.run_in(launched.metadata.name, "pwd").stdout == f"{gateway.work}\n"
    gateway.call("DeleteSandbox", name=launched.metadata.name)


def test_health_and_metrics(gateway, served):
    def get(path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(MONITOR + path) as reply:
            return reply.read().decode()

    gateway.create("measured")
    with pytest.raises(NacreError):
        gateway.call("GetSandbox", name="absent")
    with socket.create_connection(("127.0.0.1", 9090)):  # a silent client delays nobody
        assert get("/healthz") == get("/readyz") == "OK\n"
    text = get("/metrics")
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["nacre_sandboxes", "Ready"] == 1
    assert samples["nacre_calls_total", "NOT_FOUND", "GetSandbox"] == 1
    assert "measured" not in text
    with pytest.raises(urllib.error.HTTPError, match="404"):
        get("/other")


def test_a_sandbox_cannot_reach_the_gateway_s_ports(gateway, served):
    with socket.create_server(("127.0.0.1", 0)) as other:
        ports = other.getsockname()[1], 9090, 17670
        policy = f"""
        version: 1
        network_policies:
          host:
            endpoints: [{{host: host.nacre.internal, ports: {list(ports)}, tls: skip}}]
            binaries: [{{path: {os.path.realpath(need("bash"))}}}]
        """
        gateway.create("inside", policy=policy)
        dial = "exec 3<>/dev/tcp/host.nacre.internal/{}"
        codes = [gateway.run_in("inside", "bash", "-c", dial.format(p)).returncode for p in ports]
    assert codes == [0, 1, 1]
    gateway.call("DeleteSandbox", name="inside")


def test_only_its_user_can_use_the_socket(gateway, served):
    folder = gateway.folder_of_state
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    for name in ("gateway.sock", "gateway.key", "gateway.db", "gateway.db-wal"):
        assert stat.S_IMODE((folder / name).stat().st_mode) == 0o600
    if os.getuid():
        return  # only root can become someone else

    def curl(path, uid):
        command = [need("curl"), "-sSv", "-m", "0.2", "--unix-socket", path, "http://localhost/"]
        return gateway.bare(*command, cwd=folder.parent, user=uid, group=uid).stderr

    folder.parent.chmod(0o755)
    with socket.socket(socket.AF_UNIX) as twin, contextlib.chdir(folder.parent):
        twin.bind("open.sock")
        twin.listen()
        os.chmod("open.sock", 0o777)
        assert "Connected" in curl("open.sock", 4243)
    assert "Connected" in curl("gateway/gateway.sock", 0)
    assert "Permission denied" in curl("gateway/gateway.sock", 4243)


def test_a_second_gateway_is_refused(gateway, served):
    pid = gateway.pid
    second = gateway.cli("gateway", "serve")
    assert second.returncode == 1
    assert "a gateway already runs" in second.stderr
    assert gateway.pid == pid == int((gateway.folder_of_state / "gateway.pid").read_text())


def test_a_port_in_use_is_named(served, fresh_gateway):
    refused = fresh_gateway.cli("gateway", "serve", "--config", DEPLOY / "gateway.toml")
    assert refused.returncode == 1
    assert "cannot listen on 127.0.0.1:9090" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_systemd_accepts_the_unit(gateway, served):
    if not (analyze := shutil.which("systemd-analyze")):
        pytest.skip("systemd is not installed")
    unit = DEPLOY / "nacre-gateway.service"
    environment = {"XDG_RUNTIME_DIR": gateway.work}
    checked = gateway.bare(analyze, "--user", "verify", unit, env=environment)
    assert (checked.returncode, checked.stdout) == (0, ""), checked.stderr
    assert unit.name not in checked.stderr


def test_a_company_s_certificates_and_the_loopback_listener(fresh_gateway):
    user, company, folder = fresh_gateway, trustme.CA(), fresh_gateway.folder_of_state
    folder.mkdir(parents=True)
    company.cert_pem.write_to_path(folder / "ca.pem")
    own = company.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    own.write_to_path(folder / "own.pem")
    settings = (
        "version = 1\n[tcp]\nlisten = '127.0.0.1:17671'\n"
        "certificate = 'own.pem'\nclient_ca = 'ca.pem'\nkey = '{}'"
    )
    command = user.program, "gateway", "serve", "--config", "g.toml"
    (user.work / "g.toml").write_text(settings.format("ca.pem"))
    assert "are not a certificate and its unencrypted key" in user.bare(*command).stderr
    (user.work / "g.toml").write_text(settings.format("own.pem"))
    process = serving(user, *command)

    root = company.cert_pem.bytes()
    bob = pems(company.issue_cert("bob.example", common_name="bob"))
    with tls("127.0.0.1:17671", root, *bob) as channel:
        assert call(channel, "GetCurrentUser").subject == "bob"
    nameless = pems(company.issue_cert("bob.example"))
    assert refusal(tls("127.0.0.1:17671", root, *nameless)) == "PERMISSION_DENIED"

    opened = user.call("OpenLoopbackListener")
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 0
    user.call("Health")
    address, root = opened.endpoint.removeprefix("https://"), opened.ca_certificate
    with tls(address, root, opened.client_key, opened.client_certificate) as channel:
        assert call(channel, "Health").status == pb.SERVICE_STATUS_HEALTHY
    assert refusal(tls(address, root)) == refusal(tls(address, root, *bob)) == "UNAVAILABLE"


def test_state_that_it_cannot_use_is_refused_and_left_alone(fresh_gateway):
    user, folder = fresh_gateway, fresh_gateway.folder_of_state
    user.create("kept")
    user.kill()

    def said():
        with pytest.raises(NacreError) as raised:
            user.call("Health")
        assert "Traceback" not in (folder / "gateway.log").read_text()
        return str(raised.value)

    with contextlib.closing(sqlite3.connect(folder / "gateway.db", isolation_level=None)) as db:
        (known,) = db.execute("SELECT version_num FROM alembic_version").fetchone()
        db.execute("UPDATE alembic_version SET version_num = '9999'")
        before = list(db.iterdump())
        try:
            assert "written by a newer Nacre" in said()
            assert list(db.iterdump()) == before
        finally:
            db.execute("UPDATE alembic_version SET version_num = ?", [known])
    key = (folder / "gateway.key").read_bytes()
    try:
        (folder / "gateway.key").unlink()
        assert "gateway.key is missing" in said()
        (folder / "gateway.key").write_bytes(bytes(32))
        assert "not the key of the database" in said()
    finally:
        (folder / "gateway.key").write_bytes(key)
    assert user.run_in("kept", "echo", "here").stdout == "here\n"
